"""Simulated nodes find each other, test together and agree on the result."""

import os
import signal
import subprocess
import time

import pytest
from cluster import Cluster, expect_culprits, finish
from harness import SIM, SLACK_S, read_report, run, wait_until
from staging import fake_host, unshare

pytestmark = pytest.mark.usefixtures("small_gpus")

ACROSS = ["network", "nccl", "allreduce", "allgather", "alltoall", "multi_allreduce", "overlap"]
# Where the battery is not the point. All of it on several nodes costs seconds of CPU.
BRIEF = ["--only", "gemm,memory,network,nccl,allreduce"]
THROUGH_ALLTOALL = ["--only", "memory,nccl,allgather,alltoall", "--budget", 20]


@pytest.mark.sanitized
def test_healthy_nodes_pass_every_check(program, tmp_path):
    results = Cluster(program, 3, gpus=2).run(arguments={0: ["--report", tmp_path / "r"]})
    for node, result in enumerate(results):
        result.expect("pass")
        assert (result["node"], result["nodes"], result["healthy_nodes"]) == (node, 3, 3)
        assert {result["checks"][check] for check in [*ACROSS, "p2p", "memory"]} == {"pass"}
        assert result["transport"] == "P2P NET/Socket"
        assert [entry["ratio"] for entry in result["slowest"]] == pytest.approx([1, 1, 1], rel=1e-3)
        rates = {name: rate for name, rate in result["metrics"].items() if "busbw" in name or "p2p_g" in name}
        assert len(rates) == 6 and all(rates[n] == pytest.approx(370, rel=1e-3) for n in rates)
    report = read_report(tmp_path / "r")
    assert [(node["state"], len(node["ranks"])) for node in report["cluster"]] == [("healthy", 2)] * 3
    assert report["cluster"][2]["ranks"][1]["checks"]["alltoall"] == "pass"
    assert report["cluster"][2]["ranks"][1]["metrics"]["memory_gbps"] == pytest.approx(3100)
    pairings = [s["nodes"] for s in report["steps"] if (s["check"], s["purpose"]) == ("allreduce", "pairing")]
    assert sorted(pairings) == [[0, 1], [0, 2], [1, 2]]


def test_nodes_may_differ_in_gpus_and_budgets(program):
    cluster = Cluster(program, 4, "--budget", 110)
    results = cluster.run(env={1: {"SIM_GPUS": 3}, 2: {"SIM_GPUS": 2}}, arguments={3: ["--budget", 90]})
    assert [result.expect("pass")["gpus"] for result in results] == [1, 3, 2, 1]


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "localhost"])
def test_the_same_command_on_every_node(program, host):
    if host == "[::1]" and not os.path.exists("/proc/net/if_inet6"):
        pytest.skip("this machine has no IPv6")
    cluster = Cluster(program, 3, *BRIEF, host=host)
    results = finish(cluster.start(node, numbered=False) for node in range(3))
    assert sorted(result.expect("pass")["node"] for result in results) == [0, 1, 2]


def test_node_0_may_start_last(program):
    cluster = Cluster(program, 2, *BRIEF, "-v")
    early = cluster.start(1)
    assert b"survey ok" in early.process.stderr.readline()
    assert [result["status"] for result in finish([cluster.start(0), early])] == ["pass"] * 2


def test_a_name_that_resolves_late(tmp_path):
    (tmp_path / "hosts").write_text("")
    (tmp_path / "nsswitch.conf").write_text("hosts: files\n")
    script = 'for f in hosts nsswitch.conf; do mount --bind "$0/$f" /etc/$f; done; exec "$@"'
    private = [*unshare("--mount"), "sh", "-c", script, tmp_path]
    cluster = Cluster(SIM, 2, *BRIEF, "-v", host="leader.test")
    lost = Cluster(SIM, 2, *BRIEF, "--join-timeout", 1, host="leader.test").start(1, prefix=private).finish()
    lost.expect("network", "master_unreachable", "leader.test", "does not resolve")
    waiting = cluster.start(1, prefix=private)
    wait_until(lambda: len(waiting.workers()) == 2, "a look-up")
    leader = cluster.start(0, "--master", f"127.0.0.1:{cluster.port}")
    wait_until(cluster.is_listening, "node 0")
    (tmp_path / "hosts").write_text("127.0.0.1 leader.test\n")
    assert [result["status"] for result in finish([leader, waiting])] == ["pass"] * 2


