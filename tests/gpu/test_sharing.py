"""A real GPU that others use too: no verdict may have it drained, and no idle neighbour may excuse it."""

import collections
import shutil
import subprocess
import sys

import pytest
from builds import build_slim
from gpu.card import selftest
from harness import SHIPPED, Running, environment, run, spawn

RUNS = 10
NEIGHBOUR = """
import select, sys, torch
held = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
square = torch.ones(4096, 4096, dtype=torch.bfloat16, device="cuda")
(square @ square).sum().item()
print("up", flush=True)
while not select.select([sys.stdin], [], [], 0 if sys.argv[1] == "busy" else None)[0]:
    for _ in range(20):
        square @ square
    torch.cuda.synchronize()
"""


def start_neighbour(kind):
    process = spawn([sys.executable, "-c", NEIGHBOUR, kind], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"up\n"


def expect_no_drain(results):
    print(collections.Counter(f"{r['status']} {r['reason']}" for r in results), results[0]["detail"])
    for result in results:
        assert result["status"] in ("pass", "warn", "busy"), result.line
        assert not any(word in str(result.line) for word in ("replace", "drain")), result.line


def test_a_busy_neighbour():
    start_neighbour("busy")
    expect_no_drain([selftest() for _ in range(RUNS)])


def test_a_busy_neighbour_in_another_pid_namespace():
    apart = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if subprocess.run([*apart, "true"], check=False).returncode != 0:
        pytest.skip("no PID namespace can be made here")
    start_neighbour("busy")
    expect_no_drain([selftest(prefix=apart) for _ in range(RUNS)])


def test_no_share_under_mps_condemns_the_gpu(tmp_path):
    """cuBLAS itself is wrong at about half of these shares, on a sound H100."""
    if shutil.which("nvidia-cuda-mps-control") is None:
        pytest.skip("MPS is not installed")
    folders = {"CUDA_MPS_PIPE_DIRECTORY": tmp_path, "CUDA_MPS_LOG_DIRECTORY": tmp_path}
    control = {"env": environment(**folders), "check": True, "timeout": 30}
    subprocess.run(["nvidia-cuda-mps-control", "-d"], **control)
    try:
        shares = [folders | {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": share} for share in range(4, 101, 8)]
        full, slim = ([run(file, "--gpus", 0, env=env) for env in shares] for file in (SHIPPED, build_slim()))
    finally:
        subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", **control)
    print(collections.Counter(result["reason"] for result in full))
    assert {result["status"] for result in slim} == {"pass"}
    assert {(result["status"], result["reason"]) for result in full} <= {
        ("pass", "ok"),
        ("setup", "cublas_bug"),
    }


def test_two_selftests_at_once():
    pairs = ([Running(SHIPPED, "--gpus", 0) for _ in range(2)] for _ in range(RUNS))
    expect_no_drain([running.finish() for pair in pairs for running in pair])


@pytest.mark.parametrize("neighbour", [None, "idle"])
def test_a_slow_gpu_stays_slow(neighbour):
    if neighbour is not None:
        start_neighbour(neighbour)
    for _ in range(RUNS):
        selftest("--inject", "gemm:slow=50").expect("slow", "gemm_slow")
