"""tools/selftest-report, on reports of the simulator."""

import copy
import json
import os
import pty
import re
import subprocess

import pytest
from cluster import Cluster
from fleets import TOOL, Output, line_of, rerun, save, simulated, slow_down, varied
from harness import ROOT, SIM, run

LAGGING = "Lagging their model"
WRONG = "Failed: wrong_result"


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return simulated(
        tmp_path_factory.mktemp("good"),
        "--only",
        "health,pcie,launch,gemm,memory,nccl,allreduce,resnet",
        gpus=2,
    )


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    return simulated(tmp_path_factory.mktemp("bad"), "--only", "pcie", gpus=2, SIM_FAULTS="corrupt:h2d@1")


@pytest.fixture
def fleet(good):
    return list(varied(good, 40, noise=0.005))


@pytest.fixture
def read(tmp_path):
    return lambda reports, *arguments: Output(save(tmp_path / "reports", reports), *arguments)


@pytest.mark.slow
def test_noise_flags_none_of_1000_and_8_percent_shows(tmp_path, read):
    reports = list(varied(simulated(tmp_path), 1000))
    healthy = read(reports)
    assert (healthy.code, healthy.tables) == (0, {}) and "8,000 GPUs: 1,000 passed" in healthy.text
    slow = [17, 88, 203, 300, 411]
    for number, part in zip(slow, ["gemm", "tflops", "memory_gbps", "gemm_fp64", "sm_tensor"], strict=True):
        slow_down(reports[number], part)
    found = read(reports)
    assert found.code == 1 and list(found.tables) == [LAGGING]
    assert sorted(found.hosts()[LAGGING]) == [f"n{number:03}" for number in slow]


def test_each_figure_is_judged_in_its_own_way(fleet, read):
    slow_down(fleet[1], "gemm_bf16", 0.92, gpus=[1])
    slow_down(fleet[2], "step_us", 1.1)
    slow_down(fleet[3], "pcie", 0.5)
    fleet[4]["metrics"]["allreduce_busbw_gbps"] *= 0.7
    slow_down(fleet[5], "gemm", 0.8)
    for rank in fleet[5]["ranks"]:
        rank["health"]["power_limit_w"] = 500
    # Faster, quicker, within the hosts' noise, and no speed:
    slow_down(fleet[10], "gemm", 1.1)
    slow_down(fleet[11], "step_us", 0.9)
    slow_down(fleet[12], "pcie", 0.85)
    slow_down(fleet[13], "launch", 0.77)
    fleet[14]["metrics"]["nccl_init_ms"] *= 3
    found = read(fleet)
    rows = dict(found.tables[LAGGING])
    assert found.code == 1 and sorted(rows) == ["n001", "n002", "n003", "n004", "n005"]
    assert rows["n001"].startswith(f"gpu 1 ({fleet[1]['ranks'][1]['uuid']}): gemm_bf16_tflops 7")
    assert rows["n002"].startswith("gpu 0-1: resnet_step_us") and rows["n004"].startswith("allreduce")
    assert rows["n005"].endswith("power limit 500 W (most have 700 W)")


def test_a_noisy_fleet_gets_a_wider_limit(good, read):
    reports = list(varied(good, 100, noise=0.04))
    slow_down(reports[7], "memory_gbps", 0.6)
    assert read(reports).hosts() == {LAGGING: ["n007"]}


def test_only_like_is_compared_with_like(good, fleet, read):
    older = list(varied(json.loads(json.dumps(good).replace("H100", "A100")), 6, noise=0.005, name="a"))
    for report in (*older, older[2], *fleet[:4]):
        slow_down(report, "gemm", 0.5)
    fleet[0]["shared"] = fleet[1]["rehearsal"] = fleet[2]["drill"] = True
    for rank in fleet[3]["ranks"]:
        rank["health"]["mig_enabled"] = 1
    fleet[4] |= {"nodes": 2, "node": 1, "metrics": {"allreduce_busbw_gbps": 40}}
    for report in fleet[5:10]:
        report["machine"] = {"product": "an older host"}
        slow_down(report, "pcie", 0.5)
    found = read([*fleet, *older])
    assert found.hosts() == {LAGGING: ["a002"], "Drills, which are not judged": ["n002"]}
    assert "3 nodes not compared for speed" in found.text


