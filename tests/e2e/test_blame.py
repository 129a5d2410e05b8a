"""Faults inside a collective, which all ranks of a node see alike."""

import pytest


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("corrupt:nccl", "fault", "wrong_result"),
        ("stall:nccl", "hang", "call_stuck"),
        ("speed:nccl=60", "slow", "allreduce_slow"),
        ("error:ncclAllReduce=3", "fault", "nccl_error"),
    ],
)
def test_the_fault_follows_gpu_3_through_the_retests(sim, fault, status, reason):
    result = sim("--only", "allreduce", "--budget", 20, gpus=8, faults=f"{fault}@3")
    assert result.expect(status, reason, "gpu 3").blamed("gpu") == {3}


def test_a_bad_link_names_both_ends(sim):
    result = sim(gpus=4, faults="corrupt:link_to_gpu2@1").expect("network", "link_bad", "gpu 1 and gpu 2")
    assert result.blamed("gpu") == {1, 2}


def test_two_ranks_cannot_tell(sim):
    result = sim("--inject", "allreduce", gpus=2).expect("suspect", "unattributed", "gpu 0 and gpu 1")
    assert result.blamed("gpu") == set() and result["checks"]["allreduce"] == "fail"


def test_no_clean_retest_erases_a_wrong_sum(sim, tmp_path):
    result = sim(gpus=4, faults="corrupt:nccl=1@2", env={"SIM_STRIKES_FILE": tmp_path / "strikes"})
    assert result.expect("suspect", "unattributed", "wrong_result").blamed("gpu") == set()


def test_all_slow_alike_is_the_nodes_fault(sim):
    result = sim(gpus=8, faults="speed:nccl=50").expect("slow", "allreduce_slow", "of the floor")
    assert result.blamed("gpu") == set()
