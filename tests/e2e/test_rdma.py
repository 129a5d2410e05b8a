"""RDMA ports as /sys shows them, and transfers through the stand-in for libibverbs."""

import re
import subprocess
from pathlib import Path

import pytest
from cluster import Cluster
from harness import ROOT, SANITIZED, SIM, read_report, run
from staging import fake_files

ADAPTERS = "sys/class/infiniband"
EXPECT = ("--expect-rdma", 1)
DOWN = {"state": "1: DOWN"}
HALF = {"rate": "200 Gb/sec (2X NDR)"}
EFA = {"link_layer": "Unknown"}
LINK_LOCAL = "fe80:0000:0000:0000:0200:00ff:fe00:0001"
NO_GID = ":".join(["0000"] * 8)


def port(number, files=None, name="mlx5_"):
    """Spelt as in the kernel's infiniband/core/sysfs.c. A file that begins with / is the adapter's."""
    usual = {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"}
    usual |= {"counters/link_downed": 0, "counters/symbol_error": 0, "/hca_type": "MT4129"}
    return {
        f"{ADAPTERS}/{name}{number}{'' if file[0] == '/' else '/ports/1/'}{file}": f"{text}\n"
        for file, text in (usual | (files or {})).items()
    }


def ports(*each):
    return {path: text for number, files in enumerate(each) for path, text in port(number, files).items()}


def roce(number, mtu=4200, files=None):
    own = {"link_layer": "Ethernet", "gid_attrs/ndevs/0": f"eth{number}"}
    return port(number, own | (files or {})) | {f"sys/class/net/eth{number}/mtu": f"{mtu}\n"}


def gids(*addresses):
    """Each address once for either version of RoCE, as mlx5 lists them."""
    files = {}
    for index in range(2 * len(addresses)):
        files[f"gids/{index}"] = addresses[index // 2]
        files[f"gid_attrs/types/{index}"] = "RoCE v2" if index % 2 else "IB/RoCE v1"
    return files


def preloaded(path, source):
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)
    return {"LD_PRELOAD": path}


@pytest.fixture
def rdma(tmp_path):
    """Runs the check alone on a host with these files. The result has the report's `rdma` as `ports`."""

    def check(files, *arguments, faults="", program=SIM, prefix=(), **env):
        env |= fake_files(tmp_path / "host", files) | {"SIM_RDMA": 1, "SIM_FAULTS": faults}
        report = tmp_path / "report"
        result = run(program, "--only", "rdma", "--report", report, *arguments, env=env, prefix=prefix)
        result.ports = read_report(report).get("rdma")
        return result

    return check


def test_a_sound_node_with_ports_of_every_kind(rdma, program):
    slow = {"rate": "100 Gb/sec (2X HDR)"}
    files = ports({}, {}, {}, DOWN, slow | {"/board_id": "NVD0000000054"}, slow | {"/hca_type": "MT4123"})
    files |= roce(6) | roce(7) | roce(8, 1500, {"rate": "25 Gb/sec (1X EDR)"}) | port(0, EFA, "efa_")
    result = rdma(files, *EXPECT, program=program).expect("pass")
    assert result["checks"]["rdma"] == "pass"
    assert result.ports["mlx5_0:1"] == {
        "state": "ACTIVE",
        "link_layer": "InfiniBand",
        "rate": "400 Gb/sec (4X NDR)",
        "model": "MT4129",
        "counters": "link_downed=0 symbol_error=0",
        "loopback": "passed with LID 17 and MTU 4096",
    }
    assert result.ports["mlx5_3:1"] == {"state": "DOWN", "link_layer": "InfiniBand", "model": "MT4129"}
    assert (result.ports["mlx5_8:1"]["interface"], result.ports["mlx5_8:1"]["mtu"]) == ("eth8", "1500")
    assert result.ports["efa_0:1"]["loopback"].startswith("not tried")


def test_without_the_option_no_verbs_are_called(rdma):
    assert (
        "loopback" not in rdma(port(0), faults="crash:ibv_get_device_list").expect("pass").ports["mlx5_0:1"]
    )


def test_garbled_files_are_unknown(rdma):
    junk = dict.fromkeys(
        ["rate", "counters/link_downed", "/hca_type", "gid_attrs/ndevs/0"], '9" \udcff' * 999
    )
    files = port(0) | port(1, junk | {"link_layer": "Ethernet"}) | port(2, {"state": ""})
    files |= port(3, {"counters/symbol_error": "N/A (no PMA)"}, "x" * 200)
    rdma(files, program=SANITIZED).expect("pass")


@pytest.mark.parametrize(
    ("each", "arguments", "status", "detail"),
    [
        ([{}, {}, HALF], EXPECT, "slow", "mlx5_2:1 runs at 200 Gb/sec (2X NDR), and mlx5_0:1"),
        ([{}, {}, {"rate": "2.5 Gb/sec (1X SDR)"}], EXPECT, "slow", "mlx5_2:1"),
        ([{}, {}, HALF], (), "warn", "mlx5_2:1"),
        ([HALF, {}], EXPECT, "warn", "mlx5_0:1 runs"),
        ([{}, HALF, {}, {}, HALF], EXPECT, "warn", "likewise mlx5_4:1"),
        ([HALF] * 5 + [{}] * 3, EXPECT, "warn", "mlx5_0:1 runs at 200"),
        ([{}] + [{"rate": "100 Gb/sec (1X NDR)"}] * 2, EXPECT, "warn", "likewise mlx5_2:1"),
        ([{"rate": "2.5 Gb/sec (1X SDR)"}], EXPECT, "warn", "trained down"),
        ([{"rate": "10 Gb/sec (4X SDR)"}] * 2, (), "warn", "trained down"),
    ],
)
def test_a_port_behind_its_siblings(rdma, each, arguments, status, detail):
    rdma(ports(*each), *arguments).expect(status, "rdma_degraded", detail)


def test_a_few_faster_ports_set_no_standard(rdma):
    rdma(ports({}, HALF, HALF), *EXPECT).expect("pass")
    rdma(ports(*[{}] * 4, *[HALF] * 8), *EXPECT).expect("pass")


def test_one_lane_is_usual_for_ethernet_and_for_management(rdma):
    lane = {"rate": "25 Gb/sec (1X EDR)"}
    rdma(ports({}, lane | {"/board_id": "other"}) | roce(2, files=lane), *EXPECT).expect("pass")


def test_named_ports_are_held_to_each_other(rdma):
    files = roce(0) | roce(1) | roce(2) | roce(3, files={"rate": "50 Gb/sec (1X HDR)"})
    rdma(files, *EXPECT).expect("pass")
    result = rdma(files, *EXPECT, NCCL_IB_HCA="=mlx5_0,mlx5_1,mlx5_2,mlx5_3")
    result.expect("warn", "rdma_degraded", "mlx5_3:1 runs at 50")


@pytest.mark.parametrize(
    ("choice", "left_out"),
    [
        ("", ""),
        ("mlx5", ""),
        ("mlx5_1", "0 2"),
        ("=mlx5_1", "0 2 10"),
        ("^mlx5_1", "1 10"),
        ("^=mlx5_1,,mlx5_2:1", "1 2"),
        ("mlx5_0:2,mlx5_2:1:7", "0 1 10"),
    ],
)
def test_nccl_ib_hca_is_read_as_nccl_reads_it(rdma, choice, left_out):
    result = rdma(ports({}, {}, {}) | port(10), *EXPECT, NCCL_IB_HCA=choice).expect("pass")
    for name, facts in result.ports.items():
        assert ("left_out_by" in facts) == (name[5:-2] in left_out.split()) != ("loopback" in facts)


def test_a_port_that_is_left_out_is_not_judged(rdma):
    files = ports({}, {}, HALF | {"counters/link_downed": 41})
    rdma(files, *EXPECT, faults="crash:ibv_open_device@2", NCCL_IB_HCA="^mlx5_2").expect("pass")


def test_the_wrong_ports_are_the_active_ones(rdma):
    files = ports({}, DOWN, {})
    named = ("rdma_down", "active (mlx5_2:1)", "names mlx5_1:1, which is DOWN")
    rdma(files, "--expect-rdma", 2, NCCL_IB_HCA="mlx5_0,mlx5_1").expect("network", *named)
    rdma(files, NCCL_IB_HCA="mlx5_0,mlx5_1").expect("warn", *named)
    rdma(files, *EXPECT, NCCL_IB_HCA="mlx5_0,mlx5_1,mlx5_2").expect("warn", "rdma_down", "mlx5_1:1")
    rdma(files, *EXPECT, NCCL_IB_HCA="mlx5").expect("pass")
    rdma(files, *EXPECT, NCCL_IB_HCA="ibp").expect(
        "setup", "nccl_setup", "NCCL_IB_HCA=ibp", "mlx5_0:1 mlx5_2:1"
    )


@pytest.mark.parametrize(
    ("second", "choice", "detail"),
    [
        (port(1, DOWN, "mlx5_ib"), "^mlx5_an2", "allows mlx5_ib1:1, which is DOWN"),
        (port(1, DOWN, "mlx5_ib"), "mlx5_ib", "allows mlx5_ib1:1, which is DOWN"),
        ({}, "=mlx5_ib0,mlx5_ib1", "names mlx5_ib1, which is gone"),
        ({}, "mlx5_ib0:1,,mlx5_ib1:1", "names mlx5_ib1:1, which is gone"),
    ],
)
def test_a_port_that_is_left_out_stands_in_for_no_other(rdma, second, choice, detail):
    files = port(0, name="mlx5_ib") | second | port(2, name="mlx5_an")
    result = rdma(files, "--expect-rdma", 2, program=SANITIZED, NCCL_IB_HCA=choice)
    result.expect("network", "rdma_down", "1 are in use", "active (mlx5_an2:1)", detail)


@pytest.mark.parametrize("choice", ["=mlx5_0,mlx5_1", "mlx5_0,mlx5_1,ibp,roce", "^mlx5_2,mlx5_3,mlx5_9"])
@pytest.mark.parametrize("expected", [2, 4])
def test_the_expected_number_may_be_that_of_all_active_ports(rdma, choice, expected):
    rdma(ports({}, {}, {}, {}, DOWN), "--expect-rdma", expected, NCCL_IB_HCA=choice).expect("pass")


def test_a_port_that_awaits_its_subnet_manager(rdma):
    rdma(ports({}, {"state": "2: INIT"}), *EXPECT).expect("warn", "rdma_down", "mlx5_1:1", "subnet manager")


def test_history_warns(rdma):
    files = ports({"counters/link_downed": 9}, {"counters/link_downed": 41}, {"counters/symbol_error": 65535})
    result = rdma(files, *EXPECT).expect("warn", "rdma_errors")
    assert result["detail"] == "mlx5_1:1 had errors before this run: link_downed 41; likewise mlx5_2:1"
    assert len(result["findings"]) == 1


# From the second time that a process opens FILE, it gets FILE.later if there is one.
CHANGER = r"""
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int open(const char *path, int flags, ...) {
    static int opened;
    char later[4096];
    snprintf(later, sizeof later, "%s.later", path);
    if (getenv("READ_US")) usleep(atoi(getenv("READ_US")));
    return openat(AT_FDCWD, access(later, F_OK) == 0 && opened++ > 0 ? later : path, flags, 0600);
}
"""


@pytest.fixture(scope="module")
def changer(tmp_path_factory):
    return preloaded(tmp_path_factory.mktemp("changer") / "changer.so", CHANGER)


@pytest.mark.parametrize(
    ("file", "before", "after", "verdict"),
    [
        ("counters/link_downed", 3, 4, ("network", "rdma_errors", "mlx5_1:1: link_downed rose from 3 to 4")),
        ("counters/symbol_error", 0, 500, ("network", "rdma_errors", "symbol_error")),
        ("counters/symbol_error", 0, 1, ("pass",)),
        ("counters/link_error_recovery", 0, 1, ("pass",)),
        ("counters/symbol_error", 500, 0, ("pass",)),
        ("counters/symbol_error", "N/A (no PMA)", 500, ("pass",)),
        ("state", "4: ACTIVE", "1: DOWN", ("network", "rdma_down", "mlx5_1:1 was active", "DOWN")),
        ("state", "1: DOWN", "4: ACTIVE", ("pass",)),
        ("rate", "400 Gb/sec (4X NDR)", HALF["rate"], ("slow", "rdma_degraded", "mlx5_1:1 fell")),
    ],
)
def test_the_present_fails(rdma, changer, file, before, after, verdict):
    rdma(ports({}, {file: before, f"{file}.later": after}), **changer).expect(*verdict)


def test_a_tolerated_reason_hides_no_other(rdma):
    arguments = ("--expect-rdma", 4, "--tolerate", "rdma_degraded")
    files = ports({}, {}, {}, HALF | {"counters/link_downed": 41})
    result = rdma(files, *arguments, faults="verbs:link_lost@1", program=SANITIZED)
    assert result.expect("network", "rdma_down", "mlx5_1:1")["untolerated_exit"] == 14
    assert [f["reason"] for f in result["findings"]] == ["rdma_down", "rdma_degraded", "rdma_errors"]


@pytest.mark.parametrize(
    ("reason", "fault"), [("no_verbs", "verbs:unlisted"), ("rdma_failed", "corrupt:rdma_read")]
)
def test_ports_are_read_again_after_a_tolerated_failure(rdma, changer, reason, fault):
    files = ports({}, {"counters/link_downed.later": 1})
    result = rdma(files, *EXPECT, "--tolerate", reason, faults=fault, **changer)
    result.expect("network", "rdma_errors", "mlx5_1:1")


def test_slow_firmware_is_asked_only_for_the_most_telling_counters(rdma, changer):
    result = rdma(ports(*[{}] * 8), READ_US=13000, **changer).expect("pass")
    assert {facts["counters"] for facts in result.ports.values()} == {"link_downed=0"}


def test_all_functions_that_we_were_given_are_read(rdma):
    files = port(200)
    for number in range(100):
        files |= port(number, {"/device/physfn": "", f"/device/infiniband_verbs/uverbs{number}": ""})
        files |= {f"dev/infiniband/uverbs{number}": ""} if number >= 30 else {}
    found = rdma(files, *EXPECT, program=SANITIZED).expect("pass").ports
    assert list(found) == [f"mlx5_{number}:1" for number in [200, *range(30, 100)]]
    assert "counters" not in found["mlx5_30:1"]


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("corrupt:rdma_write", ("fault", "rdma_failed", "RDMA write", "at byte 131064")),
        ("corrupt:rdma_read", ("fault", "rdma_failed", "RDMA read")),
        ("lose:rdma_write", ("fault", "rdma_failed", "RDMA write", "at byte 0")),
        ("lose:rdma_read", ("fault", "rdma_failed", "RDMA read")),
        ("stall:rdma", ("fault", "rdma_failed", "did not complete")),
        ("verbs:status=12", ("fault", "rdma_failed", "retry counter exceeded")),
        ("error:ibv_open_device=5", ("fault", "rdma_failed", "ibv_open_device")),
        ("error:ibv_create_qp=5", ("fault", "rdma_failed", "ibv_create_qp")),
        ("verbs:link_lost", ("network", "rdma_down", "went down")),
        ("error:ibv_create_cq=12", ("setup", "host_memory", "ibv_create_cq")),
        ("error:ibv_open_device=24", ("error", "internal_error", "open files")),
        ("error:ibv_open_device=1", ("warn", "no_verbs", "not permitted")),
    ],
)
def test_a_bad_loopback_names_its_port(rdma, fault, verdict):
    result = rdma(ports({}, {}, {}), *EXPECT, faults=f"{fault}@1").expect(*verdict, "mlx5_1:1")
    assert [facts["loopback"].startswith("passed") for facts in result.ports.values()] == [True, False, True]
    assert result.blamed("gpu") == set()


