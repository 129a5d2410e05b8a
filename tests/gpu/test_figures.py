"""The benchmark: prints the figures of docs/figures.md and holds an H100 or H200 to its bars."""

import statistics
import subprocess
import sys

import pytest
from gpu import card
from gpu.card import selftest
from harness import spawn

RUNS = 20

# The same integers, layout and output type as `gemm`, and its estimator: the fastest of ten products.
PYTORCH = """
import statistics, time, torch
a = torch.randint(-255, 256, (8192, 8192), device="cuda").bfloat16()
b = torch.randint(-7, 8, (8192, 8192), device="cuda").bfloat16()
def sample():
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(200_000)  # keeps the GPU busy while Python enqueues, so only the product is timed
    start.record()
    torch.mm(b, a.T, out_dtype=torch.float32)
    stop.record()
    stop.synchronize()
    return 2 * 8192**3 / start.elapsed_time(stop) / 1e9
def best():
    time.sleep(0.5)
    return max([sample() for _ in range(11)][1:])
print(statistics.median(best() for _ in range(5)))
"""


@pytest.fixture(autouse=True)
def hopper_only():
    if not card.query("name").endswith(("H100 80GB HBM3", "H200")):
        pytest.skip("the bars are an H100's")


def test_the_battery_is_fast_steady_and_level_with_pytorch(capsys):
    selftest()
    results = [selftest() for _ in range(RUNS)]
    figures = {name: [r["metrics"][name] for r in results] for name in results[0]["metrics"]}
    figures["wall_s"] = [r.seconds for r in results]
    pytorch = float(subprocess.check_output([sys.executable, "-c", PYTORCH]))
    with capsys.disabled():
        print(f"\n{results[0]['model']}, driver {results[0]['driver']}: median, least and most of {RUNS}")
        for name, values in figures.items():
            print(f"  {name:22} {statistics.median(values):10.5g} {min(values):10.5g} {max(values):10.5g}")
        print(f"  {'pytorch_bf16_tflops':22} {pytorch:10.5g}")
    assert [r["status"] for r in results] == ["pass"] * RUNS
    assert statistics.median(figures["wall_s"]) <= 2.0
    assert statistics.median(figures["memory_gbps"]) >= 2900
    assert statistics.median(figures["gemm_bf16_tflops"]) == pytest.approx(pytorch, rel=0.05)


def test_a_hang_or_a_short_budget_is_answered_within_100_ms(capsys):
    results = [selftest("--budget", f"{ms}ms") for ms in (50, 150, 300, 500, 700, 900, 1200, 1500)]
    assert {r["status"] for r in results} <= {"pass", "incomplete"}
    results.append(selftest("--budget", 3, "--inject", "launch:hang").expect("hang", "call_stuck"))
    overrun_ms = max(1000 * r.seconds - r["budget_ms"] for r in results)
    with capsys.disabled():
        print(f"\n  worst overrun of a budget: {overrun_ms:.0f} ms")
    assert overrun_ms <= 100


def test_a_minute_of_burning_holds_the_card_near_its_power_limit(capsys):
    command = [
        "nvidia-smi",
        "--id=0",
        "--query-gpu=power.draw",
        "--format=csv,noheader,nounits",
        "-lms",
        "200",
    ]
    sampler = spawn(command, stdout=subprocess.PIPE)
    result = selftest("--burn", "60s")
    sampler.terminate()
    watts = statistics.mean(map(float, sampler.stdout.read().split()))
    limit = float(card.query("enforced.power.limit"))
    with capsys.disabled():
        print(f"\n  burn: {result.seconds:.1f} s; nvidia-smi saw {watts:.0f} of {limit:.0f} W throughout")
        print(" ", {name: value for name, value in result["metrics"].items() if name.startswith("burn")})
    assert result.expect("pass").seconds < result["budget_ms"] / 1000 and watts >= 0.9 * limit