def test_nobody_at_the_masters_address(program):
    cluster = Cluster(program, 2, *BRIEF, "--join-timeout", "300ms")
    result = (
        cluster.start(1).finish().expect("network", "master_unreachable", f"port {cluster.port}", "refused")
    )
    assert result["checks"]["memory"] == "pass" and result["checks"]["allreduce"] == "not_run"


def test_absent_nodes_are_named(program):
    for result in Cluster(program, 6, *BRIEF, "--join-timeout", 2).run(nodes=[0, 1, 4]):
        result.expect("network", "peer_missing", "3 of 6", "node 2-3,5")
        assert result["checks"]["memory"] == "pass"


@pytest.mark.parametrize("node", [0, 2])
@pytest.mark.parametrize(
    ("fault", "verdict"),
    [("error:cuInit=100", ("setup", "no_gpu")), ("corrupt:gemm", ("fault", "wrong_result"))],
)
def test_a_local_failure_is_told_without_a_wait(program, node, fault, verdict):
    results = Cluster(program, 3, *BRIEF, "--budget", "1h").run({node: fault})
    expect_culprits(results, {node: verdict})
    assert f"node {node} (" in results[1]["detail"] and verdict[1] in results[1]["detail"]


@pytest.mark.parametrize(
    ("arguments", "difference"),
    [
        (["--nodes", 4], "--nodes 4"),
        (["--skip", "memory"], "runs the checks"),
        (["--node-rank", 1], "claims rank 1"),
        (["--node-rank", 0], "claims rank 0"),
        (["--min", "allreduce_busbw_gbps=5"], "allreduce_busbw_gbps=5"),
    ],
)
def test_nodes_that_disagree(program, arguments, difference):
    cluster = Cluster(program, 3, *BRIEF, "-v")
    first = two_of_three_have_joined(cluster)
    for result in finish([*first, cluster.start(2, *arguments)]):
        result.expect("setup", "cluster_mismatch", difference)


def test_two_nodes_with_one_gpu(program):
    results = Cluster(program, 3, *BRIEF).run(env={0: {"SIM_MACHINE": 7}, 2: {"SIM_MACHINE": 7}})
    expect_culprits(results, dict.fromkeys([0, 2], ("busy", "duplicate_gpu")))
    assert "node 0 (" in results[2]["detail"] and results[2]["checks"]["memory"] == "not_run"


@pytest.mark.parametrize("late", [0, 2])
def test_a_gpu_claimed_after_the_wait_is_refused_too(program, late):
    cluster = Cluster(program, 3, "--join-timeout", 2, "--only", "memory,allreduce")
    results = cluster.run({late: "pause:cuInit=3000"}, env=dict.fromkeys([0, 2], {"SIM_MACHINE": 7}))
    expect_culprits(results, {late: ("busy", "duplicate_gpu")})
    assert results[late]["checks"]["memory"] == "not_run"


def test_a_node_that_lists_its_gpus_after_the_wait_takes_part():
    for result in Cluster(SIM, 3, *BRIEF, "--join-timeout", 2).run({2: "pause:cuInit=3000"}):
        assert result.expect("pass")["healthy_nodes"] == 3


def two_of_three_have_joined(cluster, numbered=True):
    leader = cluster.start(0, numbered=numbered)
    wait_until(cluster.is_listening, "node 0")
    member = cluster.start(1, "-v", numbered=numbered)
    member.await_row("driver ok")
    wait_until(lambda: cluster.welcomed() == 1, "node 1")
    return leader, member


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_a_node_restarts_while_its_old_connection_lingers(program, numbered, order):
    cluster = Cluster(program, 3, "--only", "allreduce")
    leader, vanished = two_of_three_have_joined(cluster, numbered)
    vanished.process.send_signal(signal.SIGSTOP)
    time.sleep(2)  # node 0 takes a second to find it quiet
    started = [leader]
    for node in order:
        started.append(cluster.start(node, numbered=numbered))
        time.sleep(0.5)
    assert sorted(result.expect("pass")["node"] for result in finish(started)) == [0, 1, 2]


