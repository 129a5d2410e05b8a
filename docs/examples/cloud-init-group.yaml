#cloud-config
# The same text for all four instances. The one that owns the name gpu-0 leads.
# The image has slurmd disabled. This runs at the first boot only.
runcmd:
  - |
    /usr/local/bin/selftest --wait --budget 20m --nodes 4 --min-nodes 3 --master gpu-0 \
      --report /run/selftest.json --healthy-out /run/healthy-hosts
    code=$?
    case $code in
      0) systemctl start slurmd ;;
      12|14|15) systemctl poweroff ;;  # this node is the culprit; 16 to 19 are not proof of that
    esac
    exit $code
