"""A node that passes by itself, but lags behind the same model on the other nodes."""

import pytest
from cluster import Cluster, expect_culprits
from harness import SIM, read_report

pytestmark = pytest.mark.usefixtures("small_gpus")

COMPUTE = ["--only", "sm,gemm,nccl"]
SLOW = "speed:gemm=72 speed:sm=72"


@pytest.mark.parametrize("slow", [0, 2])
def test_a_straggler_is_measured_again_and_named(program, tmp_path, slow):
    results = Cluster(program, 3, *COMPUTE, gpus=2).run({slow: SLOW}, {1: ["--report", tmp_path / "r"]})
    expect_culprits(results, {slow: ("slow", "gemm_slow", "72% of the median of the same model on 3 nodes")})
    again = [step["check"] for step in read_report(tmp_path / "r")["steps"] if step["purpose"] == "confirm"]
    assert again == ["sm", "sm", "gemm", "gemm"]


def test_a_straggler_is_left_out_like_any_culprit():
    results = Cluster(SIM, 4, *COMPUTE, "--min-nodes", 3).run({1: SLOW})
    assert [result["exit"] for result in results] == [0, 14, 0, 0] and results[0]["healthy_nodes"] == 3


@pytest.mark.parametrize(
    ("nodes", "check", "fault", "reason"),
    [
        (3, "memory", "speed:memory=86", "memory_slow"),
        (3, "pcie", "speed:h2d=70", "pcie_slow"),
        (2, "gemm", SLOW, "gemm_slow"),
    ],
)
def test_a_small_lag_the_host_link_and_one_of_two_only_warn(nodes, check, fault, reason):
    results = Cluster(SIM, nodes, "--only", f"{check},nccl").run({1: fault})
    results[1].expect("warn", reason, "same model")
    assert {result["exit"] for result in results} == {0}


def test_a_lag_that_does_not_repeat_is_dropped(tmp_path):
    faults = {1: "speed:gemm=144 slow_at_first:gemm=8"}  # 72% at first
    for result in Cluster(SIM, 3, *COMPUTE).run(faults, {0: ["--report", tmp_path / "r"]}):
        result.expect("pass")
    assert any(step["purpose"] == "confirm" for step in read_report(tmp_path / "r")["steps"])


def test_other_models_and_shared_gpus_are_not_compared():
    results = Cluster(SIM, 3, *COMPUTE).run({2: SLOW}, env={2: {"SIM_MODEL": "Another model"}})
    results += Cluster(SIM, 3, *COMPUTE, "--shared").run({2: SLOW})
    assert {result["status"] for result in results} == {"pass"}
