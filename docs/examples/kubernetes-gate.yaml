# Keeps jobs off a new node until its GPUs have passed. Nodes must start with the taint selftest/untested:NoSchedule:
# give it to kubelet's --register-with-taints, or to your autoscaler as a startup taint. The pods that bring up the
# GPU driver must tolerate it. A node whose hardware fails also gets selftest/failed, and is tested no more until you
# remove that taint and delete its pod. After any other failure the pod restarts, and tries again.
apiVersion: v1
kind: ServiceAccount
metadata: {name: selftest-gate, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: selftest-gate}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: selftest-gate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: selftest-gate}
subjects:
  - {kind: ServiceAccount, name: selftest-gate, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: selftest-gate, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: selftest-gate}
  template:
    metadata:
      labels: {app: selftest-gate}
    spec:
      serviceAccountName: selftest-gate
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      runtimeClassName: nvidia
      # So that the report names the node, and not the pod.
      hostNetwork: true
      containers:
        - name: selftest
          # It needs kubectl beside selftest.
          image: guarded
          command:
            - /bin/sh
            - -c
            - |
              trap exit TERM
              taints=$(kubectl get node "$NODE" --output 'jsonpath={.spec.taints[*].key}') || exit
              # A node without the taint is in service, and its jobs may hold the GPUs.
              case " $taints " in
                *" selftest/failed "*) ;;
                *" selftest/untested "*)
                  /usr/local/bin/selftest --wait --budget 5m --expect-gpus 8 --report /var/lib/selftest/gate.json
                  code=$?
                  case $code in
                    0) kubectl taint node "$NODE" selftest/untested- ;;
                    # A fault that comes and goes would pass one of the retries.
                    12|15) kubectl taint node "$NODE" "selftest/failed=$code:NoSchedule" ;;
                    *) exit $code ;;
                  esac || exit
              esac
              while true; do sleep 3600 & wait; done
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # A request for nvidia.com/gpu would keep those GPUs from every job.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
          volumeMounts:
            - {name: report, mountPath: /var/lib/selftest}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: report
          hostPath: {path: /var/lib/selftest, type: DirectoryOrCreate}
        - name: shm
          emptyDir: {medium: Memory}
