{{- if .Values.watch.enabled }}
{{- $values := .Values.watch }}
{{- $args := list "watch" }}
{{- $mounts := list }}
{{- $volumes := list }}
{{- if and (include "levee.etcdUsesTLS" .) (not .Values.etcd.tlsSecret) }}
{{- range $name, $file := dict "ca" "ca.crt" "cert" "tls.crt" "key" "tls.key" }}
{{- $mounts = append $mounts (dict "name" (print "etcd-" $name) "mountPath" (print "/etc/levee-etcd/" $file) "readOnly" true) }}
{{- $volumes = append $volumes (dict "name" (print "etcd-" $name) "hostPath" (dict "path" (get $values.hostCertificates $name) "type" "File")) }}
{{- end }}
{{- end }}
{{- with $values.apiserverAuditLog }}
{{- $args = append $args (print "--apiserver-audit-log=/var/log/apiserver/" (base .)) }}
{{- $mounts = append $mounts (dict "name" "apiserver-audit" "mountPath" "/var/log/apiserver" "readOnly" true) }}
{{- $volumes = append $volumes (dict "name" "apiserver-audit" "hostPath" (dict "path" (dir .) "type" "Directory")) }}
{{- end }}
{{- /* The node's files are root's. */}}
{{- $user := empty $volumes | ternary 65532 0 }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "levee.name" . }}-watch
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "levee.labels" . | nindent 4 }}
spec:
  # Each watcher costs etcd a copy of every write, and two on one node would want the same ports.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "levee.selector" . | nindent 6 }}
      app.kubernetes.io/component: watch
  template:
    {{- include "levee.pod" (dict "root" . "values" $values "component" "watch") | nindent 4 }}
      hostNetwork: {{ $values.hostNetwork }}
      # On the host's network, the default policy cannot resolve a Service's name.
      dnsPolicy: {{ $values.hostNetwork | ternary "ClusterFirstWithHostNet" "ClusterFirst" }}
      containers:
        - readinessProbe:
            httpGet: {path: /readyz, port: levee-metrics}
            timeoutSeconds: 5
          {{- include "levee.container" (dict "root" . "values" $values "user" $user "args" $args "mounts" $mounts) | nindent 10 }}
      volumes:
        {{- include "levee.volumes" . | nindent 8 }}
        {{- with $volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
