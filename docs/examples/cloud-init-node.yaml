#cloud-config
# The image holds selftest, and has kubelet disabled. This runs at the first boot only: to gate every boot, use
# selftest.service. runcmd reports only its last command's status, so this is all one command.
runcmd:
  - |
    /usr/local/bin/selftest --wait --budget 3m --expect-gpus 8 --report /run/selftest.json
    code=$?
    case $code in
      0) systemctl start kubelet ;;
      12|14|15) systemctl poweroff ;;  # the hardware: let the group replace this instance
    esac                               # anything else stays up, out of service, to be looked at
    exit $code
