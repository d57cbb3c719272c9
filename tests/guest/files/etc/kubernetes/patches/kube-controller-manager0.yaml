# Under emulation, a probe each second takes most of the processor, and a busy minute is no fault.
spec:
  containers:
    - name: kube-controller-manager
      livenessProbe: {periodSeconds: 30}
      startupProbe: {failureThreshold: 60}
