#!/bin/sh
# Cordons the nodes on which selftest blamed the hardware. Without that, a failed pod restarts on the same GPU.
# Usage: kubernetes-cordon.sh [LABEL-SELECTOR]
set -eu

# A guarded container that keeps restarting has its code in lastState.
codes='{.status.containerStatuses[*].state.terminated.exitCode} {.status.containerStatuses[*].lastState.terminated.exitCode}'
pods=$(kubectl get pods --selector "${1:-job-name=selftest}" \
    --output "jsonpath={range .items[*]}{.spec.nodeName} $codes{\"\\n\"}{end}")

echo "$pods" | while read -r node seen; do
    case " $seen " in
    *" 12 "* | *" 13 "* | *" 14 "* | *" 15 "*) kubectl cordon "$node" ;;
    esac
done
