"""Faults are planted inside the collectives, so every rank sees the same and only retests can place them."""

import random

import pytest
from cluster import Cluster, expect_culprits, finish
from harness import SIM, read_report
from staging import slow

pytestmark = pytest.mark.usefixtures("small_gpus")

VERDICTS = {
    "corrupt:nccl": ("fault", "wrong_result"),
    "stall:nccl": ("hang", "call_stuck"),
    "speed:nccl=70": ("slow", "allreduce_slow"),
}
LINK_FAULTS = ["corrupt:link_to_node{}", "stall:link_to_node{}", "speed:link_to_node{}=70"]
CHECKS = ["nccl", "allreduce", "allgather", "alltoall", "multi_allreduce", "overlap"]


def draw(seed):
    """The number of nodes, the faults by node, and the verdicts that they call for."""
    chance = random.Random(seed)
    nodes = chance.randint(3, 16)
    if seed % 4 == 0:
        fault = chance.choice(LINK_FAULTS)
        near = chance.randrange(nodes)
        # A slow link shows only between neighbours, which are the pairs that are always timed.
        far = (near + (1 if "speed" in fault else chance.randrange(1, nodes))) % nodes
        return nodes, {near: fault.format(far)}, dict.fromkeys([near, far], ("network", "link_bad"))
    culprits = chance.sample(range(nodes), chance.randint(1, 2))
    if seed % 4 == 1 and 0 not in culprits:
        culprits[0] = 0
    faults = {node: chance.choice(list(VERDICTS)) for node in culprits}
    return nodes, faults, {node: VERDICTS[fault] for node, fault in faults.items()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200))
def test_sweep(seed):
    nodes, faults, verdicts = draw(seed)
    print(f"{nodes} nodes, {faults}")
    results = Cluster(SIM, nodes, "-q", "--only", "comm", "--budget", 36).run(faults)
    if nodes - len(faults) >= 2:
        expect_culprits(results, verdicts)
    else:
        assert all(
            r["status"] in ("pass", "warn", "peer", "suspect") for r in results if r["node"] not in faults
        )
        assert set(faults.values()) == {"speed:nccl=70"} or all(r["exit"] != 0 for r in results)


@pytest.mark.parametrize("fault", VERDICTS)
def test_two_of_four_nodes(program, fault):
    results = Cluster(program, 4, "--only", "comm", "--budget", 25).run({0: fault, 2: fault})
    expect_culprits(results, dict.fromkeys([0, 2], VERDICTS[fault]))


def test_a_node_15_percent_slow_is_named_in_a_warning(program):
    for result in Cluster(program, 5).run({3: "speed:nccl=85"}):
        result.expect("warn", "allreduce_slow", "85%")
        assert [finding["node"] for finding in result["findings"]] == [3]
        assert (result["slowest"][0]["node"], round(result["slowest"][0]["ratio"], 2)) == (3, 0.85)


@pytest.mark.parametrize(
    ("fault", "reason"), [("corrupt:adapter", "wrong_result"), ("speed:adapter=50", "allreduce_slow")]
)
def test_the_gpu_within_the_node_is_named(program, fault, reason):
    """The last GPU of a node is the one whose adapter the simulated ring leaves through."""
    results = Cluster(program, 3, gpus=3).run({1: f"{fault}@2"})
    assert results[1]["reason"] == reason
    assert all((result.blamed("node"), result.blamed("gpu")) == ({1}, {2}) for result in results)


def test_two_nodes_cannot_tell(program):
    for result in Cluster(program, 2).run({1: "corrupt:nccl"}):
        result.expect("suspect", "unattributed", "node 0 (", "node 1 (")


@pytest.mark.parametrize("strike", [1, *slow(*range(8, 239, 7)), 239])
def test_a_fault_that_strikes_once_never_ends_in_a_pass(tmp_path, strike):
    """From the first collective to the timed pairings."""
    env = {2: {"SIM_STRIKES_FILE": tmp_path / "strikes"}}
    results = Cluster(SIM, 4, "--only", "comm").run({2: f"corrupt:nccl={strike}"}, env=env)
    assert (tmp_path / "strikes").stat().st_size >= strike
    assert results[2]["status"] == "suspect"
    assert {result["status"] for result in results} <= {"suspect", "peer"}


@pytest.mark.parametrize("check", CHECKS)
def test_one_flipped_bit_in_each_collective_is_placed(program, check):
    cluster = Cluster(program, 3, "--only", check)
    expect_culprits(cluster.run(arguments={1: ["--inject", check]}), {1: ("fault", "wrong_result")})


@pytest.mark.parametrize(
    ("kind", "verdict"), [("hang", ("hang", "call_stuck")), ("crash", ("fault", "worker_died"))]
)
def test_own_evidence_places_a_fault_even_between_two(program, kind, verdict):
    cluster = Cluster(program, 2, "--budget", 20)
    expect_culprits(cluster.run(arguments={1: ["--inject", f"allreduce:{kind}"]}), {1: verdict})


