"""NVLink and PCIe are held to their own ratings, and a slow start or end of NCCL is no hang."""

import pytest
from cluster import Cluster, free_port
from harness import SIM, read_report, run
from machine import Machine
from staging import slow

pytestmark = pytest.mark.usefixtures("small_gpus")

H20 = {"SIM_MODEL": "NVIDIA H20"}
CARD = {"SIM_MODEL": "NVIDIA H100 NVL"}


@pytest.mark.parametrize(
    ("model", "gpus", "links", "rated"),
    [("NVIDIA H20", 2, 18, 371), ("NVIDIA H200", 4, 18, 371), ("NVIDIA A100-SXM4-40GB", 2, 12, 80)]
    + [("NVIDIA H800", 3, 8, 165), ("NVIDIA H100 NVL", 2, 12, 247), ("Tesla V100-SXM2-32GB", 8, 6, 120)],
)
def test_nvlink_is_held_to_its_links(model, gpus, links, rated):
    def check(faults):
        env = {"SIM_MODEL": model, "SIM_GPUS": gpus, "SIM_FAULTS": f"sensor:nvlinks={links} {faults}"}
        return run(SIM, "--only", "allreduce", env=env)

    check("").expect("pass")
    check("speed:nccl=4").expect("slow", "allreduce_slow", f"{rated} GB/s of {links} NVLinks")


def test_two_gpus_behind_a_switch_have_all_their_links(sim):
    """22 GB/s is PCIe's speed. Without the switch, a third of the links would be theirs."""
    pair = {"gpus": 2, "env": {"SIM_MODEL": "NVIDIA A100-SXM4-80GB"}}
    sim("--only", "allreduce", faults="sensor:nvswitch", **pair).expect("pass")
    result = sim("--only", "allreduce", faults="sensor:nvswitch speed:nccl=13", **pair)
    result.expect("slow", "allreduce_slow", "240 GB/s of 12 NVLinks")


def test_a_part_of_a_mesh_is_held_to_the_links_within_it(sim):
    mesh = {"gpus": 6, "env": {"SIM_MODEL": "Tesla V100-SXM2-32GB"}}
    sim("--only", "allreduce", faults="speed:nccl=33", **mesh).expect("pass")
    sim("--only", "allreduce", faults="speed:nccl=5", **mesh).expect("slow", "allreduce_slow", "NVLinks")


def test_two_boards_that_only_pcie_joins_are_no_mesh(sim):
    boards = {"gpus": 8, "env": {"SIM_MODEL": "Tesla V100-SXM2-32GB"}}
    sim("--only", "allreduce", faults="sensor:two_boards speed:nccl=5", **boards).expect("pass")


def test_cards_that_are_bridged_in_pairs_are_not(sim):
    sim("--only", "p2p,allreduce", gpus=4, faults="sensor:nvlinks=12", env=CARD).expect("pass")
    sim("--only", "allreduce", "--gpus", "1,2", gpus=4, faults="sensor:nvlinks=12", env=CARD).expect("pass")


