//! Every metric, declared once: its type, name and help. `docs/metrics.md` gives the labels.

use metrics::{describe_counter as counter, describe_gauge as gauge, describe_histogram as histogram};

macro_rules! declare {
    ($($kind:ident $constant:ident = $name:literal $help:literal)*) => {
        $(pub(crate) const $constant: &str = $name;)*

        /// Gives the current recorder every help text.
        pub(super) fn describe() {
            $($kind!($name, $help);)*
        }
    };
}

declare! {
    counter WRITES_TOTAL = "levee_writes_total" "Writes of a key, by what became of them."
    counter WRITE_BYTES_TOTAL = "levee_write_bytes_total" "Bytes of committed values."
    counter READS_TOTAL = "levee_reads_total" "Gets and lists that etcd answered."
    counter READ_BYTES_TOTAL = "levee_read_bytes_total" "Bytes of replies to gets and lists."
    counter WATCH_BYTES_TOTAL = "levee_watch_bytes_total" "Bytes that etcd sent on clients' watches."
    counter LIMIT_DECISIONS_TOTAL = "levee_limit_decisions_total"
        "Writes that a rule delayed or refused, or in observe mode would have."
    counter SHIELD_WRITES_TOTAL = "levee_shield_writes_total"
        "Doomed swaps that the shield kept out of Raft, or in observe mode would have."
    counter SHIELD_BYTES_TOTAL = "levee_shield_bytes_total"
        "Bytes that the shield kept out of Raft, or in observe mode would have."
    counter DROPPED_TOTAL = "levee_dropped_total" "What analysis, audit or the limiter had to skip."
    counter UNPARSED_TOTAL = "levee_unparsed_total"
        "Requests and values that were forwarded without being understood."
    counter CONFIG_RELOADS_TOTAL = "levee_config_reloads_total" "Attempts to reload the configuration file."
    counter RESTARTS_TOTAL = "levee_restarts_total" "Times that the supervisor has replaced the worker."
    counter CONNECTIONS_TOTAL = "levee_connections_total" "Client connections accepted."
    counter RANGE_ALLOCATIONS_TOTAL = "levee_range_allocations_total" "Allocations from a range, by any apiserver."
    counter RANGE_RELEASES_TOTAL = "levee_range_releases_total" "Releases to a range, by any apiserver."
    counter PROCESS_CPU_SECONDS_TOTAL = "process_cpu_seconds_total" "User and system CPU time."
    gauge BUILD_INFO = "levee_build_info" "Always 1; the labels give the version, and serve or watch."
    gauge CONFIG_OK = "levee_config_ok" "1 if the configuration file, as last read, is the one in force."
    gauge DEGRADED = "levee_degraded" "1 while levee runs without this part."
    gauge UPSTREAM_UP = "levee_upstream_up" "1 if this etcd member answers."
    gauge UPSTREAM_STATE = "levee_upstream_state" "1 for the state that this etcd member is in, and 0 for the others."
    gauge CONNECTIONS = "levee_connections" "Open client connections."
    gauge STREAMS = "levee_streams" "Open gRPC calls, watches included."
    gauge BRAKE = "levee_brake" "1 while this brake is in force, or in observe mode would be."
    gauge RULE = "levee_rule" "1 for each rule of the configuration file."
    gauge BRAKES_IGNORED = "levee_brakes_ignored" "Keys under the prefix of brakes that this instance does not apply."
    gauge RULES_CHECKSUM = "levee_rules_checksum" "Equal on sidecars that have the same rules and brakes."
    gauge HELD_WRITES = "levee_held_writes" "Writes that a rule is holding."
    gauge ETCD_DB_BYTES = "levee_etcd_db_bytes" "Size of etcd's database file, on the member where it is largest."
    gauge ETCD_DB_IN_USE_BYTES = "levee_etcd_db_in_use_bytes" "The part of that file that is not free pages."
    gauge ETCD_QUOTA_BYTES = "levee_etcd_quota_bytes"
        "The size at which etcd stops taking writes; absent if unknown."
    gauge ETCD_ALARM = "levee_etcd_alarm" "1 while etcd has this alarm; absent while etcd does not say."
    gauge STORED_BYTES = "levee_stored_bytes" "Bytes of a resource's live values, as the last survey estimated them."
    gauge NAMESPACE_STORED_BYTES = "levee_namespace_stored_bytes" "The same for one of the largest namespaces."
    gauge AUDIT_LOG_UP = "levee_audit_log_up" "1 while the audit log can be written."
    gauge FINDING = "levee_finding" "1 while this finding is open."
    gauge FINDING_INFO = "levee_finding_info" "1 for each open finding; the labels give its details, which may change."
    gauge HOT_KEY_WRITES_PER_SECOND = "levee_hot_key_writes_per_second"
        "Committed writes to one of the busiest keys, over 10 s."
    gauge HOT_KEY_BYTES_PER_SECOND = "levee_hot_key_bytes_per_second"
        "Bytes committed to one of the busiest keys, over 10 s."
    gauge HOT_KEY_VALUE_BYTES = "levee_hot_key_value_bytes" "Size of the last value of one of the busiest keys."
    gauge RANGE_USED = "levee_range_used" "Addresses, ports or UID blocks allocated in a range."
    gauge RANGE_CAPACITY = "levee_range_capacity" "Addresses, ports or UID blocks that a range holds."
    gauge PROCESS_RESIDENT_MEMORY_BYTES = "process_resident_memory_bytes" "Resident memory."
    gauge PROCESS_VIRTUAL_MEMORY_BYTES = "process_virtual_memory_bytes" "Virtual memory."
    gauge PROCESS_START_TIME_SECONDS = "process_start_time_seconds" "Start time, since the Unix epoch."
    gauge PROCESS_THREADS = "process_threads" "Threads."
    gauge PROCESS_OPEN_FDS = "process_open_fds" "Open file descriptors."
    gauge PROCESS_MAX_FDS = "process_max_fds" "The limit on open file descriptors."
    histogram VALUE_SIZE_BYTES = "levee_value_size_bytes" "Sizes of committed values."
    histogram REQUEST_DURATION_SECONDS = "levee_request_duration_seconds"
        "Time from a KV request's arrival to the end of its reply, holds included."
    histogram HELD_SECONDS = "levee_held_seconds" "Time for which a rule held a write."
}
