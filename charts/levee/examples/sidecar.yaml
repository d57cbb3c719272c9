# levee beside an apiserver that your own chart runs in a pod. Make this chart a dependency, put these values under
# `levee:`, drop the apiserver's --etcd-cafile, --etcd-certfile and --etcd-keyfile, and add to the pod's spec:
#
#   initContainers: {{- include "levee.sidecar" .Subcharts.levee | nindent 8 }}
#   volumes: {{- include "levee.sidecarVolumes" .Subcharts.levee | nindent 8 }}
#   containers:
#     - name: kube-apiserver
#       image: registry.k8s.io/kube-apiserver:v1.34.3
#       command: [kube-apiserver, --etcd-servers=unix:///run/levee/etcd.sock]
#       securityContext: {runAsUser: 65532}
#       volumeMounts: [{name: levee-socket, mountPath: /run/levee}]
watch:
  enabled: false
sidecar:
  enabled: true
  runAsUser: 65532
etcd:
  endpoints: ["https://etcd.tenant-a.svc:2379"]
  tlsSecret: tenant-a-etcd-client
monitoring:
  cluster: tenant-a
  podMonitor:
    sidecars:
      namespace: ""
      # The labels of the apiserver's pod. Set `component` to null if it has no such label.
      selector:
        component: kube-apiserver
