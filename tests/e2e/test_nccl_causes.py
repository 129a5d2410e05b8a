"""When NCCL fails on every rank alike, the cause is named and no culprit is sought."""

import os
import re

import pytest
from cluster import Cluster, expect_culprits, finish
from harness import SIM, read_report, run
from staging import fake_files, slow

pytestmark = pytest.mark.usefixtures("small_gpus")

LOW_MEMLOCK = ["prlimit", "--memlock=65536", *["setpriv", "--bounding-set=-ipc_lock"] * (os.getuid() == 0)]

# The fault; then the status, the reason and a word of the remedy.
WITHIN = [
    ("descriptors", "setup", "resource_limit", "ulimit -n"),
    *slow(("accept", "setup", "resource_limit", "ulimit -n")),
    ("peer", "setup", "nccl_setup", "NCCL_P2P_DISABLE=1"),
    ("cumem", "setup", "nccl_setup", "NCCL_CUMEM_HOST_ENABLE=0"),
    ("shm", "setup", "shm_small", "--shm-size"),
    ("nvls", "reboot", "reset_needed", "NCCL_NVLS_ENABLE=0"),
    ("no_kernel", "setup", "nccl_setup", "not at fault"),
    ("no_resources", "setup", "nccl_setup", "not at fault"),
]
ACROSS = [
    ("mnnvl", "setup", "nccl_setup", "imex"),
    ("memlock", "setup", "resource_limit", "ulimit -l"),
    ("gid", "setup", "nccl_setup", "show_gids"),
    ("acs", "setup", "nccl_setup", "ACS"),
    ("peermem", "setup", "nccl_setup", "nvidia-peermem"),
]


def retests(report):
    steps = read_report(report)["steps"]
    return [s for s in steps if s["purpose"] in ("pairing", "retest", "rail") and s["check"] != "network"]


def run_all(cluster, report, faults, **options):
    return finish(
        cluster.start(node, *(["--report", report] if node == 0 else []), faults=faults, **options)
        for node in range(cluster.nodes)
    )


@pytest.mark.parametrize(("fault", "status", "reason", "remedy"), WITHIN)
def test_a_cause_within_a_node(sim, tmp_path, fault, status, reason, remedy):
    result = sim("--only", "comm", "--report", tmp_path / "r", gpus=4, faults=f"connect:{fault}")
    assert remedy in result.expect(status, reason)["remedy"]
    assert result.blamed("gpu") == set() and len(result["findings"]) == 1
    assert retests(tmp_path / "r") == []


@pytest.mark.parametrize(("fault", "reason"), [("shm", "shm_small"), *slow(("accept", "resource_limit"))])
def test_a_harmless_warning_does_not_hide_the_cause(sim, fault, reason):
    result = sim("--only", "nccl", gpus=2, faults=f"connect:harmless connect:{fault}")
    assert "being ignored" not in result.expect("setup", reason)["detail"]


@pytest.mark.parametrize(("fault", "words"), [("accept@1", "Accept failed"), ("poll", "Poll failed")])
def test_a_stall_that_nccl_explains_is_not_waited_out(sim, fault, words):
    result = sim("--only", "nccl", "--budget", 360, gpus=4, faults=f"connect:{fault}")
    result.expect("setup", "resource_limit", words)
    assert float(re.search(r"for ([\d.]+) s", result["detail"])[1]) < 5


def test_a_worker_with_peers_lifts_its_soft_limit_on_descriptors(sim, tmp_path):
    def under(limits):
        arguments = ("--only", "nccl", "--report", tmp_path / "r")
        return sim(
            *arguments, gpus=4, faults="needs:descriptors=500", prefix=["prlimit", f"--nofile={limits}"]
        )

    under("100:1000").expect("pass")
    assert under("100:100").expect("setup", "resource_limit", "open files").blamed("gpu") == set()
    assert retests(tmp_path / "r") == []


