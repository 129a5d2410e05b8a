"""The units and the user data, on real systemd and cloud-init in a guest, with the simulator for its GPUs."""

import hashlib
import json
import re

import pytest
from harness import ROOT, SIM
from vm.guest import Guest

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "docs/examples"
GATED = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
# Emulation is slow, and which checks run is of no concern here.
QUICK = "SELFTEST_ONLY=pcie\nSIM_MEMORY_MIB=2\n"
WRONG, LIMITED = "corrupt:gemm", "sensor:power_limit=350000 speed:gemm=50"
IMAGE = {
    "/usr/local/bin/selftest": SIM,
    "/usr/local/bin/sim/libcuda.so.1": ROOT / "build/sim/libcuda.so.1",
    "/usr/local/bin/sim/libnvidia-ml.so.1": ROOT / "build/sim/libnvidia-ml.so.1",
    "/etc/systemd/system/selftest.service": EXAMPLES / "selftest.service",
    "/etc/systemd/system/selftest-notify.service": EXAMPLES / "selftest-notify.service",
    "/etc/systemd/system/kubelet.service": GATED,
    "/etc/systemd/system/slurmd.service": GATED,
}
# The disk's seed is the only source: nothing may look for a cloud. The examples need no other modules.
CLOUD_CONFIG = """datasource_list: [NoCloud]
network: {config: disabled}
cloud_init_modules: [bootcmd, write-files, runcmd]
cloud_final_modules: [scripts-user]
"""
# As in an image that has the service enabled. Unordered, it may start before cloud-init does.
ENABLED = """[Unit]
DefaultDependencies={ordered}
Before={before}
[Service]
ExecStartPre=/bin/sh -c 'echo >>/served'
ExecStart=/bin/sleep infinity
[Install]
WantedBy=multi-user.target
"""
RECEIVER = """#!/usr/bin/python3
import http.server, os, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        report = self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(2)  # a power-off that did not wait for the answer would come first
        open("/posted", "wb").write(report)
        self.send_response(204)
        self.end_headers()
server = http.server.HTTPServer(("127.0.0.1", 8000), Handler)
if os.fork() == 0:
    server.serve_forever()
"""


def at_boot(name, service):
    """The files of a service that is up before cloud-init's commands run."""
    return {
        f"/etc/systemd/system/{name}.service": f"[Service]\n{service}\n",
        f"/etc/systemd/system/cloud-final.service.d/{name}.conf": (
            f"[Unit]\nWants={name}.service\nAfter={name}.service\n"
        ),
    }


def instance(example, defaults):
    return IMAGE | {
        "/etc/cloud/cloud.cfg.d/99-test.cfg": CLOUD_CONFIG,
        # An empty unit is masked. These two stages would have nothing to do.
        "/etc/systemd/system/cloud-init-local.service": "",
        "/etc/systemd/system/cloud-config.service": "",
        "/var/lib/cloud/seed/nocloud/meta-data": "instance-id: test\n",
        "/var/lib/cloud/seed/nocloud/user-data": EXAMPLES / example,
        "/etc/default/selftest": QUICK + "SELFTEST_BUDGET=15m\n" + defaults,
    }


def staged(fault):
    return "SIM_GPUS=8\n" + f"SELFTEST_ONLY=health,gemm\nSIM_FAULTS={fault}\n" * bool(fault)


def enabled(name, is_early=False):
    unit = ENABLED.format(ordered=not is_early, before="cloud-init.service" * is_early)
    wanted = f"[Unit]\nWants={name}.service\n"
    return {
        f"/etc/systemd/system/{name}.service": unit,
        "/etc/systemd/system/multi-user.target.d/w.conf": wanted,
    }


@pytest.fixture
def guest(tmp_path):
    with Guest(tmp_path, ["systemd", "cloud-init", "curl", "iproute2"], memory_mib=8192) as guest:
        yield guest


def boot(guest, script, files=None):
    done = guest.boot(script, files, systemd=True)
    assert done.code == 0, done.output + done.console
    return done.output.split()


