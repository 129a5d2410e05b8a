"""The slim file runs the whole battery on our own products."""

import campaign
import pytest
from harness import ROOT, SIM, SIM_SLIM, environment, read_report, run, toolkit
from staging import gpu_host

pytestmark = pytest.mark.usefixtures("small_gpus")

KINDS = ["bf16", "fp16", "fp8", "int8", "tf32", "fp32", "fp64"]


def slim(*arguments, gpus=1, faults="", env=None):
    return run(SIM_SLIM, *arguments, env={"SIM_GPUS": gpus, "SIM_FAULTS": faults} | (env or {}))


def test_only_the_large_product_stays_out(tmp_path):
    result = slim("--report", tmp_path / "r", gpus=2).expect("pass")
    full = run(SIM, env={"SIM_GPUS": 2}).expect("pass")
    report = read_report(tmp_path / "r")
    assert [check for check, why in report["skipped"].items() if "slim" in why] == ["gemm_large"]
    assert result["checks"] == full["checks"] and result["metrics"].keys() == full["metrics"].keys()
    assert (result["products"], full["products"]) == ("own", "cublaslt")
    slim("--only", "gemm_large").expect("incomplete", "not_tested", "slim")


@pytest.mark.parametrize("kind", KINDS)
def test_every_type_is_verified(kind):
    slim("--only", "gemm", faults=f"corrupt:gemm_{kind}").expect(
        "fault", "wrong_result", f"{kind} product: 1 wrong"
    )


@pytest.mark.parametrize("fault", ["rounding:gemm_bf16", "band:gemm_fp64"])
def test_real_values_are_verified(fault):
    slim("--only", "gemm", faults=fault).expect("fault", "wrong_result", "real-valued")


@pytest.mark.parametrize("file", [SIM, SIM_SLIM], ids=["full", "slim"])
@pytest.mark.parametrize(("instruction", "kernel"), [("wgmma", "Hopper"), ("mma", "portable")])
def test_hopper_runs_both_kernels(file, instruction, kernel):
    result = run(file, "--only", "gemm", env={"SIM_FAULTS": f"corrupt:{instruction}"})
    result.expect("fault", "wrong_result", f"the {kernel} kernel's ")


@pytest.mark.parametrize("architecture", [75, 80, 89, 100, 120])
def test_other_gpus_run_only_the_portable_kernel(architecture):
    assert str(architecture) in toolkit("ARCHITECTURES").split()
    faults = f"gpu:architecture={architecture} crash:multiply_hopper"
    assert slim("--only", "gemm", faults=faults)["checks"]["gemm"] == "pass"
    slim("--only", "gemm", faults=f"{faults} corrupt:mma").expect("fault", "wrong_result")


@pytest.mark.parametrize("file", [SIM, SIM_SLIM], ids=["full", "slim"])
def test_a_wait_that_gave_up_is_a_hang(file):
    result = run(file, "--only", "gemm", env={"SIM_FAULTS": "starve:multiply_hopper"})
    result.expect("hang", "call_stuck", "gave up waiting")


@pytest.mark.parametrize("check", ["gemm", "overlap", "mini_gpt", "resnet", "megatron_gpt"])
def test_the_drills_are_caught(check):
    slim("--only", check, "--inject", f"{check}@1", gpus=3).expect("fault", "wrong_result", "gpu 1")


@pytest.mark.slow
def test_a_thousand_flips_in_our_own_products_are_caught():
    assert len(campaign.own_flips(ROOT / "build/sim/rig", 1000, env=environment(SIM_MEMORY_MIB=2))) == 12


@pytest.mark.parametrize(
    ("fault", "work"),
    [
        ("corrupt:gemm_int8", "int8 product"),
        pytest.param("sm:copies=20", "multiprocessor 20", marks=pytest.mark.slow),
        pytest.param("memory:stuck_at_0", "memory", marks=pytest.mark.slow),
    ],
)
def test_the_burn_is_varied(fault, work):
    result = slim("--only", "driver", "--burn", 20, faults=f"pause:multiply_hopper=2 {fault}")
    result.expect("fault", "wrong_result", "s of burning", work)


def test_the_burn_times_our_kernel():
    result = slim("--only", "driver", "--burn", 1, faults="pause:multiply_hopper=2").expect("pass")
    assert result["metrics"]["burn_tflops"] == pytest.approx(790)


def test_the_portable_kernel_is_not_held_to_the_floor_of_cublaslt():
    """In the simulator it has 60% of cuBLASLt's speed, and this model's floor is at 75%."""
    a100 = {"SIM_MODEL": "NVIDIA A100-SXM4-80GB"}
    assert slim("--only", "gemm", env=a100).expect("pass")["metrics"]["gemm_bf16_tflops"] < 0.75 * 254
    run(SIM, "--only", "gemm", env=a100 | {"SIM_FAULTS": "speed:gemm=19"}).expect("slow", "gemm_slow")
    slim("--only", "gemm", faults="speed:gemm=4", env=a100).expect("slow", "gemm_slow")


def test_the_hopper_kernel_is_held_to_a_floor_of_its_own():
    h100 = {"SIM_MODEL": "NVIDIA H100 80GB HBM3"}
    slim("--only", "gemm", env=h100).expect("pass")
    slim("--only", "gemm", faults="speed:gemm=50", env=h100).expect("slow", "gemm_slow")


@pytest.mark.parametrize(
    ("file", "verdict"), [(SIM_SLIM, ["pass"]), (SIM, ["setup", "host_memory"])], ids=["slim", "full"]
)
def test_each_file_asks_for_the_host_memory_that_it_needs(tmp_path, file, verdict):
    limits = {
        "proc/self/cgroup": "0::/",
        "sys/fs/cgroup/memory.max": str(512 << 20),
        "sys/fs/cgroup/memory.current": "0",
    }
    run(file, "--only", "gemm", env=gpu_host(tmp_path, 1, limits)).expect(*verdict)
