"""selftest-report on logs as they are collected, on lists of hosts, and on a host's history."""

import bz2
import gzip
import json
import lzma
import os
import time

import pytest
from fleets import Output, line_of, rerun, save, simulated

WRONG = "Failed: wrong_result"


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    report = simulated(tmp_path_factory.mktemp("bad"), "--only", "pcie", gpus=2, SIM_FAULTS="corrupt:h2d@1")
    return report | {"host": "sick"}


@pytest.fixture
def logs(bad, tmp_path):
    """A folder with the log of a healthy node."""
    (tmp_path / "well.log").write_text(line_of(rerun(bad, 0) | {"host": "well"}))
    return tmp_path


def journal(line, seconds=1_700_000_000, **options):
    entry = {"__REALTIME_TIMESTAMP": f"{seconds}000000", "SYSLOG_IDENTIFIER": "selftest", "MESSAGE": line}
    return json.dumps(entry, **options) + "\n"


def docker(line, seconds=1_700_000_000):
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S.123456789Z", time.gmtime(seconds))
    return json.dumps({"log": f"{line}\n", "stream": "stdout", "time": stamp}) + "\n"


def stamped(line, seconds=1_700_000_000):
    return time.strftime("%Y-%m-%dT%H:%M:%S+0200", time.gmtime(seconds + 7200)) + f" n selftest[7]: {line}\n"


READ = {
    "journal": lambda line: (journal("Starting") + journal(line)).encode(),
    "pretty journal": lambda line: journal(line, indent=1).encode(),
    "docker": lambda line: docker(line).encode(),
    "docker in the journal": lambda line: journal(docker(line)).encode(),
    "ansible": lambda line: (
        b"n | CHANGED => " + json.dumps({"stdout": f"pass sm\n{line}"}, indent=4).encode()
    ),
    "logfmt": lambda line: f"level=info msg={json.dumps(line)} unit=a".encode(),
    "zeros": lambda line: bytes(4097) + line.encode(),
    "gzip": lambda line: gzip.compress(b"first\n") + gzip.compress(docker(line).encode()),
    "bzip2": lambda line: bz2.compress(line.encode()),
    "xz": lambda line: lzma.compress(line.encode()),
}
REFUSED = {
    "cut short": lambda line: docker(line[:900]).encode(),
    "lost its beginning": lambda line: line[9:].encode(),
    "no longer JSON": lambda line: repr(json.loads(line)).encode(),
    "journalctl --all": lambda line: journal(None).encode(),
    "cannot be unpacked": lambda line: gzip.compress(line.encode())[:-20],
    "larger than 64 MiB": lambda line: gzip.compress(bytes(1 << 20), 1) * 65,
    "zip file": lambda line: b"PK\x03\x04",
    "holds no line": lambda line: b"ssh: connect to host sick port 22: No route to host\n",
}


@pytest.mark.parametrize("form", READ)
def test_a_collected_line_is_read(bad, logs, form):
    (logs / "sick.log").write_bytes(READ[form](line_of(bad)))
    found = Output(logs)
    assert (found.code, found.errors, found.tables) == (1, "", {WRONG: [("sick", bad["detail"])]})


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_is_no_clean_bill(bad, logs, message):
    (logs / "sick.log").write_bytes(REFUSED[message](line_of(bad)))
    found = Output(logs)
    ((place, why),) = found.tables["Could not be read"]
    assert found.code == 1 and place.startswith(f"{logs}/sick.log") and message in why


def test_an_older_pass_does_not_speak_for_a_result_that_is_cut_short(bad, logs):
    lines = [line_of(rerun(bad, 0)), line_of(bad)[:900]]
    for order, state in ((lines, "missing"), (lines[::-1], "passed")):
        (logs / "sick.log").write_text("\n".join(order))
        found = Output("--json", logs)
        assert (found.code, found.states()) == (1, {"sick": state, "well": "passed"})


def test_other_files_may_lie_among_the_reports(logs):
    for name, text in {
        "README.md": "Rack 7",
        "hosts.log": "well",
        "well.log.1": "",
        "well.log.2": "a",
    }.items():
        (logs / name).write_text(text)
    for _ in range(2):
        found = Output("--hosts", logs / "hosts.log", "--html", logs / "page.html", "--json", logs)
        assert found.code == 0 and found.errors.count("\n") == 1 and "README.md" in found.errors
        (logs / "summary.json").write_text(found.text)