def test_a_management_port_only_warns_unless_it_is_named(rdma):
    files = ports({}, {"rate": "100 Gb/sec (2X HDR)", "/board_id": "other"})
    rdma(files, *EXPECT, faults="verbs:status=12@1").expect("warn", "rdma_failed", "mlx5_1:1")
    rdma(files, *EXPECT, faults="verbs:status=12@1", NCCL_IB_HCA="mlx5_0,mlx5_1").expect(
        "fault", "rdma_failed"
    )


def test_the_gravest_trouble_leads_and_names_all_its_ports(rdma):
    faults = "corrupt:rdma_read@1 verbs:status=4@3"
    result = rdma(ports(HALF, {}, {}, {}), *EXPECT, faults=faults, program=SANITIZED)
    result.expect("fault", "rdma_failed", "through mlx5_1:1", "likewise mlx5_3:1")


def test_a_crash_names_the_call_and_the_port(rdma):
    result = rdma(ports({}, {}), *EXPECT, faults="crash:ibv_reg_mr@1")
    assert result["status"] == "fault" and "ibv_reg_mr(mlx5_1:1)" in result["detail"]


@pytest.mark.parametrize("kib", [0, 64])
def test_a_low_memlock_limit_is_no_fault_of_an_adapter(rdma, kib):
    result = rdma(
        ports({}, {}), *EXPECT, faults="verbs:unprivileged", prefix=["prlimit", f"--memlock={kib << 10}"]
    )
    result.expect("setup", "host_memory", f"memlock limit is {kib} KiB")


