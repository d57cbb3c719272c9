# levee as a Service between a hosted control plane and its etcd. Give that apiserver
# --etcd-servers=https://RELEASE-levee-proxy.NAMESPACE.svc:2379 and a client certificate from the CA in proxy.tlsSecret.
watch:
  enabled: false
proxy:
  enabled: true
  tlsSecret: tenant-a-levee-server
  # The common name of that certificate: openssl x509 -noout -subject -in FILE
  allowedClientNames: [kube-apiserver-etcd-client]
etcd:
  endpoints:
    - https://etcd-0.etcd.tenant-a.svc:2379
    - https://etcd-1.etcd.tenant-a.svc:2379
    - https://etcd-2.etcd.tenant-a.svc:2379
  tlsSecret: tenant-a-etcd-client
config: |
  # The apiserver's --etcd-prefix.
  prefixes = ["/tenant-a"]
monitoring:
  cluster: tenant-a
  podMonitor:
    sidecars:
      enabled: false
