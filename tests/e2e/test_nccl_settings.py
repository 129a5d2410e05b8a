"""NCCL's settings and files, the size of messages, and how often workers start."""

import os
import pwd
import re
import subprocess

import pytest
from cluster import Cluster, finish
from harness import ROOT, SIM, read_report, run, toolkit
from staging import fake_files, gpu_host, slow

pytestmark = pytest.mark.usefixtures("small_gpus")


def with_files(root, account="", home="", system="", chosen=None):
    texts = {f"{pwd.getpwuid(os.getuid()).pw_dir}/.nccl.conf".lstrip("/"): account}
    texts |= {"home/.nccl.conf": home, "etc/nccl.conf": system, "chosen": chosen or ""}
    env = fake_files(root, texts) | {"HOME": root / "home"}
    return env | ({"NCCL_CONF_FILE": root / "chosen"} if chosen is not None else {})


def setting(root, source, name, value):
    if source == "environment":
        return with_files(root) | {name: value}
    return with_files(root, **{source: f"# a comment\n{name}={value}\n"})


SOURCES = ["environment", "account", "home", "system", "chosen"]


@pytest.mark.parametrize("source", SOURCES)
def test_a_setting_that_nccl_refuses_is_named(sim, tmp_path, source):
    result = sim("--only", "allgather", gpus=3, env=setting(tmp_path, source, "NCCL_ALGO", "Tree"))
    assert result.expect("setup", "nccl_setup", "NCCL_ALGO=Tree").blamed("gpu") == set()


TREE = {"NCCL_ALGO": "Tree"}


@pytest.mark.sanitized
def test_a_tolerated_setting_stops_only_its_own_checks(sim):
    result = sim("--tolerate", "nccl_setup", gpus=4, env=TREE).expect("warn", "nccl_setup")
    assert "not_run" not in result["checks"].values() and result["untolerated_exit"] == 10


@pytest.mark.parametrize(("drill", "faults"), [([], "corrupt:training@1"), (["--inject", "alltoall@1"], "")])
def test_a_tolerated_setting_hides_no_wrong_result(sim, drill, faults):
    """Without an all-gather only megatron_gpt sees so small an error, and the data decide if it is placed."""
    result = sim("--tolerate", "nccl_setup", "--seed", 3, *drill, gpus=4, faults=faults, env=TREE)
    assert result.expect("fault", "wrong_result").blamed("gpu") == {1}


@pytest.mark.parametrize("gpus", [1, 2])
def test_nodes_go_on_after_a_tolerated_setting(gpus):
    cluster = Cluster(SIM, 3, "--only", "nccl,allgather,alltoall", "--tolerate", "nccl_setup", gpus=gpus)
    for result in cluster.run(env=dict.fromkeys(range(3), TREE)):
        assert result.expect("warn", "nccl_setup")["checks"]["alltoall"] == "pass"


@pytest.mark.parametrize("source", SOURCES)
def test_the_operators_log_is_left_alone(sim, tmp_path, source):
    log = tmp_path / "job.log"
    log.write_text("the job's own\n")
    result = sim("--only", "nccl", gpus=2, env=setting(tmp_path, source, "NCCL_DEBUG_FILE", log))
    assert result.expect("pass")["transport"] == "P2P"
    assert log.read_text() == "the job's own\n"


def test_the_report_has_the_settings_that_count(sim, tmp_path):
    def reported(**files):
        env = with_files(tmp_path, **files) | {"NCCL_IB_TC": 1}
        sim("--only", "nccl", "--report", tmp_path / "r", env=env).expect("pass")
        return {text for text in read_report(tmp_path / "r")["nccl_settings"] if "_IB_" in text}

    files = {
        "home": "NCCL_IB_TC=2\nNCCL_IB_SL=2\r\n#NCCL_IB_PKEY=2\nNCCL_IB_PKEY\n",
        "system": "NCCL_IB_TC=3\nNCCL_IB_SL=3\nNCCL_IB_TIMEOUT=3",
    }
    assert reported(**files) == {"NCCL_IB_TC=1", "NCCL_IB_SL=2", "NCCL_IB_TIMEOUT=3"}
    assert reported(**files, chosen="") == {"NCCL_IB_TC=1", "NCCL_IB_SL=3", "NCCL_IB_TIMEOUT=3"}


@pytest.mark.parametrize(
    ("source", "name", "value"), [("environment", "NCCL_MAX_NCHANNELS", 8), ("system", "NCCL_PROTO", "LL")]
)
def test_a_setting_explains_a_slow_figure(sim, tmp_path, source, name, value):
    env = setting(tmp_path, source, name, value)
    result = sim("--only", "allreduce", gpus=8, faults=f"speed:nccl=55?{name}", env=env)
    assert "drain" not in result.expect("warn", "nccl_limited", f"{name}={value}")["remedy"]