@pytest.mark.parametrize(("files", "reason"), [(1024, "resource_limit"), (4096, "nccl_setup")])
def test_a_system_call_that_fails_on_all_ranks_is_no_fault_of_a_gpu(sim, tmp_path, files, reason):
    options = {"faults": "needs:descriptors=5000", "prefix": ["prlimit", f"--nofile={files}"]}
    results = [sim("--only", "nccl", gpus=4, **options)]
    for result in results + run_all(Cluster(SIM, 3, "--only", "nccl"), tmp_path / "r", **options):
        assert "open files" in result.expect("setup", reason)["remedy"]
        assert result.blamed("gpu") == set()


@pytest.mark.parametrize("fault", ["no_kernel", "no_resources"])
def test_a_kernel_that_nccl_lacks_is_no_fault_of_a_lone_gpu(sim, fault):
    result = sim("--only", "nccl", faults=f"connect:{fault}").expect("setup", "nccl_setup")
    assert result.blamed("gpu") == set()


def test_a_lone_rank_proves_one_of_nccls_kernels(sim):
    assert sim("--only", "nccl", faults="corrupt:self").expect("fault", "wrong_result").blamed("gpu") == {0}


def test_a_limit_that_only_one_rank_meets_is_still_the_nodes(sim):
    result = sim("--only", "nccl", gpus=4, faults="connect:descriptors@2").expect("setup", "resource_limit")
    assert result.blamed("gpu") == set()


@pytest.mark.parametrize(("fault", "status", "reason", "remedy"), ACROSS)
def test_a_cause_across_nodes(program, tmp_path, fault, status, reason, remedy):
    cluster = Cluster(program, 3, "--only", "nccl")
    options = {"env": {"NCCL_IB_GID_INDEX": 1}, "prefix": LOW_MEMLOCK}
    for result in run_all(cluster, tmp_path / "r", f"connect:{fault}", **options):
        assert remedy in result.expect(status, reason)["remedy"]
        assert result.blamed("gpu") == set()
    assert retests(tmp_path / "r") == []


@pytest.mark.skipif(os.getuid() != 0, reason="only root has CAP_IPC_LOCK")
def test_a_limit_that_does_not_bind_root_is_not_the_cause(tmp_path):
    for result in run_all(
        Cluster(SIM, 2, "--only", "nccl"), tmp_path / "r", "connect:memlock", prefix=LOW_MEMLOCK[:2]
    ):
        assert "ulimit" not in result.expect("setup", "nccl_setup", "register")["remedy"]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "status", "reason", "remedy"), [ACROSS[0], ACROSS[3]])
def test_16_nodes_of_8_gpus_share_one_cause(tmp_path, fault, status, reason, remedy):
    cluster = Cluster(SIM, 16, "--only", "nccl", "--budget", 100, gpus=8)
    for result in run_all(cluster, tmp_path / "r", f"connect:{fault}"):
        assert remedy in result.expect(status, reason)["remedy"]
    assert retests(tmp_path / "r") == []


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("cable", "rdma_unreachable"), ("gid", "rdma_unreachable"), *slow(("route", "ports_blocked"))],
)
def test_a_guess_stands_once_no_pair_passes(tmp_path, fault, reason):
    for result in run_all(Cluster(SIM, 3, "--only", "nccl"), tmp_path / "r", f"connect:{fault}"):
        result.expect("network", reason)
    assert retests(tmp_path / "r") != []


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("cable", ("network", "rdma_unreachable")),
        ("route", ("network", "ports_blocked")),
        ("acs", ("setup", "nccl_setup")),
        ("mnnvl", ("setup", "nccl_setup")),
    ],
)
def test_a_cause_on_one_node_is_that_nodes_alone(fault, verdict):
    results = Cluster(SIM, 4, "--only", "nccl").run({2: f"connect:{fault}"})
    expect_culprits(results, {2: verdict})
    assert all(result.blamed("gpu") == set() and "replace" not in result["remedy"] for result in results)


def test_a_dead_cable_is_placed_on_its_rail_and_on_no_gpu():
    result = Cluster(SIM, 4, "--only", "nccl", gpus=2).run({2: "connect:cable@1"})[2]
    assert result.expect("network", "rdma_unreachable", "rail of rank 1").blamed("gpu") == set()


