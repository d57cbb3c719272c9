{{- $values := .Values.monitoring.rules }}
{{- if include "levee.wanted" (list . $values.enabled "PrometheusRule") }}
{{- $groups := (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $unknown := $values.disabled }}
{{- range $group := $groups }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
{{- $unknown = without $unknown $rule.alert }}
{{- if not (has $rule.alert $values.disabled) }}
{{- $_ := mergeOverwrite $rule.labels $values.labels }}
{{- with $values.runbookBase }}
{{- $entry := regexFind "alert=[A-Za-z]+" $rule.annotations.runbook_url | trimPrefix "alert=" | lower }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s/docs/metrics.md#%s" (trimSuffix "/" .) $entry) }}
{{- end }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- end }}
{{- $_ := set $group "rules" $rules }}
{{- end }}
{{- with $unknown }}{{ fail (printf "monitoring.rules.disabled: no alert is called %s" (join ", " .)) }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "levee.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "levee.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