def test_a_floor_that_the_whole_cluster_misses(program):
    for result in Cluster(program, 3, "--min", "alltoall_busbw_gbps=400").run():
        result.expect("suspect", "unattributed", "no node stands out")
    results = Cluster(program, 3, "--min", "alltoall_busbw_gbps=300").run({1: "speed:nccl=50"})
    expect_culprits(results, {1: ("slow", "alltoall_slow")})


def test_losing_another_node_does_not_erase_a_wrong_sum(tmp_path):
    cluster = Cluster(SIM, 4, "--min-nodes", 3, "--only", "allreduce", "-v")
    once = {"faults": "corrupt:nccl=1", "env": {"SIM_STRIKES_FILE": tmp_path / "strikes"}}
    started = [cluster.start(node, **(once if node == 1 else {})) for node in range(3)]
    victim = cluster.start(3, faults="pause:ncclCommInitRank=700")
    started[0].await_row("wrong_result")
    victim.process.kill()
    for result in finish(started):
        result.expect("suspect", "unattributed", "wrong_result")


def test_a_start_that_was_slow_before_is_no_hang_in_the_pairings():
    late = {2: "pause:cuInit=2500"}
    for result in Cluster(SIM, 3, "--only", "allreduce").run(late, arguments={1: ["--budget", 17]}):
        assert result["status"] in ("pass", "incomplete") and result["checks"]["driver"] == "pass"


def test_a_slower_tier_of_switches_only_warns():
    across = "speed:link_to_node2=75 speed:link_to_node3=75"
    for result in Cluster(SIM, 4).run({0: across, 1: across}):
        assert (result["status"], result["healthy_nodes"]) == ("warn", 4)


def test_a_node_that_strict_fails_is_not_healthy():
    results = Cluster(SIM, 4, "--strict").run({2: "speed:nccl=85"})
    expect_culprits(results, {2: ("slow", "allreduce_slow")})
    assert results[0]["healthy_nodes"] == 3


@pytest.mark.parametrize("chosen", ["comm", "multi_allreduce"])
def test_a_slow_adapter_that_the_ring_passes_by(program, chosen):
    results = Cluster(program, 4, "--only", chosen, gpus=3).run({1: "speed:adapter=50@1"})
    expect_culprits(results, {1: ("slow", "multi_allreduce_slow")})
    for result in results:
        assert result.blamed("gpu") == {1}
        assert [(entry["node"] == 1, round(entry["ratio"], 2)) for entry in result["slowest"]] == [
            (True, 0.5),
            (False, 1),
            (False, 1),
        ]


def test_a_rail_that_is_slower_on_every_node_is_no_fault():
    for result in Cluster(SIM, 3, "--only", "comm", gpus=3).run(
        dict.fromkeys(range(3), "speed:adapter=50@1")
    ):
        result.expect("pass")


@pytest.mark.parametrize("laggards", [[0], [5], [1, 4]])
@pytest.mark.parametrize("difference", [{"SIM_GPUS": 2}, {"SIM_MODEL": "NVIDIA H200"}])
def test_each_kind_of_node_is_compared_with_its_own(laggards, difference):
    results = Cluster(SIM, 7, "--only", "allreduce").run(
        dict.fromkeys(laggards, "speed:nccl=50"), env=dict.fromkeys([1, 3, 5], difference)
    )
    expect_culprits(results, dict.fromkeys(laggards, ("slow", "allreduce_slow")))


@pytest.mark.parametrize("nodes", [5, 6, 7, 8])
def test_every_other_node_is_slow(nodes):
    laggards = range(0, nodes, 2)
    results = Cluster(SIM, nodes, "--only", "allreduce").run(dict.fromkeys(laggards, "speed:nccl=70"))
    expect_culprits(results, dict.fromkeys(laggards, ("slow", "allreduce_slow")))


def test_a_slow_node_does_not_erase_a_wrong_sum_on_its_rails(tmp_path):
    cluster = Cluster(SIM, 4, "--only", "allreduce", "--min-nodes", 3, gpus=2)
    results = cluster.run(
        {0: "corrupt:nccl=320@0", 1: "speed:adapter=70@1"},
        {0: ["--report", tmp_path / "r"]},
        {0: {"SIM_STRIKES_FILE": tmp_path / "strikes"}},
    )
    steps = read_report(tmp_path / "r")["steps"]
    assert {step["purpose"] for step in steps if "wrong_result" in str(step)} == {"rail"}
    expect_culprits(results, {0: ("suspect", "unattributed"), 1: ("slow", "allreduce_slow")})
    assert results[0]["healthy_nodes"] == 2


@pytest.mark.sanitized
def test_a_node_outside_the_group_is_none_of_its_suspects(program):
    results = Cluster(program, 3).run({0: "corrupt:gemm", 1: "corrupt:nccl"})
    assert [result["status"] for result in results] == ["fault", "suspect", "suspect"]
    for result in results:
        assert {f["node"] for f in result["findings"] if f["reason"] == "unattributed"} == {1, 2}