def test_the_unit_spares_a_live_node_and_gates_the_next_boot(guest):
    busy = {"/etc/default/selftest": QUICK + "SIM_FAULTS=gpu:held=90\nSELFTEST_BUDGET=10s\n"}
    script = """systemctl -q enable --now --no-reload kubelet
        systemctl -q enable --now selftest
        systemctl restart kubelet
        systemctl stop kubelet
        systemctl start kubelet
        systemctl is-active kubelet
        test ! -e /run/selftest.json"""
    assert boot(guest, script, IMAGE | busy | {"/etc/cloud/cloud-init.disabled": ""}) == ["active"]

    # The burn is longer than the three minutes that the unit allows without one.
    faulty = {"/etc/default/selftest": QUICK + "SIM_FAULTS=corrupt:h2d\nSELFTEST_BURN=1h\n"}
    script = """systemctl show --value -p ExecMainStatus selftest
        systemctl start kubelet 2>/dev/null || systemctl is-active kubelet || true
        systemctl start selftest-notify
        sed -i '/SIM_FAULTS/d; /BURN/d' /etc/default/selftest
        systemctl start kubelet
        systemctl is-active selftest kubelet"""
    assert boot(guest, script, faulty) == ["12", "inactive", "active", "active"]
    assert json.loads(guest.read("/var/lib/selftest/failed.json"))["reason"] == "wrong_result"


def test_a_node_returns_to_service_after_a_reboot(guest):
    script = "systemctl is-active kubelet; cat /proc/sys/kernel/random/boot_id; cp /run/selftest.json /report"
    for files in (instance("cloud-init-node.yaml", "SIM_GPUS=8\n"), {}):
        state, boot_id = boot(guest, script, files)
        report = json.loads(guest.read("/report"))
        assert (state, report["exit"], report["gpus"], report["boot_id"]) == ("active", 0, 8, boot_id)


def test_a_failing_node_powers_off_and_keeps_its_report(guest):
    files = instance("cloud-init-node.yaml", "SIM_GPUS=8\nSIM_FAULTS=corrupt:h2d@3\n")
    files["/etc/default/selftest"] += "NOTIFY_URL=http://127.0.0.1:8000/\n"
    files |= at_boot("receiver", "Type=forking\nExecStart=/receiver") | {"/receiver": RECEIVER}
    files["/etc/systemd/system/kubelet.service"] = GATED.replace(
        "\n", "\nExecStartPre=/bin/cp /etc/hostname /served\n", 1
    )
    done = guest.boot("sleep 120", files, systemd=True)
    assert done.code is None and "Power down" in done.console, done.console
    kept = guest.read("/var/lib/selftest/failed.json")
    assert [(f["reason"], f["gpu"]) for f in json.loads(kept)["findings"]] == [("wrong_result", 3)]
    assert guest.read("/posted") == kept and kept in done.console and not guest.read("/served")


@pytest.mark.parametrize(
    ("missing", "fault", "is_early", "code"),
    [
        ("", LIMITED, False, "14"),
        ("", "error:cuInit=34", True, "10"),
        ("/usr/local/bin/selftest", "", False, "127"),
        ("/etc/systemd/system/selftest.service", "", False, "0"),
    ],
    ids=["setting", "kubelet came first", "no file", "no unit"],
)
def test_an_image_with_kubelet_enabled_stays_up_and_closed(guest, missing, fault, is_early, code):
    files = instance("cloud-init-node.yaml", staged(fault))
    files |= enabled("kubelet", is_early)
    files.pop(missing, None)
    script = "systemctl show --value -p ExecMainStatus selftest; systemctl is-active kubelet || true"
    assert boot(guest, script, files) == [code, "inactive"]
    assert guest.read("/served") == "\n" * is_early


