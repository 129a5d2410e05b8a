#cloud-config
# The same text for all four instances. The one that owns the name gpu-0 leads.
# The image holds selftest and its two units. The group is tested at the first boot only.
# A node that passes then is gated by selftest.service from there on, and one that fails stays out after a reboot.
bootcmd:
  # The image may have slurmd enabled.
  - [cloud-init-per, instance, selftest, systemctl, disable, --now, slurmd.service]
runcmd:
  - |
    mkdir -p /var/lib/selftest
    line=$(/usr/local/bin/selftest --wait --budget 20m --nodes 4 --min-nodes 3 --master gpu-0 \
      --report /var/lib/selftest/group.json --healthy-out /run/healthy-hosts)
    code=$?
    printf '%s\n' "$line"
    # Only this node's own bad hardware powers it off. A setting, or trouble in the network, leaves it up and out of service.
    case $code:$(printf %s "$line" | cut -d '"' -f 10) in
      0:*) systemctl enable selftest.service slurmd.service && systemctl start slurmd.service; exit ;;
      12:*|15:*|14:gemm_slow|14:sm_slow|14:memory_slow|14:burn_slow|14:throttled) systemctl poweroff ;;
    esac
    exit $code
