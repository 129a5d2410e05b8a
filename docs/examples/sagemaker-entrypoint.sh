#!/bin/sh
# ENTRYPOINT of a training image, with the training command as its arguments.
set -eu

# The hosts are listed as text, algo-10 before algo-2. Any order will do, since all nodes see the same one.
group=$(python3 - <<'EOF'
import json
config = json.load(open("/opt/ml/input/config/resourceconfig.json"))
hosts = sorted(config["hosts"])
print(f"--nodes {len(hosts)} --node-rank {hosts.index(config['current_host'])} --master {hosts[0]}")
EOF
)

# shellcheck disable=SC2086 # $group is several words
if ! line=$(/usr/local/bin/selftest --budget 10m $group); then
    echo "$line" >/opt/ml/output/failure # SageMaker shows this as the job's FailureReason
    exit 1
fi
exec "$@"
