# For a service whose GPU can die while the process still answers. Leave 2 GiB free on each GPU for the probe.
apiVersion: v1
kind: Pod
metadata:
  name: inference
spec:
  containers:
    - name: server
      image: guarded
      args: [python3, serve.py]
      resources:
        limits:
          nvidia.com/gpu: 1
      livenessProbe:
        exec:
          # A GPU that is merely full or busy is alive.
          command: [/usr/local/bin/selftest, --quiet, --shared, --only, "launch,gemm", --budget, 30s,
                    --tolerate, "busy,incomplete"]
        # Longer than the guard's budget: a probe beside the guard would slow it and take its memory.
        initialDelaySeconds: 90
        periodSeconds: 120
        timeoutSeconds: 35
        failureThreshold: 2
