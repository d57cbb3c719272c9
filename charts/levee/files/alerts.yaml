# Alert rules for Prometheus; the chart's PrometheusRule is made from this file.
#
# Each sidecar counts its own apiserver's writes, so those are summed; `levee watch` counts them all again, so it is
# compared with that sum and not added to it. Findings, ranges and sizes describe the cluster, so they take the max.
# If one Prometheus scrapes several control planes, give each one's targets a `cluster` label.
#
# An alert's labels only say which trouble it is. Details and the instance to ask are looked up for its annotations, so
# that a change in them neither restarts nor repeats it. Its link leads to the runbook that every levee serves.
groups:
  - name: levee-cluster
    rules:
      - alert: LeveeCriticalFinding
        # Any kind that has no alert of its own below. It stays critical until the finding closes.
        expr: |
          max by (cluster, topic, resource, object_namespace, key) (
            levee_finding{severity="critical", kind!~"etcd_unreachable|etcd_alarm|quota_forecast|etcd_nearly_full|range_filling"}
            or levee_finding{severity!="info"}
              and on (cluster, topic, resource, object_namespace, key) ALERTS{alertname="LeveeCriticalFinding", alertstate="firing"}
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          # Whoever names an object must not put markup in a page.
          summary: &summary >-
            {{ $it := printf `cluster=%q, topic=%q, resource=%q, object_namespace=%q, key=%q, severity!="info"`
              $labels.cluster $labels.topic $labels.resource $labels.object_namespace $labels.key -}}
            {{ with printf `levee_finding_info{%[1]s, field!=""} or on () levee_finding_info{%[1]s} or on () levee_finding{%[1]s}` $it
              | query | sortByLabel "instance" | first -}}
            {{ .Labels.kind }}: {{ or .Labels.key .Labels.resource | reReplaceAll `[^\w./:-]` "?" | reReplaceAll `\?redacted\?` "<redacted>" -}}
            {{ if not .Labels.key }}{{ with or .Labels.object_namespace .Labels.main_namespace }} in {{ . }}{{ end }}{{ end -}}
            {{ with .Labels.owner }}, owned by {{ . }}{{ end }}{{ end }}
          description: &description >-
            {{ $it := printf `cluster=%q, topic=%q, resource=%q, object_namespace=%q, key=%q, severity!="info"`
              $labels.cluster $labels.topic $labels.resource $labels.object_namespace $labels.key -}}
            {{ with printf `levee_finding_info{%[1]s, field!=""} or on () levee_finding_info{%[1]s} or on () levee_finding{%[1]s}` $it
              | query | sortByLabel "instance" | first -}}
            levee has found {{ or .Labels.id .Labels.kind }} in {{ or .Labels.key .Labels.resource
              | reReplaceAll `[^\w./:-]` "?" | reReplaceAll `\?redacted\?` "<redacted>" | printf "%q" }}.
            {{- with or .Labels.object_namespace .Labels.main_namespace }} Namespace: {{ printf "%q" . }}.{{ end -}}
            {{ with .Labels.owner }} Owner: {{ . }}.{{ end -}}
            {{ with .Labels.field }} Field: {{ . }}.{{ end -}}
            {{ with .Labels.writer }} Writer: {{ . }}.{{ end }}
            Ask levee on {{ .Labels.instance }}: `sudo levee findings`
            {{- if .Labels.pod }}, or `kubectl exec -n {{ .Labels.namespace }} {{ .Labels.pod }} -c {{ .Labels.container }} -- levee findings`{{ end }}.
            {{- if .Labels.remedy }} To slow it for 30 minutes: `sudo levee brake {{ or .Labels.id "ID" }}`.{{ end }}{{ end }}
          runbook_url: &runbook >-
            {{ with printf `levee_build_info{cluster=%q}` $labels.cluster | query | sortByLabel "instance" -}}
            http://{{ first . | label "instance" }}/runbook?alert=LeveeFinding{{ end }}

      - alert: LeveeFinding
        # After the rule above, so that a finding which is critical from its start pages once.
        expr: |
          max by (cluster, topic, resource, object_namespace, key) (
            levee_finding{severity!="info", kind!~"etcd_unreachable|etcd_alarm|quota_forecast|etcd_nearly_full|range_filling"}
          ) unless on (cluster, topic, resource, object_namespace, key) ALERTS{alertname="LeveeCriticalFinding", alertstate="firing"}
        for: 1m
        labels: {severity: warning}
        annotations: {summary: *summary, description: *description, runbook_url: *runbook}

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
          description: >-
            This rate has lasted 5 minutes.
            {{- with printf `levee_finding_info{cluster=%q, resource=%q, topic=~"writes|creates"}` $labels.cluster $labels.resource | query | sortByLabel "instance" }}{{ with first . }}
            levee has found {{ or .Labels.id .Labels.kind }}.
            {{- with or .Labels.object_namespace .Labels.main_namespace }} Namespace: {{ printf "%q" . }}.{{ end -}}
            {{ with .Labels.owner }} Owner: {{ . }}.{{ end -}}
            {{ with .Labels.field }} Field: {{ . }}.{{ end -}}
            {{ with .Labels.writer }} Writer: {{ . }}.{{ end }}{{ end }}{{ end }}
            {{- with printf `levee_build_info{cluster=%q}` $labels.cluster | query | sortByLabel "instance" }}
            Ask levee on {{ first . | label "instance" }}: `sudo levee top`.{{ end }}
          runbook_url: >-
            {{ with printf `levee_build_info{cluster=%q}` $labels.cluster | query | sortByLabel "instance" -}}
            http://{{ first . | label "instance" }}/runbook?alert=LeveeWriteStorm{{ end }}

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
          description: >-
            When the range is full, nothing more can be allocated from it.
            {{- with printf `levee_range_used{cluster=%q, name=%q}` $labels.cluster $labels.name | query | sortByLabel "instance" }}
            Ask levee on {{ first . | label "instance" }}: `sudo levee ranges`.{{ end }}
          runbook_url: >-
            {{ with printf `levee_build_info{cluster=%q}` $labels.cluster | query | sortByLabel "instance" -}}
            http://{{ first . | label "instance" }}/runbook?alert=LeveeRangeNearlyFull{{ end }}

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
          description: >-
            At its quota etcd takes no more writes.
            {{- with printf `levee_finding_info{cluster=%q, kind="quota_forecast"}` $labels.cluster | query | sortByLabel "instance" }}{{ with first . }}
            Resource: {{ .Labels.resource }}.
            {{- with or .Labels.object_namespace .Labels.main_namespace }} Namespace: {{ printf "%q" . }}.{{ end -}}
            {{ with .Labels.owner }} Owner: {{ . }}.{{ end -}}
            {{ with .Labels.field }} Field: {{ . }}.{{ end -}}
            {{ with .Labels.writer }} Writer: {{ . }}.{{ end }}{{ end }}{{ end }}
            {{- with printf `levee_finding{cluster=%q, kind="quota_forecast"}` $labels.cluster | query | sortByLabel "instance" }}
            Ask levee on {{ first . | label "instance" }}: `sudo levee findings`.{{ end }}
          runbook_url: >-
            {{ with printf `levee_build_info{cluster=%q}` $labels.cluster | query | sortByLabel "instance" -}}
            http://{{ first . | label "instance" }}/runbook?alert=LeveeEtcdFilling{{ end }}

      - alert: LeveeEtcdAlarm
        # The finding etcd_alarm has the steps.
        expr: max by (cluster, alarm) (levee_etcd_alarm) == 1
        labels: {severity: critical}
        annotations:
          summary: 'etcd has a {{ $labels.alarm }} alarm, and refuses writes'
          description: >-
            The alarm stands until it is disarmed, and the finding has the steps.
            {{- with printf `levee_finding_info{cluster=%q, kind="etcd_alarm", resource!="other"}` $labels.cluster | query | sortByLabel "instance" }}{{ with first . }}
            Most of the space is held by {{ .Labels.resource }}.
            {{- with or .Labels.object_namespace .Labels.main_namespace }} Namespace: {{ printf "%q" . }}.{{ end -}}
            {{ with .Labels.owner }} Owner: {{ . }}.{{ end -}}
            {{ with .Labels.field }} Field: {{ . }}.{{ end -}}
            {{ with .Labels.writer }} Writer: {{ . }}.{{ end }}{{ end }}{{ end }}
            {{- with printf `levee_etcd_alarm{cluster=%q} == 1` $labels.cluster | query | sortByLabel "instance" }}
            Ask levee on {{ first . | label "instance" }}: `sudo levee findings`.{{ end }}
          runbook_url: >-
            {{ with printf `levee_build_info{cluster=%q}` $labels.cluster | query | sortByLabel "instance" -}}
            http://{{ first . | label "instance" }}/runbook?alert=LeveeEtcdAlarm{{ end }}

      - alert: LeveeEtcdNearlyFull
        # The finding etcd_nearly_full says what holds the space.
        expr: max by (cluster) (levee_etcd_db_bytes / (levee_etcd_quota_bytes > 0)) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "etcd's database is at {{ $value | humanizePercentage }} of its quota"
          description: >-
            At its quota etcd takes no more writes.
            {{- with printf `levee_finding_info{cluster=%q, kind="etcd_nearly_full", resource!="other"}` $labels.cluster | query | sortByLabel "instance" }}{{ with first . }}
            Most of the space is held by {{ .Labels.resource }}.
            {{- with or .Labels.object_namespace .Labels.main_namespace }} Namespace: {{ printf "%q" . }}.{{ end -}}
            {{ with .Labels.owner }} Owner: {{ . }}.{{ end -}}
            {{ with .Labels.field }} Field: {{ . }}.{{ end -}}
            {{ with .Labels.writer }} Writer: {{ . }}.{{ end }}{{ end }}{{ end }}
            {{- with printf `levee_etcd_db_bytes{cluster=%q}` $labels.cluster | query | sortByLabel "instance" }}
            Ask levee on {{ first . | label "instance" }}: `sudo levee findings`.{{ end }}
          runbook_url: >-
            {{ with printf `levee_build_info{cluster=%q}` $labels.cluster | query | sortByLabel "instance" -}}
            http://{{ first . | label "instance" }}/runbook?alert=LeveeEtcdNearlyFull{{ end }}

  - name: levee-itself
    rules:
      - alert: LeveeWritesRefused
        expr: sum by (cluster, rule) (rate(levee_limit_decisions_total{decision="refused", mode="enforce"}[2m])) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: 'The rule {{ $labels.rule }} refuses {{ $value | printf "%.1f" }} writes a second'
          description: >-
            The clients of these writes get HTTP 500.
            {{- with printf `rate(levee_limit_decisions_total{cluster=%q, rule=%q, decision="refused", mode="enforce"}[2m]) > 0` $labels.cluster $labels.rule | query | sortByLabel "instance" }}
            Ask levee on {{ first . | label "instance" }}: `sudo levee top --by limited`.{{ end }}
          runbook_url: >-
            {{ with printf `levee_build_info{cluster=%q}` $labels.cluster | query | sortByLabel "instance" -}}
            http://{{ first . | label "instance" }}/runbook?alert=LeveeWritesRefused{{ end }}

      - alert: LeveeRulesDiffer
        expr: max by (cluster) (levee_rules_checksum) != min by (cluster) (levee_rules_checksum)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The sidecars do not all have the same rules and brakes
          description: >-
            A storm can get round a limit through another apiserver. Compare `sudo levee limits` on each:
            {{- range printf `levee_rules_checksum{cluster=%q}` $labels.cluster | query | sortByLabel "instance" }}
            {{ .Labels.instance }} has checksum {{ printf "%.0f" .Value }}.{{ end }}
          runbook_url: >-
            {{ with printf `levee_build_info{cluster=%q}` $labels.cluster | query | sortByLabel "instance" -}}
            http://{{ first . | label "instance" }}/runbook?alert=LeveeRulesDiffer{{ end }}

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
          description: >-
            Its apiserver is down, or runs unwatched and unlimited, or Prometheus cannot reach levee.
            On {{ or $labels.instance "each control-plane node" }} run `sudo crictl ps -a --name levee`, or `systemctl status levee`.
            If an upgrade has dropped the sidecar, run `levee kubeadm-patch` again.
          # With no levee left, Prometheus's own page shows the description.
          runbook_url: >-
            {{ with query "levee_build_info" | sortByLabel "instance" -}}
            http://{{ first . | label "instance" }}/runbook?alert=LeveeAbsent{{ else }}{{ $externalURL }}/alerts{{ end }}

      - alert: LeveeUpstreamDown
        # With no member left, the finding etcd_unreachable opens too.
        expr: max by (cluster, instance, endpoint) (levee_upstream_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'levee on {{ $labels.instance }} cannot reach etcd at {{ $labels.endpoint }}'
          description: >-
            If it has no other member, its apiserver is down too. levee's log has the cause.
            Ask levee on {{ $labels.instance }}: `sudo levee findings`.
          runbook_url: http://{{ $labels.instance }}/runbook?alert=LeveeUpstreamDown

      - alert: LeveeUpstreamUnusable
        # A learner is left out: it is a step in replacing a member, and may take long to catch up.
        expr: max by (cluster, instance, endpoint) (levee_upstream_state{state=~"no_leader|stalled"}) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'etcd at {{ $labels.endpoint }} has no leader or is stalled, as levee on {{ $labels.instance }} sees it'
          description: >-
            Unless another member has a leader, clients cannot write.
            On {{ $labels.instance }} run `levee doctor` with the flags of the running levee.
          runbook_url: http://{{ $labels.instance }}/runbook?alert=LeveeUpstreamUnusable

      - alert: LeveeRecordsDropped
        expr: sum by (cluster, instance, stage) (rate(levee_dropped_total[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'levee on {{ $labels.instance }} is skipping work at the {{ $labels.stage }} stage'
          description: >-
            Forwarding is not affected, but findings, limits or the audit log may miss writes.
            Ask levee on {{ $labels.instance }}: `sudo levee findings`.
          runbook_url: http://{{ $labels.instance }}/runbook?alert=LeveeRecordsDropped

      - alert: LeveeBadConfiguration
        expr: max by (cluster, instance) (levee_config_ok) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'levee on {{ $labels.instance }} has not put its configuration file in force'
          description: >-
            The file is wrong, or changes a setting that needs a restart.
            On {{ $labels.instance }} run `levee check` with the path of the file.
          runbook_url: http://{{ $labels.instance }}/runbook?alert=LeveeBadConfiguration

      - alert: LeveeWorkerReplaced
        expr: sum by (cluster, instance, cause) (increase(levee_restarts_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: 'levee on {{ $labels.instance }} replaced its worker after a {{ $labels.cause }}'
          description: >-
            Clients have reconnected, and findings have started afresh. Look in its log for the cause.
            Ask levee on {{ $labels.instance }}: `sudo levee findings`.
          runbook_url: http://{{ $labels.instance }}/runbook?alert=LeveeWorkerReplaced

      - alert: LeveeDegraded
        expr: |
          max by (cluster, instance, part) (
            levee_degraded == 1 or label_replace(levee_audit_log_up == 0, "part", "audit", "", "")
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'levee on {{ $labels.instance }} runs without its {{ $labels.part }} part'
          description: >-
            It still forwards, and its log says what failed.
            Ask levee on {{ $labels.instance }}: `sudo levee findings`.
          runbook_url: http://{{ $labels.instance }}/runbook?alert=LeveeDegraded
