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
      - {series: 'levee_finding_info{instance="a", topic="creates", resource="events", id="create_flood-1", main_namespace="ci", writer="kubelet"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 3m, alertname: LeveeWriteStorm, exp_alerts: []}
      - eval_time: 10m
        alertname: LeveeWriteStorm
        exp_alerts:
          - exp_labels: {severity: warning, resource: events}
            exp_annotations:
              summary: events are written 150 times a second
              description: "This rate has lasted 5 minutes. levee has found create_flood-1. Namespace: \"ci\". Writer: kubelet. Ask levee on a: `sudo levee top`."
              runbook_url: http://a/runbook?alert=LeveeWriteStorm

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
              description: "This rate has lasted 5 minutes. Ask levee on a: `sudo levee top`."
              runbook_url: http://a/runbook?alert=LeveeWriteStorm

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

  - name: a finding that several see is one alert, whatever becomes of its kind, its details and the instances
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x30}
      - {series: 'levee_finding{instance="a", kind="hot_key", severity="warning", topic="writes", resource="configmaps", object_namespace="ns", key="/registry/configmaps/ns/x"}', values: 1 stale}
      - {series: 'levee_finding{instance="b", kind="fight", severity="warning", topic="writes", resource="configmaps", object_namespace="ns", key="/registry/configmaps/ns/x"}', values: _ 1x2 stale}
      - {series: 'levee_finding{instance="c", kind="hot_key", severity="warning", topic="writes", resource="configmaps", object_namespace="ns", key="/registry/configmaps/ns/x"}', values: _ 1x9 stale}
      - {series: 'levee_finding{instance="w", kind="fight", severity="warning", topic="writes", resource="configmaps", object_namespace="ns", key="/registry/configmaps/ns/x"}', values: _x3 1x7 stale}
      - {series: 'levee_finding_info{instance="b", kind="fight", severity="warning", topic="writes", resource="configmaps", object_namespace="ns", key="/registry/configmaps/ns/x", id="fight-1", field="data", remedy="brake"}', values: _ 1x2 stale}
      - {series: 'levee_finding_info{instance="c", kind="hot_key", severity="warning", topic="writes", resource="configmaps", object_namespace="ns", key="/registry/configmaps/ns/x", id="hot_key-1"}', values: _ 1x9 stale}
      - {series: 'levee_finding_info{instance="w", namespace="mon", pod="p", container="levee", kind="fight", severity="warning", topic="writes", resource="configmaps", object_namespace="ns", key="/registry/configmaps/ns/x", id="fight-1", owner="App/y", field="metadata.labels", writer="adder, remover"}', values: _x3 1x7 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: LeveeFinding, exp_alerts: []}
      - eval_time: 1m
        alertname: LeveeFinding
        exp_alerts:
          - exp_labels: {severity: warning, topic: writes, resource: configmaps, object_namespace: ns, key: /registry/configmaps/ns/x}
            exp_annotations:
              summary: "fight: /registry/configmaps/ns/x"
              description: "levee has found fight-1 in \"/registry/configmaps/ns/x\". Namespace: \"ns\". Field: data. Ask levee on b: `sudo levee findings`. To slow it for 30 minutes: `sudo levee brake fight-1`."
              runbook_url: http://a/runbook?alert=LeveeFinding
      - eval_time: 4m
        alertname: LeveeFinding
        exp_alerts:
          - exp_labels: {severity: warning, topic: writes, resource: configmaps, object_namespace: ns, key: /registry/configmaps/ns/x}
            exp_annotations:
              summary: "fight: /registry/configmaps/ns/x, owned by App/y"
              description: "levee has found fight-1 in \"/registry/configmaps/ns/x\". Namespace: \"ns\". Owner: App/y. Field: metadata.labels. Writer: adder, remover. Ask levee on w: `sudo levee findings`, or `kubectl exec -n mon p -c levee -- levee findings`."
              runbook_url: http://a/runbook?alert=LeveeFinding
      - {eval_time: 4m, alertname: LeveeCriticalFinding, exp_alerts: []}
      - {eval_time: 12m, alertname: LeveeFinding, exp_alerts: []}

  - name: a kind that the rules have never heard of alerts, and a key is only ever text
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x30}
      - {series: 'levee_finding{instance="a", kind="new", severity="critical", topic="t", resource="other", key="a\"} $(b) {{ c }}\\"}', values: 1x5}
    alert_rule_test:
      - eval_time: 1m
        alertname: LeveeCriticalFinding
        exp_alerts:
          - exp_labels: {severity: critical, topic: t, resource: other, key: 'a"} $(b) {{ c }}\'}
            exp_annotations:
              summary: "new: a?????b?????c????"
              description: "levee has found new in \"a?????b?????c????\". Ask levee on a: `sudo levee findings`."
              runbook_url: http://a/runbook?alert=LeveeFinding
      - {eval_time: 1m, alertname: LeveeFinding, exp_alerts: []}

  - name: a finding that gets worse pages once more with no gap, and not again as it dies away
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x30}
      - {series: 'levee_finding{instance="a", kind="create_flood", severity="warning", topic="creates", resource="pods"}', values: 1x4 stale _x4 1x4 stale}
      - {series: 'levee_finding{instance="a", kind="create_flood", severity="critical", topic="creates", resource="pods"}', values: _x5 1x4 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="LeveeFinding"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: [{labels: '{alertname="LeveeCriticalFinding"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples: [{labels: '{alertname="LeveeCriticalFinding"}', value: 1}]
      - {expr: ALERTS, eval_time: 16m, exp_samples: []}

  - name: a range and the database fill
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x30}
      - {series: 'levee_finding_info{instance="a", kind="etcd_nearly_full", resource="jobs", object_namespace="ci", owner="CronJob/n"}', values: 1x30}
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
              description: "When the range is full, nothing more can be allocated from it. Ask levee on a: `sudo levee ranges`."
              runbook_url: http://a/runbook?alert=LeveeRangeNearlyFull
      - {eval_time: 5m, alertname: LeveeEtcdNearlyFull, exp_alerts: []}
      - eval_time: 15m
        alertname: LeveeEtcdNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: etcd's database is at 90% of its quota
              description: "At its quota etcd takes no more writes. Most of the space is held by jobs. Namespace: \"ci\". Owner: CronJob/n. Ask levee on a: `sudo levee findings`."
              runbook_url: http://a/runbook?alert=LeveeEtcdNearlyFull

  - name: etcd's alarm alerts at once
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x30}
      - {series: 'levee_etcd_alarm{instance="a", alarm="NOSPACE"}', values: 0x5 1x20}
      - {series: 'levee_etcd_alarm{instance="b", alarm="NOSPACE"}', values: 0x5 1x20}
      - {series: 'levee_etcd_alarm{instance="a", alarm="CORRUPT"}', values: 0x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: LeveeEtcdAlarm, exp_alerts: []}
      - eval_time: 7m
        alertname: LeveeEtcdAlarm
        exp_alerts:
          - exp_labels: {severity: critical, alarm: NOSPACE}
            exp_annotations:
              summary: etcd has a NOSPACE alarm, and refuses writes
              description: "The alarm stands until it is disarmed, and the finding has the steps. Ask levee on a: `sudo levee findings`."
              runbook_url: http://a/runbook?alert=LeveeEtcdAlarm

  - name: a full ServiceCIDR alerts until a second one ends the finding
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x30}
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
              description: "When the range is full, nothing more can be allocated from it. Ask levee on a: `sudo levee ranges`."
              runbook_url: http://a/runbook?alert=LeveeRangeNearlyFull
      - {eval_time: 12m, alertname: LeveeRangeNearlyFull, exp_alerts: []}
      - {eval_time: 9m, alertname: LeveeFinding, exp_alerts: []}

  - name: levee itself is in trouble for ten minutes
    interval: 1m
    input_series:
      - {series: 'levee_build_info{instance="a", mode="serve"}', values: 1x30}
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
              description: "The clients of these writes get HTTP 500. Ask levee on a: `sudo levee top --by limited`."
              runbook_url: http://a/runbook?alert=LeveeWritesRefused
      - {eval_time: 15m, alertname: LeveeWritesRefused, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeRulesDiffer
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The sidecars do not all have the same rules and brakes
              description: "A storm can get round a limit through another apiserver. Compare `sudo levee limits` on each: a has checksum 7. b has checksum 9."
              runbook_url: http://a/runbook?alert=LeveeRulesDiffer
      - {eval_time: 15m, alertname: LeveeRulesDiffer, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeUpstreamDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, endpoint: e1}
            exp_annotations:
              summary: levee on a cannot reach etcd at e1
              description: "If it has no other member, its apiserver is down too. levee's log has the cause. Ask levee on a: `sudo levee findings`."
              runbook_url: http://a/runbook?alert=LeveeUpstreamDown
      - {eval_time: 15m, alertname: LeveeUpstreamDown, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeUpstreamUnusable
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, endpoint: e2}
            exp_annotations:
              summary: etcd at e2 has no leader or is stalled, as levee on a sees it
              description: "Unless another member has a leader, clients cannot write. On a run `levee doctor` with the flags of the running levee."
              runbook_url: http://a/runbook?alert=LeveeUpstreamUnusable
      - {eval_time: 15m, alertname: LeveeUpstreamUnusable, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeRecordsDropped
        exp_alerts:
          - exp_labels: {severity: warning, instance: b, stage: audit}
            exp_annotations:
              summary: levee on b is skipping work at the audit stage
              description: "Forwarding is not affected, but findings, limits or the audit log may miss writes. Ask levee on b: `sudo levee findings`."
              runbook_url: http://b/runbook?alert=LeveeRecordsDropped
      - {eval_time: 15m, alertname: LeveeRecordsDropped, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeBadConfiguration
        exp_alerts:
          - exp_labels: {severity: warning, instance: c}
            exp_annotations:
              summary: levee on c has not put its configuration file in force
              description: "The file is wrong, or changes a setting that needs a restart. On c run `levee check` with the path of the file."
              runbook_url: http://c/runbook?alert=LeveeBadConfiguration
      - {eval_time: 15m, alertname: LeveeBadConfiguration, exp_alerts: []}
      - eval_time: 9m
        alertname: LeveeDegraded
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, part: admin}
            exp_annotations:
              summary: levee on a runs without its admin part
              description: "It still forwards, and its log says what failed. Ask levee on a: `sudo levee findings`."
              runbook_url: http://a/runbook?alert=LeveeDegraded
          - exp_labels: {severity: warning, instance: b, part: audit}
            exp_annotations:
              summary: levee on b runs without its audit part
              description: "It still forwards, and its log says what failed. Ask levee on b: `sudo levee findings`."
              runbook_url: http://b/runbook?alert=LeveeDegraded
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
              description: "Clients have reconnected, and findings have started afresh. Look in its log for the cause. Ask levee on a: `sudo levee findings`."
              runbook_url: http://a/runbook?alert=LeveeWorkerReplaced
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
              description: "Its apiserver is down, or runs unwatched and unlimited, or Prometheus cannot reach levee. On c run `sudo crictl ps -a --name levee`, or `systemctl status levee`. If an upgrade has dropped the sidecar, run `levee kubeadm-patch` again."
              runbook_url: http://a/runbook?alert=LeveeAbsent

  - name: the only levee goes
    interval: 1m
    external_url: http://prometheus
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
              description: "Its apiserver is down, or runs unwatched and unlimited, or Prometheus cannot reach levee. On w run `sudo crictl ps -a --name levee`, or `systemctl status levee`. If an upgrade has dropped the sidecar, run `levee kubeadm-patch` again."
              runbook_url: http://prometheus/alerts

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
            exp_annotations:
              summary: levee on b is gone
              description: "Its apiserver is down, or runs unwatched and unlimited, or Prometheus cannot reach levee. On b run `sudo crictl ps -a --name levee`, or `systemctl status levee`. If an upgrade has dropped the sidecar, run `levee kubeadm-patch` again."
              runbook_url: http://a/runbook?alert=LeveeAbsent
      - eval_time: 8h
        alertname: LeveeAbsent
        exp_alerts:
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: levee on b is gone
              description: "Its apiserver is down, or runs unwatched and unlimited, or Prometheus cannot reach levee. On b run `sudo crictl ps -a --name levee`, or `systemctl status levee`. If an upgrade has dropped the sidecar, run `levee kubeadm-patch` again."
              runbook_url: http://a/runbook?alert=LeveeAbsent

  - name: etcd goes on filling while the heaviest resource changes
    interval: 1m
    input_series:
      - {series: 'levee_build_info{cluster="x", instance="a", mode="serve"}', values: 1x30}
      - {series: 'levee_finding_info{cluster="x", instance="a", kind="quota_forecast", resource="pods", main_namespace="ci", owner="Job/j"}', values: _x5 1x5}
      - {series: 'levee_finding{cluster="x", instance="a", kind="quota_forecast", resource="events"}', values: 1x4 stale}
      - {series: 'levee_finding{cluster="x", instance="a", kind="quota_forecast", resource="pods"}', values: _x5 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: LeveeEtcdFilling
        exp_alerts:
          - exp_labels: {severity: critical, cluster: x}
            exp_annotations:
              summary: etcd will soon reach its quota; most bytes are written to pods
              description: "At its quota etcd takes no more writes. Resource: pods. Namespace: \"ci\". Owner: Job/j. Ask levee on a: `sudo levee findings`."
              runbook_url: http://a/runbook?alert=LeveeEtcdFilling
      - {eval_time: 5m, alertname: LeveeFinding, exp_alerts: []}
      - {eval_time: 20m, alertname: LeveeEtcdFilling, exp_alerts: []}

  - name: levee was never scraped
    interval: 1m
    external_url: http://prometheus
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: LeveeAbsent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No levee is scraped
              description: "Its apiserver is down, or runs unwatched and unlimited, or Prometheus cannot reach levee. On each control-plane node run `sudo crictl ps -a --name levee`, or `systemctl status levee`. If an upgrade has dropped the sidecar, run `levee kubeadm-patch` again."
              runbook_url: http://prometheus/alerts