@pytest.mark.parametrize("name", ["sick.log.1", "sick.log.2.gz", "sick.log-20260101"])
def test_a_rotated_log_is_older_however_it_was_copied(bad, logs, name):
    (logs / "sick.log").write_text(line_of(bad))
    os.utime(logs / "sick.log", (1000, 1000))
    (logs / name).write_text(line_of(rerun(bad, 0)))
    assert Output(logs).hosts() == {WRONG: ["sick"]}


@pytest.mark.parametrize("form", [journal, docker, stamped])
def test_a_line_has_the_time_that_its_log_gives(bad, logs, form):
    now = int(time.time())
    (logs / "sick.log").write_text(form(line_of(bad), now - 5400) + form(line_of(rerun(bad, 0)), now - 9000))
    assert Output("--since", "1h 45m", logs).hosts() == Output(logs).hosts() == {WRONG: ["sick"]}
    recent = Output("--since", "1h", logs)
    assert recent.code == 0 and "2 older results left out by --since" in recent.text
    assert Output("--since=1h", "--hosts", "-", "--list=missing", logs, input="sick well").text == "sick\n"
    assert "older than --since" in Output("--since", "1h", logs / "sick.log").errors


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# rack 7\r\ngpu08\r\n\r\n  GPU09  # new\r\ngpu10\r\ngpu10\r\n",
        "gpu08 slots=8 max_slots=8\ngpu09 slots = 8\nroot@gpu10 slots=8",
        "gpu08 slots=8,gpu09 slots=8,gpu10 slots=8",
        "gpu08:8\ngpu09:8\ngpu10:8",
        "gpu08 8 gpu09 8 gpu10 8",
        "  8 gpu08\n  8 gpu09\ngpu10,8",
        "gpu08=8\ngpu09 = 8\ngpu10=8",
        "gpu08=8,gpu09=8 gpu10=8",
        "gpu08, gpu[09-10]=8",
        "gpu08 slots = 8,gpu09 port=22;gpu10",
        "SlurmctldPort=6817\nNodeName=gpu[08-10] Features=8,ib\nPartitionName=all Nodes=ALL",
        "gpu[08-09,10]",
        "gpu0[8-9],gpu[1][0]",
        "gpu{08..10}",
        "gpu08.example.org.\ngpu09\ngpu10",
        "NodeName=DEFAULT CPUs=8\nNodeName=gpu[08-10] Gres=gpu:8",
        "[gpu]\ngpu[08:10] ansible_user=root\n[gpu:vars]\na=1\n[all:children]\ngpu",
        "127.0.0.1 localhost\nff02::1 ip6-allnodes\n10.0.0.8 gpu08 a\n10.0.0.9 gpu09\n10.0.0.10 gpu10",
        "[gpu]\ngpu[08:10] ansible_port=22 h100_count=8 ipv4_prefix=24",
        "node/gpu08\nnode/gpu09\nnode/gpu10",
    ],
)
def test_lists_of_hosts(bad, tmp_path, text):
    save(tmp_path, [rerun(bad, 0) | {"host": host} for host in ("gpu08", "gpu09.example.org", "spare")])
    found = Output("--hosts", "-", tmp_path, input=text)
    assert (found.code, found.hosts()) == (1, {"Sent no result": ["gpu10"]})


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("10.0.0.1,a,b", "10.0.0.1 a b"),
        ("a=8,b=8\n10.0.0.1=8", "10.0.0.1 a b"),
        ("a\n101\n102 slots=8\n103,104\n105:8\n106=8\n[107-108]", "101 102 103 104 105 106 107 108 a"),
        ("10.0.0.1 0042", "0042"),
    ],
)
def test_no_entry_of_a_list_is_dropped(bad, tmp_path, text, hosts):
    found = Output("--hosts", "-", "--list", "missing", save(tmp_path, [bad]), input=text)
    assert found.text.split() == hosts.split()


@pytest.mark.parametrize("quote", ['"', "&quot;", "&#34;", "\\u0022"])
def test_a_line_in_another_notation_is_no_clean_bill(bad, quote):
    changed = json.dumps(bad, sort_keys=True).replace('"', quote)
    found = Output("-", input=f"{json.dumps(rerun(bad, 0))}\nsick: {changed}\n")
    assert found.code == 1 and "-:2: it has lost its beginning" in found.errors


