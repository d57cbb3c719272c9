# `levee watch` for an etcd outside the cluster. With its certificate in a Secret, the pod needs nothing of its node
# and meets the restricted Pod Security Standard.
etcd:
  endpoints: ["https://etcd-1.example:2379", "https://etcd-2.example:2379", "https://etcd-3.example:2379"]
  tlsSecret: etcd-client
watch:
  hostNetwork: false
