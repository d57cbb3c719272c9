{{/*
levee as a native sidecar (Kubernetes 1.29 or later), for a chart that depends on this one.
examples/sidecar.yaml shows the use. The apiserver must not wait for a probe, so there is only the liveness one.
*/}}
{{- define "levee.sidecar" -}}
{{- if not .Values.sidecar.enabled }}{{ fail "set sidecar.enabled to use the template levee.sidecar" }}{{ end }}
{{- include "levee.requireEtcdSecret" . }}
{{- $args := list "serve" "--fail-open" "--listen=unix:///run/levee/etcd.sock" }}
{{- $values := .Values.sidecar -}}
- restartPolicy: Always
  {{- include "levee.container" (dict "root" . "values" $values "user" $values.runAsUser "args" $args) | nindent 2 }}
{{- end }}

{{- define "levee.sidecarVolumes" -}}
{{ include "levee.volumes" . }}
{{- end }}