def test_a_report_answers_for_one_host(bad, tmp_path):
    reports = [rerun(bad, 0) | {"host": "a"}, rerun(bad, 0) | {"host": "b.east"}, bad | {"drill": True}]
    listed = "a.east a.west b.east b.west sick"
    found = Output("--hosts", "-", "--list", "missing", save(tmp_path, reports), input=listed)
    assert found.text.split() == ["a.west", "b.west", "sick"]
    (tmp_path / "none").mkdir()
    assert Output("--hosts", "-", "--json", tmp_path / "none", input="a").states() == {"a": "missing"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# none", "it names no host"),
        ("a\ngpu[9-1]", "line 2: gpu[9-1] has a range"),
        ("gpu[1-4", "gpu[1-4 is not a host's name"),
        ("a\nb=10.0.0.1", "line 2: b=10.0.0.1 is neither a host nor"),
        ("a,b,101", "101 may be a host or a count"),
        ("a 007", "007 may be a host or a count"),
        ("gpu[0-999999999]", "more than 200,000 hosts"),
    ],
)
def test_a_bad_list_of_hosts_is_refused(logs, text, message):
    found = Output("--hosts", "-", logs, input=text)
    assert found.code == 2 and message in found.errors


@pytest.mark.parametrize(
    ("failing", "fault", "narrow", "wide", "state"),
    [
        (
            "--only gemm --gpus 0,1",
            "corrupt:gemm@1",
            "--only gemm --gpus 0,2",
            "--only gemm --gpus 1",
            "failed",
        ),
        ("--only nccl --gpus 0,1", "corrupt:nccl@1", "--only nccl --gpus 1,2", "--only nccl", "failed"),
        ("--only nccl", "corrupt:nccl@1", "--only nccl --gpus 1", "--only nccl", "failed"),
        ("--only pcie", "corrupt:h2d@1", "--only pcie --shared", "--only pcie", "failed"),
        ("--only pcie", "corrupt:h2d@1", "--skip all", "--only pcie", "failed"),
        ("--only pcie", "corrupt:h2d@1", "--only pcie --gpus 2", "--only pcie", "failed"),
        ("--only health,pcie", "sensor:generation=4", "--only launch", "--only health,pcie", "warned"),
    ],
)
@pytest.mark.usefixtures("small_gpus")
def test_a_narrow_pass_clears_nothing(tmp_path, failing, fault, narrow, wide, state):
    runs = [(failing, fault), (narrow, ""), (wide, "")]
    reports = [
        simulated(tmp_path, *flags.split(), gpus=4, SIM_FAULTS=faults, SIM_MACHINE=1) | {"time": 1000 + at}
        for at, (flags, faults) in enumerate(runs)
    ]
    (node,) = json.loads(Output("--json", save(tmp_path / "two", reports[:2])).text)["nodes"]
    assert node["state"] == state and "not tested since" in node["findings"][0]["detail"]
    cleared = Output(save(tmp_path / "three", reports))
    assert cleared.code == 0 and "not tested since" not in cleared.text


def test_a_missing_gpu_stands_until_it_is_back(tmp_path):
    lost, same, back = (
        simulated(tmp_path, "--only", "launch", *flags, gpus=gpus, SIM_MACHINE=1) | {"time": 1000 + at}
        for at, (gpus, flags) in enumerate([(2, ["--expect-gpus", "3"]), (2, []), (3, [])])
    )
    for form in (json.dumps, line_of):
        assert list(Output("-", input="\n".join(map(form, [lost, same]))).tables) == ["Failed: gpu_missing"]
        assert Output("-", input="\n".join(map(form, [lost, same, back]))).code == 0


def test_a_failure_across_nodes_needs_a_group_to_clear_it(bad, tmp_path):
    finding = {"reason": "link_bad", "level": "fail", "check": "allreduce", "node": 1, "host": "sick"}
    checks = {"driver": "pass", "allreduce": "fail"}
    failing = bad | {"nodes": 4, "node": 1, "reason": "link_bad", "findings": [finding], "checks": checks}
    assert Output(save(tmp_path, [failing, rerun(failing, 9) | {"nodes": 1, "node": 0}])).code == 1
    assert Output(save(tmp_path, [failing, rerun(failing, 9)])).code == 0


@pytest.mark.parametrize(("products", "code"), [("own", 1), ("cublaslt", 0)])
@pytest.mark.parametrize("load", ["--only gemm", "--only overlap", "--only driver --skip overlap --burn 1"])
def test_a_slim_file_does_not_clear_a_full_ones_products(tmp_path, load, products, code):
    faults = "pause:multiply_hopper=2 pause:cublasLtMatmul=2 library:gemm@1"
    bad = simulated(tmp_path, *load.split(), gpus=2, SIM_FAULTS=faults, SIM_MEMORY_MIB=4)
    assert Output(save(tmp_path, [bad, rerun(bad, 9) | {"products": products}])).code == code