def test_memory_is_unlocked_between_ports(rdma):
    limit = ["prlimit", f"--memlock={512 << 10}"]
    rdma(ports({}, {}, {}), *EXPECT, faults="verbs:unprivileged", prefix=limit).expect("pass")


def test_adapters_that_verbs_cannot_reach(rdma):
    files = ports({}, {})
    rdma(files, *EXPECT, faults="verbs:unlisted").expect("setup", "no_verbs", "mlx5_0", "likewise mlx5_1:1")
    rdma(files, *EXPECT, faults="verbs:unlisted@1").expect("warn", "no_verbs", "mlx5_1")
    rdma(files, *EXPECT, faults="verbs:unlisted@1", NCCL_IB_HCA="mlx5_0,mlx5_1").expect("setup", "no_verbs")
    rdma(files, *EXPECT, faults="error:ibv_get_device_list=38").expect("setup", "no_verbs", "ib_uverbs")


def test_a_library_that_does_not_load_matters_only_where_it_is_needed(rdma, tmp_path):
    (tmp_path / "libibverbs.so.1").touch()
    rdma(port(0, EFA, "efa_"), *EXPECT, LD_LIBRARY_PATH=tmp_path, NCCL_IB_HCA="mlx5").expect("pass")
    rdma(port(0), *EXPECT, LD_LIBRARY_PATH=tmp_path).expect("setup", "no_verbs", "does not load")
    preloaded(tmp_path / "libibverbs.so.1", "int x;")
    rdma(port(0), *EXPECT, LD_LIBRARY_PATH=tmp_path).expect("setup", "no_verbs", "lacks ibv_")


