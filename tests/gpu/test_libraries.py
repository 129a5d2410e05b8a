"""--libs on the real GPU, against what PyTorch really loads."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from gpu import card
from harness import SHIPPED, read_report

MAPS = """
import sys, torch
print(sys.executable, sys.path, torch.__version__)
print("nccl", ".".join(map(str, torch.cuda.nccl.version())), "cudart", torch.version.cuda)
files = {line.split()[-1] for line in open("/proc/self/maps")}
print(*sorted(file for file in files if "/libcu" in file or "/libnccl" in file), sep="\\n")
"""
FACTS = """
type -a python3; f=$(command -v python3); ls -l "$f"; head -c 300 "$f" | strings; cat "${f%/*}/../pyvenv.cfg"
env | grep -E '^(PATH|LD_|PYTHON|NCCL_)'; ldconfig -p | grep -E 'cudart|cublas|nccl'
"""


def with_pytorch(report, *arguments):
    python = subprocess.check_output(
        ["python3", "-c", "import sys; print(sys.executable)"], text=True
    ).strip()
    command = [SHIPPED, "--gpus", "0", "--report", report, *arguments, "--", python, "-c", "import torch"]
    done = subprocess.run(command, capture_output=True, timeout=120)
    return done, read_report(report)


def test_auto_names_what_pytorch_loads_and_passes(tmp_path):
    pytorch = subprocess.check_output(["python3", "-c", MAPS], text=True)
    print(pytorch, subprocess.run(["bash", "-c", FACTS], capture_output=True, text=True).stdout)
    done, report = with_pytorch(tmp_path / "r", "--libs", "auto", "--only", "libraries", "-v")
    print(done.stderr.decode()[-6000:], report.get("libraries"))
    assert (done.returncode, report["status"]) == (0, "pass"), report["detail"]
    assert report["checks"]["libraries"] == "pass"
    loaded = set(re.findall(r"^/.*/lib(?:cudart|cublas|cublasLt|nccl)\.so.*$", pytorch, re.M))
    assert {library["path"] for library in report["libraries"].values()} == loaded and len(loaded) == 4
    for name in ("nccl", "cudart"):
        assert f"{name} {report['libraries'][name]['version']}" in pytorch


def test_it_adds_at_most_two_seconds(tmp_path):
    def elapsed_ms(*arguments):
        _, report = with_pytorch(tmp_path / "r", *arguments)
        assert report["status"] == "pass", report["detail"]
        return report["elapsed_ms"]

    pairs = [(elapsed_ms(), elapsed_ms("--libs", "auto")) for _ in range(3)]
    added_ms = sorted(with_libs - without for without, with_libs in pairs)[1]
    print(f"--libs adds {added_ms} ms; without and with: {pairs}")
    assert added_ms <= 2000


def test_the_loaders_own_libraries_pass():
    if not Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64/libcublas.so").exists():
        pytest.skip("no toolkit is installed")
    result = card.selftest("--libs", "auto", "--only", "libraries", "-v")
    print(*(line for line in result.stderr.splitlines() if "libraries" in line), sep="\n")
    assert result.expect("pass")["checks"]["libraries"] == "pass"
