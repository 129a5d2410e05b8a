"""What the image, the container and the cgroup get wrong."""

import os
import shutil
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, SHIPPED, SIM, run
from staging import after_shell, as_nobody, fake_files, own_cgroup, unshare

QUICK = ["--only", "nccl"]
DEVICES = {"dev/nvidiactl": "", "dev/nvidia-uvm": "", "dev/nvidia0": "", "dev/nvidia1": ""}


def test_a_driver_off_the_path_is_named_and_not_used():
    if "libcuda.so.1" in subprocess.check_output(["/sbin/ldconfig", "-p"], text=True):
        pytest.skip("this machine has a driver")
    script = (
        'mount -t tmpfs none /usr/local; mkdir -p /usr/local/nvidia/lib64; cp "$1" /usr/local/nvidia/lib64'
    )
    prefix = [*unshare("--mount"), *after_shell(script, ROOT / "build/sim/libcuda.so.1")]
    run(SHIPPED, prefix=prefix, env={"LD_LIBRARY_PATH": ""}).expect(
        "setup", "driver_off_path", "/usr/local/nvidia/lib64"
    )


def test_uvm_that_is_absent_or_made_by_us(sim, tmp_path):
    host = fake_files(tmp_path, {"dev/nvidiactl": "", "proc/driver/nvidia/version": "NVRM 580.1.2"})
    sim(faults="error:cuInit=999", env=host).expect("setup", "uvm_missing", "/dev/nvidia-uvm is absent")
    assert "at boot" in sim(*QUICK, faults="host:makes_uvm", env=host).expect("warn", "uvm_missing")["remedy"]
    sim(*QUICK, env=host).expect("pass")


def test_no_device_files_fail_nothing_where_cuda_works(sim, tmp_path):
    sim(*QUICK, env=fake_files(tmp_path, {})).expect("pass")


