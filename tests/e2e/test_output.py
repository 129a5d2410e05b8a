"""The line, the report and the rows."""

import json
import os
import pty
import re
import subprocess

import pytest
from harness import Running, environment, parse_line, read_report, validated

pytestmark = pytest.mark.usefixtures("small_gpus")

HOSTILE = b'a"b\\c\x1b[2J\n\xff\xc0\xaf\xc2\x9b\xc3\xa9'


@pytest.mark.sanitized
def test_foreign_text_stays_text(sim, tmp_path):
    result = sim("--report", tmp_path / "r", env={"SIM_MODEL": os.fsdecode(HOSTILE)}).expect("pass")
    assert result["model"] == 'a"b\\c\x1b[2J\n\ufffd\ufffd\ufffd\x9bé' == read_report(tmp_path / "r")["model"]
    assert 'a"b\\c?[2J?????é' in result.stderr
    assert "\x1b" not in sim(b"--only", HOSTILE).expect("usage", "bad_usage").stderr


@pytest.mark.sanitized
def test_many_findings_are_cut_with_a_count(sim, tmp_path):
    result = sim(
        "--only", "pcie,gemm", "--report", tmp_path / "r", gpus=16, faults="corrupt:gemm corrupt:h2d"
    )
    assert result["findings_omitted"] > 0 and len(result["findings"]) + result["findings_omitted"] == 32
    assert len(read_report(tmp_path / "r")["findings"]) == 32


def test_the_report_holds_the_line_and_the_rest(sim, tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    seed = 2**64 - 1
    result = sim(
        "--report", tmp_path / "link", "--seed", seed, "--skip", "pcie", gpus=2, env={"NCCL_ALGO": "Ring"}
    )
    report = read_report(tmp_path / "real")
    assert all(report[key] == value for key, value in result.line.items() if key != "elapsed_ms")
    assert report["seed"] == seed and "NCCL_ALGO=Ring" in report["nccl_settings"]
    assert report["skipped"]["pcie"] == "it was not chosen" and "MiB" in report["skipped"]["gemm_large"]
    assert [rank["serial"] for rank in report["ranks"]] == ["SERIAL0", "SERIAL1"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "real"]


def test_the_report_can_take_the_place_of_the_line(program, tmp_path):
    command = [program, "--only", "pcie", "--report", "-"]
    env = environment(SIM_GPUS=8, SIM_FAULTS="corrupt:h2d@3")
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, check=False)
    report = validated(json.loads(done.stdout))
    assert done.stdout.count(b"\n") == 1 and len(done.stdout) > 4096 and not list(tmp_path.iterdir())
    assert (done.returncode, report["exit"], len(report["ranks"])) == (12, 12, 8)


@pytest.mark.sanitized
def test_a_brief_line_keeps_the_verdict_and_the_report_the_rest(program, tmp_path):
    env = {"SIM_GPUS": 8, "SIM_FAULTS": "corrupt:h2d", "SIM_MODEL": "\x01" * 90}
    running = Running(program, "--brief", "--only", "pcie", "--report", tmp_path / "r", env=env)
    stdout = running.process.communicate()[0]
    line, report = parse_line(stdout, 12), read_report(tmp_path / "r")
    assert len(stdout) <= 1024 and len(line["findings"]) + line["findings_omitted"] == 8
    assert all(line[key] == report[key] for key in ("status", "reason", "detail", "remedy", "host"))
    assert line["checks"] == {} and report["checks"]["pcie"] == "fail"


def test_the_line_gives_the_worst_gpus_figure(sim):
    assert (
        round(sim(gpus=3, faults="speed:gemm=95@1").expect("pass")["metrics"]["gemm_bf16_tflops"], 1) == 750.5
    )


def test_rows(sim):
    result = sim(faults="corrupt:gemm")
    assert re.search(r"^pass +memory +bandwidth 3100 GB/s", result.stderr, re.M)
    assert re.search(r"^fail +gemm", result.stderr, re.M) and result["detail"] in result.stderr
    assert result["remedy"] in result.stderr and "\x1b" not in result.stderr
    assert sim("-q").stderr == "" == sim(env={"SELFTEST_QUIET": 1}).stderr
    assert "rank 0] gemm ok" in sim("-v", env={"SELFTEST_QUIET": 1}).stderr


def test_a_terminal_shows_what_is_running(program):
    reader, terminal = pty.openpty()
    env = {"TERM": "xterm", "NO_COLOR": 1, "SIM_FAULTS": "hang:cublasLtMatmul"}
    running = Running(program, env=env, stderr=terminal)
    os.close(terminal)
    screen = b""
    while not screen.endswith(b"running  gemm"):
        screen += os.read(reader, 4096)
    os.close(reader)
    assert b"\r\x1b[Kpass     launch" in screen and running.process.poll() is None
