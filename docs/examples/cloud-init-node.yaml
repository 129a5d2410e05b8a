#cloud-config
# The image holds selftest and its two units. This runs at the first boot only, and leaves selftest.service to gate
# that boot and every later one. If the file or the unit is missing, kubelet does not start.
bootcmd:
  # The image may have kubelet enabled, so close the gate first. The link holds even if there is no such unit.
  - - cloud-init-per
    - instance
    - selftest
    - sh
    - -c
    - |
      touch /run/selftest.required
      mkdir -p /etc/systemd/system/kubelet.service.requires
      systemctl enable selftest.service || ln -s ../selftest.service /etc/systemd/system/kubelet.service.requires/
      systemctl daemon-reload
      systemctl stop kubelet.service
write_files:
  - path: /etc/default/selftest
    append: true
    content: |
      SELFTEST_EXPECT_GPUS=8
# runcmd reports only its last command's status, so this is all one command.
runcmd:
  - |
    systemctl enable selftest.service kubelet.service || exit
    systemctl start kubelet.service && exit
    # The disk has the report in /var/lib/selftest. The console's log and NOTIFY_URL outlast the disk.
    cat /run/selftest.json >/dev/console
    while systemctl list-jobs | grep -q selftest-notify; do sleep 1; done
    # Only bad hardware powers off, so that its group replaces it. A setting would be the same on the next instance,
    # so such a node stays up, out of service, to be looked at.
    case $(systemctl show --value --property=ExecMainStatus selftest.service):$(cut -d '"' -f 10 /run/selftest.json) in
      12:*|15:*|14:gemm_slow|14:sm_slow|14:memory_slow|14:burn_slow|14:throttled) systemctl poweroff ;;
    esac
    exit 1
