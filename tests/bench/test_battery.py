"""The benchmark on a GPU: prints the figures of docs/figures.md, and holds an H100 or H200 to its bars."""

import collections
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest
from gpu import card
from harness import ROOT, SHIPPED, Running, build_variant, read_report, run, spawn, wait_until

FLOOR = ROOT / "build/variants/all/floor"
RUNS = 20
LAGGING = {"gemm": "gemm_bf16_tflops", "memory": "memory_gbps"}


@pytest.fixture(scope="module", autouse=True)
def hopper_only():
    if not card.query("name").endswith(("H100 80GB HBM3", "H200")):
        pytest.skip("the bars are an H100's")
    os.environ["CUDA_VISIBLE_DEVICES"] = card.query("uuid")


def show(name, values):
    print(
        f"  {name:28} {statistics.median(values):10.5g} {min(values):10.5g} {max(values):10.5g}", flush=True
    )
    return statistics.median(values)


def timed(*command):
    began = time.monotonic()
    output = subprocess.check_output(command)
    return time.monotonic() - began, output


def medians(results):
    return {name: statistics.median(r["metrics"][name] for r in results) for name in results[0]["metrics"]}


def minima(results):
    return [
        word for name in LAGGING.values() for word in ("--min", f"{name}={0.9 * medians(results)[name]:.1f}")
    ]


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """Runs of the whole battery, each with its report."""
    folder = tmp_path_factory.mktemp("reports")
    run(SHIPPED)
    results = [run(SHIPPED, "--report", folder / str(number)).expect("pass") for number in range(RUNS)]
    for number, result in enumerate(results):
        result.steps = read_report(folder / str(number))["steps"]
    print(f"\n{results[0]['model']}, driver {results[0]['driver']}: median, least and most")
    return results


def test_the_battery_beside_its_floor(warm):
    wall_s = show("battery, s", [r.seconds for r in warm])
    floor_s = show("floor, s", [timed(FLOOR)[0] for _ in range(8)][1:])
    steps = collections.defaultdict(lambda: [0] * RUNS)
    for number, result in enumerate(warm):
        for step in result.steps:
            steps["survey" if step["purpose"] == "survey" else step["check"]][number] += step["elapsed_ms"]
        steps["start and exit"][number] = 1000 * result.seconds - sum(s["elapsed_ms"] for s in result.steps)
    spent_ms = {name: show(f"{name}, ms", values) for name, values in steps.items()}
    assert wall_s <= min(1.5, 1.8 * floor_s) and spent_ms["health"] <= 50


def test_the_battery_beside_pytorch(warm):
    theirs = [timed(sys.executable, Path(__file__).with_name("pytorch_check.py")) for _ in range(3)]
    times = show("PyTorch, s", [seconds for seconds, _ in theirs]) / statistics.median(
        r.seconds for r in warm
    )
    rates = [json.loads(output.splitlines()[-1]) for _, output in theirs]
    shares = {
        name: medians(warm)[name] / show(f"PyTorch {name}", [r[name] for r in rates]) for name in rates[0]
    }
    print(f"  {times:.2f} times as fast; our rates over theirs: {shares}")
    assert times >= 4 and min(shares.values()) >= 0.97


def test_a_lag_of_15_percent_is_caught(warm):
    drills = [word for check in LAGGING for word in ("--inject", f"{check}:slow=15")]
    results = [run(SHIPPED, "--only", ",".join(LAGGING), *drills, *minima(warm)) for _ in range(RUNS)]
    caught = {
        check: sum(check in r.blamed("check") and r["status"] == "slow" for r in results) for check in LAGGING
    }
    print(f"  caught of {RUNS}: {caught}")
    assert set(caught.values()) == {RUNS}


def test_every_budget_is_kept():
    results = [run(SHIPPED, "--budget", f"{round(50 * 60 ** (i / 29))}ms") for i in range(30)]
    overrun_ms = max(1000 * r.seconds - r["budget_ms"] for r in results)
    least_ms = min(r["budget_ms"] for r in results if r["status"] == "pass")
    print(f"  30 budgets: worst overrun {overrun_ms:.0f} ms; the least that passed is {least_ms} ms")
    assert {r["status"] for r in results} == {"pass", "incomplete"} and results[-1]["status"] == "pass"
    assert all(r["checks"] == results[-1]["checks"] for r in results if r["status"] == "pass")
    assert overrun_ms <= 100