def test_an_adapter_without_reliable_connections_is_not_tried(rdma):
    result = rdma(port(0), *EXPECT, faults="error:ibv_create_qp=95").expect("pass")
    assert result.ports["mlx5_0:1"]["loopback"].startswith("not tried")


def test_an_infiniband_port_that_needs_a_global_route(rdma):
    assert (
        "GID 0"
        in rdma(port(0), *EXPECT, faults="verbs:needs_grh").expect("pass").ports["mlx5_0:1"]["loopback"]
    )


@pytest.mark.parametrize(
    ("addresses", "env", "index"),
    [
        ([LINK_LOCAL, "2001:db8::1", NO_GID, "::ffff:192.0.2.1"], {}, 7),
        ([LINK_LOCAL, "2001:db8::1"], {"NCCL_IB_GID_INDEX": -1}, 3),
        ([LINK_LOCAL], {}, 1),
        ([LINK_LOCAL, "::ffff:192.0.2.1"], {"NCCL_IB_GID_INDEX": 2}, 2),
    ],
)
def test_the_choice_of_a_gid(rdma, addresses, env, index):
    result = rdma(roce(0, files=gids(*addresses)), *EXPECT, **env).expect("pass")
    assert f"with GID {index} (" in result.ports["mlx5_0:1"]["loopback"]