def test_failures_tolerated_ones_and_drills(bad, fleet, read):
    tolerated = bad | {"host": "t", "status": "warn", "exit": 0, "untolerated_exit": 12}
    found = read([*fleet, bad | {"host": "b10", "labels": {"rack": "r7"}}, bad | {"host": "b9"}, tolerated])
    assert found.hosts() == {WRONG: ["b9", "b10"], "Would fail without --tolerate: wrong_result": ["t"]}
    assert bad["remedy"] in found.text and found.tables[WRONG][1][1] == f"{bad['detail']}  [rack=r7]"
    assert found.text.startswith("43 nodes, 86 GPUs: 2 failed, 1 tolerated, 40 passed\n")
    assert Output("-", input=line_of(tolerated)).code == 1
    assert Output("-", input=json.dumps(bad | {"drill": True})).code == 0


def test_odd_drivers_and_firmware(fleet, read):
    for number, report in enumerate(fleet):
        report["driver"] = "570.1" if number == 9 else "580.1" if number % 2 else "580.2"
        for rank in report["ranks"]:
            rank["vbios"] = "96.00.61" if (number, rank["gpu"]) == (4, 1) else "96.00.74"
    found = read(fleet)
    rows = dict(found.tables["Odd drivers and firmware"])
    assert (found.code, sorted(rows)) == (1, ["n004", "n009"])
    assert rows["n004"].startswith("gpu 1 ") and rows["n009"].startswith("driver 570.1; 20 nodes")
    assert "driver 580.2 (20), 580.1 (19), 570.1 (1)" in found.text


@pytest.mark.parametrize(
    ("later", "tables"),
    [
        ({}, {"Failed in an earlier run": ["vm"]}),
        ({"time": 1}, {WRONG: ["vm"]}),
        ({"shared": True}, {WRONG: ["vm"]}),
        ({"ranks": [{"gpu": 2, "uuid": "GPU-another"}]}, {WRONG: ["vm"]}),
    ],
)
def test_a_host_that_is_there_twice(bad, read, later, tables):
    passed = bad | {"status": "pass", "reason": "ok", "exit": 0, "findings": [], "time": bad["time"] + 9}
    assert read([passed | {"host": "vm"} | later, bad | {"host": "vm"}]).hosts() == tables


def test_a_fault_stands_until_it_is_tested_again(bad, read):
    host, later = [bad["host"]], rerun(bad, 20)
    other_gpu = later | {"gpus": 1, "ranks": bad["ranks"][:1]}
    other_check = later | {"checks": {"driver": "pass", "pcie": "skip", "health": "pass"}}
    mistyped = other_check | {"reason": "bad_usage", "exit": 2, "gpus": 0, "ranks": []}
    for partial in (other_gpu, other_check, mistyped):
        found = read([bad, partial])
        assert found.code == 1 and found.tables[WRONG][0][1].startswith(f"{bad['detail']} (in an earlier run")
    replaced = other_check | {"ranks": [bad["ranks"][0], bad["ranks"][1] | {"uuid": "GPU-spare"}]}
    for reports in ([bad, replaced], [bad, rerun(bad, 10), other_gpu]):
        assert read(reports).hosts() == {"Failed in an earlier run": host}


@pytest.mark.parametrize("seconds", [-9, 9])
def test_a_clone_without_gpus_is_a_node_of_its_own(fleet, read, seconds):
    clones = [report | {"host": "ubuntu"} for report in fleet[:3]]
    dead = clones[0] | {"reason": "no_gpu", "exit": 10, "gpus": 0, "ranks": [], "metrics": {}}
    found = read([*clones, dead | {"time": dead["time"] + seconds}])
    assert found.text.startswith("4 nodes, 6 GPUs: 1 failed, 3 passed")


