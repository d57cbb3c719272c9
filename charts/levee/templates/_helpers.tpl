{{/* Short enough for a suffix. */}}
{{- define "levee.name" -}}
{{ contains "levee" .Release.Name | ternary .Release.Name (printf "%s-levee" .Release.Name) | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "levee.selector" -}}
app.kubernetes.io/name: levee
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "levee.labels" -}}
{{ include "levee.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* (list ROOT SETTING KIND): not empty if that object of the Prometheus operator is wanted. */}}
{{- define "levee.wanted" -}}
{{- $setting := index . 1 | toString }}
{{- $served := (first .).Capabilities.APIVersions }}
{{- $there := or ($served.Has "monitoring.coreos.com/v1") ($served.Has (printf "monitoring.coreos.com/v1/%s" (last .))) }}
{{- if or (eq $setting "true") (and (eq $setting "auto") $there) }}true{{ end }}
{{- end }}

{{- define "levee.etcdUsesTLS" -}}
{{- if contains "https://" (join "," .Values.etcd.endpoints) }}true{{ end }}
{{- end }}

{{- define "levee.requireEtcdSecret" -}}
{{- if and (include "levee.etcdUsesTLS" .) (not .Values.etcd.tlsSecret) }}
{{- fail "etcd.tlsSecret must name a Secret with ca.crt, tls.crt and tls.key, since etcd.endpoints are https" }}
{{- end }}
{{- end }}

{{/* What all three kinds of container share. Takes root, values, user, args and mounts. */}}
{{- define "levee.container" -}}
{{- $all := .root.Values -}}
name: levee
image: {{ printf "%s:%s" $all.image.repository ($all.image.tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $all.image.pullPolicy }}
command: [levee]
args:
  {{- toYaml .args | nindent 2 }}
  - --config=/etc/levee/levee.toml
  - --metrics={{ $all.ipv6 | ternary "[::]" "0.0.0.0" }}:{{ .values.metricsPort }}
  - --etcd={{ join "," $all.etcd.endpoints }}
  {{- if include "levee.etcdUsesTLS" .root }}
  - --etcd-cafile=/etc/levee-etcd/ca.crt
  - --etcd-certfile=/etc/levee-etcd/tls.crt
  - --etcd-keyfile=/etc/levee-etcd/tls.key
  {{- end }}
  {{- with .values.extraArgs }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
ports:
  - {name: levee-metrics, containerPort: {{ .values.metricsPort }}}
  {{- with .port }}
  - {name: etcd, containerPort: {{ . }}}
  {{- end }}
livenessProbe:
  httpGet: {path: /livez, port: {{ .values.metricsPort }}}
  periodSeconds: 10
  timeoutSeconds: 15
  failureThreshold: 8
resources: {{- toYaml .values.resources | nindent 2 }}
securityContext:
  runAsUser: {{ int64 .user }}
  runAsNonRoot: {{ ne (int64 .user) 0 }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
volumeMounts:
  - {name: levee-config, mountPath: /etc/levee, readOnly: true}
  - {name: levee-socket, mountPath: /run/levee}
  {{- if and (include "levee.etcdUsesTLS" .root) $all.etcd.tlsSecret }}
  - {name: levee-etcd, mountPath: /etc/levee-etcd, readOnly: true}
  {{- end }}
  {{- with .mounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "levee.volumes" -}}
- name: levee-socket
  emptyDir: {medium: Memory}
- name: levee-config
  configMap: {name: {{ include "levee.name" . }}}
{{- if and (include "levee.etcdUsesTLS" .) .Values.etcd.tlsSecret }}
- name: levee-etcd
  secret: {secretName: {{ .Values.etcd.tlsSecret | quote }}}
{{- end }}
{{- end }}

{{/* What both Deployments' pods share. Takes root, values and component. */}}
{{- define "levee.pod" -}}
metadata:
  labels:
    {{- include "levee.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
  {{- with .values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  # levee never talks to the Kubernetes API.
  automountServiceAccountToken: false
  # A Service named levee would otherwise set LEVEE_* variables.
  enableServiceLinks: false
  {{- with .root.Values.imagePullSecrets }}
  imagePullSecrets: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- with get $.values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
{{- end }}
