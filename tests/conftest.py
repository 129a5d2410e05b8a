import fcntl
import re
import signal
import tempfile

import harness
import images
import pytest

REASONS_FAILED = pytest.StashKey()
MARKS = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption(
        "--every-reason", action="store_true", help="fail unless the run sees every reason and signature"
    )


def pytest_configure(config):
    """Children inherit ignored and blocked signals, as under nohup or in the background of a script."""
    share_marks(config)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    kept = {signal.SIGPIPE, signal.SIGXFSZ}  # Python ignores these, and subprocess restores them
    for number in signal.valid_signals() - kept:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def share_marks(config):
    """The simulator marks the signatures that fire in one file, which all of pytest's workers share."""
    if hasattr(config, "workerinput"):
        harness.usual_environment["SIM_SIGNATURES_FILE"] = config.workerinput["marks"]
        return
    marks = config.stash[MARKS] = tempfile.NamedTemporaryFile(buffering=0)  # noqa: SIM115
    marks.truncate(4096)
    harness.usual_environment["SIM_SIGNATURES_FILE"] = marks.name


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["marks"] = node.config.stash[MARKS].name


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    for item in items:
        twin = hasattr(item, "callspec") and item.callspec.params.get("program") == harness.SANITIZED
        if twin and not item.get_closest_marker("sanitized"):
            item.add_marker(pytest.mark.slow)
    # These wait until no other test runs, so they go last, where they hold no others up.
    items.sort(key=lambda item: item.get_closest_marker("alone") is not None)


@pytest.fixture(autouse=True)
def end_leftovers(request):
    """Tests share a lock on this file until their processes are gone. One that runs alone takes all of it."""
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield
        harness.end_all()
    request.node.user_properties.extend(("reason", reason) for reason in harness.reasons_seen)
    harness.reasons_seen.clear()


@pytest.fixture
def small_gpus(monkeypatch):
    """The matrices follow the simulated memory, so a run on these takes less than half the time."""
    monkeypatch.setitem(harness.usual_environment, "SIM_MEMORY_MIB", 4)


@pytest.fixture(params=[harness.SIM, harness.SANITIZED], ids=["plain", "sanitized"])
def program(request):
    return request.param


@pytest.fixture
def sim(program):
    """Runs the simulator, as built for use and again under ASan and UBSan."""

    def run(*arguments, gpus=1, faults="", env=None, **options):
        env = {"SIM_GPUS": gpus, "SIM_FAULTS": faults} | (env or {})
        return harness.run(program, *arguments, env=env, **options)

    return run


@pytest.fixture(scope="session")
def good(tmp_path_factory):
    """A folder with sound stand-ins for all of an image's libraries."""
    folder = tmp_path_factory.mktemp("good")
    for name in images.FILES:
        needs = [folder / images.FILES["cublasLt"], "-Wl,-rpath,$ORIGIN"] if name == "cublas" else []
        images.library(folder, name, *needs)
    return folder


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    """One with an older NCCL."""
    return images.library(tmp_path_factory.mktemp("old"), "nccl", version=28805).parent


def unseen_reasons(stats):
    table = (harness.ROOT / "src/common/reasons.h").read_text().partition("#define REASONS(")[2]
    names = set(re.findall(r'\bX\(\w+,[\s\\]*"(\w+)"', table.partition("\n\n")[0]))
    assert len(names) > 60
    teardowns = stats.get("", [])
    seen = {value for report in teardowns for key, value in report.user_properties if key == "reason"}
    return sorted(names - seen - {"not_run", "skipped"})  # these two are outcomes of steps, never of runs


def unfired_signatures(marks):
    table = (
        (harness.ROOT / "src/supervisor/judge/signature_table.c").read_text().partition("signatures[] = {")[2]
    )
    rows = re.findall(r"^    (\{.*)", table, re.M)
    assert len(rows) > 60
    return [f"\n{row[:100]}" for row, fired in zip(rows, marks.read(), strict=False) if not fired]


def reporter_of(config):
    """None in a worker of pytest-xdist, which sees only its share of the tests."""
    return None if hasattr(config, "workerinput") else config.pluginmanager.get_plugin("terminalreporter")


def pytest_sessionfinish(session):
    reporter = reporter_of(session.config)
    if reporter is None or session.exitstatus != 0 or not session.config.getoption("--every-reason"):
        return
    if unseen := unseen_reasons(reporter.stats) + unfired_signatures(session.config.stash[MARKS]):
        reporter.write_line(f"\nno run had these reasons or signatures: {' '.join(unseen)}", red=True)
        if "skipped" not in reporter.stats:  # a machine without root or namespaces cannot stage them all
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
            session.config.stash[REASONS_FAILED] = 1


def pytest_unconfigure(config):
    if (reporter := reporter_of(config)) is not None:
        count = {kind: len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")}
        failed = count["failed"] + count["error"] + config.stash.get(REASONS_FAILED, 0)
        skipped = f", {count['skipped']} skipped" if count["skipped"] else ""
        print(f"{count['passed']} passed, {failed} failed{skipped}")