@pytest.mark.parametrize(("name", "value"), [("NCCL_IB_DISABLE", 1), ("NCCL_NET", "Socket")])
def test_sockets_that_a_setting_asks_for_have_that_remedy(tmp_path, name, value):
    env = fake_files(tmp_path, {"sys/class/infiniband/mlx5_0/ports/1/state": "4: ACTIVE\n"}) | {name: value}
    for result in Cluster(SIM, 2, "--only", "nccl").run(env={0: env, 1: env}):
        assert "that setting" in result.expect("warn", "rdma_fallback", f"{name} is set")["remedy"]


def test_an_error_without_a_known_cause_on_all_nodes_stays_unattributed():
    for result in Cluster(SIM, 2, "--only", "allgather").run(
        dict.fromkeys(range(2), "error:ncclAllGather=3")
    ):
        result.expect("suspect", "unattributed", "planted")


def test_pcie_cards_that_all_hang_point_to_acs():
    faults = "stall:nccl sensor:nvlinks=-1 sensor:fabric=-1"
    env = {"SIM_GPUS": 2, "SIM_FAULTS": faults, "SIM_MODEL": "NVIDIA L40S"}
    result = run(SIM, "--only", "nccl", "--budget", 20, env=env).expect(
        "setup", "nccl_setup", "likely", "ACS"
    )
    assert result.blamed("gpu") == set()


@pytest.mark.parametrize("name", ["efa_0", *slow("rdmap16s27")])
def test_nodes_with_efa_that_all_hang_point_to_the_security_group(tmp_path, name):
    texts = {"state": "4: ACTIVE\n", "link_layer": "Unspecified\n"}
    files = {f"sys/class/infiniband/{name}/ports/1/{file}": text for file, text in texts.items()}
    env = fake_files(tmp_path, files) | {"SIM_RDMA": 1}
    cluster = Cluster(SIM, 2, "--only", "nccl", "--budget", 20)
    for result in run_all(cluster, tmp_path / "r", "stall:adapter", env=env):
        result.expect("network", "ports_blocked", "likely a security group")


@pytest.fixture
def nic(tmp_path):
    """Runs `nic` on four GPUs, beside a slow port and two fast ones."""
    files = {}
    for name, rate in {"mlx5_0/ports/1": 25, "mlx5_1/ports/1": 400, "mlx5_1/ports/2": 400}.items():
        texts = {"state": "4: ACTIVE", "rate": f"{rate} Gb/sec", "link_layer": "InfiniBand"}
        files |= {f"sys/class/infiniband/{name}/{file}": f"{text}\n" for file, text in texts.items()}
    host = fake_files(tmp_path, files) | {"SIM_RDMA": 1, "SIM_GPUS": 4}

    def check(*arguments, faults="", **env):
        env |= host | {"SIM_FAULTS": faults}
        return run(SIM, "--only", "nic,nccl", "--expect-rdma", 1, "-v", *arguments, env=env)

    return check


@pytest.mark.parametrize(
    ("env", "port"), [({}, "mlx5_1:1"), ({"NCCL_IB_HCA": "^mlx5_1:1"}, "mlx5_1:2")], ids=["any", "chosen"]
)
def test_nic_needs_no_path_between_rails(nic, env, port):
    result = nic(faults="connect:rails", **env).expect("pass")
    assert result["checks"]["nic"] == "pass"
    assert result.stderr.count(f"NCCL_IB_HCA set to ={port}\n") == 4


def test_nic_warns_of_gpudirect_only_if_no_gpu_has_it(nic):
    nic(faults="connect:staged").expect("warn", "no_gpudirect")
    nic("--gpus", "2,3").expect("pass")


def test_nic_names_an_adapter_that_cannot_reach_the_gpus(nic):
    assert nic(faults="connect:acs").expect("setup", "nccl_setup", "ACS").blamed("gpu") == set()
