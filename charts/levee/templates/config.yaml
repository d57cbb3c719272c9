{{- if or .Values.watch.enabled .Values.proxy.enabled .Values.sidecar.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "levee.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "levee.labels" . | nindent 4 }}
data:
  levee.toml: {{ .Values.config | quote }}
{{- end }}
