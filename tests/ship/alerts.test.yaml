# For `promtool test rules`. Each alert is seen firing and not firing; a, b and c are sidecars, and w is `levee watch`.
rule_files: [../../charts/levee/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a large, busy and healthy cluster raises nothing
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x30}
      - {series: 'levee_build_info{instance="b", mode="serve"}', values: 1x30}
      - {series: 'levee_build_info{instance="c", mode="serve"}', values: 1x30}
      - {series: 'levee_build_info{instance="w", mode="watch"}', values: 1x30}
      - {series: 'levee_writes_total{instance="a", resource="pods"}', values: 0+1800x30}
      - {series: 'levee_writes_total{instance="b", resource="pods"}', values: 0+1800x30}
      - {series: 'levee_writes_total{instance="c", resource="pods"}', values: 0+1800x30}
      - {series: 'levee_writes_total{instance="w", resource="pods"}', values: 0+5400x30}
      - {series: 'levee_writes_total{instance="a", resource="leases"}', values: 0+12000x30}
      - {series: 'levee_writes_total{instance="b", resource="leases"}', values: 0+12000x30}
      - {series: 'levee_writes_total{instance="c", resource="leases"}', values: 0+12000x30}
      - {series: 'levee_writes_total{instance="w", resource="leases"}', values: 0+36000x30}
      - {series: 'levee_range_used{instance="a", name="serviceips", range="10.0.0.0/24"}', values: 200x30}
      - {series: 'levee_range_used{instance="w", name="serviceips", range="10.0.0.0/24"}', values: 200x30}
      - {series: 'levee_range_capacity{instance="a", name="serviceips", range="10.0.0.0/24"}', values: 254x30}
      - {series: 'levee_range_capacity{instance="w", name="serviceips", range="10.0.0.0/24"}', values: 254x30}
      - {series: 'levee_etcd_db_bytes{instance="a"}', values: 70x30}
      - {series: 'levee_etcd_db_bytes{instance="w"}', values: 70x30}
      - {series: 'levee_etcd_quota_bytes{instance="a"}', values: 100x30}
      - {series: 'levee_limit_decisions_total{instance="a", rule="r", decision="refused", mode="observe"}', values: 0+600x30}
      - {series: 'levee_limit_decisions_total{instance="a", rule="r", decision="delayed", mode="enforce"}', values: 0+600x30}
      - {series: 'levee_upstream_up{instance="a", endpoint="e"}', values: 1x30}
      - {series: 'levee_dropped_total{instance="a", stage="audit"}', values: 7x30}
      - {series: 'levee_config_ok{instance="a"}', values: 1x30}
      - {series: 'levee_degraded{instance="a", part="admin"}', values: 0x30}
      - {series: 'levee_audit_log_up{instance="a"}', values: 1x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 3m, exp_samples: []}
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}

  - name: three sidecars add up, and watch is not added to them
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x30}
      - {series: 'levee_build_info{instance="b", mode="serve"}', values: 1x30}
      - {series: 'levee_build_info{instance="c", mode="serve"}', values: 1x30}
      - {series: 'levee_build_info{instance="w", mode="watch"}', values: 1x30}
      - {series: 'levee_writes_total{instance="a", resource="events"}', values: 0+3000x30}
      - {series: 'levee_writes_total{instance="b", resource="events"}', values: 0+3000x30}
      - {series: 'levee_writes_total{instance="c", resource="events"}', values: 0+3000x30}
      - {series: 'levee_writes_total{instance="w", resource="events"}', values: 0+9000x30}
    alert_rule_test:
      - {eval_time: 3m, alertname: LeveeWriteStorm, exp_alerts: []}
      - eval_time: 10m
        alertname: LeveeWriteStorm
        exp_alerts:
          - exp_labels: {severity: warning, resource: events}
            exp_annotations:
              summary: events are written 150 times a second
              runbook_url: docs/metrics.md#leveewritestorm

  - name: watch counts what a partial rollout misses, and two watchers count once
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x30}
      - {series: 'levee_build_info{instance="w1", mode="watch"}', values: 1x30}
      - {series: 'levee_build_info{instance="w2", mode="watch"}', values: 1x30}
      - {series: 'levee_writes_total{instance="a", resource="leases"}', values: 0+24000x30}
      - {series: 'levee_writes_total{instance="w1", resource="leases"}', values: 0+72000x30}
      - {series: 'levee_writes_total{instance="w2", resource="leases"}', values: 0+72000x30}
      - {series: 'levee_writes_total{instance="w1", resource="pods"}', values: 0+3600x30}
      - {series: 'levee_writes_total{instance="w2", resource="pods"}', values: 0+3600x30}
    alert_rule_test:
      - eval_time: 10m
        alertname: LeveeWriteStorm
        exp_alerts:
          - exp_labels: {severity: warning, resource: leases}
            exp_annotations:
              summary: leases are written 1200 times a second
              runbook_url: docs/metrics.md#leveewritestorm

  - name: control planes are kept apart
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve", cluster="x"}', values: 1x30}
      - {series: 'levee_build_info{instance="b", mode="serve", cluster="y"}', values: 1x30}
      - {series: 'levee_writes_total{instance="a", resource="pods", cluster="x"}', values: 0+3600x30}
      - {series: 'levee_writes_total{instance="b", resource="pods", cluster="y"}', values: 0+3600x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}

  - name: information pages nobody, and neither does planned work
    interval: 1m
    input_series:
      - {series: 'levee_finding{kind="fight", severity="info", resource="nodes"}', values: 1x10}
      - {series: 'levee_finding{kind="timestamp_only", severity="info", resource="configmaps"}', values: 1x10}
      - {series: 'levee_finding{kind="pile_up", severity="info", resource="jobs"}', values: 1x10}
      - {series: 'levee_finding{kind="large_value", severity="info", resource="configmaps"}', values: 1x10}
      - {series: 'levee_finding{kind="single_pass", severity="info", resource="secrets"}', values: 1x10}
      - {series: 'levee_writes_total{instance="a", resource="secrets"}', values: 0+12000x10}
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x10}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}

  - name: etcd refuses writes, and stalls
    interval: 1m
    input_series:
      - {series: 'levee_finding{kind="rejected_writes", severity="warning", resource="events"}', values: 1x10 stale}
      - {series: 'levee_finding{kind="etcd_slow", severity="warning", resource="etcd"}', values: 1x10 stale}
    alert_rule_test:
      - eval_time: 9m
        alertname: LeveeWritesRejected
        exp_alerts:
          - exp_labels: {severity: warning, resource: events}
            exp_annotations: {summary: etcd keeps refusing writes to events, runbook_url: docs/metrics.md#leveewritesrejected}
      - {eval_time: 12m, alertname: LeveeWritesRejected, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeEtcdSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: etcd keeps stalling for seconds, runbook_url: docs/metrics.md#leveeetcdslow}
      - {eval_time: 12m, alertname: LeveeEtcdSlow, exp_alerts: []}

  - name: a finding that several see is one alert, which ends with it
    interval: 1m
    input_series:
      - {series: 'levee_finding{instance="a", kind="hot_key", resource="configmaps", key="/registry/configmaps/ns/hot"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="w", kind="timestamp_only", resource="configmaps", key="/registry/configmaps/ns/hot"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="a", kind="fight", resource="configmaps", key="/registry/configmaps/ns/fought"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="w", kind="fight", resource="configmaps", key="/registry/configmaps/ns/fought"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="b", kind="hot_key", resource="configmaps", key="/registry/configmaps/ns/fought"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="a", kind="growing_value", resource="configmaps", key="/registry/configmaps/ns/big"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="w", kind="large_value", resource="configmaps", key="/registry/configmaps/ns/big"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="a", kind="create_flood", resource="pods"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="w", kind="create_flood", resource="pods"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="a", kind="miss_storm", resource="nodes", key="/registry/minions/n"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="a", kind="range_churn", resource="ranges", key="/registry/ranges/servicenodeports"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="a", kind="range_mismatch", resource="servicecidrs"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="a", kind="quota_forecast", resource="events"}', values: 1x10 stale}
    alert_rule_test:
      - eval_time: 9m
        alertname: LeveeHotKey
        exp_alerts:
          - exp_labels: {severity: warning, resource: configmaps, key: /registry/configmaps/ns/hot}
            exp_annotations:
              summary: /registry/configmaps/ns/hot is rewritten without pause
              runbook_url: docs/metrics.md#leveehotkey
      - {eval_time: 12m, alertname: LeveeHotKey, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeControllerFight
        exp_alerts:
          - exp_labels: {severity: warning, resource: configmaps, key: /registry/configmaps/ns/fought}
            exp_annotations:
              summary: A field of /registry/configmaps/ns/fought keeps returning to an earlier value
              runbook_url: docs/metrics.md#leveecontrollerfight
      - {eval_time: 12m, alertname: LeveeControllerFight, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeLargeValue
        exp_alerts:
          - exp_labels: {severity: warning, resource: configmaps, key: /registry/configmaps/ns/big}
            exp_annotations:
              summary: /registry/configmaps/ns/big is large, or growing towards the size that etcd refuses
              runbook_url: docs/metrics.md#leveelargevalue
      - {eval_time: 12m, alertname: LeveeLargeValue, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeResourceStorm
        exp_alerts:
          - exp_labels: {severity: warning, kind: create_flood, resource: pods}
            exp_annotations:
              summary: Many pods are written without pause (create_flood)
              runbook_url: docs/metrics.md#leveeresourcestorm
      - {eval_time: 12m, alertname: LeveeResourceStorm, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeReadStorm
        exp_alerts:
          - exp_labels: {severity: warning, kind: miss_storm, resource: nodes, key: /registry/minions/n}
            exp_annotations:
              summary: /registry/minions/n is read from etcd without pause (miss_storm)
              runbook_url: docs/metrics.md#leveereadstorm
      - {eval_time: 12m, alertname: LeveeReadStorm, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeRangeChurn
        exp_alerts:
          - exp_labels: {severity: warning, resource: ranges, key: /registry/ranges/servicenodeports}
            exp_annotations:
              summary: Addresses or ports of /registry/ranges/servicenodeports are taken and given back in a loop
              runbook_url: docs/metrics.md#leveerangechurn
      - {eval_time: 12m, alertname: LeveeRangeChurn, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeRangeMismatch
        exp_alerts:
          - exp_labels: {severity: warning, kind: range_mismatch, resource: servicecidrs}
            exp_annotations:
              summary: servicecidrs disagrees with the Services or the flags (range_mismatch)
              runbook_url: docs/metrics.md#leveerangemismatch
      - {eval_time: 12m, alertname: LeveeRangeMismatch, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeEtcdFilling
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: etcd will soon reach its quota; most bytes are written to events
              runbook_url: docs/metrics.md#leveeetcdfilling
      - {eval_time: 12m, alertname: LeveeEtcdFilling, exp_alerts: []}

  - name: without key labels, an alert names the resource
    interval: 1m
    input_series:
      - {series: 'levee_finding{instance="a", kind="hot_key", resource="secrets"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeveeHotKey, exp_alerts: []}
      - eval_time: 2m
        alertname: LeveeHotKey
        exp_alerts:
          - exp_labels: {severity: warning, resource: secrets}
            exp_annotations:
              summary: secrets is rewritten without pause
              runbook_url: docs/metrics.md#leveehotkey

  - name: a range and the database fill
    interval: 1m
    input_series:
      - {series: 'levee_range_used{instance="a", name="serviceips", range="10.0.0.0/27"}', values: 20x5 27x20}
      - {series: 'levee_range_used{instance="b", name="serviceips", range="10.0.0.0/27"}', values: 20x5 27x20}
      - {series: 'levee_range_capacity{instance="a", name="serviceips", range="10.0.0.0/27"}', values: 30x30}
      - {series: 'levee_range_capacity{instance="b", name="serviceips", range="10.0.0.0/27"}', values: 30x30}
      - {series: 'levee_etcd_db_bytes{instance="a"}', values: 50x5 90x20}
      - {series: 'levee_etcd_quota_bytes{instance="a"}', values: 100x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: LeveeRangeNearlyFull, exp_alerts: []}
      - eval_time: 15m
        alertname: LeveeRangeNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, name: serviceips, range: 10.0.0.0/27}
            exp_annotations:
              summary: serviceips (10.0.0.0/27) is 90% full
              runbook_url: docs/metrics.md#leveerangenearlyfull
      - {eval_time: 5m, alertname: LeveeEtcdNearlyFull, exp_alerts: []}
      - eval_time: 15m
        alertname: LeveeEtcdNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: etcd's database is at 90% of its quota
              runbook_url: docs/metrics.md#leveeetcdnearlyfull

  - name: etcd's alarm alerts at once, and stopped compaction only when room is short
    interval: 1m
    input_series:
      - {series: 'levee_etcd_alarm{instance="a", alarm="NOSPACE"}', values: 0x5 1x20}
      - {series: 'levee_etcd_alarm{instance="b", alarm="NOSPACE"}', values: 0x5 1x20}
      - {series: 'levee_etcd_alarm{instance="a", alarm="CORRUPT"}', values: 0x25}
      - {series: 'levee_finding{instance="a", kind="compaction_stopped", severity="info"}', values: 1x10 stale}
      - {series: 'levee_finding{instance="a", kind="compaction_stopped", severity="warning"}', values: _x11 1x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: LeveeEtcdAlarm, exp_alerts: []}
      - eval_time: 7m
        alertname: LeveeEtcdAlarm
        exp_alerts:
          - exp_labels: {severity: critical, alarm: NOSPACE}
            exp_annotations:
              summary: etcd has a NOSPACE alarm, and refuses writes
              runbook_url: docs/metrics.md#leveeetcdalarm
      - {eval_time: 10m, alertname: LeveeCompactionStopped, exp_alerts: []}
      - eval_time: 18m
        alertname: LeveeCompactionStopped
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Nothing compacts etcd's history
              runbook_url: docs/metrics.md#leveecompactionstopped

  - name: a full ServiceCIDR alerts until a second one ends the finding
    interval: 1m
    input_series:
      - {series: 'levee_range_used{instance="a", name="kubernetes", range="10.0.0.0/27"}', values: 27x20}
      - {series: 'levee_range_capacity{instance="a", name="kubernetes", range="10.0.0.0/27"}', values: 30x20}
      - {series: 'levee_finding{instance="a", kind="range_filling", resource="servicecidrs"}', values: 1x10 stale}
    alert_rule_test:
      - eval_time: 9m
        alertname: LeveeRangeNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, name: kubernetes, range: 10.0.0.0/27}
            exp_annotations:
              summary: kubernetes (10.0.0.0/27) is 90% full
              runbook_url: docs/metrics.md#leveerangenearlyfull
      - {eval_time: 12m, alertname: LeveeRangeNearlyFull, exp_alerts: []}

  - name: levee itself is in trouble for ten minutes
    interval: 1m
    input_series:
      - {series: 'levee_limit_decisions_total{instance="a", rule="events", decision="refused", mode="enforce"}', values: 0+120x10 1200x10}
      - {series: 'levee_limit_decisions_total{instance="b", rule="events", decision="refused", mode="enforce"}', values: 0+120x10 1200x10}
      - {series: 'levee_limit_decisions_total{instance="c", rule="events", decision="refused", mode="enforce"}', values: 0+120x10 1200x10}
      - {series: 'levee_upstream_up{instance="a", endpoint="e1"}', values: 0x10 1x10}
      - {series: 'levee_upstream_up{instance="a", endpoint="e2"}', values: 1x20}
      - {series: 'levee_upstream_state{instance="a", endpoint="e2", state="no_leader"}', values: 1x10 0x10}
      - {series: 'levee_upstream_state{instance="a", endpoint="e2", state="has_leader"}', values: 0x10 1x10}
      - {series: 'levee_upstream_state{instance="a", endpoint="e3", state="learner"}', values: 1x20}
      - {series: 'levee_dropped_total{instance="b", stage="audit"}', values: 0+5x10 50x10}
      - {series: 'levee_config_ok{instance="c"}', values: 0x10 1x10}
      - {series: 'levee_rules_checksum{instance="a"}', values: 7x20}
      - {series: 'levee_rules_checksum{instance="b"}', values: 9x10 7x10}
      - {series: 'levee_degraded{instance="a", part="admin"}', values: 1x10 0x10}
      - {series: 'levee_audit_log_up{instance="b"}', values: 0x10 1x10}
    alert_rule_test:
      - eval_time: 9m
        alertname: LeveeWritesRefused
        exp_alerts:
          - exp_labels: {severity: warning, rule: events}
            exp_annotations:
              summary: The rule events refuses 6.0 writes a second
              runbook_url: docs/metrics.md#leveewritesrefused
      - {eval_time: 15m, alertname: LeveeWritesRefused, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeRulesDiffer
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The sidecars do not all have the same rules and brakes
              runbook_url: docs/metrics.md#leveerulesdiffer
      - {eval_time: 15m, alertname: LeveeRulesDiffer, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeUpstreamDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, endpoint: e1}
            exp_annotations:
              summary: levee on a cannot reach etcd at e1
              runbook_url: docs/metrics.md#leveeupstreamdown
      - {eval_time: 15m, alertname: LeveeUpstreamDown, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeUpstreamUnusable
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, endpoint: e2}
            exp_annotations:
              summary: etcd at e2 has no leader or is stalled, as levee on a sees it
              runbook_url: docs/metrics.md#leveeupstreamunusable
      - {eval_time: 15m, alertname: LeveeUpstreamUnusable, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeRecordsDropped
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, stage: audit}
            exp_annotations:
              summary: levee on b is skipping work at the audit stage
              runbook_url: docs/metrics.md#leveerecordsdropped
      - {eval_time: 15m, alertname: LeveeRecordsDropped, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeBadConfiguration
        exp_alerts:
          - exp_labels: {severity: warning, instance: c}
            exp_annotations:
              summary: levee on c has not put its configuration file in force
              runbook_url: docs/metrics.md#leveebadconfiguration
      - {eval_time: 15m, alertname: LeveeBadConfiguration, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeDegraded
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, part: admin}
            exp_annotations:
              summary: levee on a runs without its admin part
              runbook_url: docs/metrics.md#leveedegraded
          - exp_labels: {severity: warning, instance: b, part: audit}
            exp_annotations:
              summary: levee on b runs without its audit part
              runbook_url: docs/metrics.md#leveedegraded
      - {eval_time: 15m, alertname: LeveeDegraded, exp_alerts: []}

  - name: a worker crashes once
    interval: 1m
    input_series:
      - {series: 'levee_restarts_total{instance="a", cause="crash"}', values: 0x5 1x30}
      - {series: 'levee_restarts_total{instance="a", cause="hang"}', values: 0x36}
    alert_rule_test:
      - eval_time: 9m
        alertname: LeveeWorkerReplaced
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cause: crash}
            exp_annotations:
              summary: levee on a replaced its worker after a crash
              runbook_url: docs/metrics.md#leveeworkerreplaced
      - {eval_time: 30m, alertname: LeveeWorkerReplaced, exp_alerts: []}

  - name: an upgrade drops one sidecar of three, and the watcher's pod is only replaced
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x200}
      - {series: 'levee_build_info{instance="b", mode="serve"}', values: 1x200}
      - {series: 'levee_build_info{instance="c", mode="serve"}', values: 1x60 stale}
      - {series: 'levee_build_info{instance="w1", mode="watch"}', values: 1x60 stale}
      - {series: 'levee_build_info{instance="w2", mode="watch"}', values: _x58 1x140}
    alert_rule_test:
      - {eval_time: 63m, alertname: LeveeAbsent, exp_alerts: []}
      - eval_time: 180m
        alertname: LeveeAbsent
        exp_alerts:
          - exp_labels: {severity: warning, mode: serve, instance: c}
            exp_annotations:
              summary: levee on c is gone
              runbook_url: docs/metrics.md#leveeabsent

  - name: the only levee goes
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="w", mode="watch"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: LeveeAbsent, exp_alerts: []}
      - eval_time: 20m
        alertname: LeveeAbsent
        exp_alerts:
          - exp_labels: {severity: warning, mode: watch, instance: w}
            exp_annotations:
              summary: levee on w is gone
              runbook_url: docs/metrics.md#leveeabsent

  - name: a target that stays down alerts once, for as long as it is down
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x500}
      - {series: 'levee_build_info{instance="b", mode="serve"}', values: 1x30 stale}
      - {series: 'up{job="levee", instance="b"}', values: 1x30 0x470}
    alert_rule_test:
      - eval_time: 40m
        alertname: LeveeAbsent
        exp_alerts:
          - exp_labels: {severity: warning, mode: serve, instance: b}
            exp_annotations: {summary: levee on b is gone, runbook_url: docs/metrics.md#leveeabsent}
      - eval_time: 8h
        alertname: LeveeAbsent
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: levee on b is gone, runbook_url: docs/metrics.md#leveeabsent}

  - name: etcd goes on filling while the heaviest resource changes
    interval: 1m
    input_series:
      - {series: 'levee_finding{cluster="x", kind="quota_forecast", resource="events"}', values: 1x4 stale}
      - {series: 'levee_finding{cluster="x", kind="quota_forecast", resource="pods"}', values: _x5 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: LeveeEtcdFilling
        exp_alerts:
          - exp_labels: {severity: critical, cluster: x}
            exp_annotations:
              summary: etcd will soon reach its quota; most bytes are written to pods
              runbook_url: docs/metrics.md#leveeetcdfilling

  - name: levee was never scraped
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: LeveeAbsent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No levee is scraped
              runbook_url: docs/metrics.md#leveeabsent
