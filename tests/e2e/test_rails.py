"""Which ports are rails, their timed loopbacks, and the speed between nodes that they promise."""

import pytest
from cluster import Cluster, expect_culprits
from harness import SIM, read_report, run
from machine import DOWN, ETHERNET, Machine
from staging import slow

pytestmark = pytest.mark.usefixtures("small_gpus")

MANAGER = {"rate": "100 Gb/sec (2X HDR)"}


def check(machine, expected, *arguments, faults="", program=SIM, **env):
    report = machine.root / "report"
    arguments = ("--only", "rdma", "--expect-rdma", expected, "--report", report, *arguments)
    result = run(program, *arguments, env=machine.env | env | {"SIM_FAULTS": faults})
    result.rails = {rail.pop("port"): rail for rail in read_report(report)["rails"]}
    return result


@pytest.fixture
def four(tmp_path):
    return Machine(tmp_path, 4, rails=True)


def test_each_rail_is_timed_through_the_memory_of_its_gpu(four, program):
    result = check(four, 4, program=program).expect("pass")
    timed = {"rated_gbps": 50, "loopback_gbps": pytest.approx(47.5, 0.01), "memory": "gpu"}
    assert result.rails == {f"mlx5_{gpu}:1": {"gpu": gpu} | timed for gpu in range(4)}
    assert result["metrics"]["rdma_loopback_gbps"] == timed["loopback_gbps"]


def test_without_gpudirect_the_loopback_takes_host_memory(four):
    def memories(**options):
        return {rail["memory"] for rail in check(four, 4, **options).expect("pass").rails.values()}

    no_dmabuf = "error:cuMemGetHandleForAddressRange=801"
    assert memories(faults=no_dmabuf) == memories(NCCL_NET_GDR_LEVEL="LOC") == {"host"}
    four.write(four.root, {"sys/module/nvidia_peermem/version": "570.86.15"})
    assert memories(faults=no_dmabuf) == {"gpu"}


@pytest.mark.parametrize(
    ("fault", "detail"), [("speed:rdma=30", "of its rating"), ("speed:rdma=65@2", "the best of its kind")]
)
def test_a_slow_loopback_only_warns(four, fault, detail):
    check(four, 4, faults=fault).expect("warn", "rdma_degraded", detail, "mlx5_2:1")
    check(four, 4, "--min", "rdma_loopback_gbps=40", faults=fault).expect("slow", "rdma_degraded", "--min")


@pytest.mark.parametrize("fault", ["corrupt:gpudirect", "verbs:acs"])
def test_a_rail_that_fails_only_with_gpu_memory(four, fault):
    result = check(four, 4, faults=f"{fault}@1").expect("fault", "rdma_failed", "mlx5_1:1")
    assert "ACS" in result["remedy"] and result.blamed("gpu") == set()


@pytest.mark.parametrize("kind", ["ethernet", "infiniband", "manager", "board", "smi"])
def test_no_other_port_stands_in_for_a_dead_rail(four, kind):
    name = "smi0" if kind == "smi" else "mlx5_9"
    files = {"ethernet": ETHERNET, "manager": MANAGER}.get(kind, {})
    device = four.adapter(name, files, board="NVD0000000079" if kind == "board" else "other")
    if kind == "manager":
        (device / "vpd").write_bytes(b"\x82\x00\x00\x90\x12\x00VA\x0fMLX:SMDL=SW_MNG\x78")
    check(four, 4).expect("pass")
    four.set_port("mlx5_2", DOWN)
    result = check(four, 4).expect("network", "rdma_down", "3 are active", "down: mlx5_2:1")
    assert (f"{name}:1" in read_report(four.root / "report")["rdma"]) == (kind in ("ethernet", "infiniband"))
    assert f"{name}:1" not in result.rails


def test_a_port_that_is_named_is_a_rail(four):
    four.adapter("mlx5_9", ETHERNET, board="other")
    check(four, 5).expect("network", "rdma_down", "only if NCCL_IB_HCA names them")
    check(four, 5, NCCL_IB_HCA="mlx5_0,mlx5_1,mlx5_2,mlx5_3,mlx5_9").expect("pass")


def test_ethernet_far_from_the_gpus_is_the_rails_if_there_is_nothing_better(tmp_path):
    machine = Machine(tmp_path, 2)
    machine.adapter("mlx5_0", DOWN, board="unplugged")
    for number in (1, 2, 3):
        files = ETHERNET | {"gid_attrs/ndevs/0": f"eth{number}"}
        machine.adapter(f"mlx5_{number}", files, board="front" if number == 3 else "rail")
    machine.write(tmp_path, {"proc/net/route": "Iface\tDestination\tGateway\neth3\t00000000\t010200C0"})
    assert list(check(machine, 2).expect("pass").rails) == ["mlx5_1:1", "mlx5_2:1"]
    machine.set_port("mlx5_1", DOWN)
    check(machine, 2).expect("network", "rdma_down", "mlx5_1:1")


