apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 10.0.2.15}
nodeRegistration: {name: node, criSocket: "unix:///run/containerd/containerd.sock", imagePullPolicy: Never}
patches: {directory: /etc/kubernetes/patches}
skipPhases: [preflight, addon, bootstrap-token, show-join-command]
timeouts: {controlPlaneComponentHealthCheck: 15m, kubeletHealthCheck: 10m, kubernetesAPICall: 5m}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
# RSA is slow under emulation.
encryptionAlgorithm: ECDSA-P256
dns: {disabled: true}
proxy: {disabled: true}
etcd:
  local: {imageTag: 3.5.16-0}
apiServer:
  extraArgs:
    - {name: audit-log-path, value: /var/log/kubernetes/audit.log}
    - {name: audit-policy-file, value: /etc/kubernetes/audit-policy.yaml}
    - {name: etcd-servers-overrides, value: "/events#https://127.0.0.1:2479"}
    # Longer than levee takes to stop, so that a wrong order shows.
    - {name: shutdown-delay-duration, value: 8s}
  extraVolumes:
    - {name: audit, hostPath: /var/log/kubernetes, mountPath: /var/log/kubernetes, pathType: DirectoryOrCreate}
    - {name: policy, hostPath: /etc/kubernetes/audit-policy.yaml, mountPath: /etc/kubernetes/audit-policy.yaml, pathType: File}
# Without elections these two outlast the apiserver's restarts.
controllerManager:
  extraArgs:
    - {name: leader-elect, value: "false"}
    - {name: controllers, value: "deployment,replicaset,serviceaccount,nodelifecycle,root-ca-cert-publisher,garbagecollector"}
scheduler:
  extraArgs:
    - {name: leader-elect, value: "false"}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
localStorageCapacityIsolation: false
