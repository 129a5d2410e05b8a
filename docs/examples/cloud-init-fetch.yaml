#cloud-config
# For an image that lacks selftest. Fill in RELEASE_URL and SHA256, from the release's SHA256SUMS. At every boot, kubelet
# starts only after a file with that sum has passed. A wrong sum, or a server that does not answer, keeps it out.
bootcmd:
  # The image may have kubelet enabled, so close the gate first.
  - - cloud-init-per
    - instance
    - selftest
    - sh
    - -c
    - |
      mkdir -p /etc/systemd/system/kubelet.service.requires
      ln -sf ../selftest.service /etc/systemd/system/kubelet.service.requires/
      systemctl daemon-reload
      systemctl stop kubelet.service
write_files:
  - path: /etc/default/selftest
    append: true
    content: |
      # The address of the folder with the release's files, and the name and the sum of one of them.
      RELEASE_URL=
      FILE=selftest-slim-0.4.0-x86_64
      SHA256=
      SELFTEST_EXPECT_GPUS=8
  - path: /usr/local/sbin/selftest-fetch
    permissions: "0755"
    content: |
      #!/bin/sh
      set -eu
      : "${RELEASE_URL:?}" "${FILE:?}" "${SHA256:?}"
      file=/usr/local/bin/selftest
      is_right() { echo "$SHA256  $1" | sha256sum --check --status 2>/dev/null; }
      is_right $file && exit
      trap 'rm -f $file.new' EXIT
      curl --silent --show-error --fail --location --max-time 120 --retry 5 --retry-connrefused \
        --output $file.new "${RELEASE_URL%/}/$FILE"
      is_right $file.new || { echo "$FILE does not have the sum $SHA256" >&2; exit 1; }
      chmod 755 $file.new
      mv $file.new $file
  - path: /etc/systemd/system/selftest.service
    content: |
      [Unit]
      Description=GPU self-test
      Wants=network-online.target
      After=network-online.target nvidia-persistenced.service nvidia-fabricmanager.service
      Before=kubelet.service
      [Service]
      Type=oneshot
      RemainAfterExit=yes
      Environment=SELFTEST_WAIT=1 SELFTEST_BUDGET=3m SELFTEST_REPORT=/run/selftest.json
      EnvironmentFile=/etc/default/selftest
      ExecStartPre=/usr/local/sbin/selftest-fetch
      ExecStart=/usr/local/bin/selftest
      [Install]
      RequiredBy=kubelet.service
runcmd:
  - systemctl enable kubelet.service && systemctl start kubelet.service
