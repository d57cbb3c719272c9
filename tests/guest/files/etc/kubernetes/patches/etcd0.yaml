# Under emulation, a probe each second takes most of the processor, and a busy minute is no fault.
spec:
  containers:
    - name: etcd
      readinessProbe: {periodSeconds: 30}
      livenessProbe: {periodSeconds: 30}
      startupProbe: {failureThreshold: 60}