@pytest.mark.parametrize("gpus", [4, *slow(8)])
def test_a_bridge_is_held_to_the_other_bridges(sim, gpus):
    pairs = [(a, b) for a in range(gpus) for b in range(a) if a // 2 != b // 2]
    faults = "sensor:nvlinks=12 speed:nccl=55 " + " ".join(f"speed:link_to_gpu{b}=12@{a}" for a, b in pairs)
    sim("--only", "p2p", gpus=gpus, faults=faults, env=CARD).expect("pass")
    result = sim("--only", "p2p", gpus=gpus, faults=f"{faults} speed:link_to_gpu3=5@2", env=CARD)
    assert result.expect("slow", "p2p_slow").blamed("gpu") == {2, 3}


def test_a_slow_pair_of_cards_lacks_its_bridge(sim):
    result = sim("--only", "allreduce", "--min", "allreduce_busbw_gbps=150", gpus=2, env=CARD)
    result.expect("slow", "allreduce_slow", "NVLinks of gpu 0 are inactive")


def test_every_pair_is_timed_and_the_slow_one_named(sim, tmp_path):
    result = sim("--only", "p2p", "--report", tmp_path / "r", gpus=7, faults="speed:link_to_gpu4=50@1")
    result.expect("warn", "p2p_slow", "between gpu 1 and gpu 4")
    pairs = read_report(tmp_path / "r")["pairs"]
    assert pairs["gpus"] == list(range(7))
    assert [[round(gbps) for gbps in row] for row in pairs["gbps"]] == [
        [0 if a == b else 185 if {a, b} == {1, 4} else 370 for b in range(7)] for a in range(7)
    ]


def test_a_gpu_whose_pairs_all_lag_is_named(sim):
    result = sim("--only", "p2p", gpus=4, faults="speed:nccl=60@2", env=H20)
    assert result.expect("slow", "p2p_slow").blamed("gpu") == {2}


def test_shared_memory_in_place_of_nvlink(sim):
    env = {"NCCL_P2P_DISABLE": 1}
    sim("--only", "nccl", gpus=2, env=env).expect("warn", "nvlink_unused", "SHM")
    sim("--only", "nccl", gpus=2, env=env | CARD).expect("pass")


def test_a_lost_nvlink_sharp(sim):
    result = sim("--only", "nccl", gpus=4, faults="connect:no_sharp").expect("warn", "nvlink_unused", "SHARP")
    assert "fabric manager" in result["remedy"]


def test_a_whole_mesh_in_a_virtual_machine_has_all_its_links(sim):
    faults = "sensor:virtualization=1 sensor:nvlinks=4@3"
    result = sim("--only", "health", gpus=8, faults=faults, env={"SIM_MODEL": "Tesla V100-SXM2-32GB"})
    assert result.expect("fault", "nvlink_down").blamed("gpu") == {3}


def test_a_missing_imex_channel_is_named_behind_the_error_that_it_causes():
    for result in Cluster(SIM, 2, "--only", "nccl").run({1: "connect:no_imex"})[1:]:
        assert "IMEX channel" in result.expect("setup", "nccl_setup")["remedy"]


def test_wrong_data_between_cards_points_to_acs_first(sim):
    arguments = {"gpus": 2, "faults": "corrupt:link_to_gpu0"}
    assert "ACS" in sim("--only", "p2p", **arguments, env=CARD).expect("fault", "wrong_result")["remedy"]
    assert "ACS" not in sim("--only", "p2p", **arguments).expect("fault", "wrong_result")["remedy"]


@pytest.mark.parametrize(
    ("link", "verdict"),
    [
        ({"current_link_width": 4}, ("slow", "pcie_degraded", "32 GT/s x4")),
        ({"current_link_width": 8}, ("warn", "pcie_degraded", "x8")),
        ({"current_link_speed": "8.0 GT/s PCIe"}, ("warn", "pcie_degraded", "8 GT/s x16")),
        ({"current_link_width": 4, "max_link_width": 4}, ("pass",)),
        ({"current_link_width": "Unknown"}, ("pass",)),
    ],
)
def test_the_link_above_a_switch(sim, tmp_path, link, verdict):
    machine = Machine(tmp_path, 2)
    machine.train(machine.switches[1], **link)
    machine.train(machine.gpus[0], current_link_speed="2.5 GT/s PCIe")  # it idles
    result = sim("--only", "health", env=machine.env).expect(*verdict)
    assert [finding["gpu"] for finding in result["findings"]] == [1] * (len(verdict) > 1)


def test_a_board_has_all_its_lanes_and_a_slot_need_not(sim):
    sim("--only", "health,pcie", gpus=2, faults="sensor:width=4").expect("slow", "pcie_degraded", "x4")
    sim("--only", "health,pcie", gpus=2, faults="sensor:width=4", env=CARD).expect("warn", "pcie_degraded")


@pytest.mark.parametrize(
    ("faults", "status", "remedy"),
    [
        ("sensor:generation=2@1 sensor:max_generation=2@1", "warn", "move it"),
        ("sensor:width=4@1 sensor:max_width=4@1", "warn", "move it"),
        ("sensor:generation=2@1", "slow", "reseat"),
        ("sensor:width=4@1 sensor:max_width=8@1", "slow", "reseat"),
    ],
)
def test_a_card_that_has_all_of_its_slot_need_not_be_reseated(sim, faults, status, remedy):
    result = sim("--only", "health,pcie", gpus=2, faults=faults, env=CARD).expect(status, "pcie_degraded")
    assert [words for words in ("move it", "reseat") if words in result["remedy"]] == [remedy]


def test_a_whole_board_at_a_quarter_of_its_pcie_speed(sim):
    for generation, env, status in [(3, {}, "slow"), (4, {}, "warn"), (3, CARD, "warn")]:
        result = sim("--only", "health,pcie", gpus=2, faults=f"sensor:generation={generation}", env=env)
        result.expect(status, "pcie_degraded", f"Gen{generation} x16")


def test_all_gpus_copy_both_ways_at_once(sim):
    assert sim("--only", "pcie", gpus=2).expect("pass")["metrics"]["pcie_duplex_gbps"] == pytest.approx(50)
    result = sim("--only", "pcie", gpus=2, faults="corrupt:duplex@1")
    assert result.expect("fault", "wrong_result", "both ways").blamed("gpu") == {1}
    sim("--only", "pcie", "--min", "pcie_duplex_gbps=60").expect("slow", "pcie_slow", "--min")


@pytest.mark.parametrize(("gpus", "more"), [(1, []), (1, ["--min", "pcie_duplex_gbps=40"]), (3, [])])
def test_one_pause_of_the_host_does_not_make_the_copies_slow(sim, tmp_path, gpus, more):
    arguments = ["--only", "pcie", "--report", tmp_path / "r", *more]
    result = sim(*arguments, gpus=gpus, faults="pause:duplex=500@0").expect("pass")
    loads = [step for step in read_report(tmp_path / "r")["steps"] if step["purpose"] == "load"]
    assert [step["ranks"] for step in loads] == [[gpu] for gpu in range(gpus)] * 2
    assert loads[0]["metrics"]["pcie_duplex_gbps"] < 25
    assert result["metrics"]["pcie_duplex_gbps"] == pytest.approx(50)


def test_gpus_that_starve_each_other(sim, tmp_path):
    sim("--only", "pcie", gpus=4, faults="speed:duplex=10").expect("warn", "pcie_slow", "its share")
    sim("--only", "pcie", gpus=4, faults="speed:duplex=40@3").expect("warn", "pcie_slow", "gpu 3", "siblings")
    machine = Machine(tmp_path, 4, gpus_per_switch=4)
    sim("--only", "pcie", faults="speed:duplex=10", env=machine.env).expect("pass")


@pytest.mark.parametrize("fault", slow("connect:takes_ms=5000", "pause:ncclCommDestroy=4500"))
def test_slow_is_not_stuck(fault):
    """A start may stall for a third of the budget."""
    for result in Cluster(SIM, 2, "--only", "nccl", "--budget", 11, gpus=2).run(
        dict.fromkeys(range(2), fault)
    ):
        result.expect("pass")


@pytest.mark.parametrize("nodes", [3, *slow(6)])
def test_nodes_that_share_a_host(nodes):
    env = dict.fromkeys(range(nodes), {"SIM_NODE": 0})
    for result in Cluster(SIM, nodes, "--only", "allreduce", gpus=2).run(env=env):
        result.expect("pass")


@pytest.mark.parametrize(("nodes", "seconds"), [(4, 60), (5, 75), (512, 165), (4096, 210)])
def test_the_default_budget_grows_with_the_group(nodes, seconds):
    group = ("--nodes", nodes, "--node-rank", 1, "--master", f"127.0.0.1:{free_port()}")
    assert run(SIM, *group, "--join-timeout", 0.1, "--only", "driver")["budget_ms"] == 1000 * seconds