def test_node_0_restarts_before_all_have_come(program):
    cluster = Cluster(program, 3, "--only", "allreduce")
    leader, member = two_of_three_have_joined(cluster)
    leader.process.kill()
    leader.process.wait()
    for result in finish([cluster.start(0), member, cluster.start(2)]):
        result.expect("pass")


@pytest.mark.parametrize("numbered", [True, False])
def test_node_0_thaws_to_find_several_knocks_of_one_node(numbered):
    """Node 1 gives up on a connection every three seconds."""
    cluster = Cluster(SIM, 3, "--only", "allreduce", "--budget", 18, "--join-timeout", 14)
    leader, member = two_of_three_have_joined(cluster, numbered)
    leader.process.send_signal(signal.SIGSTOP)
    time.sleep(7.5)
    last = cluster.start(2, numbered=numbered)
    time.sleep(0.5)
    leader.process.send_signal(signal.SIGCONT)
    assert sorted(result.expect("pass")["node"] for result in finish([leader, member, last])) == [0, 1, 2]


def test_node_0_goes_for_good_before_all_have_come():
    leader, member = two_of_three_have_joined(Cluster(SIM, 3, *BRIEF, "--join-timeout", 4))
    leader.process.kill()
    assert member.finish().expect("network", "master_lost")["checks"]["memory"] == "pass"


def test_a_rehearsal_may_share_one_gpu(program):
    cluster = Cluster(program, 2, *BRIEF, "--rehearse", 2)
    for result in cluster.run(env=dict.fromkeys([0, 1], {"SIM_MACHINE": 7})):
        assert result.expect("pass")["transport"] == "NET/Socket"


def in_the_all_reduce(cluster, slow_node):
    """Starts all nodes, and returns once they are in the checks across nodes, which one of them holds up."""
    started = [
        cluster.start(node, "-v", faults="pause:ncclGroupEnd=300" if node == slow_node else "")
        for node in range(cluster.nodes)
    ]
    started[0].await_row("allgather ok")
    return started


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_node_that_goes_away_is_named(program, number):
    started = in_the_all_reduce(Cluster(program, 4, *THROUGH_ALLTOALL), 2)
    started.pop(2).process.send_signal(number)
    results = finish(started)
    expect_culprits(results, {2: None})
    assert all("node_lost" in result["detail"] for result in results)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_node_0_going_away(program, number):
    started = in_the_all_reduce(Cluster(program, 3, *THROUGH_ALLTOALL), 0)
    started.pop(0).process.send_signal(number)
    for result in finish(started):
        result.expect("network", "master_lost", "127.0.0.1")
        assert result["checks"]["memory"] == "pass" and result["checks"]["alltoall"] == "not_run"


@pytest.mark.parametrize("short", [0, 1])
def test_group_steps_fit_the_shortest_budget_and_blame_nobody(program, short):
    cluster = Cluster(program, 3, "--only", "alltoall")
    slow = {2: "pause:ncclGroupEnd=500"}
    began = [cluster.start(n, *["--budget", 4] * (n == short), faults=slow.get(n, "")) for n in range(3)]
    for running, result in zip(began, finish(began), strict=True):
        result.expect("incomplete", "budget_exceeded", f"node {short} (", "alltoall")
        head_start_s = began[short].began - running.began
        assert result["elapsed_ms"] / 1e3 - head_start_s < 4 + SLACK_S
        assert result["checks"]["alltoall"] == "not_run"


def test_a_node_that_runs_out_in_its_local_checks_is_not_blamed(program):
    late = {"faults": {1: "pause:cublasLtMatmul=500"}, "arguments": {1: ["--budget", 3]}}
    for result in Cluster(program, 3, *BRIEF).run(**late):
        result.expect("incomplete", "budget_exceeded")
        assert {finding["reason"] for finding in result["findings"]} == {"budget_exceeded"}
    results = Cluster(program, 3, *BRIEF, "--min-nodes", 2).run(**late)
    assert [result["status"] for result in results] == ["warn", "incomplete", "warn"]


