"""A SIM_ROOT whose /sys has the kernel's tree of PCI devices: root ports, switches, GPUs and adapters."""

import itertools
import os

from staging import fake_files, pci

LINK = {"link_width": 16, "link_speed": "32.0 GT/s PCIe"}
DOWN = {"state": "1: DOWN", "phys_state": "2: Polling"}
ETHERNET = {"link_layer": "Ethernet", "rate": "200 Gb/sec (2X NDR)"}


class Machine:
    """Each GPU sits behind a switch. With `rails`, an InfiniBand adapter of 400 Gb/s sits beside each."""

    def __init__(self, root, gpus, rails=False, gpus_per_switch=1):
        self.root, self.buses = root, itertools.count(0x40)
        self.env = fake_files(root, {"dev/nvidiactl": "", "dev/nvidia-uvm": ""})
        self.env |= {"SIM_RDMA": 1, "SIM_GPUS": gpus}
        switches = [self.plug() for _ in range(0, gpus, gpus_per_switch)]
        self.switches = [switches[gpu // gpus_per_switch] for gpu in range(gpus)]
        self.gpus = [self.plug(self.switches[gpu], pci(gpu)) for gpu in range(gpus)]
        self.rails = [self.adapter(f"mlx5_{gpu}", beside=gpu) for gpu in range(gpus if rails else 0)]

    def write(self, folder, files):
        fake_files(self.root, {folder / name: f"{text}\n" for name, text in files.items()})

    def link(self, name, target):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(os.path.relpath(target, (self.root / name).parent))

    def plug(self, switch=None, address=None):
        """A device on a new port of that switch, or of the CPU."""
        folder = switch or self.root / "sys/devices/pci0000:00"
        for name in (None, address):
            folder /= name or f"0000:{next(self.buses):02x}:00.0"
            self.write(folder, {f"{when}_{k}": v for when in ("max", "current") for k, v in LINK.items()})
            self.link(f"sys/bus/pci/devices/{folder.name}", folder)
        return folder

    def train(self, device, **files):
        """Changes both ends of the link above a device."""
        self.write(device, files)
        self.write(device.parent, files)

    def adapter(self, name, *ports, beside=None, board="MT_0000000838"):
        device = self.plug(None if beside is None else self.switches[beside])
        folder = device / "infiniband" / name
        self.write(folder, {"hca_type": "MT4129", "board_id": board})
        self.link(folder / "device", device)
        self.link(f"sys/class/infiniband/{name}", folder)
        usual = {"state": "4: ACTIVE", "rate": "400 Gb/sec (4X NDR)", "link_layer": "InfiniBand"}
        for number, files in enumerate(ports or [{}], 1):
            self.set_port(name, usual | {"hw_counters/local_ack_timeout_err": 0} | files, number)
        return device

    def set_port(self, name, files, number=1):
        self.write(self.root / f"sys/class/infiniband/{name}/ports/{number}", files)
