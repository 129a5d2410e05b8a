"""What selftest-report writes: one screen, the output for scripts, and the page's file."""

import json
import os
import resource

import pytest
from cluster import Cluster
from fleets import Output, rerun, save, simulated, slow_down, varied
from harness import SIM


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    faults = {"good": "", "bad": "corrupt:h2d@1", "warned": "sensor:generation=4"}
    folder = tmp_path_factory.mktemp("kinds")
    return {
        kind: simulated(folder, "--only", "health,pcie,memory", gpus=2, SIM_FAULTS=fault)
        for kind, fault in faults.items()
    }


@pytest.fixture
def reports(kinds, tmp_path):
    """n001 lags, n002 has failed, n003 warns, n004 is tolerated, and n005 was stopped by a peer."""
    fleet = list(varied(kinds["good"], 12, noise=0.002))
    slow_down(fleet[1], "memory_gbps", 0.85)
    tolerated = {"status": "warn", "exit": 0, "untolerated_exit": 12}
    stopped = {"status": "peer", "reason": "peer_failed", "exit": 17, "node": 1, "nodes": 2}
    fleet[2:6] = kinds["bad"], kinds["warned"], kinds["bad"] | tolerated, kinds["good"] | stopped
    named = [
        report | {"host": f"n{n:03}", "labels": {"rack": "ab"[n // 6]}} for n, report in enumerate(fleet)
    ]
    return save(tmp_path / "reports", named)


def test_a_bad_day_fits_one_screen(kinds, tmp_path):
    mixed = [kinds["bad" if n % 50 == 0 else "warned" if n % 2 else "good"] for n in range(1000)]
    save(tmp_path, [report | {"host": f"n{n:03}", "steps": []} for n, report in enumerate(mixed)])
    found = Output(tmp_path)
    assert found.code == 1 and found.text.count("\n") <= 60 and kinds["bad"]["remedy"] in found.text
    assert found.hosts()["Failed: wrong_result"] == [f"n{n:03}" for n in range(0, 1000, 50)]
    assert found.tables["Warned: pcie_degraded"][0][1].startswith("and 499 like it  gpu 0: ")
    assert len(Output("--all", tmp_path).tables["Warned: pcie_degraded"]) == 500


@pytest.mark.parametrize("causes", [1, 9, 17, 40])
def test_so_does_any_number_of_causes(kinds, tmp_path, causes):
    bad = kinds["bad"] | {"findings": [], "ranks": []}
    fleet = [bad | {"host": f"n{n}", "reason": f"r{n % causes}", "model": f"m{n % 9}"} for n in range(200)]
    lines = Output(save(tmp_path, fleet)).text.splitlines()
    assert 50 <= len(lines) <= 60 and lines[-1] == "--all shows every row."


def test_each_remedy_of_a_reason_is_given(kinds, tmp_path):
    fleet = [kinds["bad"] | {"host": h, "remedy": f"mend {h}", "findings": []} for h in "ab"]
    text = Output(save(tmp_path, fleet)).text
    assert (
        "Failed: wrong_result (1): mend a\n  a  " in text
        and "Failed: wrong_result (1): mend b\n  b  " in text
    )


def test_the_output_for_scripts(reports):
    found = Output("--json", "--by", "rack", "--hosts", "-", reports, input="n[000-012]")
    document, states = json.loads(found.text), found.states()
    assert list(states.values())[:6] == ["passed", "lagging", "failed", "warned", "warned", "warned"]
    assert document["counts"] == {"failed": 1, "missing": 1, "lagging": 1, "warned": 3, "passed": 7}
    assert (found.code, document["exit"], states["n012"]) == (1, 1, "missing")
    assert [(value, n["passed"]) for value, n in document["by"]["rack"].items()] == [
        ("a", 1),
        ("(none)", 0),
        ("b", 6),
    ]
    assert [(f["kind"], f["reason"]) for f in document["nodes"][4]["findings"]] == [
        ("tolerated", "wrong_result")
    ]
    assert Output("--list", "failed, Lagging", reports).text == "n001\nn002\n"
    assert Output("--list", "missing", reports).text == ""
    assert Output("--by", "rack", reports).tables["By rack"][1] == ("b", "6 passed")


def test_a_name_is_listed_by_its_worst_machine(kinds, tmp_path):
    clones = [next(varied(kinds[kind], 1, name=kind)) | {"host": "ubuntu"} for kind in ("bad", "good")]
    assert [Output("--list", s, save(tmp_path, clones)).text for s in ("passed", "failed")] == [
        "",
        "ubuntu\n",
    ]


def test_a_narrow_pass_does_not_hide_a_laggard(reports):
    slow = json.loads((reports / "1.json").read_text())
    narrow = rerun(slow, 9) | {"gpus": 1, "metrics": {}, "ranks": [slow["ranks"][0] | {"metrics": {}}]}
    (reports / "later.json").write_text(json.dumps(narrow))
    assert Output(reports).tables["Lagging their model"][0][1].startswith("gpu 0-1: memory_gbps")
    slow_down(slow, "memory_gbps", 1 / 0.85)
    (reports / "latest.json").write_text(json.dumps(rerun(slow, 19)))
    assert Output("--list", "lagging", reports).text == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--list", "fail"], "is not among failed, missing"),
        (["--list", "failed", "--json"], "not allowed with"),
        (["--by", "Rack"], "no result has the label Rack; they have rack"),
        (["--since", "yesterday"], "is not a duration"),
        (["--since", "1h30"], "is not a duration"),
        (["--hosts", "-", "-"], "only once"),
    ],
)
def test_bad_usage(reports, arguments, message):
    found = Output(*arguments, reports)
    assert (found.code, found.text) == (2, "") and message in found.errors


def test_a_full_disk_leaves_the_old_page(reports, tmp_path):
    page = tmp_path / "page.html"
    Output("--html", page, reports)
    before = page.read_bytes()
    found = Output(
        "--html", page, reports, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert found.code == 2 and f"{page}: File too large" in found.errors
    assert page.read_bytes() == before and sorted(tmp_path.iterdir()) == [page, reports]


def test_a_new_page_keeps_the_owner_the_mode_and_a_link(reports, tmp_path):
    page, link = tmp_path / "page.html", tmp_path / "link.html"
    owner = (65534, 65534) if os.getuid() == 0 else (os.getuid(), os.getgid())
    page.touch(0o640)
    os.chown(page, *owner)
    link.symlink_to(page)
    assert Output("--html", link, reports).code == 1
    status = page.stat()
    assert link.is_symlink() and (status.st_uid, status.st_gid, status.st_mode & 0o777) == (*owner, 0o640)
    assert Output("--html", "/dev/stdout", reports).text == page.read_text() + "\n"


def test_the_page_draws_the_pairs_of_a_group(tmp_path):
    Cluster(SIM, 4, "--only", "allreduce").run({2: "speed:nccl=50"}, {0: ["--report", tmp_path / "r.json"]})
    Output("--html", tmp_path / "page.html", tmp_path / "r.json")
    page = (tmp_path / "page.html").read_text()
    assert "allreduce between nodes" in page
    assert (page.count('"cell lag"'), page.count('"cell pass"')) == (6, 6)


def test_the_page_draws_the_pairs_that_selftest_reports(tmp_path):
    report = simulated(tmp_path, "--only", "p2p", "--gpus", "0,2,3", gpus=4)
    Output("--html", tmp_path / "page.html", save(tmp_path / "reports", [report]))
    page = (tmp_path / "page.html").read_text()
    assert page.count('class="cell ') == 6
    assert f"gpu 2 and gpu 3: {report['pairs']['gbps'][1][2]:.4g} GB/s" in page


def test_the_page_draws_the_most_uneven_pairs_of_gpus(kinds, tmp_path):
    fleet = list(varied(kinds["good"], 20, noise=0.002))
    for number, report in enumerate(fleet):
        report["pairs"] = {"gpus": [2, 5], "gbps": [[0, 360], [120 if number == 17 else 355, 0]]}
    fleet[3]["pairs"]["gbps"][1] = None
    found = Output("--html", tmp_path / "page.html", save(tmp_path / "reports", fleet))
    first = (tmp_path / "page.html").read_text().split('<figure class="links')[1]
    assert "as n017 reported it" in first and first.count('"cell lag"') == 1
    assert "gpu 5 and gpu 2: 120 GB/s" in first and "3.json:1: pairs is not a square" in found.errors