def test_every_failing_gpu_of_a_node_is_listed(tmp_path):
    faults = "corrupt:h2d@1 corrupt:h2d@2 speed:gemm=33@3"
    report = simulated(tmp_path, "--only", "pcie,gemm", "--tolerate", "gemm_slow", gpus=4, SIM_FAULTS=faults)
    tables = Output("-", input=json.dumps(report)).tables
    assert tables[WRONG][0][1] == f"{report['detail']}; also gpu 2"
    assert tables["Would fail without --tolerate: gemm_slow"][0][1].startswith("gpu 3: ")


@pytest.mark.parametrize(
    ("products", "cublaslt"), [("own", "none"), ("mixed", "13"), ("", "none"), ("", "13")]
)
def test_neither_a_share_under_mps_nor_another_kernel_lags(fleet, read, products, cublaslt):
    for number, report in enumerate(fleet):
        report["products"] = products if number < 4 else "cublaslt"
        report["build"] = {"cublaslt": cublaslt if number < 4 else "13"}
        for rank in report["ranks"]:
            rank["metrics"]["burn_tflops"] = 600 if number < 4 else 790
        slow_down(report, "gemm_bf16", 0.8 if number < 4 else 1)
        slow_down(report, "step_us", 1.5 if number < 4 else 1)
    slow_down(fleet[9], factor=0.25)
    for rank in fleet[9]["ranks"]:
        rank["shared"] = True
    slow_down(fleet[2], "burn", 0.8)
    assert read(fleet).hosts() == {LAGGING: ["n002"]}


def test_a_slim_files_line_is_not_held_to_a_full_ones(fleet):
    for number, report in enumerate(fleet):
        report["products"] = "own" if number < 3 else "cublaslt"
        report["metrics"]["gemm_bf16_tflops"] = 500 if number in (0, 1, 2, 7) else 790
    assert Output("-", input="\n".join(map(line_of, fleet))).hosts() == {LAGGING: ["n007"]}


def test_a_line_does_not_displace_its_report(fleet, tmp_path):
    slow_down(fleet[3], gpus=[1])
    (save(tmp_path, fleet) / "lines").write_text("\n".join(map(line_of, fleet)))
    os.utime(tmp_path / "lines", (fleet[0]["time"] + 9,) * 2)
    found = Output(tmp_path)
    assert found.hosts() == {LAGGING: ["n003"]} and found.text.startswith("40 nodes")


def test_node_0s_report_speaks_for_the_cluster(tmp_path):
    group = Cluster(SIM, 3, "--only", "nccl", "--min-nodes", "2")
    paths = [tmp_path / f"{n}.json" for n in range(3)]
    nodes = [group.start(n, "--report", paths[n], faults="corrupt:nccl" * (n == 2)) for n in range(3)]
    line = [node.finish() for node in nodes][0].line
    for given in (paths[:1], paths):
        found = Output(*given)
        assert found.code == 1 and found.text.startswith("3 nodes, 3 GPUs: 1 failed")
        assert len(found.tables[WRONG]) == 1
    assert Output("-", input=json.dumps(line | {"host": "leader"})).hosts()[WRONG] == [line["host"]]
    at_boot = rerun(json.loads(paths[2].read_text()), -200) | {"node": 0, "nodes": 1}
    assert len(Output(paths[0], "-", input=json.dumps(at_boot)).tables[WRONG]) == 1