def test_min_nodes_leaves_the_culprit_and_the_absent_out(tmp_path):
    cluster = Cluster(SIM, 5, "--min-nodes", 3, "--join-timeout", 2)
    results = finish(
        cluster.start(
            node,
            "--healthy-out",
            tmp_path / f"hosts{node}",
            faults="corrupt:nccl" if node == 0 else "",
            prefix=[*unshare("--uts"), "sh", "-c", f'hostname n{node} && exec "$@"', "-"],
        )
        for node in (0, 1, 2, 4)
    )
    results[0].expect("fault", "wrong_result")
    for result in results[1:]:
        assert (result["status"], result["healthy_nodes"]) == ("warn", 3)
        assert {result["checks"][check] for check in ACROSS} == {"pass"}
        assert {(f["reason"], f["node"]) for f in result["findings"]} >= {
            ("wrong_result", 0),
            ("peer_missing", 3),
        }
    assert [path.read_text() for path in tmp_path.iterdir()] == ["n1\nn2\nn4\n"] * 4


def test_a_straggler_is_named_and_with_min_nodes_left_out():
    def with_a_straggler(*arguments):
        cluster = Cluster(SIM, 4, "--only", "gemm,nccl", *arguments)
        return cluster.run({3: "pause:cublasLtCreate=7000"}, {3: ["--budget", 60]})

    assert "node 3 (" in with_a_straggler("--budget", 5)[1]["detail"]
    results = with_a_straggler("--budget", 9, "--min-nodes", 3)
    assert [result["status"] for result in results] == ["warn"] * 3 + ["incomplete"]


@pytest.mark.parametrize("long", [0, 1])
def test_one_long_budget_does_not_hurry_the_others(long):
    cluster = Cluster(SIM, 3, *BRIEF, "--min-nodes", 2)
    for result in cluster.run({2: "pause:cublasLtCreate=1000"}, {long: ["--budget", "1h"]}):
        result.expect("pass")


def test_node_0_is_no_straggler():
    cluster = Cluster(SIM, 3, "--only", "gemm,allreduce", "--min-nodes", 2, "--budget", 12)
    for result in cluster.run({0: "pause:cublasLtCreate=3600 pause:nvmlInit=3600"}, {0: ["--budget", 60]}):
        assert result.expect("pass")["healthy_nodes"] == 3


def test_a_frozen_node_is_named_within_the_shortest_budget():
    """Node 1 freezes while node 2 is still in its local checks. Node 3 has little time."""
    cluster = Cluster(SIM, 4, "--only", "gemm,network,nccl", "--budget", "5m")
    others = [
        cluster.start(0),
        cluster.start(2, faults="pause:cublasLtCreate=1500"),
        cluster.start(3, "--budget", 12),
    ]
    frozen = cluster.start(1, "-v")
    frozen.await_row("nccl ok")
    frozen.process.send_signal(signal.SIGSTOP)
    expect_culprits(finish(others), {1: None})


def test_one_nodes_tolerance_does_not_pass_the_others_without_it():
    results = Cluster(SIM, 3, *BRIEF).run({2: "error:cuInit=100"}, arguments={2: ["--tolerate", "all"]})
    assert [result["status"] for result in results] == ["peer", "peer", "warn"]


def test_a_node_that_cannot_write_its_report_tells_the_others():
    results = Cluster(SIM, 3, *BRIEF, "--budget", "1h").run(arguments={1: ["--report", "/no/such/r"]})
    expect_culprits(results, {1: ("usage", "bad_usage")})


@pytest.mark.parametrize("early", [[0], [0, 1]])
def test_a_refused_node_that_restarts_does_not_end_the_wait(early):
    cluster = Cluster(SIM, 4, "--min-nodes", 2, "--join-timeout", 6, "--only", "allreduce")
    started = [cluster.start(node) for node in early]
    for _ in range(3):
        cluster.start(2, "--only", "gemm").finish().expect("setup", "cluster_mismatch")
    for result in finish([*started, cluster.start(3)]):
        assert (result["status"], result["healthy_nodes"]) == ("warn", len(early) + 1)


@pytest.mark.parametrize("short", [0, 2])
def test_a_node_that_could_not_test_what_was_asked_is_not_listed(program, tmp_path, short):
    results = Cluster(program, 3, "--only", "p2p,allreduce", gpus=2).run(
        env={short: {"SIM_GPUS": 1}}, arguments={1: ["--healthy-out", tmp_path / "hosts"]}
    )
    assert [result["exit"] for result in results] == [19 * (node == short) for node in range(3)]
    assert all((result["healthy_nodes"], result["checks"]["allreduce"]) == (2, "pass") for result in results)
    assert len((tmp_path / "hosts").read_text().splitlines()) == 2


