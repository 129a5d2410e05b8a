import harness
import pytest


@pytest.fixture(autouse=True)
def end_leftovers():
    yield
    harness.end_all()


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


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is not None:
        count = {kind: len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")}
        skipped = f", {count['skipped']} skipped" if count["skipped"] else ""
        print(f"{count['passed']} passed, {count['failed'] + count['error']} failed{skipped}")