def test_the_baseline(good, fleet, read, tmp_path):
    before = save(tmp_path / "before", fleet)
    now = list(varied(good, 40, noise=0.005, seed=2))
    assert "No GPU has changed" in read(now, "--baseline", before).text
    for report in now[:30]:  # most of the fleet, so that none lags it
        slow_down(report, "gemm_fp8", 0.9)
    now[31]["ranks"][0]["uuid"] = "GPU-spare"
    now[32]["ranks"][1]["health"]["remapped_rows"] += 2
    now[33]["ranks"].pop()
    now[34]["host"] = "renamed"
    now[35]["ranks"][0]["health"]["power_limit_w"] = 650
    found = read(now, "--baseline", before, "--all")
    worse, changed = found.tables["Worse than in the baseline"], found.tables["Changed since the baseline"]
    assert found.code == 1 and {host for host, _ in worse} == {f"n{n:03}" for n in (*range(30), 33)}
    assert re.search(r"gemm_fp8_tflops 1\d{3}\S* -> 12\S+ \(slower\)$", worse[0][1])
    assert [(host, text.partition("): ")[2]) for host, text in (worse[-1], *changed)] == [
        ("n033", "is gone"),
        ("n031", "is new"),
        ("n031", "is gone"),
        ("n032", "remapped_rows 4 -> 6"),
        ("n035", "power limit 700 W -> 650 W"),
        ("renamed", "was gpu 0 of n034"),
        ("renamed", "was gpu 1 of n034"),
    ]


def test_the_baseline_holds_a_nodes_collectives_too(fleet, read, tmp_path):
    before = save(tmp_path / "before", fleet)
    for report in fleet:
        report["metrics"]["allreduce_busbw_gbps"] /= 2
    fleet[0] |= {"nodes": 2, "node": 1}  # whose figure is then the cluster's
    found = read(fleet, "--baseline", before, "--all")
    assert found.code == 1 and found.hosts() == {"Worse than in the baseline": [r["host"] for r in fleet[1:]]}
    assert found.tables["Worse than in the baseline"][0][1].startswith("gpu 0-1: allreduce_busbw_gbps ")


FORMS = {
    "marked": lambda r: b"\xef\xbb\xbf" + "\n".join(map(json.dumps, r)).encode(),
    "utf-16": lambda r: "\r\n".join(json.dumps(one, indent=2) for one in r).encode("utf-16"),
    "sorted": lambda r: "\r\n".join(json.dumps(one, indent=2, sort_keys=True) for one in r).encode(),
    "list": lambda r: json.dumps(r, indent=1).encode(),
    "sorted list": lambda r: json.dumps(r, sort_keys=True).encode(),
    "log": lambda r: b"".join(b'[7] {"a": \xff\nn[1]: %s, done\n' % json.dumps(one).encode() for one in r),
}


def test_files_read_alike_however_they_were_saved(good, bad, tmp_path):
    reports = [good | {"host": "nœud"}, bad]
    expected = Output(save(tmp_path / "plain", reports)).text
    for name, form in FORMS.items():
        (tmp_path / name).write_bytes(form(reports))
        found = Output(tmp_path / name)
        assert (found.code, found.text, found.errors) == (1, expected, ""), name


def test_bad_files_are_named_and_skipped(good, bad, tmp_path):
    rank = good["ranks"][0]
    files = {
        "cut:1: it is cut short": json.dumps(good)[:900] + "\n" + json.dumps(bad),
        "foreign: it holds no line": '{"name": "other"}',
        "empty: it holds no line": "",
        "deep:1: it is cut short": '{"selftest":1,"a":' + "[" * 10**5,
        "later:2: it is not in selftest's format 1": "\n" + json.dumps(good | {"selftest": 2}),
        "bare:1: it lacks reason": '{"selftest":1}',
        "exit:1: exit is not a whole number": json.dumps(good | {"exit": False}),
        "time:1: time is out of range": json.dumps(good | {"time": 10**400}),
        "ranks:1: an entry of ranks is not an object": json.dumps(good | {"ranks": [1]}),
        "model:1: model is not text": json.dumps(good | {"ranks": [rank | {"model": []}]}),
        "nan:1: a_tops is not a number": json.dumps(good | {"metrics": {"a_tops": float("nan")}}),
        "large: it is larger than 64 MiB": "",
    }
    for message, text in files.items():
        (tmp_path / message.partition(":")[0]).write_text(text)
    os.truncate(tmp_path / "large", 1 << 40)
    os.mkfifo(tmp_path / "pipe")
    found = Output(tmp_path)
    assert found.code == 1 and found.text.startswith("1 node, 2 GPUs: 1 failed")
    assert len(found.tables["Could not be read"]) == len(files) + 1
    assert [
        m for m in (*files, "pipe: it is not a plain file") if f"{tmp_path}/{m}" not in found.errors
    ] == []
    assert Output(tmp_path / "foreign").code == 2


