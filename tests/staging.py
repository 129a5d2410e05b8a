"""Surroundings for a run: namespaces, a fake host, a hung file system."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, spawn

FAKE_DRIVER = {"LD_LIBRARY_PATH": ROOT / "build/sim"}


def unshare(*options):
    """A command prefix. Skips the test where the machine allows no namespaces."""
    prefix = ["unshare", "--map-root-user", *map(str, options)]
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], check=False).returncode != 0:
        pytest.skip("this machine allows no namespaces")
    return prefix


def fake_host(root, gpus=(), module=None):
    """A /sys and /proc for SIM_ROOT. `gpus` pairs a PCI address with the kernel driver bound to it."""
    (root / "sys/bus/pci/devices").mkdir(parents=True)
    for address, driver in gpus:
        device = root / "sys/bus/pci/devices" / address
        device.mkdir()
        (device / "vendor").write_text("0x10de\n")
        (device / "class").write_text("0x030200\n")
        if driver:
            (device / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")
    if module:
        (root / "proc/driver/nvidia").mkdir(parents=True)
        text = f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {module}  Release Build\n"
        (root / "proc/driver/nvidia/version").write_text(text)
    return {"SIM_ROOT": root}


# Answers the kernel's greeting, then takes every request and answers none. A process that waits on a
# request which has been taken cannot be ended, even by SIGKILL, until this server is gone.
HUNG_SERVER = """
import ctypes, os, struct, sys
fd = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={fd},rootmode=40000,user_id=0,group_id=0".encode()
assert ctypes.CDLL(None).mount(b"hung", sys.argv[1].encode(), b"fuse", 0, options) == 0
unique = struct.unpack_from("<IIQ", os.read(fd, 1 << 20))[2]
greeting = struct.pack("<IIIIHHII", 7, 23, 0, 0, 16, 16, 4096, 1) + bytes(36)
os.write(fd, struct.pack("<IiQ", 16 + len(greeting), 0, unique) + greeting)
print("ready", flush=True)
while True:
    os.read(fd, 1 << 20)
"""


def hung_folder(folder):
    """Mounts it in a namespace of the server's own, and returns the way in."""
    server = spawn(["unshare", "--mount", sys.executable, "-c", HUNG_SERVER, folder], stdout=subprocess.PIPE)
    if server.stdout.readline() != b"ready\n":
        pytest.skip("this machine allows no FUSE mount")
    return Path(f"/proc/{server.pid}/root{folder}")