def test_trouble_with_a_gid_is_no_fault_of_the_adapter(rdma):
    files = roce(0, files=gids(LINK_LOCAL))
    rdma(files, *EXPECT, NCCL_IB_GID_INDEX=3).expect("setup", "nccl_setup", "NCCL_IB_GID_INDEX is 3")
    rdma(files, *EXPECT, faults="error:ibv_modify_qp=110").expect("setup", "nccl_setup", "GID 1", "timed out")
    rdma(files, *EXPECT, faults="verbs:status=12").expect("setup", "nccl_setup", "link-local")
    rdma(roce(0, files=gids(NO_GID)), *EXPECT).expect("setup", "nccl_setup", "has no GID")


def test_a_limited_member_of_a_partition_cannot_reach_itself(rdma):
    files = port(0, {"pkeys/0": "0x7fff", "pkeys/1": "0x8002"})
    rdma(files, *EXPECT, faults="verbs:status=12").expect("setup", "nccl_setup", "partition")
    rdma(files, *EXPECT, faults="verbs:status=12", NCCL_IB_PKEY=1).expect("fault", "rdma_failed")


def test_mtus_within_a_node(rdma):
    rdma(roce(0) | roce(1, 9000)).expect("pass")
    rdma(roce(0) | roce(1, 4191)).expect("warn", "mtu_mismatch", "mlx5_1:1 (eth1) has MTU 4191")