def test_bad_usage_loses_nothing(good, tmp_path):
    first, second = sorted(save(tmp_path, [good, good]).iterdir())
    (tmp_path / "line").write_text(line_of(good))
    for arguments, message in [
        (["--html", first, second], "would overwrite"),
        ([first, tmp_path / "typo"], "typo: No such file"),
        (["--html", tmp_path / "no/page.html", first], "page.html: No such file"),
        (["--baseline", tmp_path / "line", first], "needs reports"),
    ]:
        found = Output(*arguments)
        assert found.code == 2 and message in found.errors
    assert json.loads(first.read_text()) == good


def test_text_stays_text(bad, fleet, read, tmp_path):
    text = "<i>\"'&\x1b[2J\n\ud800\u202e"
    marked = copy.deepcopy([*fleet[:5], bad])
    slow_down(marked[0], factor=0.5)
    for report in marked:
        report |= {"host": report["host"] + text, "driver": text, "labels": {text: text}}
        for rank in report["ranks"]:
            rank |= {"model": text, "metrics": rank["metrics"] | {f"{text}_tops": 1}}
    marked[-1] |= {"reason": text, "detail": text, "remedy": text}
    found = read(marked, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert found.text.replace("\n", "").isprintable() and "\\x1b[2J\\n" in found.text
    assert "<i>" not in page and "\"'&" not in page and "n000&lt;i&gt;&quot;" in page


@pytest.mark.parametrize(("no_color", "is_coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(bad, no_color, is_coloured):
    ours, theirs = pty.openpty()
    env = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    done = subprocess.run([TOOL, "-"], input=json.dumps(bad).encode(), stdout=theirs, env=env, check=False)
    assert (done.returncode, b"\x1b[" in os.read(ours, 4096)) == (1, is_coloured)
    os.close(ours)
    os.close(theirs)


def test_every_speed_has_a_rule_in_the_right_direction(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from selftest_report.judge import rule_of

    table = (ROOT / "src/common/battery.h").read_text()
    kinds = dict(re.findall(r'X\(\w+, "(\w+)", \w+, (SPEED|HOST_SPEED|TIME|FIGURE),', table))
    assert len(kinds) > 25
    for metric, kind in kinds.items():
        rule = rule_of(metric)
        assert (rule and rule.is_time) == (None if kind == "FIGURE" else kind == "TIME"), metric
        assert kind != "HOST_SPEED" or rule.of_host, metric


def test_the_checks_of_groups_and_the_reasons_of_runs_are_the_programs(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from selftest_report import history

    battery, reasons = ((ROOT / f"src/common/{name}.h").read_text() for name in ("battery", "reasons"))
    traits = dict(re.findall(r'X\(\w+, (\w+), "\w*", ([^,]+),', battery))
    assert {c for c in traits if re.search("GROUP|COLLECTIVE|MODEL", traits[c])} == history.OF_GROUPS
    assert {c for c in traits if "WITHIN" in traits[c]} == history.WITHIN_NODES
    of_runs = re.findall(r'X\(\w+, "(\w+)", (?:INTERRUPTED|USAGE|ERROR|PEER|INCOMPLETE),', reasons)
    assert set(of_runs) - history.OF_THE_RUN == {"not_run"}


def test_what_selftest_says_of_a_first_roll_out(tmp_path):
    """The fields that 0.3.0 added, from the program itself."""
    options = ("--only", "pcie", "--tolerate", "all", "--label", "rack=r7")
    report = simulated(tmp_path, *options, gpus=1, SIM_FAULTS="corrupt:h2d")
    brief = run(SIM, "--brief", *options, env={"SIM_FAULTS": "corrupt:h2d"}).line
    for document in (brief, report):
        found = Output("-", input=json.dumps(document))
        assert (found.code, list(found.tables)) == (1, ["Would fail without --tolerate: wrong_result"])
    assert "[rack=r7]" in found.text
