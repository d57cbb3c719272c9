# Alert rules for Prometheus; the chart's PrometheusRule is made from this file.
#
# Each sidecar counts its own apiserver's writes, so those are summed; `levee watch` counts them all again, so it is
# compared with that sum and not added to it. Findings, ranges and sizes describe the cluster, so they take the max.
# If one Prometheus scrapes several control planes, give each one's targets a `cluster` label.
groups:
  - name: levee-cluster
    rules:
      - alert: LeveeWriteStorm
        # Each node renews a lease every 10 s, which is 500 writes a second in the largest clusters.
        expr: |
          max by (cluster, resource) (
            sum by (cluster, resource) (
              rate(levee_writes_total[2m]) unless on (cluster, job, instance) levee_build_info{mode="watch"})
            or
            sum by (cluster, resource, job, instance) (
              rate(levee_writes_total[2m]) and on (cluster, job, instance) levee_build_info{mode="watch"})
          ) > 100
          unless max by (cluster, resource) (
            sum by (cluster, resource) (
              rate(levee_writes_total{resource="leases"}[2m]) unless on (cluster, job, instance) levee_build_info{mode="watch"})
            or
            sum by (cluster, resource, job, instance) (
              rate(levee_writes_total{resource="leases"}[2m]) and on (cluster, job, instance) levee_build_info{mode="watch"})
          ) <= 1000
          unless on (cluster, resource) levee_finding{kind=~"single_pass|create_flood", severity="info"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.resource }} are written {{ $value | printf "%.0f" }} times a second'
          runbook_url: docs/metrics.md#leveewritestorm

      - alert: LeveeResourceStorm
        expr: max by (cluster, kind, resource) (levee_finding{kind=~"resource_storm|create_flood|pile_up|object_churn|lease_pile_up", severity!="info"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'Many {{ $labels.resource }} are written without pause ({{ $labels.kind }})'
          runbook_url: docs/metrics.md#leveeresourcestorm

      - alert: LeveeHotKey
        # One alert a key, which goes on firing while levee refines what kind of trouble it is.
        expr: |
          max by (cluster, resource, key) (levee_finding{kind=~"hot_key|timestamp_only|order_only|identical_writes|recreated|conflict_storm", severity!="info"}) == 1
          unless on (cluster, resource, key) levee_finding{kind="fight", severity!="info"}
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.key $labels.resource }} is rewritten without pause'
          runbook_url: docs/metrics.md#leveehotkey

      - alert: LeveeControllerFight
        expr: max by (cluster, resource, key) (levee_finding{kind="fight", severity!="info"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'A field of {{ or $labels.key $labels.resource }} keeps returning to an earlier value'
          runbook_url: docs/metrics.md#leveecontrollerfight

      - alert: LeveeLargeValue
        expr: max by (cluster, resource, key) (levee_finding{kind=~"large_value|growing_value", severity!="info"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.key $labels.resource }} is large, or growing towards the size that etcd refuses'
          runbook_url: docs/metrics.md#leveelargevalue

      - alert: LeveeReadStorm
        expr: max by (cluster, kind, resource, key) (levee_finding{kind=~"list_storm|miss_storm|watch_storm", severity!="info"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.key $labels.resource }} is read from etcd without pause ({{ $labels.kind }})'
          runbook_url: docs/metrics.md#leveereadstorm

      - alert: LeveeWritesRejected
        expr: max by (cluster, resource, key) (levee_finding{kind="rejected_writes"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'etcd keeps refusing writes to {{ or $labels.key $labels.resource }}'
          runbook_url: docs/metrics.md#leveewritesrejected

      - alert: LeveeEtcdSlow
        expr: max by (cluster) (levee_finding{kind="etcd_slow"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'etcd keeps stalling for seconds'
          runbook_url: docs/metrics.md#leveeetcdslow

      - alert: LeveeRangeChurn
        expr: max by (cluster, resource, key) (levee_finding{kind="range_churn"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'Addresses or ports of {{ or $labels.key $labels.resource }} are taken and given back in a loop'
          runbook_url: docs/metrics.md#leveerangechurn

      - alert: LeveeRangeNearlyFull
        # One full ServiceCIDR is no trouble while another has room, which levee's finding takes into account.
        expr: |
          max by (cluster, name, range) (levee_range_used / (levee_range_capacity > 0)) >= 0.8
          unless on (cluster, name, range) (
            levee_range_used{name!~"(secondary)?serviceips|servicenodeports|scc-uid"}
              unless on (cluster) levee_finding{kind="range_filling"}
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.name }} ({{ $labels.range }}) is {{ $value | humanizePercentage }} full'
          runbook_url: docs/metrics.md#leveerangenearlyfull

      - alert: LeveeRangeMismatch
        expr: max by (cluster, kind, resource, key) (levee_finding{kind=~"range_mismatch|range_changed|range_outside|range_leak"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ or $labels.key $labels.resource }} disagrees with the Services or the flags ({{ $labels.kind }})'
          runbook_url: docs/metrics.md#leveerangemismatch

      - alert: LeveeEtcdFilling
        # The heaviest resource can change, and as a label it would restart the alert each time.
        expr: max by (cluster) (levee_finding{kind="quota_forecast"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            etcd will soon reach its quota
            {{- with printf `levee_finding{kind="quota_forecast", cluster=%q}` $labels.cluster | query -}}
            ; most bytes are written to {{ . | first | label "resource" }}{{ end }}
          runbook_url: docs/metrics.md#leveeetcdfilling

      - alert: LeveeEtcdAlarm
        # The finding etcd_alarm has the steps.
        expr: max by (cluster, alarm) (levee_etcd_alarm) == 1
        labels: {severity: critical}
        annotations:
          summary: 'etcd has a {{ $labels.alarm }} alarm, and refuses writes'
          runbook_url: docs/metrics.md#leveeetcdalarm

      - alert: LeveeCompactionStopped
        expr: max by (cluster) (levee_finding{kind="compaction_stopped", severity!="info"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Nothing compacts etcd's history
          runbook_url: docs/metrics.md#leveecompactionstopped

      - alert: LeveeEtcdNearlyFull
        # The finding etcd_nearly_full says what holds the space.
        expr: max by (cluster) (levee_etcd_db_bytes / (levee_etcd_quota_bytes > 0)) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "etcd's database is at {{ $value | humanizePercentage }} of its quota"
          runbook_url: docs/metrics.md#leveeetcdnearlyfull

  - name: levee-itself
    rules:
      - alert: LeveeWritesRefused
        expr: sum by (cluster, rule) (rate(levee_limit_decisions_total{decision="refused", mode="enforce"}[2m])) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: 'The rule {{ $labels.rule }} refuses {{ $value | printf "%.1f" }} writes a second'
          runbook_url: docs/metrics.md#leveewritesrefused

      - alert: LeveeRulesDiffer
        expr: max by (cluster) (levee_rules_checksum) != min by (cluster) (levee_rules_checksum)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The sidecars do not all have the same rules and brakes
          runbook_url: docs/metrics.md#leveerulesdiffer

      - alert: LeveeAbsent
        # A sidecar that an upgrade dropped is no longer a target, so `up` cannot show it. A pod that was replaced has
        # gone too, but leaves as many as there were before.
        expr: |
          max by (cluster, mode, instance) (last_over_time(levee_build_info[6h]))
            unless on (cluster, mode, instance) levee_build_info
            unless on (cluster, mode) (
              count by (cluster, mode) (levee_build_info)
                >= floor(quantile_over_time(0.9, (count by (cluster, mode) (levee_build_info))[6h:1m]))
            )
          or on (cluster, instance) max by (cluster, instance) (up{job="levee"} == 0)
          or absent(last_over_time(levee_build_info[6h]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ with $labels.instance }}levee on {{ . }} is gone{{ else }}No levee is scraped{{ end }}'
          runbook_url: docs/metrics.md#leveeabsent

      - alert: LeveeUpstreamDown
        # With no member left, the finding etcd_unreachable opens too.
        expr: max by (cluster, instance, endpoint) (levee_upstream_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'levee on {{ $labels.instance }} cannot reach etcd at {{ $labels.endpoint }}'
          runbook_url: docs/metrics.md#leveeupstreamdown

      - alert: LeveeUpstreamUnusable
        # A learner is left out: it is a step in replacing a member, and may take long to catch up.
        expr: max by (cluster, instance, endpoint) (levee_upstream_state{state=~"no_leader|stalled"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'etcd at {{ $labels.endpoint }} has no leader or is stalled, as levee on {{ $labels.instance }} sees it'
          runbook_url: docs/metrics.md#leveeupstreamunusable

      - alert: LeveeRecordsDropped
        expr: sum by (cluster, instance, stage) (rate(levee_dropped_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'levee on {{ $labels.instance }} is skipping work at the {{ $labels.stage }} stage'
          runbook_url: docs/metrics.md#leveerecordsdropped

      - alert: LeveeBadConfiguration
        expr: max by (cluster, instance) (levee_config_ok) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'levee on {{ $labels.instance }} has not put its configuration file in force'
          runbook_url: docs/metrics.md#leveebadconfiguration

      - alert: LeveeWorkerReplaced
        expr: sum by (cluster, instance, cause) (increase(levee_restarts_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: 'levee on {{ $labels.instance }} replaced its worker after a {{ $labels.cause }}'
          runbook_url: docs/metrics.md#leveeworkerreplaced

      - alert: LeveeDegraded
        expr: |
          max by (cluster, instance, part) (
            levee_degraded == 1 or label_replace(levee_audit_log_up == 0, "part", "audit", "", "")
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'levee on {{ $labels.instance }} runs without its {{ $labels.part }} part'
          runbook_url: docs/metrics.md#leveedegraded