CLOUD = {"NCCL_BUFFSIZE": 8388608, "NCCL_CROSS_NIC": 0, "NCCL_MIN_NCHANNELS": 4, "NCCL_ANY_NEW_ONE": 1}


@pytest.mark.parametrize("name", CLOUD)
@pytest.mark.parametrize(
    ("fault", "verdict"),
    [("speed:nccl=10", ("warn", "nccl_limited")), ("error:ncclAllReduce=3", ("setup", "nccl_setup"))],
)
def test_the_one_setting_that_matters_is_found_among_several(name, fault, verdict):
    env = CLOUD | {"SIM_GPUS": 2, "SIM_FAULTS": f"{fault}?{name}"}
    result = run(SIM, "--only", "allreduce", env=env).expect(*verdict, f"without {name}={CLOUD[name]} shows")
    assert result.blamed("gpu") == set()


def test_two_settings_that_each_slow_nccl_are_both_named(sim):
    faults = "speed:nccl=10?NCCL_BUFFSIZE speed:nccl=10?NCCL_CROSS_NIC"
    result = sim("--only", "allreduce", gpus=2, faults=faults, env=CLOUD)
    result.expect("warn", "nccl_limited", "NCCL_BUFFSIZE", "NCCL_CROSS_NIC")


def test_a_setting_excuses_only_what_its_absence_cures(sim):
    result = sim("--only", "allreduce", gpus=2, faults="speed:nccl=5?NCCL_BUFFSIZE speed:nccl=15", env=CLOUD)
    result.expect("slow", "allreduce_slow", "no better without")


@pytest.mark.slow
def test_a_setting_that_slows_all_gpus_excuses_no_laggard_among_them(sim):
    env = {"NCCL_PROTO": "LL", "SIM_MODEL": "NVIDIA H20"}
    faults = "speed:nccl=10?NCCL_PROTO speed:link_to_gpu2=30"
    sim("--only", "p2p,allreduce", gpus=4, faults=faults, env=env).expect("slow", "allreduce_slow", "gpu 2")


def test_a_setting_that_corrupts_data_blames_no_gpu(sim):
    result = sim("--only", "nccl", gpus=3, faults="corrupt:nccl?NCCL_PROTO", env={"NCCL_PROTO": "LL128"})
    assert result.expect("setup", "nccl_setup", "NCCL_PROTO=LL128").blamed("gpu") == set()


def test_a_fault_that_struck_once_is_not_put_down_to_a_setting(sim, tmp_path):
    env = CLOUD | {"SIM_STRIKES_FILE": tmp_path / "strikes"}
    sim("--only", "nccl", gpus=2, faults="corrupt:nccl=1@0", env=env).expect("fault", "wrong_result")


def test_a_setting_that_is_needed_is_not_held_against_the_node(sim):
    faults = "speed:nccl=10?NCCL_BUFFSIZE corrupt:nccl?!NCCL_CROSS_NIC"
    result = sim("--only", "allreduce", gpus=2, faults=faults, env=CLOUD)
    assert [finding["reason"] for finding in result["findings"]] == ["allreduce_slow"]


def test_a_graph_of_the_whole_node_is_kept_from_the_rails():
    env = dict.fromkeys(range(2), {"NCCL_GRAPH_FILE": "graph.xml"})
    for result in Cluster(SIM, 2, "--only", "multi_allreduce", gpus=2).run(env=env):
        result.expect("pass")


@pytest.mark.parametrize("variable", ["NCCL_PROTO=LL", "NCCL_BUFFSIZE=8388608", "NCCL_IB_DISABLE=1"])
def test_a_setting_that_is_not_the_cause_excuses_nothing(sim, variable):
    result = sim("--only", "allreduce", gpus=8, faults="speed:nccl=55", env=dict([variable.split("=")]))
    result.expect("slow", "allreduce_slow")


def test_a_setting_that_all_share_does_not_excuse_one_slow_node():
    env = dict.fromkeys(range(4), {"NCCL_PROTO": "Simple"})
    Cluster(SIM, 4, "--only", "allreduce").run({2: "speed:nccl=50"}, env=env)[2].expect(
        "slow", "allreduce_slow"
    )


@pytest.mark.parametrize("variable", ["NCCL_PROTO=LL", "NCCL_IB_DISABLE=1", "NCCL_NET=socket"])
def test_a_setting_of_one_node_explains_why_it_lags(variable):
    env = {2: dict([variable.split("=")])}
    for result in Cluster(SIM, 4, "--only", "allreduce").run(
        {2: f"speed:nccl=50?{next(iter(env[2]))}"}, env=env
    ):
        result.expect("warn", "nccl_limited", variable)
        assert [finding["node"] for finding in result["findings"]] == [2]


