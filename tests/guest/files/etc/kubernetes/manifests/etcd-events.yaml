# A second etcd for Events, as large clusters have.
apiVersion: v1
kind: Pod
metadata: {name: etcd-events, namespace: kube-system}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  containers:
    - name: etcd
      image: registry.k8s.io/etcd:3.5.16-0
      args:
        - --data-dir=/data
        - --listen-client-urls=https://127.0.0.1:2479
        - --advertise-client-urls=https://127.0.0.1:2479
        - --listen-peer-urls=http://127.0.0.1:2480
        - --client-cert-auth
        - --trusted-ca-file=/pki/ca.crt
        - --cert-file=/pki/server.crt
        - --key-file=/pki/server.key
      # With no request it starves whenever the node is busy.
      resources:
        requests: {cpu: 100m}
      volumeMounts:
        - {name: pki, mountPath: /pki, readOnly: true}
        - {name: data, mountPath: /data}
  volumes:
    - {name: pki, hostPath: {path: /etc/kubernetes/pki/etcd}}
    - {name: data, hostPath: {path: /var/lib/etcd-events, type: DirectoryOrCreate}}