def test_mtus_across_nodes(tmp_path):
    management = roce(0, 1500, {"rate": "25 Gb/sec (1X EDR)"})
    hosts = [management | roce(1), roce(1, 9000), management | port(1), roce(1, 1500)]
    env = {n: fake_files(tmp_path / str(n), files) | {"SIM_RDMA": 1} for n, files in enumerate(hosts)}
    for result in Cluster(SIM, 4, "--only", "network").run(env=env):
        result.expect("warn", "mtu_mismatch", "eth1 has MTU 1500", "1024 bytes, not 4096")
        assert [finding["node"] for finding in result["findings"]] == [3]


# Adds CONNECTIONS to the log in place of the line with which the stand-in for NCCL names its transport.
REWORDER = r"""
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int printf(const char *format, ...) {
    va_list more;
    va_start(more, format);
    return strstr(format, " via ") ? puts(getenv("CONNECTIONS")) : vprintf(format, more);
}
"""


def test_gpudirect(tmp_path):
    host = fake_files(tmp_path / "host", port(0)) | preloaded(tmp_path / "r.so", REWORDER) | {"SIM_RDMA": 1}

    def over(*connections, arguments=EXPECT, **env):
        """The lines are those of NCCL's src/transport/net.cc."""
        env["CONNECTIONS"] = "\n".join(f"NCCL INFO Channel 00/0 : 0[0] -> 1[0] {end}" for end in connections)
        return run(SIM, "--only", "nccl", "--rehearse", 2, *arguments, env=host | env)

    staged = ("[receive] via NET/IB/0", "[send] via NET/IB/0")
    over(*staged).expect("warn", "no_gpudirect", "nvidia_peermem")
    over(*staged, arguments=()).expect("pass")
    over("[send] via NET/IB/0").expect("pass")
    over(*staged, "[receive] via NET/IB/1/GDRDMA(PCI)/Shared").expect("pass")
    fake_files(tmp_path / "host", {"sys/module/nvidia_peermem/version": "570.86.15\n"})
    over(*staged).expect("pass")
    over(*staged, NCCL_NET_GDR_LEVEL="LOC").expect("warn", "no_gpudirect", "NCCL_NET_GDR_LEVEL=LOC")


def test_our_declarations_agree_with_rdma_cores():
    if not Path("/usr/include/infiniband/verbs.h").exists():
        pytest.skip("libibverbs-dev is not installed")
    header = ROOT / "src/worker/vendor/verbs_api.h"
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
    ours_to_allocate = text[: text.index("struct verbs_device;")]
    nested = {"remote_addr": "wr.rdma.", "rkey": "wr.rdma.", "poll_cq": "ops.", "post_send": "ops."}
    claims = [f"(int)VERBS_{name} == (int)IBV_{name}" for name in re.findall(r"VERBS_(\w+) = ", text)]
    for kind, name, body in re.findall(r"(struct|union) verbs_(\w+) \{(.*?)\};", text, re.S):
        ours, real = f"{kind} verbs_{name}", f"{kind} ibv_{name}"
        if f"{ours} {{" in ours_to_allocate:
            claims += [f"sizeof({ours}) {'>=' if name == 'port_attr' else '=='} sizeof({real})"]
            claims += [f"_Alignof({ours}) == _Alignof({real})"]
        for line in body.strip().splitlines():
            field = (re.search(r"\(\*(\w+)\)", line) or re.search(r"(\w+)(\[\d+\])?;", line))[1]
            theirs = field if name == "mr" else nested.get(field, "") + field
            if not field.startswith("unused"):
                claims += [f"offsetof({ours}, {field}) == offsetof({real}, {theirs})"]
                claims += [f"sizeof((({ours} *)0)->{field}) == sizeof((({real} *)0)->{theirs})"]
    # The real header has types of its own for two of the pointers.
    calls = re.findall(r"X\((.+?), (\w+), (.+)\)", text.replace("verbs_", "ibv_"))
    for result, name, parameters in calls:
        parameters = parameters.replace("ibv_port_attr", "_compat_ibv_port_attr")
        parameters = parameters.replace("void *, void *", "void *, struct ibv_comp_channel *")
        claims += [f"__builtin_types_compatible_p(__typeof__(ibv_{name}), {result} ({parameters}))"]
    assert len(calls) == text.count("    X(") and len(claims) > 150
    source = f'#include <infiniband/verbs.h>\n#define verbs_context our_context\n#include "{header}"\n'
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    subprocess.run(["gcc", "-fsyntax-only", "-xc", "-"], input=source, text=True, check=True)
