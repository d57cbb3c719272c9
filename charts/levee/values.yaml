# docs/rollout.md explains the three ways to run levee. Helm cannot change a static pod: for a sidecar beside
# kubeadm's apiserver use `levee kubeadm-patch`, and this chart for its monitoring.

image:
  # The default is the name in the release's image archive, which a node can import with no registry.
  repository: levee
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# levee.toml (docs/configuration.md), for every levee of this release. Rules and thresholds apply without a restart;
# the settings that the reference marks with a dagger need one.
config: ""

# Listen on [::] instead of 0.0.0.0.
ipv6: false

etcd:
  # The default is kubeadm's stacked etcd, as seen from the host's network.
  endpoints: ["https://127.0.0.1:2379"]
  # A Secret with ca.crt, tls.crt and tls.key, for https endpoints. Without one, `levee watch` uses watch.hostCertificates.
  tlsSecret: ""

# Findings, metrics and the audit log from an etcd watch, outside the data path. One pod sees the whole cluster.
watch:
  enabled: true
  # Needed to reach etcd on 127.0.0.1.
  hostNetwork: true
  # Only these three files are mounted. As the key is root's, the pod then runs as root with no capabilities.
  hostCertificates:
    ca: /etc/kubernetes/pki/etcd/ca.crt
    cert: /etc/kubernetes/pki/apiserver-etcd-client.crt
    key: /etc/kubernetes/pki/apiserver-etcd-client.key
  # The path on the node of kube-apiserver's audit log, to name users. Its folder is mounted.
  apiserverAuditLog: ""
  metricsPort: 23794
  extraArgs: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  nodeSelector:
    node-role.kubernetes.io/control-plane: ""
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}

# `levee serve` as a Service, for control planes that are hosted in this cluster. Never put it in front of this
# cluster's own etcd: the cluster could not start without itself. See examples/service.yaml.
proxy:
  enabled: false
  # Each replica applies the limits by itself.
  replicas: 2
  # A Secret with tls.crt and tls.key for the Service's name, and the ca.crt that signs its clients. Required.
  tlsSecret: ""
  # The common names of the apiservers' client certificates. Required. That of etcd.tlsSecret is admitted too.
  allowedClientNames: []
  port: 2379
  metricsPort: 23792
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}

# For a chart that runs kube-apiserver in a pod and has this one as a dependency. See examples/sidecar.yaml.
sidecar:
  enabled: false
  # The apiserver's user, since only the socket's owner may connect to it.
  runAsUser: 65532
  metricsPort: 23792
  extraArgs: []
  # No limits: to throttle or kill the sidecar is to do the same to the apiserver.
  resources:
    requests: {cpu: 100m, memory: 64Mi}

monitoring:
  # Becomes the `cluster` label, which keeps several control planes apart in the alerts and the dashboard.
  cluster: ""
  # For the PodMonitors and the PrometheusRule, if your Prometheus selects them by label.
  labels: {}
  # `auto` makes these objects when the Prometheus operator's API is there.
  podMonitor:
    enabled: auto
    interval: 15s
    # Where to look for sidecars. The default finds those of `levee kubeadm-patch`.
    sidecars:
      enabled: true
      # The release's namespace if empty.
      namespace: kube-system
      selector:
        component: kube-apiserver
  rules:
    # The rules cover every levee that Prometheus scrapes, so one release needs them.
    enabled: auto
    # Names of alerts to leave out.
    disabled: []
    # Added to every alert.
    labels: {}
    # Alerts link to the runbook that levee serves on its metrics port. If operators cannot reach that, give the URL
    # under which your copy of levee's repository is served, such as https://git.example/levee/blob/main.
    runbookBase: ""
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: true
    labels:
      grafana_dashboard: "1"
