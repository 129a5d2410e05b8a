"""Odd settings and low limits on a real GPU, with real NCCL."""

import pytest
from gpu.card import privately, selftest
from staging import after_shell

FOUR_RANKS = ["--rehearse", 4]


def expect_pass_or(result, reason, cause):
    print(f"{result.seconds:.1f} s: {result['status']} {result['reason']}: {result['detail']}")
    if result["status"] != "pass":
        assert (result["reason"], result.blamed("gpu")) == (reason, set()), result.line
        assert result["status"] in ("setup", "warn") and cause in result["detail"] + result["remedy"]


@pytest.mark.parametrize("variable", ["CUDA_FORCE_PTX_JIT=1", "CUDA_MODULE_LOADING=EAGER"])
def test_a_variable_of_cudas_is_left_to_the_command(variable):
    selftest(env=dict([variable.split("=")])).expect("pass")


def test_an_algorithm_that_not_every_collective_has():
    result = selftest(*FOUR_RANKS, env={"NCCL_ALGO": "Tree", "NCCL_CROSS_NIC": 0})
    expect_pass_or(result, "nccl_setup", "a run without NCCL_ALGO=Tree shows")


def test_a_setting_of_nccls_own_file_is_tested_too(tmp_path):
    (tmp_path / "nccl.conf").write_text("NCCL_ALGO=Tree\n")
    result = selftest(*FOUR_RANKS, "--only", "allgather", env={"NCCL_CONF_FILE": tmp_path / "nccl.conf"})
    expect_pass_or(result, "nccl_setup", "a run without NCCL_ALGO=Tree shows")


def test_64_descriptors():
    expect_pass_or(selftest(*FOUR_RANKS, prefix=after_shell("ulimit -n 64")), "resource_limit", "open files")


def test_a_tiny_shared_memory():
    result = selftest(*FOUR_RANKS, prefix=privately("mount -t tmpfs -o size=1m none /dev/shm"))
    expect_pass_or(result, "shm_small", "/dev/shm")


def test_the_operators_log_is_left_alone(tmp_path):
    log = tmp_path / "nccl.log"
    log.write_text("the last job's\n")
    (tmp_path / "nccl.conf").write_text(f"NCCL_DEBUG=INFO\nNCCL_DEBUG_FILE={log}\n")
    result = selftest(*FOUR_RANKS, env={"NCCL_CONF_FILE": tmp_path / "nccl.conf"}).expect("pass")
    print(f"{result.seconds:.1f} s")
    assert result["transport"] == "NET/Socket" and log.read_text() == "the last job's\n"


@pytest.mark.parametrize("protocol", ["LL", "LL128", "Simple"])
@pytest.mark.parametrize("algorithm", ["Ring", "Tree"])
def test_four_ranks_in_each_algorithm_and_protocol(algorithm, protocol):
    """NCCL has no all-gather over a tree."""
    only = "allreduce" if algorithm == "Tree" else "allreduce,allgather,alltoall"
    env = {"NCCL_ALGO": algorithm, "NCCL_PROTO": protocol}
    assert selftest(*FOUR_RANKS, "--only", only, env=env).expect("pass")["checks"]["allreduce"] == "pass"