@pytest.mark.parametrize("name", ["NCCL_MAX_NCHANNELS", "NCCL_IB_DISABLE"])
def test_a_shared_setting_does_not_hide_a_nodes_own(name):
    shared = {"NCCL_NVLS_ENABLE": 0}
    env = dict.fromkeys(range(4), shared) | {2: shared | {name: 1}}
    result = Cluster(SIM, 4, "--only", "allreduce").run({2: f"speed:nccl=50?{name}"}, env=env)[2]
    assert "NVLS" not in result.expect("warn", "nccl_limited", f"{name}=1")["detail"]


def test_a_setting_of_its_partners_does_not_excuse_a_node():
    shared = {"NCCL_NVLS_ENABLE": 0}
    env = dict.fromkeys(range(4), {"NCCL_PROTO": "Simple"} | shared) | {2: shared}
    result = Cluster(SIM, 4, "--only", "allreduce").run({2: "speed:nccl=50"}, env=env)[2]
    result.expect("slow", "allreduce_slow")


@pytest.mark.parametrize(("percent", "status"), [(75, "warn"), (65, "slow")])
def test_a_node_may_sit_behind_another_switch(percent, status):
    far = " ".join(f"speed:link_to_node{node}={percent}" for node in range(3))
    result = Cluster(SIM, 4, "--only", "allreduce").run({3: far})[3].expect(status, "allreduce_slow")
    assert ("another switch" in result["detail"]) == (status == "warn")


def sizes_across(tmp_path, faults, checks):
    """Of the messages that two nodes with 80 GiB GPUs send in each check."""
    cluster = Cluster(SIM, 2, "--only", checks, "--report", tmp_path / "r")
    env = {"SIM_MEMORY_MIB": 80 << 10}
    own = [[], ["--report", tmp_path / "other"]]
    for result in finish(cluster.start(node, *own[node], faults=faults, env=env) for node in range(2)):
        result.expect("pass")
    steps = read_report(tmp_path / "r")["steps"]
    return {step["check"]: step["message_bytes"] for step in steps if "nodes" in step}


# Without `overlap`, whose products would take the simulator minutes on GPUs of this size.
TRAFFIC = "network,nccl,allreduce,allgather,alltoall,multi_allreduce"


@pytest.mark.parametrize(("mbps", "checks"), [(100, "nccl,allgather"), *slow((1000, TRAFFIC))])
def test_plain_ethernet_passes_in_the_default_budget(tmp_path, mbps, checks):
    seconds = 8 * sizes_across(tmp_path, f"wire:mbps={mbps}", checks)["allgather"] / (mbps * 1e6)
    assert 0.005 < seconds < 0.1


@pytest.mark.slow
def test_a_fast_network_gets_whole_messages(tmp_path):
    assert sizes_across(tmp_path, "", "nccl,allgather")["allgather"] == 64 << 20


# Notes each worker as it takes its name.
COUNTER = r"""
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
int prctl(int option, long a, long b, long c, long d) {
    if (option == 15)
        write(open(getenv("STARTS"), O_WRONLY | O_APPEND | O_CREAT, 0600), "x", 1);
    return syscall(SYS_prctl, option, a, b, c, d);
}
"""


@pytest.mark.parametrize("adapters", [0, 1])
def test_a_healthy_cluster_keeps_its_workers(tmp_path, adapters):
    library = tmp_path / "counter.so"
    subprocess.run(
        ["gcc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", library], input=COUNTER, text=True, check=True
    )
    files = {"sys/class/infiniband/mlx5_0/ports/1/state": "4: ACTIVE\n"} if adapters else {}
    host = gpu_host(tmp_path / "root", 3, files) | {"SIM_RDMA": adapters, "LD_PRELOAD": library}
    env = {node: host | {"STARTS": tmp_path / str(node)} for node in range(4)}
    for result in Cluster(SIM, 4, "--only", "comm", "--expect-rdma", adapters, gpus=3).run(env=env):
        result.expect("pass")
    assert all(3 <= (tmp_path / str(node)).stat().st_size - adapters <= 2 * 3 for node in range(4))


def test_a_rehearsal_takes_p2p_where_nccl_allows_it(sim):
    header = (ROOT / toolkit("NCCL_HEADER")).read_text()
    allows = int(re.search(r"#define NCCL_VERSION_CODE (\d+)", header)[1]) >= 23000
    arguments = ("--only", "nccl", "--rehearse", 2)
    assert sim(*arguments).expect("pass")["transport"] == "NET/Socket"
    result = sim(*arguments, env={"NCCL_MULTI_RANK_GPU_ENABLE": 1}).expect("pass")
    assert result["transport"] == ("P2P" if allows else "NET/Socket")