def test_a_rail_that_the_container_was_not_given_does_not_count(four):
    check(four, 3, faults="verbs:unlisted@1").expect("warn", "no_verbs", "mlx5_1")
    check(four, 4, faults="verbs:unlisted@1").expect("setup", "no_verbs", "mlx5_1")


def test_the_planes_of_an_adapter_are_one_rail(tmp_path):
    machine = Machine(tmp_path, 2)
    off = ETHERNET | DOWN | {"phys_state": "3: Disabled"}
    for gpu in range(2):
        machine.adapter(f"mlx5_{gpu}", *[off, off, ETHERNET] * 4, beside=gpu)
    for expected in (2, 8):
        assert len(check(machine, expected, NCCL_IB_HCA="=mlx5_0,mlx5_1").expect("pass").rails) == 8
    machine.set_port("mlx5_1", DOWN, 3)
    check(machine, 2).expect("warn", "rdma_down", "mlx5_1:3")
    for number in (6, 9, 12):
        machine.set_port("mlx5_1", DOWN, number)
    check(machine, 2).expect("network", "rdma_down", "1 are active")


def test_the_pcie_link_above_an_adapter(four):
    four.write(four.rails[0], {"max_link_speed": "64.0 GT/s PCIe"})
    four.train(four.rails[1], current_link_width=8, max_link_width=8)
    assert check(four, 4).expect("pass").rails["mlx5_1:1"]["rated_gbps"] == 32
    four.train(four.rails[2], current_link_width=4)
    check(four, 4).expect("slow", "pcie_degraded", "mlx5_2:1", "x4", four.rails[2].name)


def across(tmp_path, count, gpus, faults, *arguments, **env):
    hosts = {node: Machine(tmp_path / str(node), gpus, rails=True).env | env for node in range(count)}
    return Cluster(SIM, count, "--only", "rdma,nccl,allreduce,multi_allreduce", *arguments).run(
        faults, env=hosts
    )


@pytest.mark.parametrize(
    ("count", "percent", "status"), [(2, 20, "pass"), (2, 9, "warn"), (2, 2, "slow"), *slow((4, 2, "slow"))]
)
def test_nodes_are_held_to_their_rails(tmp_path, count, percent, status):
    for result in across(tmp_path, count, 2, dict.fromkeys(range(count), f"speed:adapter={percent}")):
        details = ("allreduce_slow", "of the rails", "400 Gb/s") if status != "pass" else ()
        result.expect(status, *details)


def test_rails_are_rated_no_higher_than_their_pcie_links(tmp_path):
    machines = [Machine(tmp_path / str(node), 1, rails=True) for node in range(2)]
    for machine in machines:
        machine.train(machine.rails[0], current_link_width=4, max_link_width=4)
    env = {node: machine.env for node, machine in enumerate(machines)}
    for result in Cluster(SIM, 2, "--only", "allreduce").run({0: "speed:adapter=3"}, env=env):
        result.expect("pass")


@pytest.mark.parametrize(("fault", "status"), [("speed:adapter=25", "slow"), ("corrupt:adapter", "suspect")])
def test_two_nodes_name_their_one_bad_rail(tmp_path, fault, status):
    """The last GPU's ring link leaves the node, so every collective crosses its rail."""
    for result in across(tmp_path, 2, 3, {1: f"{fault}@2"}):
        assert result["status"] == status
        assert "gpu 2 and mlx5_2 of node 0 to gpu 2 and mlx5_2 of node 1" in result["detail"]


@pytest.mark.parametrize("gpus", [1, 2])
def test_sockets_beside_rails_fail_unless_a_setting_asks_for_them(tmp_path, gpus):
    faults = dict.fromkeys(range(2), "speed:adapter=1")
    for result in across(tmp_path / "a", 2, gpus, faults, SIM_RDMA=0):
        result.expect("setup", "rdma_fallback")
    for result in across(tmp_path / "b", 2, gpus, faults, SIM_RDMA=0, NCCL_IB_DISABLE=1):
        result.expect("warn", "rdma_fallback", "NCCL_IB_DISABLE")


def test_sockets_beside_a_mere_ethernet_adapter_only_warn(tmp_path):
    machine = Machine(tmp_path, 1)
    machine.adapter("mlx5_0", ETHERNET)
    env = dict.fromkeys(range(2), machine.env | {"SIM_RDMA": 0})
    for result in Cluster(SIM, 2, "--only", "allreduce").run({0: "speed:adapter=1"}, env=env):
        result.expect("warn", "rdma_fallback")


def test_nodes_of_another_clique_are_not_held_to_nvlink(tmp_path):
    far = " ".join(f"speed:link_to_node{node}=25" for node in range(3))
    faults = dict.fromkeys(range(3), "sensor:cluster=1")
    for result in across(tmp_path / "a", 4, 2, faults | {3: f"sensor:cluster=2 {far}"}):
        result.expect("pass")
    results = across(tmp_path / "b", 4, 2, faults | {3: f"sensor:cluster=1 {far}"})
    expect_culprits(results, {3: ("slow", "allreduce_slow")})


