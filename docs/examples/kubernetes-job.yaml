# Tests four nodes together. Afterwards, kubernetes-cordon.sh takes the culprits out of service.
apiVersion: v1
kind: Service
metadata:
  name: selftest
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: selftest
---
apiVersion: batch/v1
kind: Job
metadata:
  name: selftest
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A pod that ran again would be alone, and very likely on the same GPUs.
  backoffLimitPerIndex: 0
  podFailurePolicy:
    rules:
      # Bad usage or a bad image is the same on every node, so stop at once.
      - action: FailJob
        onExitCodes: {containerName: selftest, operator: In, values: [2, 126, 127]}
      # For a verdict, let every pod finish and give its own.
      - action: FailIndex
        onExitCodes: {containerName: selftest, operator: In, values: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19]}
  template:
    spec:
      subdomain: selftest
      restartPolicy: Never
      containers:
        - name: selftest
          image: guarded
          # With a command, a failure's line becomes the pod's termination message.
          command: [/usr/local/bin/selftest, --cluster, --nodes, "4", --master, selftest-0.selftest,
                    --budget, 10m, --, "true"]
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
