#!/bin/sh
# Cordons the nodes on which selftest blamed the hardware. Without that, a failed pod restarts on the same GPU.
# Usage: kubernetes-cordon.sh [LABEL-SELECTOR]
set -eu

# A guarded container that keeps restarting has its line in lastState.
lines='{.status.containerStatuses[*].state.terminated.message} {.status.containerStatuses[*].lastState.terminated.message}'
pods=$(kubectl get pods --selector "${1:-job-name=selftest}" \
    --output "jsonpath={range .items[*]}{.spec.nodeName} $lines{\"\\n\"}{end}")

# A slow verdict may also come from a setting, which cordoning would not cure.
hardware='"status":"(fault|reboot|hang|slow","reason":"((gemm|sm|memory|burn)_slow|throttled))"'
printf '%s\n' "$pods" | while read -r node seen; do
    # By the line, since the guarded program may exit with these codes for reasons of its own.
    if printf '%s\n' "$seen" | grep -vF '"drill":true' | grep -qE "^[{]\"selftest\":1,$hardware"; then
        kubectl cordon "$node"
    fi
done
