"""Verdicts on speed: by sibling, by model and by --min."""

import pytest
from harness import read_report

pytestmark = pytest.mark.usefixtures("small_gpus")

UNKNOWN = {"SIM_MODEL": "Simulated future GPU"}


@pytest.mark.parametrize(
    ("percent", "status", "reason"),
    [(91, "pass", "ok"), (90, "warn", "gemm_slow"), (81, "warn", "gemm_slow"), (80, "slow", "gemm_slow")],
)
def test_ten_percent_behind_warns_and_twenty_is_slow(sim, percent, status, reason):
    sim("--only", "gemm", gpus=4, faults=f"speed:gemm={percent}@2", env=UNKNOWN).expect(status, reason)


def test_half_of_the_gpus_slow_does_not_become_the_norm(sim):
    result = sim("--only", "gemm", gpus=4, faults="speed:gemm=70@0 speed:gemm=70@1", env=UNKNOWN)
    assert result.blamed("gpu") == {0, 1}


def test_a_lone_gpu_is_held_to_its_models_floor(sim):
    sim("--only", "gemm", faults="speed:gemm=70").expect("pass")
    sim("--only", "gemm", faults="speed:gemm=69").expect("slow", "gemm_slow", "floor of 548")
    sim("--only", "memory", faults="speed:memory=69").expect("slow", "memory_slow", "floor of 2175")


def test_a_floor_without_a_sustained_figure_warns_near_its_edge(sim):
    borrowed = {"SIM_MODEL": "NVIDIA A100-SXM4-40GB"}
    sim("--only", "gemm", faults="speed:gemm=20", env=borrowed).expect("warn", "gemm_slow")
    sim("--only", "memory", faults="speed:memory=40", env=UNKNOWN).expect("warn", "memory_slow")


@pytest.mark.parametrize("model", ["NVIDIA H200 NVL", "NVIDIA GH200", "NVIDIA H100 PCIe"])
def test_a_similar_name_borrows_no_floor(sim, model):
    sim("--only", "gemm", faults="speed:gemm=69", env={"SIM_MODEL": model}).expect("pass")


@pytest.mark.parametrize(
    ("what", "reason"), [("h2d", "pcie_slow"), ("d2h", "pcie_slow"), ("launch", "launch_slow")]
)
def test_host_speeds_only_warn_unless_strict(sim, what, reason):
    sim(gpus=3, faults=f"speed:{what}=40@1").expect("warn", reason, "gpu 1", "40% of its 2 siblings")
    sim("--strict", gpus=3, faults=f"speed:{what}=80@1").expect("slow", reason)
    sim("--strict", gpus=3, faults=f"speed:{what}=82@1").expect("pass")


@pytest.mark.parametrize("kind", ["mig", "virtual", "other_model"])
def test_unlike_gpus_are_not_compared(sim, kind):
    sim("--only", "gemm", gpus=3, faults=f"gpu:{kind}@1 speed:gemm=15@1").expect("pass")


def test_a_slow_moment_is_measured_again_alone_and_forgiven(sim, tmp_path):
    sim("--only", "gemm", "--report", tmp_path / "r", gpus=3, faults="slow_at_first:gemm=8@1").expect("pass")
    steps = [s for s in read_report(tmp_path / "r")["steps"] if s["check"] == "gemm" and s["ranks"] == [1]]
    assert [(s["purpose"], round(s["metrics"]["gemm_bf16_tflops"])) for s in steps] == [
        ("first", 395),
        ("confirm", 790),
    ]


@pytest.mark.parametrize(
    ("check", "metric", "healthy", "status"),
    [
        ("gemm", "gemm_bf16_tflops", 790, "slow"),
        ("memory", "memory_gbps", 3100, "slow"),
        ("pcie", "pcie_h2d_gbps", 55, "warn"),
        ("launch", "launch_per_s", 1e5, "warn"),
        ("allreduce", "allreduce_busbw_gbps", 370, "slow"),
    ],
)
def test_the_slow_drill_lowers_the_rate_by_its_percentage(sim, check, metric, healthy, status):
    result = sim("--only", check, "--inject", f"{check}:slow=40@3", gpus=8).expect(
        status, f"{check}_slow", "gpu 3"
    )
    assert result["metrics"][metric] == pytest.approx(0.6 * healthy, rel=1e-3)


def test_min_is_the_operators_floor(sim):
    sim("--min", "gemm_bf16_tflops=789", "--min", "memory_gbps=3000").expect("pass")
    sim("--min", "gemm_bf16_tflops=791").expect("slow", "gemm_slow", "--min gemm_bf16_tflops=791")
    sim("--min", "pcie_h2d_gbps=60").expect("slow", "pcie_slow")
    sim("--min", "allreduce_busbw_gbps=400", gpus=2).expect("slow", "allreduce_slow")
    sim("--shared", "--min", "memory_tested_pct=98").expect("slow", "below_min")


@pytest.mark.parametrize(
    ("check", "metric"),
    [("p2p", "p2p_gbps"), ("allgather", "allgather_busbw_gbps"), ("overlap", "overlap_busbw_gbps")],
)
def test_each_collective_has_its_own_reason_below_a_floor(sim, check, metric):
    sim("--only", check, "--min", f"{metric}=400", gpus=2).expect("slow", f"{check}_slow")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--min", "gemm_fp8_tflops=1"],
        ["--min", "allreduce_busbw_gbps=1"],
        ["--min", "memory_gbps=1", "--skip", "memory"],
        ["--only", "allreduce"],
        ["--only", "gemm-large"],
    ],
)
def test_what_was_asked_for_and_does_not_apply_is_not_tested(sim, arguments):
    sim(*arguments, faults="gpu:architecture=80").expect("incomplete", "not_tested")
