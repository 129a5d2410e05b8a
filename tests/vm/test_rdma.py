"""The verbs code on soft-RoCE: a real kernel and the real libibverbs, beside the simulator's GPU."""

import json
import subprocess

import pytest
from harness import ROOT, SIM, validated
from vm.guest import Guest

pytestmark = pytest.mark.slow

SCRIPT = r"""
check() {
    name=$1
    shift
    SIM_ROOT=/ "$@" /opt/selftest-sim -q --only rdma --expect-rdma 2 --budget 10m --report /$name.json || true
}
modprobe -a dummy rdma_rxe ib_uverbs crc32_generic
ip link set lo up
for n in 0 1; do
    ip link add eth$n mtu 4200 type dummy
    ip address add 192.0.2.$((n * 128 + 1))/25 dev eth$n
    ip link set eth$n up
    rdma link add rxe$n type rxe netdev eth$n
done
until grep -q ffff /sys/class/infiniband/rxe1/ports/1/gids/1; do sleep 0.1; done

check sound
check link_local env NCCL_IB_GID_INDEX=0
check empty_gid env NCCL_IB_GID_INDEX=9
check memlock prlimit --memlock=65536 setpriv --bounding-set=-ipc_lock

check dropped env LD_PRELOAD=/opt/astray.so

ip link set eth1 mtu 1500
check mtu
ip link set eth1 down
check down
ip link set eth1 mtu 4200 up

mv /dev/infiniband/uverbs1 /dev
check withheld
rm /usr/lib/*/libibverbs.so.1*
check no_library
"""
# Soft-RoCE's packets to itself pass no filter. This sends rxe1's to a queue pair that does not exist,
# so the kernel drops them.
ASTRAY = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
static int (*real)(struct ibv_qp *, struct ibv_qp_attr *, int);
static int modify(struct ibv_qp *pair, struct ibv_qp_attr *settings, int mask) {
    if ((mask & IBV_QP_DEST_QPN) && strcmp(pair->context->device->name, "rxe1") == 0)
        settings->dest_qp_num += 1000;
    return real(pair, settings, mask);
}
void *dlsym(void *library, const char *name) {
    void *found = ((void *(*)(void *, const char *))dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5"))(library, name);
    return strcmp(name, "ibv_modify_qp") == 0 ? (real = found, (void *)modify) : found;
}
"""
RUNS = ["sound", "link_local", "empty_gid", "memlock", "dropped", "mtu", "down", "withheld", "no_library"]


def test_soft_roce(tmp_path):
    astray = tmp_path / "astray.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", astray], input=ASTRAY, text=True, check=True)
    files = {"/opt/selftest-sim": SIM, "/opt/astray.so": astray}
    files |= {f"/opt/sim/{name}": ROOT / "build/sim" / name for name in ("libcuda.so.1", "libnvidia-ml.so.1")}
    with Guest(tmp_path, packages=["iproute2", "ibverbs-providers"]) as guest:
        done = guest.boot(SCRIPT, files)
        assert done.code == 0, done
        reports = {name: validated(json.loads(guest.read(f"/{name}.json"))) for name in RUNS}

    def expect(name, status, reason, *details):
        report = reports[name]
        assert (report["status"], report["reason"]) == (status, reason), done.output
        assert all(detail in report["detail"] for detail in details), report["detail"]
        return {port: facts.get("loopback") for port, facts in report["rdma"].items()}

    assert expect("sound", "pass", "ok") == {
        "rxe0:1": "passed with GID 1 (::ffff:192.0.2.1) and MTU 4096",
        "rxe1:1": "passed with GID 1 (::ffff:192.0.2.129) and MTU 4096",
    }
    assert [rail["port"] for rail in reports["sound"]["rails"]] == ["rxe0:1", "rxe1:1"]
    timed = [step["result"] for step in reports["sound"]["steps"] if step["purpose"] == "load"]
    assert timed == ["ok", "ok"] and {rail["memory"] for rail in reports["sound"]["rails"]} == {"host"}
    assert expect("dropped", "fault", "rdma_failed", "through rxe1:1")["rxe0:1"].startswith("passed")
    assert expect("link_local", "pass", "ok")["rxe0:1"].startswith("passed with GID 0 (fe80:")
    expect("empty_gid", "setup", "nccl_setup", "NCCL_IB_GID_INDEX is 9", "rxe0:1", "rxe1:1")
    expect("memlock", "setup", "host_memory", "ibv_reg_mr(rxe0:1)", "64 KiB")
    assert expect("mtu", "warn", "mtu_mismatch", "rxe1:1 (eth1) has MTU 1500")["rxe1:1"].endswith("MTU 1024")
    assert expect("down", "network", "rdma_down", "down: rxe1:1")["rxe1:1"] is None
    assert expect("withheld", "setup", "no_verbs", "does not list rxe1")["rxe0:1"].startswith("passed")
    expect("no_library", "setup", "no_verbs", "libibverbs.so.1 does not load")
