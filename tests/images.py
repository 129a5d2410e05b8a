"""Small stand-ins for an image's libraries, and a run of --libs on them."""

import subprocess
from pathlib import Path

from harness import ROOT, SIM, Running, read_report

FILES = {
    "cudart": "libcudart.so.12",
    "cublasLt": "libcublasLt.so.12",
    "cublas": "libcublas.so.12",
    "nccl": "libnccl.so.2",
}


def gcc(output, *arguments, source=None):
    output.parent.mkdir(parents=True, exist_ok=True)
    reading = ["-xc", "-", "-xnone"] if source else []
    command = ["gcc", "-w", "-fPIC", "-Wl,--no-as-needed", *reading, *arguments, "-o", output]
    subprocess.run(command, input=source, text=True, check=True)
    return output


def library(folder, name, *flags, version=None):
    version = version or (29105 if name == "nccl" else 129005)
    return gcc(folder / FILES[name], ROOT / "tests/sim/image/library.c", f"-D{name.upper()}",
               f"-DVERSION={version}", "-shared", f"-Wl,-soname,{FILES[name]}", *flags)  # fmt: skip


def job(path, *flags, source="int main() { abort(); }"):
    return gcc(path, *flags, source=source)


def check(tmp_path, libs, *command, program=SIM, options=(), **env):
    """Gives the report, since with a command the line is not on stdout."""
    arguments = ["--only", "libraries", "--libs", libs, "--report", tmp_path / "report", *options]
    env = {"LD_LIBRARY_PATH": "", "HOME": tmp_path} | env
    running = Running(program, *arguments, *(["--", *command] if command else []), env=env, cwd=tmp_path)
    _, stderr = running.process.communicate(timeout=60)
    assert b"Sanitizer" not in stderr and b"runtime error" not in stderr, stderr
    report = read_report(tmp_path / "report")
    assert not any("gpu" in finding for finding in report["findings"])
    return report


def expect(report, status, reason="ok", *details):
    assert (report["status"], report["reason"]) == (status, reason), report["detail"]
    assert all(str(detail) in report["detail"] for detail in details), report["detail"]
    assert report["checks"]["libraries"] == {"setup": "fail"}.get(status, status)
    return {name: Path(found["path"]).parent for name, found in report.get("libraries", {}).items()}
