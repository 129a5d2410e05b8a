"""The manual against the product's tables, and against itself."""

import json
import re
import subprocess

from harness import ROOT, SIM

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def section(name, heading):
    return page(name).partition(f"# {heading}\n")[2].partition("\n## ")[0]


def quoted(text):
    return re.findall(r"`(-*[a-z0-9_-]+)", text)


def first_column(text):
    return quoted(" ".join(re.findall(r"^\| (.+?) \|", text, re.M)))


def printed(option, program=SIM):
    return subprocess.check_output([program, option], text=True)


def table(file, name):
    source = (ROOT / "src" / file).read_text().replace("\\\n", "")
    return re.search(rf"^#define {name}\(X\)(.*)", source, re.M)[1]


def long_options(text):
    return set(re.findall(r"^  (?:-., )?(--[a-z-]+)", text, re.M))


def test_the_options_are_those_of_help():
    documented = {name for name in first_column(page("options.md")) if name.startswith("--")}
    assert len(documented) >= 18 and documented == long_options(printed("--help"))
    report_help = printed("--help", ROOT / "tools/selftest-report")
    assert set(first_column(page("fleet.md"))) == long_options(report_help) - {"--help"}


def test_the_checks_stand_in_their_order_with_their_families():
    checks = re.findall(r'X\(\w+, (\w+), "(\w*)"', table("common/battery.h", "CHECKS"))
    documented = re.findall(r"^\| `(\w+)` \|(?: `(\w+)`)? \|", section("checks.md", "Checks"), re.M)
    assert len(checks) > 20 and documented == checks


def test_the_metrics_and_the_readings_are_all_there():
    metrics = re.findall(r'X\(\w+, "(\w+)"', table("common/battery.h", "METRICS"))
    assert "memory_gbps" in metrics
    assert sorted(first_column(section("checks.md", "Metrics"))) == sorted(metrics)
    readings = re.findall(r"X\(\w+, (\w+)\)", table("common/readings.h", "READINGS"))
    assert len(readings) > 25
    assert sorted(first_column(section("internals/health.md", "Readings"))) == sorted(readings)


def test_the_exit_codes_and_their_order():
    statuses = re.findall(r'X\(\w+, "(\w+)", (\d+)\)', table("common/reasons.h", "STATUSES"))
    text = section("output.md", "Exit codes")
    rows = re.findall(r"^\| (\d+)(?:\+n)? \| (.+?) \|", text, re.M)
    assert {(name, code) for code, names in rows for name in quoted(names)} == set(statuses)
    assert quoted(text.partition("in this order")[2]) == [name for name, code in statuses if code != "0"]


def test_every_field_of_the_schema_is_explained():
    schema = json.loads(page("schema.json"))
    assert set(first_column(section("output.md", "The line") + section("output.md", "The report"))) == set(
        schema["properties"]
    )
    inner = {name for part in ("finding", "rank", "step") for name in schema["$defs"][part]["properties"]}
    assert inner <= set(quoted(page("output.md")))


def test_the_reasons_that_wait_retries():
    awaited = re.findall(r'X\(\w+, "(\w+)", [^"]*AWAITED', table("common/reasons.h", "REASONS"))
    sentence = re.search(r"races of a booting node:([^.]+)", page("deploy.md"))[1]
    assert sorted(quoted(sentence)) == sorted(awaited)


def test_every_reason_has_its_entry_and_its_remedy():
    source = (ROOT / "src/common/reasons.h").read_text().replace("\\\n", "")
    source = source.partition("#define REASONS(")[2].partition('"skipped"')[2]  # the rest are findings
    table = re.findall(r'X\(\w+, "(\w+)", ([A-Z]+),[^"]+"([^"]+)"\)', source)
    entries = [
        (name, part.split()[0], remedy.lower())
        for part in page("troubleshooting.md").split("\n## ")
        for name, remedy in re.findall(r"^\| `(\w+)` \| .{8,} \| .{4,} \| (.+)\. \|$", part, re.M)
    ]
    assert len(table) > 60
    assert sorted(entries) == sorted((name, status.lower(), remedy.lower()) for name, status, remedy in table)


def test_the_version_is_the_changelogs_latest():
    latest = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1]
    assert printed("--version").split()[1] == latest
    assert set(re.findall(r"selftest-slim-(\d+\.\d+\.\d+)", (ROOT / "README.md").read_text())) == {latest}


def prose(path):
    return re.sub(r"```.*?```", "", path.read_text(), flags=re.S)


def anchors(path):
    headings = re.findall(r"^#+ (.+)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_resolves_and_every_page_and_example_is_linked():
    linked, broken = set(), []
    for path in PAGES:
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(path)):
            target = (path.parent / file).resolve() if file else path
            linked.add(target)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{path.name}: {file}#{anchor}")
    assert not broken
    assert {path for path in (ROOT / "docs").rglob("*") if path.is_file()} <= linked


def test_the_paths_that_the_code_and_the_manual_name_exist():
    code = [ROOT / "selftest.c", ROOT / "build.sh"]
    for folder in "src", "kernels", "tools", "tests", "docs/examples":
        code += [path for path in (ROOT / folder).rglob("*.*") if path.suffix != ".pyc"]
    named = {
        name for path in code for name in re.findall(r"\bdocs/[\w/]+\.md", path.read_text(errors="replace"))
    }
    for path in PAGES:
        named |= set(re.findall(r"`((?:src|tests|tools|kernels)/[\w/.-]*)`", path.read_text()))
    assert len(named) > 10 and not [name for name in named if not (ROOT / name).exists()]
