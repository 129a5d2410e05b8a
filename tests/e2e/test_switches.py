"""--skip all and --allow-no-gpu, which let one image run everywhere."""

import subprocess

import pytest
from harness import SIM, environment, parse_line
from staging import fake_host, pci

pytestmark = pytest.mark.usefixtures("small_gpus")


@pytest.mark.parametrize(
    "options",
    [
        [],
        [
            "--strict",
            "--only",
            "gemm",
            "--burn",
            "1h",
            "--libs",
            "auto",
            "--expect-gpus",
            8,
            "--min",
            "memory_gbps=1",
        ],
        ["--nodes", 2, "--master", "127.0.0.1"],
    ],
)
def test_skip_all_tests_nothing_and_says_so(sim, tmp_path, options):
    result = sim("--skip", "ALL", "--report", tmp_path / "r", *options, faults="hang:cuInit")
    assert set(result.expect("warn", "switched_off")["checks"].values()) == {"skip"}
    assert len(result["findings"]) == 1 and '"steps":[]' in (tmp_path / "r").read_text()


def test_the_off_switch_starts_the_command():
    env = environment(SELFTEST_SKIP="all", SIM_FAULTS="hang:cuInit")
    done = subprocess.run([SIM, "-q", "--", "echo", "started"], env=env, capture_output=True, check=True)
    assert done.stdout == b"started\n" and parse_line(done.stderr, 0)["status"] == "warn"


@pytest.mark.parametrize("options", [[], ["--wait", "--strict", "--expect-gpus", 8, "--burn", "1h"]])
def test_a_machine_without_gpus_is_allowed(sim, tmp_path, options):
    fake_host(tmp_path)
    result = sim("--allow-no-gpu", *options, gpus=0, env={"SIM_ROOT": tmp_path}).expect(
        "warn", "no_gpu", "bus"
    )
    assert set(result["checks"].values()) <= {"skip", "warn"} and len(result["findings"]) == 1


def test_gpus_that_do_not_work_are_not_allowed(sim, tmp_path):
    fake_host(tmp_path / "bound", [(pci(0), "nouveau")])
    assert sim("--allow-no-gpu", gpus=0, env={"SIM_ROOT": tmp_path / "bound"})["status"] == "setup"
    assert sim("--allow-no-gpu", gpus=0)["status"] == "setup"  # The bus cannot be read.
    fake_host(tmp_path / "hidden")  # as under WSL, where CUDA has a GPU that the bus lacks
    result = sim(
        "--allow-no-gpu", "--only", "pcie", faults="corrupt:h2d", env={"SIM_ROOT": tmp_path / "hidden"}
    )
    result.expect("fault", "wrong_result")


def test_a_byte_order_mark_before_a_variable(sim):
    sim("--only", "pcie", env={"\ufeffSELFTEST_EXPECT_GPUS": 8}).expect("fault", "gpu_missing")
    sim("--only", "pcie", env={"\ufeffSELFTEST_EXPECT_GPU": 8}).expect("warn", "unknown_variable")
