"""The files that a run writes: nothing is lost or left behind, and no old file speaks for a new run."""

import os
import subprocess

import pytest
from harness import SIM, Running, is_alive, parse_line, run, wait_until
from staging import as_nobody, own_cgroup

pytestmark = pytest.mark.usefixtures("small_gpus")

QUICK = ["--only", "launch"]
STUCK_DISK = {"SIM_FSYNC_MS": 60000}


def test_a_replaced_file_keeps_its_owner_and_mode(sim, tmp_path):
    as_nobody()
    (tmp_path / "m").touch(0o640)
    os.chown(tmp_path / "m", 65534, 65533)
    sim(*QUICK, "--prometheus", tmp_path / "m").expect("pass")
    facts = (tmp_path / "m").stat()
    assert (facts.st_uid, facts.st_gid, facts.st_mode & 0o777) == (65534, 65533, 0o640) and facts.st_size > 0


@pytest.mark.parametrize("other", ["out", "./folder/../out", "link"])
def test_two_outputs_cannot_share_a_file(sim, tmp_path, other):
    (tmp_path / "folder").mkdir()
    (tmp_path / "link").symlink_to("out")
    sim("--report", tmp_path / "out", "--healthy-out", other, cwd=tmp_path).expect(
        "usage", "bad_usage", "same file"
    )
    sim(*QUICK, "--report", "folder/out", "--healthy-out", other, cwd=tmp_path).expect("pass")


def test_standard_streams_as_files(sim):
    assert "steps" in sim(*QUICK, "--report", "/dev/stdout").expect("pass").line
    sim("--prometheus", "/dev/stdout").expect("usage", "bad_usage", "not a regular file")
    sim("--report", "/dev/fd/63").expect("usage", "bad_usage", "needs a file")


def test_a_write_that_is_cut_off_is_told_of_and_leaves_no_draft(tmp_path):
    (tmp_path / "r").write_text("old")
    running = Running(
        SIM, "-q", "--budget", 1, "--report", tmp_path / "r", env=STUCK_DISK | {"SIM_FAULTS": "hang:chain"}
    )
    assert "not this run's" in running.finish().stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_kill_of_every_process_leaves_no_draft(tmp_path):
    running = Running(SIM, *QUICK, "--report", tmp_path / "r", env=STUCK_DISK)
    running.process.stdout.readline()
    (writer,) = running.workers()
    os.kill(writer, 9)
    wait_until(lambda: not is_alive(writer), "the writer's end")
    assert list(tmp_path.iterdir()) == []


def test_nothing_starts_on_an_earlier_list_of_hosts(tmp_path):
    hosts = tmp_path / "hosts"
    hosts.write_text("old\n")
    options = [*QUICK, "-q", "--budget", 2, "--tolerate", "all", "--healthy-out", hosts]
    running = Running(SIM, *options, "--", "cat", hosts, env=STUCK_DISK)
    output, line = running.process.communicate(timeout=30)
    assert output == b"" and parse_line(line, running.process.returncode)["reason"] == "report_failed"
    assert running.process.returncode == 1


def test_a_slow_list_of_hosts_is_awaited_and_hides_no_fault(tmp_path):
    options = ["--only", "pcie", "--healthy-out", tmp_path / "hosts"]
    running = Running(SIM, *options, "--", "cat", tmp_path / "hosts", env={"SIM_FSYNC_MS": 300})
    assert running.process.communicate(timeout=30)[0].count(b"\n") == 1
    run(SIM, *options, "--budget", 2, env=STUCK_DISK | {"SIM_FAULTS": "corrupt:h2d"}).expect(
        "fault", "wrong_result"
    )


def test_a_lack_of_processes_blames_neither_the_command_nor_a_file(tmp_path):
    with own_cgroup("pids", {"pids.max": 1}) as prefix:
        command = [*prefix, SIM, "-q", "--report", tmp_path / "r", "--", "true"]
        done = subprocess.run(command, capture_output=True, check=False)
    assert parse_line(done.stderr.splitlines(keepends=True)[0], done.returncode)["reason"] == "internal_error"