def test_nodes_of_one_clique_are(tmp_path):
    for result in across(tmp_path, 2, 2, dict.fromkeys(range(2), "sensor:cluster=1 speed:adapter=20")):
        result.expect("slow", "allreduce_slow", "NVLink within a node")


@pytest.mark.slow
@pytest.mark.parametrize(("count", "timeout"), [(2, 22), (4, 0)])
def test_lost_packets_are_no_hang_of_a_gpu(tmp_path, count, timeout):
    results = across(tmp_path, count, 1, {1: "connect:drops"}, "--budget", 20, NCCL_IB_TIMEOUT=timeout)
    results[1].expect("network", "rdma_unreachable", "mlx5_0:1 timed out")
    assert all(result.blamed("gpu") == set() for result in results)


@pytest.mark.parametrize("layer", ["Ethernet", "InfiniBand"])
@pytest.mark.parametrize("death", ["2: Polling", "3: Disabled", "gone"])
@pytest.mark.parametrize("beside", [0, None])
def test_slower_ports_are_for_storage_wherever_they_sit(tmp_path, layer, death, beside):
    machine = Machine(tmp_path, 2)
    for gpu in range(2):
        machine.adapter(f"mlx5_{gpu}", {"link_layer": layer}, beside=gpu)
    machine.adapter("mlx5_9", ETHERNET, beside=beside, board="other")
    assert list(check(machine, 2).expect("pass").rails) == ["mlx5_0:1", "mlx5_1:1"]
    machine.set_port("mlx5_1", DOWN | {"phys_state": death})
    if death == "gone":
        (tmp_path / "sys/class/infiniband/mlx5_1").unlink()
    check(machine, 2).expect("network", "rdma_down", "1 are active")


def test_a_disabled_port_keeps_its_place_only_if_its_gpu_has_no_rail(tmp_path):
    machine, off = Machine(tmp_path, 1), DOWN | {"phys_state": "3: Disabled"}
    for number, beside in enumerate([0, 0, None]):
        machine.adapter(f"mlx5_{number}", ETHERNET | (off if number == 1 else {}), beside=beside)
    check(machine, 2).expect("pass")
    machine = Machine(tmp_path / "dead", 2)
    for number, beside in enumerate([0, 1, None]):
        machine.adapter(f"mlx5_{number}", ETHERNET | (off if number == 1 else {}), beside=beside)
    check(machine, 2).expect("network", "rdma_down", "mlx5_1:1")


def add_functions(machine, count):
    """Gives the adapter beside GPU 0 so many SR-IOV functions, each with a device file."""
    for number in range(10, 10 + count):
        device = machine.adapter(f"mlx5_{number}", beside=0)
        machine.link(device / "physfn", machine.rails[0])
        machine.write(device, {f"infiniband_verbs/uverbs{number}/ibdev": f"mlx5_{number}"})
        machine.write(machine.root, {f"dev/infiniband/uverbs{number}": ""})


def test_the_functions_of_a_live_adapter_do_not_stand_in_for_a_dead_one(four):
    add_functions(four, 2)
    check(four, 4).expect("pass")
    four.set_port("mlx5_2", DOWN)
    check(four, 4).expect("network", "rdma_down", "3 are active")


def test_the_functions_of_an_adapter_share_its_rate(tmp_path):
    machines = [Machine(tmp_path / str(node), 4) for node in range(2)]
    for machine in machines:
        machine.rails = [machine.adapter("mlx5_0", beside=0)]
        add_functions(machine, 4)
    env = {node: machine.env for node, machine in enumerate(machines)}
    for result in Cluster(SIM, 2, "--only", "allreduce").run({0: "speed:adapter=12"}, env=env):
        result.expect("pass")


def test_the_one_lane_of_a_superchip_does_not_lower_its_rails_rating(tmp_path):
    machines = [Machine(tmp_path / str(node), 1, rails=True) for node in range(2)]
    for machine in machines:
        machine.train(machine.gpus[0], current_link_width=1, max_link_width=1)
    env = {node: machine.env | {"SIM_MODEL": "NVIDIA GH200 480GB"} for node, machine in enumerate(machines)}
    for result in Cluster(SIM, 2, "--only", "allreduce").run({0: "speed:nccl=100 speed:adapter=1"}, env=env):
        result.expect("slow", "allreduce_slow", "50 GB/s of the rails")


def test_one_faster_port_does_not_outrank_the_rails(tmp_path):
    machine = Machine(tmp_path, 2, rails=True, gpus_per_switch=2)
    machine.adapter("mlx5_9", {"rate": "800 Gb/sec (4X XDR)"}, beside=0, board="other")
    assert {"mlx5_0:1", "mlx5_1:1"} <= set(check(machine, 2).rails)
