{{- if .Values.proxy.enabled }}
{{- $values := .Values.proxy }}
{{- $name := printf "%s-proxy" (include "levee.name" .) }}
{{- $secret := required "proxy.tlsSecret is required: whoever can connect to levee has its access to etcd" $values.tlsSecret }}
{{- if regexMatch `://(127\.|localhost|\[::1\])` (join "," .Values.etcd.endpoints) }}
{{- fail "set etcd.endpoints to the hosted control plane's etcd: the proxy's pod has none on loopback" }}
{{- end }}
{{- include "levee.requireEtcdSecret" . }}
{{- if not $values.allowedClientNames }}
{{- fail "proxy.allowedClientNames must list the common names of the apiservers' client certificates: levee admits no others but its own" }}
{{- end }}
{{- $names := print "--allowed-client-names=" (join "," $values.allowedClientNames) }}
{{- $listen := printf "--listen=%s:23790" (.Values.ipv6 | ternary "[::]" "0.0.0.0") }}
{{- $tls := list "--cert-file=/etc/levee-tls/tls.crt" "--key-file=/etc/levee-tls/tls.key" "--trusted-ca-file=/etc/levee-tls/ca.crt" }}
{{- $args := concat (list "serve" "--fail-open" $listen $names) $tls }}
{{- $mounts := list (dict "name" "tls" "mountPath" "/etc/levee-tls" "readOnly" true) }}
{{- $selector := printf "%s\napp.kubernetes.io/component: proxy" (include "levee.selector" .) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "levee.labels" . | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    {{- include "levee.pod" (dict "root" . "values" $values "component" "proxy") | nindent 4 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      containers:
        - readinessProbe:
            httpGet: {path: /readyz, port: levee-metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- include "levee.container" (dict "root" . "values" $values "user" 65532 "args" $args "mounts" $mounts "port" 23790) | nindent 10 }}
      volumes:
        {{- include "levee.volumes" . | nindent 8 }}
        - name: tls
          secret: {secretName: {{ $secret | quote }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "levee.labels" . | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  # An apiserver opens some sixty connections, and findings are best when one levee sees them all.
  sessionAffinity: ClientIP
  ports:
    - {name: etcd, port: {{ $values.port }}, targetPort: etcd}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "levee.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