@pytest.mark.sanitized
def test_too_few_left_for_min_nodes(program):
    results = Cluster(program, 4, *BRIEF, "--min-nodes", 3).run({1: "corrupt:gemm", 2: "corrupt:nccl"})
    expect_culprits(results, dict.fromkeys([1, 2], ("fault", "wrong_result")))


def test_healthy_out_on_a_lone_node(sim, tmp_path):
    result = sim("--healthy-out", tmp_path / "hosts")
    assert (tmp_path / "hosts").read_text() == result["host"] + "\n"
    sim("--healthy-out", tmp_path / "hosts", faults="corrupt:gemm")
    assert (tmp_path / "hosts").read_text() == ""


def rdma_host(root, *states):
    host = fake_host(root)
    for number, state in enumerate(states):
        port = root / f"sys/class/infiniband/mlx5_{number}/ports/1"
        port.mkdir(parents=True)
        (port / "state").write_text(state + "\n")
    return host


def test_rdma_ports_that_are_down(sim, tmp_path):
    host = rdma_host(tmp_path, "4: ACTIVE", "1: DOWN") | {"SIM_RDMA": 1}
    sim("--expect-rdma", 2, gpus=2, env=host).expect("network", "rdma_down", "1 are active", "mlx5_1:1")
    assert sim(gpus=2, env=host).expect("pass")["checks"]["nic"] == "skip"


@pytest.mark.sanitized
def test_nic_goes_through_the_adapters(sim, tmp_path):
    host = rdma_host(tmp_path, "4: ACTIVE")
    sim("--expect-rdma", 1, "--report", tmp_path / "r", gpus=2, env=host | {"SIM_RDMA": 1}).expect("pass")
    used = {step["check"]: step.get("transport") for step in read_report(tmp_path / "r")["steps"]}
    assert (used["p2p"], used["nic"], used["allreduce"]) == ("P2P", "NET/IB", "P2P")
    sim("--expect-rdma", 1, gpus=2, env=host).expect("setup", "rdma_fallback", "sockets")


def test_adapters_below_a_floor(sim, tmp_path):
    host = rdma_host(tmp_path, "4: ACTIVE") | {"SIM_RDMA": 1}
    floor = ["--min", "nic_busbw_gbps=400"]
    sim("--only", "nic", "--expect-rdma", 1, *floor, gpus=2, env=host).expect("slow", "nic_slow")


def test_sockets_beside_active_rdma_ports_warn(program, tmp_path):
    host = rdma_host(tmp_path, "4: ACTIVE") | {"NCCL_IB_DISABLE": 1}
    for result in Cluster(program, 2, *BRIEF).run(env={0: host, 1: host}):
        result.expect("warn", "rdma_fallback", "NCCL_IB_DISABLE")
    for result in Cluster(program, 2, *BRIEF, "--expect-rdma", 1).run(env={0: host, 1: host}):
        result.expect("setup", "rdma_fallback")


@pytest.mark.parametrize(
    ("source", "cause"), [("", "libibverbs.so.1 does not load"), ("int x;", "limit is 64 KiB")]
)
def test_a_fallback_to_sockets_is_explained(tmp_path, source, cause):
    (tmp_path / "libibverbs.so.1").touch()
    if source:
        subprocess.run(
            ["gcc", "-shared", "-xc", "-", "-o", tmp_path / "libibverbs.so.1"],
            input=source,
            text=True,
            check=True,
        )
    env = rdma_host(tmp_path, "4: ACTIVE") | {"LD_LIBRARY_PATH": tmp_path}
    result = run(SIM, "--only", "nccl", "--rehearse", 2, env=env, prefix=["prlimit", "--memlock=65536"])
    result.expect("warn", "rdma_fallback", cause)


@pytest.mark.slow
@pytest.mark.alone
def test_128_nodes_agree_within_the_lines_size():
    cluster = Cluster(SIM, 128, "-q", "--budget", "5m")
    results = cluster.run(dict.fromkeys(range(64, 128, 2), "corrupt:gemm") | {9: "speed:nccl=70"})
    for result in results:
        faulty = result["node"] >= 64 and result["node"] % 2 == 0
        assert result["status"] == ("fault" if faulty else "slow" if result["node"] == 9 else "peer")
        assert result["healthy_nodes"] == 95 and len(result["findings"]) + result["findings_omitted"] == 34
