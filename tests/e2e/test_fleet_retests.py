"""Which later run clears a finding in selftest-report, on lines as the simulator prints them."""

import json

import pytest
from fleets import Output
from harness import SIM, run

pytestmark = pytest.mark.usefixtures("small_gpus")


def line(*arguments, gpus=4, **env):
    return run(SIM, *arguments, env={"SIM_GPUS": gpus} | env).line


def stands(*lines):
    return Output("-", input="\n".join(map(json.dumps, lines))).code == 1


def test_a_line_of_other_gpus_clears_nothing():
    failed = line("--only", "pcie", "--gpus", "0,1", SIM_FAULTS="corrupt:h2d@1")
    assert stands(failed, line("--only", "pcie", "--gpus", "2,3"))
    assert stands(failed, line("--only", "pcie", CUDA_VISIBLE_DEVICES="2,3"))
    assert not stands(failed, line("--only", "pcie"))


def test_the_off_switch_clears_nothing():
    failed = line("--brief", SIM_FAULTS="error:cuInit=100")
    assert stands(failed, line("--brief", "--skip", "all"))
    assert not stands(failed, line("--brief", "--only", "pcie"))


def test_all_the_expected_gpus_must_be_back():
    failed = line("--only", "pcie", "--expect-gpus", 4, gpus=2)
    assert stands(failed, line("--only", "pcie", gpus=3))
    assert not stands(failed, line("--only", "pcie"))


def test_a_run_that_expects_no_rails_clears_no_dead_one():
    passed = line("--only", "pcie", gpus=1)
    passed["checks"]["rdma"] = "pass"
    finding = {"reason": "rdma_down", "level": "fail", "check": "rdma"}
    failed = passed | {"status": "network", "reason": "rdma_down", "exit": 16, "findings": [finding]}
    assert stands(failed, passed)
    timed = {"metrics": {"rdma_loopback_gbps": 47.5}}
    assert not stands(failed, passed | timed)
    assert not stands(failed, passed | timed | {"ranks": [timed]})