@pytest.fixture
def public():
    """The simulator in a folder that every user can read."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        shutil.copy(SIM, folder)
        shutil.copytree(
            ROOT / "build/sim", folder / "sim", symlinks=True, ignore=shutil.ignore_patterns("worker*")
        )
        yield folder


@pytest.mark.parametrize("names", [["nvidiactl"], ["nvidia-uvm"], ["nvidia0", "nvidia1"]])
def test_a_device_whose_mode_denies_us(public, names):
    host = fake_files(public, DEVICES)
    for name in DEVICES:
        (public / name).chmod(0o660 if name[4:] in names else 0o666)
    result = run(public / SIM.name, prefix=as_nobody(), env=host | {"SIM_FAULTS": "error:cuInit=100"})
    result.expect("setup", "device_denied", f"the mode of /dev/{names[0]}, 660", "user 65534")


def test_another_jobs_device_matters_only_if_a_gpu_is_missed(public):
    host = fake_files(public, DEVICES)
    for name in DEVICES:
        (public / name).chmod(0o600 if name == "dev/nvidia1" else 0o666)
    run(public / SIM.name, prefix=as_nobody(), env=host).expect("pass")
    result = run(public / SIM.name, "--expect-gpus", 2, prefix=as_nobody(), env=host)
    result.expect("setup", "device_denied", "/dev/nvidia1")


def test_a_device_that_the_cgroup_denies(tmp_path):
    env = fake_files(tmp_path, {}) | {"SIM_FAULTS": "error:cuInit=100"}
    with own_cgroup("devices", {"devices.deny": "c 195:* rw"}) as prefix:
        os.mknod(tmp_path / "dev/nvidiactl", stat.S_IFCHR | 0o666, os.makedev(195, 255))
        run(SIM, prefix=prefix, env=env).expect(
            "setup", "device_denied", "device cgroup denies /dev/nvidiactl"
        )


def test_no_shared_memory(sim, tmp_path):
    (tmp_path / "dev").mkdir()
    result = sim(gpus=3, env={"SIM_ROOT": tmp_path}).expect("setup", "shm_missing", "/dev/shm", "--shm-size")
    assert (
        len(result["findings"]) == 1
        and result.blamed("gpu") == set()
        and result["checks"]["memory"] == "pass"
    )


@pytest.mark.parametrize(
    ("size", "gpus", "verdict"),
    [("64m", 2, ("warn", "shm_small", "64 MiB", "--shm-size")), ("64m", 1, ("pass",)), ("1g", 2, ("pass",))],
)
def test_dockers_small_shared_memory(tmp_path, size, gpus, verdict):
    env = fake_files(tmp_path, {}) | {"SIM_GPUS": gpus}
    prefix = [
        *unshare("--mount"),
        *after_shell(f'mount -t tmpfs -o size={size} none "$1"', tmp_path / "dev/shm"),
    ]
    run(SIM, *QUICK, prefix=prefix, env=env).expect(*verdict)
    if verdict[0] == "warn":
        bus_error = {"SIM_FAULTS": "crash:ncclCommInitRank", "SIM_SIGNAL": signal.SIGBUS.value}
        run(SIM, *QUICK, prefix=prefix, env=env | bus_error).expect("setup", "shm_small", "is full")


def cgroup_files(limit, used_mib=0):
    return {
        "proc/self/cgroup": "0::/pod/container\n",
        "sys/fs/cgroup/pod/container/memory.max": "max\n",
        "sys/fs/cgroup/pod/memory.max": f"{limit}\n",
        "sys/fs/cgroup/pod/memory.stat": f"anon {used_mib << 20}\nfile {8 << 30}\n",
    }


def test_a_memory_limit_is_looked_at_before_the_workers_start(sim, tmp_path):
    host = fake_files(tmp_path, cgroup_files(512 << 20))
    sim(faults="crash:cuInit", env=host).expect("setup", "host_memory", "limit is 512 MiB", "needs 768 MiB")
    sim(*QUICK, "--tolerate", "host_memory", env=host).expect("warn", "host_memory")
    fake_files(tmp_path, cgroup_files(4 << 30, used_mib=1024))
    result = sim(gpus=8, faults="crash:cuDevicePrimaryCtxRetain", env=host)
    assert (
        len(result.expect("setup", "host_memory", "1024 are in use", "8 GPUs need 768 MiB each")["findings"])
        == 1
    )
    sim(*QUICK, "--gpus", "0,1,2,3", gpus=8, env=host).expect("pass")


@pytest.mark.sanitized
@pytest.mark.parametrize("limit", ["max", "", "0", "-1", "12 MB", "\udcff\0", "1" * 100000], ids=range(7))
def test_a_limit_that_is_garbled_is_unknown(sim, tmp_path, limit):
    sim(*QUICK, env=fake_files(tmp_path, cgroup_files(limit))).expect("pass")


def test_a_real_memory_limit():
    with own_cgroup("memory", {"memory.limit_in_bytes": 200 << 20}) as prefix:
        run(SHIPPED, prefix=prefix).expect("setup", "host_memory", "limit is 200 MiB")


def test_a_worker_that_is_killed_at_a_real_limit(tmp_path):
    """A simulated GPU's memory is the host's, so filling it passes the limit."""
    for name in ("proc", "sys"):
        (tmp_path / name).symlink_to(f"/{name}")
    env = fake_files(tmp_path, {}) | {"SIM_MEMORY_MIB": 2048}
    with own_cgroup("memory", {"memory.limit_in_bytes": 800 << 20, "memory.swappiness": 0}) as prefix:
        result = run(SIM, "--only", "memory", prefix=prefix, env=env)
    result.expect("setup", "host_memory", "killed the worker", "limit is 800 MiB")


@pytest.mark.slow
def test_a_short_seeded_fuzz_of_the_parsers(tmp_path):
    seeds = [
        "4,9,1,-;NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 94, pid=1",
        "3,9,1,-;NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
        "0::/a\n4:cpu,memory:/b\nanon 5\n",
        "0-3,8\n",
        "NVRM version: 580.65.06 x",
        "1\n4:4\ngpu[01-04,07],x3\n77",
        "3,9,1,-;nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 62",
        "3,9,1,-;nvidia: probe of 0000:14:00.0 failed with error -1",
        "3,9,1,-;pcieport 0000:00:03.0: AER: Corrected error received: 0000:14:00.0",
        "NCCL_ALGO=Tree\r\nNCCL_IB_GID_INDEX=3\nibv_modify_qp",
        "4: ACTIVE\n",
        "2.5 Gb/sec (1X SDR)\n",
        "=mlx5_1:1,mlx5_2",
        "rack=a,b, row='2'",
    ]
    for number, seed in enumerate(seeds):
        (tmp_path / str(number)).write_text(f"\1{seed}")
    (tmp_path / "gpus").write_text("\0all,0-3 /dev/nvidia2,GPU-12345678,3b:00.0")
    command = [ROOT / "build/fuzz/host", "-seed=1", "-runs=100000", "-max_len=600", tmp_path]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Done 100000 runs" in done.stderr, done.stderr[-3000:]