def test_a_hang_is_answered_within_the_budget():
    result = run(SHIPPED, "--budget", 3, "--inject", "launch:hang").expect("hang", "call_stuck")
    assert result.seconds <= 3.1


def status_mb(pid, field):
    try:
        found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) * 1024 / 1e6 if found else 0


def test_host_memory():
    running = Running(SHIPPED, "-q")
    (worker,) = wait_until(running.workers, "the worker")
    samples = []
    while running.process.poll() is None:
        samples.append(
            [
                status_mb(running.process.pid, "VmHWM"),
                *(status_mb(worker, f"Rss{kind}") for kind in ("Anon", "Shmem")),
            ]
        )
        time.sleep(0.002)
    running.finish().expect("pass")
    supervisor, private, shared = map(max, zip(*samples, strict=True))
    print(f"  peak MB: supervisor {supervisor:.1f}; worker {private:.0f} private, {shared:.0f} shared")
    assert 0 < supervisor <= 8 and 0 < private <= 700


def test_answers_without_a_gpu(tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    refusals = [
        run(SHIPPED, env={"LD_LIBRARY_PATH": tmp_path}).expect("setup", "no_driver") for _ in range(10)
    ]
    help_ms = show("--help, ms", [1000 * timed(SHIPPED, "--help")[0] for _ in range(RUNS)])
    assert show("no driver, ms", [1000 * r.seconds for r in refusals]) <= 250 and help_ms <= 10


def test_a_first_boot():
    def read_mb():
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock * 512 / 1e6

    with SHIPPED.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before_mb = read_mb()
    result = run(SHIPPED).expect("pass")
    if read_mb() - before_mb < 10:
        pytest.skip("this file system keeps the file in memory")
    print(f"  out of the page cache: {result.seconds:.2f} s, {read_mb() - before_mb:.0f} MB read")


def run_many(count, *arguments):
    results = []
    for _ in range(count):
        results.append(run(SHIPPED, *arguments))
        print("." if results[-1]["status"] == "pass" else f"\n{results[-1]['detail']}\n", end="", flush=True)
    print()
    return results


def show_all(title, results):
    print(f"  {title}: {sum(r['status'] == 'pass' for r in results)} of {len(results)} pass")
    show("battery, s", [r.seconds for r in results])
    for name in results[0]["metrics"]:
        show(name, [r["metrics"][name] for r in results if name in r["metrics"]])


def test_200_healthy_runs_raise_no_alarm(warm):
    """The 20 that set the minima count, and 20 more are held to them."""
    idle = warm + run_many(RUNS, *minima(warm)) + run_many(150 - 2 * RUNS)
    show_all("idle", idle)
    for _ in os.sched_getaffinity(0):
        spawn(["sh", "-c", "while :; do :; done"])
    busy = run_many(50)
    show_all("with every core busy", busy)
    assert {r["status"] for r in idle + busy} == {"pass"}


@pytest.mark.parametrize(("slim", "bar_mb"), [(False, 480), (True, 40)])
def test_the_size_for_one_architecture(slim, bar_mb):
    size_mb = build_variant(90, slim).stat().st_size / 1e6
    print(f"  --arch 90{' --slim' * slim}: {size_mb:.1f} MB")
    assert size_mb <= bar_mb


def test_a_minute_of_burning_holds_the_card_near_its_power_limit():
    command = [
        "nvidia-smi",
        "--id=0",
        "--query-gpu=power.draw",
        "--format=csv,noheader,nounits",
        "-lms",
        "200",
    ]
    sampler = spawn(command, stdout=subprocess.PIPE)
    result = run(SHIPPED, "--burn", "60s")
    sampler.terminate()
    watts = statistics.mean(map(float, sampler.stdout.read().split()))
    limit = float(card.query("enforced.power.limit"))
    print(f"  burn: {result.seconds:.1f} s; nvidia-smi saw {watts:.0f} of {limit:.0f} W throughout")
    print(" ", {name: value for name, value in result["metrics"].items() if name.startswith("burn")})
    assert result.expect("pass").seconds < result["budget_ms"] / 1000 and watts >= 0.9 * limit
