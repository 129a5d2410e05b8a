"""Each check finds the faults that it is there for, and names the GPU."""

import pytest
from harness import read_report

pytestmark = pytest.mark.usefixtures("small_gpus")

LOCAL = ["pcie", "launch", "sm", "gemm", "memory"]


@pytest.mark.sanitized
def test_eight_healthy_gpus_pass(sim):
    result = sim(gpus=8).expect("pass")
    assert {name for name, state in result["checks"].items() if state == "pass"} >= {
        *LOCAL,
        "nccl",
        "allreduce",
    }
    modelled = {"pcie_h2d_gbps": 55, "pcie_d2h_gbps": 55, "launch_per_s": 1e5, "gemm_bf16_tflops": 790}
    modelled |= {"memory_gbps": 3100, "allreduce_busbw_gbps": 370}
    assert {name: result["metrics"][name] for name in modelled} == pytest.approx(modelled, rel=1e-3)


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("corrupt:gemm", "fault", "wrong_result"),
        ("speed:gemm=33", "slow", "gemm_slow"),
        ("stall:cublasLtMatmul", "hang", "call_stuck"),
        ("crash:cublasLtMatmul", "fault", "worker_died"),
        ("exit:cublasLtMatmul", "fault", "worker_died"),
    ],
)
def test_gpu_3_is_named_and_the_other_seven_are_tested(sim, tmp_path, fault, status, reason):
    result = sim("--budget", 20, "--report", tmp_path / "r", gpus=8, faults=f"{fault}@3")
    result.expect(status, reason, "gpu 3")
    assert result.blamed("gpu") == {3} and result["checks"]["gemm"] == "fail"
    for rank in read_report(tmp_path / "r")["ranks"]:
        states = [rank["checks"][check] for check in (*LOCAL, "nccl", "allreduce")]
        assert rank["checks"]["gemm"] == "fail" if rank["gpu"] == 3 else set(states) == {"pass"}


def test_what_a_dead_gpu_did_not_run_is_not_shown_as_passed(sim):
    assert sim(gpus=2, faults="crash:chain@1")["checks"]["memory"] == "not_run"


@pytest.mark.parametrize(
    ("fault", "check", "detail"),
    [
        ("corrupt:h2d", "pcie", "copy to the GPU: 1 wrong word; at byte 262136"),
        ("corrupt:d2h", "pcie", "copy from the GPU: 1 wrong word; at byte 262136"),
        ("lose:h2d", "pcie", "copy to the GPU: 32768 wrong words"),
        ("lose:d2h", "pcie", "copy from the GPU: 32768 wrong words"),
        ("lose:chain", "launch", "chain of launches"),
        ("corrupt:gemm", "gemm", "1 wrong element; at row 127, column 127"),
        ("lose:cublasLtMatmul lose:multiply_hopper", "gemm", "16384 wrong elements"),
        ("lose:product_verify", "gemm", "0 blocks of the verifying kernel ran"),
        ("lose:pattern_verify", "memory", "0 blocks of the verifying kernel ran"),
        ("lose:pattern_fill", "memory", "over 1000000 wrong words"),
        ("memory:stuck_at_0", "memory", "1 wrong word"),
        ("memory:stuck_at_1", "memory", "1 wrong word"),
        ("memory:aliased", "memory", "1 wrong word"),
    ],
)
def test_wrong_data_is_placed(sim, fault, check, detail):
    result = sim("--only", check, "--seed", 7, faults=fault, env={"SIM_MEMORY_MIB": 16})
    result.expect("fault", "wrong_result", detail, "seed 7")
    assert result["checks"][check] == "fail"


def test_gemm_falls_back_to_fp32(sim):
    result = sim("--only", "gemm", faults="gpu:architecture=61", env={"SIM_MEMORY_MIB": 16})
    if result["reason"] == "gpu_unsupported":
        pytest.skip("this toolkit has no code for Pascal")
    assert list(result.expect("pass")["metrics"]) == ["gemm_fp32_tflops", "gemm_fp64_tflops"]


@pytest.mark.parametrize("faults", ["", "gpu:fragmented"])
def test_memory_takes_98_percent(sim, faults):
    assert 98 <= sim("--only", "memory", faults=faults).expect("pass")["metrics"]["memory_tested_pct"] < 100


def test_an_integrated_gpu_is_neither_occupied_nor_filled(sim):
    assert sim(faults="gpu:integrated gpu:held=60").expect("pass")["metrics"]["memory_tested_pct"] < 10


@pytest.mark.parametrize("check", LOCAL)
def test_the_wrong_drill_flips_one_bit(sim, check):
    result = sim("--inject", f"{check}@1", gpus=2).expect("fault", "wrong_result", "gpu 1", " 1 wrong ")
    assert result["drill"] and result.blamed("gpu") == {1} and result.blamed("check") == {check}


@pytest.mark.parametrize("check", ["driver", *LOCAL, "nccl", "allreduce"])
def test_the_crash_drill(sim, check):
    result = sim("--inject", f"{check}:crash@1", gpus=3).expect("fault", "worker_died", "gpu 1", check)
    assert result.blamed("gpu") == {1}


@pytest.mark.parametrize("check", ["memory", "allreduce"])
def test_the_hang_drill(sim, check):
    result = sim("--inject", f"{check}:hang@1", "--budget", 20, gpus=2).expect("hang", "call_stuck", check)
    assert result.blamed("gpu") == {1}


def test_a_seed_repeats_the_data(sim):
    def place(seed, *more):
        return sim("--inject", "memory", "--seed", seed, *more)["detail"]

    assert place(5) == place(5, "--only", "memory") != place(6).replace("seed 6", "seed 5")


def test_a_drill_that_cannot_strike_does_not_pass(sim):
    sim("--inject", "allreduce").expect("incomplete", "not_tested", "allreduce", "two ranks")
    sim("--inject", "allreduce:slow=90", "--rehearse", 2).expect("incomplete", "not_tested", "slow drill")


def test_a_rehearsal_runs_ranks_on_one_gpu_and_judges_no_speed(sim):
    result = sim("--rehearse", 4, faults="speed:gemm=10").expect("pass")
    assert result["rehearsal"] and result["gpus"] == 1 and result["checks"]["allreduce"] == "pass"


def test_stuck_peer_copies_point_at_acs_only_without_nvlink(sim):
    arguments = ["--only", "p2p", "--budget", 20]
    joined = sim(*arguments, gpus=2, faults="stall:nccl").expect("hang", "call_stuck", "the node's fault")
    assert "ACS" not in joined["detail"] + joined["remedy"]
    cards = "stall:nccl sensor:nvlinks=-1 sensor:fabric=-1"
    sim(*arguments, gpus=2, faults=cards, env={"SIM_MODEL": "NVIDIA L40S"}).expect(
        "setup", "nccl_setup", "ACS"
    )


@pytest.mark.sanitized
def test_a_crash_gives_the_signal_the_call_and_the_last_output(sim):
    sim(faults="crash:chain").expect(
        "fault", "worker_died", "signal 11", "(chain)", "simulated crash in chain"
    )
