"""Blame for speed needs the GPU to ourselves, and no setting that explains the figure."""

import os
import signal
import subprocess

import pytest
from harness import SIM, Running, environment, read_report, run
from staging import fake_files

pytestmark = pytest.mark.usefixtures("small_gpus")

LOADS = ["--only", "health,sm,gemm,memory"]
HALVED = "speed:gemm=50 speed:sm=50 speed:memory=50"


def advice(*arguments, tmp_path, gpus=1, faults="", env=None, **options):
    """The result, and all that its report says."""
    env = {"SIM_GPUS": gpus, "SIM_FAULTS": faults} | (env or {})
    result = run(SIM, "--report", tmp_path / "r", *arguments, env=env, **options)
    findings = read_report(tmp_path / "r")["findings"]
    return result, " ".join(f"{finding['detail']} {finding['remedy']}" for finding in findings)


@pytest.mark.parametrize("namespace", ["", "gpu:unseen"])
def test_a_small_busy_neighbour_is_named(tmp_path, namespace):
    result, said = advice(*LOADS, tmp_path=tmp_path, faults=f"gpu:held=5 {namespace} {HALVED}")
    result.expect("busy", "gpu_occupied", "another process")
    assert "replace" not in said and "drain" not in said


@pytest.mark.parametrize("namespace", ["", "gpu:unseen"])
def test_an_idle_neighbour_excuses_nothing(sim, namespace):
    """The simulator's holder is busy only where `speed:sm` is planted."""
    sim(*LOADS, "--inject", "gemm:slow=50", faults=f"gpu:held=5 {namespace}").expect("slow", "gemm_slow")


@pytest.mark.parametrize(("name", "status"), [("selftest-worker", "busy"), ("dcgm-exporter", "slow")])
def test_another_selftest_is_never_idle(sim, tmp_path, name, status):
    env = fake_files(tmp_path, {"proc/4242/comm": f"{name}\n"})
    assert sim("--only", "gemm", faults="gpu:held=5 speed:gemm=50", env=env)["status"] == status


def test_a_neighbour_excuses_only_its_own_gpu_and_no_wrong_answer(sim):
    busy = "gpu:held=5@0 speed:sm=50@0 speed:gemm=50@0"
    result = sim("--only", "gemm", gpus=3, faults=f"{busy} speed:gemm=50@2")
    assert {(f["gpu"], f["reason"]) for f in result["findings"]} == {(0, "gpu_occupied"), (2, "gemm_slow")}
    sim("--only", "gemm", faults=f"{busy} corrupt:gemm").expect("fault", "wrong_result")


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({}, {"CUDA_MPS_PIPE_DIRECTORY": "/", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": 25}),
        ({"etc/ld.so.preload": "/usr/local/vgpu/libvgpu.so\n"}, {}),
        ({"dev/dxg": ""}, {}),
    ],
    ids=["mps", "hami", "wsl"],
)
def test_a_share_of_a_gpu_gets_no_verdict_on_speed(sim, tmp_path, files, env):
    env = fake_files(tmp_path, files) | env
    sim(*LOADS, faults=HALVED, env=env).expect("pass")
    sim("--only", "gemm", faults="corrupt:gemm", env=env).expect("fault", "wrong_result")


def test_a_variable_of_mps_without_its_daemon_excuses_nothing(sim, tmp_path):
    env = {"CUDA_MPS_PIPE_DIRECTORY": tmp_path / "absent"}
    sim("--only", "gemm", faults="speed:gemm=50", env=env).expect("slow", "gemm_slow")


@pytest.mark.parametrize(
    ("setting", "reason", "named"),
    [
        ("sensor:slowdown=2", "clocks_limited", "1500 MHz"),
        ("sensor:power_limit=350000", "power_limited", "350 of 700 W"),
    ],
)
def test_a_setting_that_explains_a_figure_is_named(tmp_path, setting, reason, named):
    faults = f"{setting}@1 speed:gemm=60@1 speed:sm=60@1"
    result, said = advice(*LOADS, tmp_path=tmp_path, gpus=2, faults=faults)
    assert len(result.expect("slow", reason, "gpu 1", named)["findings"]) == 1 and "replace" not in said
    advice(*LOADS, "--tolerate", reason, tmp_path=tmp_path, gpus=2, faults=faults)[0].expect("warn", reason)


def test_a_setting_that_is_not_the_cause_excuses_nothing(sim):
    sim("--only", "gemm", faults="sensor:slowdown=2").expect("pass")
    sim("--only", "gemm", gpus=3, faults="sensor:slowdown=2 speed:gemm=75@1").expect("slow", "gemm_slow")
    sim("--only", "gemm", faults="sensor:power_limit=690000 speed:gemm=60").expect("slow", "gemm_slow")
    far_too_slow = "sensor:power_limit=500000 speed:gemm=5"
    sim("--only", "health,gemm", "--tolerate", "power_limited", faults=far_too_slow).expect(
        "slow", "gemm_slow"
    )


def test_cudas_variables_are_dropped_for_the_workers_and_kept_for_the_command():
    env = environment(CUDA_FORCE_PTX_JIT=1, CUDA_MODULE_LOADING="EAGER")
    command = ["printenv", "CUDA_FORCE_PTX_JIT", "CUDA_MODULE_LOADING"]
    done = subprocess.run([SIM, "--only", "sm", "--", *command], env=env, capture_output=True, check=True)
    assert done.stdout.endswith(b"1\nEAGER\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_to_every_process_blames_no_gpu(number):
    env = {"SIM_GPUS": 2, "SIM_FAULTS": "hang:cublasLtMatmul"}
    running = Running(SIM, "--only", "launch,gemm", env=env)
    running.await_row("launch")
    for pid in [*running.workers(), running.process.pid]:
        os.kill(pid, number)
    assert [finding["reason"] for finding in running.finish()["findings"]] == ["interrupted"]


@pytest.mark.parametrize(
    ("limit", "faults", "verdict", "remedy"),
    [
        ("--as=8000000000", "error:cuInit=2", ("setup", "resource_limit"), "ulimit -v"),
        ("--data=8000000000", "error:cuDevicePrimaryCtxRetain=2", ("setup", "resource_limit"), "ulimit -d"),
        ("--stack=500000", "crash:cuMemcpyHtoDAsync", ("setup", "resource_limit"), "ulimit -s"),
        ("--nofile=11", "", ("error", "internal_error"), "ulimit -n"),
        ("--fsize=0", "", ("error", "internal_error"), "ulimit -f"),
        ("--cpu=1", "", ("error", "internal_error"), "ulimit -t"),
    ],
)
def test_a_resource_limit_blames_no_gpu(limit, faults, verdict, remedy):
    burn = ["--burn", "30s"] if "cpu" in limit else []
    env = {"SIM_GPUS": 1 if burn else 4, "SIM_FAULTS": faults}
    result = run(SIM, "--only", "pcie", *burn, env=env, prefix=["prlimit", limit]).expect(*verdict)
    assert remedy in result["remedy"] and result.blamed("gpu") == set()


def test_a_tolerated_setting_still_shows_the_figure_that_it_excuses(sim):
    faults = "sensor:power_limit=350000 speed:gemm=50"
    result = sim("--only", "health,gemm", "--tolerate", "power_limited", faults=faults)
    assert result.expect("warn", "power_limited", "of the floor")["untolerated_exit"] == 14
