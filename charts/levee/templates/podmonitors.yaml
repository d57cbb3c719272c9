{{- $monitor := .Values.monitoring.podMonitor }}
{{- if include "levee.wanted" (list . $monitor.enabled "PodMonitor") }}
{{- $targets := dict }}
{{- if or .Values.watch.enabled .Values.proxy.enabled }}
{{- $_ := set $targets "" (dict "selector" (include "levee.selector" . | fromYaml)) }}
{{- end }}
{{- if $monitor.sidecars.enabled }}
{{- $_ := set $targets "-sidecars" $monitor.sidecars }}
{{- end }}
{{- range $suffix, $target := $targets }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "levee.name" $ }}{{ $suffix }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (include "levee.labels" $ | fromYaml) $.Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  namespaceSelector:
    matchNames: [{{ $target.namespace | default $.Release.Namespace | quote }}]
  selector:
    matchLabels: {{- toYaml $target.selector | nindent 6 }}
  podMetricsEndpoints:
    - port: levee-metrics
      interval: {{ $monitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: levee}
        # The operator's label of this name would displace levee's own, which names an etcd member.
        - {action: labeldrop, regex: endpoint}
        {{- with $.Values.monitoring.cluster }}
        - {action: replace, targetLabel: cluster, replacement: {{ quote . }}}
        {{- end }}
{{- end }}
{{- end }}