def fetching(is_served=True, is_right=True, fault=""):
    """An instance that has neither the file nor its unit."""
    digest = hashlib.sha256(SIM.read_bytes() + b"x" * (not is_right)).hexdigest()
    text = (EXAMPLES / "cloud-init-fetch.yaml").read_text().replace("SHA256=\n", f"SHA256={digest}\n")
    text = text.replace("RELEASE_URL=\n", "RELEASE_URL=http://127.0.0.1:8000/\n")
    files = instance("cloud-init-fetch.yaml", staged(fault)) | enabled("kubelet")
    del files["/usr/local/bin/selftest"], files["/etc/systemd/system/selftest.service"]
    if is_served:
        files["/release/" + re.search(r"FILE=(\S+)", text)[1]] = SIM
        files |= at_boot("server", "ExecStart=/usr/bin/python3 -m http.server -b 127.0.0.1 -d /release 8000")
    return files | {"/var/lib/cloud/seed/nocloud/user-data": text}


@pytest.mark.parametrize(
    ("is_served", "is_right", "state"),
    [(True, True, "active"), (True, False, "inactive"), (False, True, "inactive")],
    ids=["good", "wrong sum", "no server"],
)
def test_user_data_that_fetches_the_file(guest, is_served, is_right, state):
    """At the second boot the server no longer has the file."""
    script = "systemctl is-active kubelet || true; ls /usr/local/bin; rm -rf /release"
    expected = [state, *["selftest"] * (state == "active"), "sim"]
    assert boot(guest, script, fetching(is_served, is_right)) == expected
    assert boot(guest, script) == expected
    assert guest.read("/served") == "\n\n" * (state == "active")


@pytest.mark.parametrize(("fault", "code"), [(WRONG, "12"), (LIMITED, "14")], ids=["fault", "setting"])
def test_a_fetched_file_that_fails_keeps_kubelet_out(guest, fault, code):
    script = "systemctl show --value -p ExecMainStatus selftest"
    assert boot(guest, script, fetching(fault=fault)) == [code] and not guest.read("/served")


def group(settings):
    """The other three instances are processes in the same guest. The settings are those of node 0."""
    peers = """#!/bin/sh
        for n in 1 2 3; do
            SIM_NODE=$n /usr/local/bin/selftest --wait --budget 20m --nodes 4 --min-nodes 3 --master gpu-0 \\
                --node-rank $n &
        done
        wait"""
    files = instance("cloud-init-group.yaml", "") | at_boot("peers", "ExecStart=/peers") | enabled("slurmd")
    quick = "SELFTEST_ONLY=health,gemm,nccl SIM_MEMORY_MIB=2"
    return files | {
        "/peers": peers,
        "/etc/hosts": "127.0.0.1 localhost gpu-0\n",
        "/etc/systemd/system/service.d/quick.conf": f"[Service]\nEnvironment={quick}\n",
        "/etc/systemd/system/cloud-final.service.d/own.conf": f'[Service]\nEnvironment="{settings}"\n',
    }


def test_a_group_goes_into_service(guest):
    script = "systemctl is-active selftest slurmd; systemctl is-enabled selftest slurmd"
    assert boot(guest, script, group("SIM_FAULTS=")) == ["active", "active", "enabled", "enabled"]
    assert json.loads(guest.read("/var/lib/selftest/group.json"))["healthy_nodes"] == 4
    assert guest.read("/served") == "\n"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [(WRONG, "wrong_result"), (LIMITED, "power_limited"), ("", "")],
    ids=["fault", "setting", "no file"],
)
def test_a_groups_node_stays_out_and_powers_off_only_for_a_fault(guest, fault, reason):
    files = group(f"SIM_FAULTS={fault}")
    if not fault:
        del files["/usr/local/bin/selftest"]
    done = guest.boot("sleep 120" if fault == WRONG else "! systemctl is-active slurmd", files, systemd=True)
    assert done.code == (None if fault == WRONG else 0) and not guest.read("/served"), done.console
    assert json.loads(guest.read("/var/lib/selftest/group.json") or "{}").get("reason", "") == reason
