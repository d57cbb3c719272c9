# For RKE2 with embedded etcd, as /etc/rancher/rke2/config.yaml.d/90-levee.yaml. A + adds to a list that you have set.
kube-apiserver-arg+:
  - etcd-servers=unix:///run/levee/etcd.sock
  - etcd-cafile=
  - etcd-certfile=
  - etcd-keyfile=
# The apiserver is a pod. It mounts the folder, since levee makes the socket anew at each start.
kube-apiserver-extra-mount+:
  - /run/levee:/run/levee
