"""One code has several causes, and each gets its own remedy."""

import subprocess

import pytest
from harness import SIM, run
from staging import fake_files, gpu_host, pci

pytestmark = pytest.mark.usefixtures("small_gpus")

HMM = "sys/module/nvidia_uvm/parameters/uvm_disable_hmm"
INFORMATION = "proc/driver/nvidia/gpus/{}/information".format
B200 = {INFORMATION(pci(0)): "Model: \t\t NVIDIA B200\n"}
REFUSED = "error:cuDevicePrimaryCtxRetain=46"


@pytest.mark.parametrize(
    ("faults", "files", "verdict", "remedy"),
    [
        ("error:cuInit=3", {HMM: "N\n"}, ("setup", "driver_error", "likely"), "uvm_disable_hmm=1"),
        ("error:cuInit=3", {HMM: "Y\n"}, ("setup", "driver_error"), "check /dev/nvidia*"),
        ("error:cuInit=999", {HMM: "N\n"}, ("setup", "driver_error"), "reload the nvidia-uvm"),
        ("error:cuInit=100", {"dev/dxg": ""}, ("setup", "no_gpu", "WSL"), "/usr/lib/wsl/lib"),
        ("gpu:mig gpu:unlisted", {}, ("setup", "no_gpu", "MIG is on"), "nvidia-smi mig -cgi"),
        ("error:cuInit=802", B200, ("setup", "fabric_not_ready"), "nvlsm"),
        ("error:cuInit=802 host:confidential", {}, ("setup", "fabric_not_ready"), "conf-compute"),
        ("error:cuInit=802", {}, ("setup", "fabric_not_ready"), "fabricmanager, in"),
        ("error:cuInit=803", {}, ("setup", "driver_mismatch"), "matches the kernel module"),
        ("error:cuInit=804", {}, ("setup", "driver_mismatch", "forward compatibility"), "cuda-compat"),
        ("error:cuInit=805", {}, ("setup", "driver_error", "MPS"), "nvidia-cuda-mps-control"),
        (REFUSED, {}, ("busy", "gpu_occupied"), "needs a reset"),
        (f"{REFUSED} gpu:held=5", {}, ("busy", "gpu_occupied", "4242"), "stop what holds"),
        ("gpu:held=60", {"proc/4242/stat": "4242 (a) Z) S 1"}, ("busy", "gpu_occupied"), "stop what holds"),
        ("gpu:held=60", {"proc/4242/stat": "4242 (job) D 1"}, ("busy", "gpu_occupied"), "cannot be stopped"),
        ("gpu:held=60", {"proc/4242/stat": "4242 (job) Z 1"}, ("busy", "gpu_occupied"), "cannot be stopped"),
        ("gpu:held=60 gpu:unseen", {}, ("busy", "gpu_occupied"), "outside this container"),
        ("sensor:recovery_action=3", {}, ("warn", "reset_needed"), "peer-to-peer"),
        ("sensor:recovery_action=5", {}, ("reboot", "reset_needed"), "nvidia-imex"),
        ("sensor:sram_threshold", {}, ("fault", "ecc_error"), "return the GPU"),
    ],
    ids=range(20),
)
def test_the_remedy_follows_the_cause(sim, tmp_path, faults, files, verdict, remedy):
    budget = "500ms" if "802" in faults else "60s"  # the fabric is waited for
    result = sim("--only", "health", "--budget", budget, faults=faults, env=gpu_host(tmp_path, 1, files))
    assert remedy in result.expect(*verdict)["remedy"]


def test_memory_that_nobody_holds_on_a_coherent_gpu_is_the_page_cache(sim):
    env = {"SIM_MODEL": "NVIDIA GH200 480GB"}
    sim("--only", "health", faults="gpu:held=60 gpu:unseen", env=env).expect("busy", "gpu_occupied", "cache")
    assert "cache" not in sim("--only", "health", faults="gpu:held=60", env=env)["detail"]


def test_mig_slices_are_no_missing_gpus(sim, tmp_path):
    faults = "gpu:mig gpu:unlisted@1 gpu:unlisted@2"
    result = sim("--only", "health", "--expect-gpus", 3, gpus=3, faults=faults, env=gpu_host(tmp_path, 3, {}))
    assert "-mig 0" in result.expect("setup", "mig_enabled")["remedy"]


def test_a_gpu_left_in_mig_with_no_instance_is_not_passed_over(sim):
    node = {"gpus": 2, "faults": "gpu:mig@1 gpu:unlisted@1"}
    sim("--only", "health", **node).expect("warn", "mig_enabled")
    assert (
        len(sim("--only", "health", "--expect-gpus", 2, **node).expect("setup", "mig_enabled")["findings"])
        == 1
    )
    sim("--only", "health", "--gpus", 0, **node).expect("pass")
    sim("--only", "health", env={"CUDA_VISIBLE_DEVICES": 0}, **node).expect("pass")


def test_mig_is_why_there_is_no_second_rank(sim):
    sim("--only", "allreduce", gpus=2, faults="gpu:mig gpu:unlisted@1").expect(
        "incomplete", "not_tested", "MIG"
    )
    assert "MIG" not in sim("--only", "allreduce").expect("incomplete", "not_tested")["detail"]


def test_mig_on_a_board_of_four_takes_links_from_the_others(sim):
    faults = "gpu:mig@3 sensor:fabric=-1 sensor:nvlinks=12"
    result = sim("--only", "health", "--gpus", "0-2", gpus=4, faults=faults).expect(
        "warn", "nvlink_down", "MIG"
    )
    assert "drain" not in result["remedy"]


def test_ecc_is_expected_only_of_data_centre_cards(sim):
    sim("--only", "health", faults="sensor:ecc=-1").expect("warn", "ecc_off")
    sim("--only", "health", faults="sensor:ecc=-1", env={"SIM_MODEL": "NVIDIA GeForce RTX 4090"}).expect(
        "pass"
    )


@pytest.mark.parametrize("source", ["proc", "nvml"])
def test_device_files_count_by_minor_number(sim, tmp_path, source):
    files = {INFORMATION(pci(gpu)): f"Model: \t\t H100\nDevice Minor: \t {2 - gpu}\n" for gpu in range(3)}
    env = fake_files(tmp_path, files if source == "proc" else {})
    faults = "corrupt:gemm" + (" sensor:minor=2@0 sensor:minor=-1@2" if source == "nvml" else "")
    assert sim("--only", "gemm", "--gpus", "/dev/nvidia0", gpus=3, faults=faults, env=env).blamed("gpu") == {
        2
    }
    sim("--only", "health", "--gpus", "/dev/nvidia3", gpus=3, env=env).expect(
        "fault", "gpu_missing", "nvidia3"
    )


PASSED_THROUGH = "sensor:virtualization=1"


@pytest.mark.parametrize(
    ("model", "gpus", "faults", "status"),
    [
        ("NVIDIA H100 80GB HBM3", 8, "sensor:nvlinks=14", "fault"),
        ("NVIDIA H100 80GB HBM3", 4, "sensor:fabric=-1", "pass"),
        ("NVIDIA H100 80GB HBM3", 4, "sensor:fabric=-1 sensor:nvlinks=12", "fault"),
        ("NVIDIA H100 80GB HBM3", 2, "sensor:nvlinks=-1", "fault"),
        ("NVIDIA H100 80GB HBM3", 2, f"{PASSED_THROUGH} sensor:nvlinks=-1", "warn"),
        ("NVIDIA H100 80GB HBM3", 2, f"{PASSED_THROUGH} sensor:fabric=-1 sensor:nvlinks=6", "pass"),
        ("NVIDIA H100 80GB HBM3", 1, "sensor:nvlinks=16", "warn"),
        ("NVIDIA H100 80GB HBM3", 1, f"{PASSED_THROUGH} sensor:nvlinks=-1", "pass"),
        ("NVIDIA A100-SXM4-40GB", 4, "", "pass"),
        ("NVIDIA A100-SXM4-40GB", 4, "sensor:nvlinks=8", "fault"),
        ("NVIDIA A100-SXM4-80GB", 4, f"{PASSED_THROUGH} sensor:nvlinks=6", "pass"),
        ("NVIDIA A100-SXM4-80GB", 4, f"{PASSED_THROUGH} sensor:nvlinks=-1", "warn"),
        ("NVIDIA A100-SXM4-80GB", 4, f"{PASSED_THROUGH} sensor:nvlinks=8", "fault"),
        ("NVIDIA A100-SXM4-80GB", 8, f"{PASSED_THROUGH} sensor:nvlinks=6", "fault"),
        ("NVIDIA H800", 8, "", "pass"),
        ("NVIDIA H200", 8, "sensor:asleep=2", "pass"),
        ("NVIDIA H20", 8, "sensor:asleep", "pass"),
        ("NVIDIA H20", 8, "sensor:asleep sensor:nvlinks=16", "fault"),
        ("Tesla V100-SXM2-32GB", 4, "sensor:nvlinks=4", "pass"),
        ("Tesla V100-SXM2-32GB", 4, "sensor:nvlinks=-1", "warn"),
        ("NVIDIA A100 80GB PCIe", 4, "", "pass"),
        ("NVIDIA H100 NVL", 3, "sensor:nvlinks=12@0 sensor:nvlinks=12@2", "pass"),
    ],
)
def test_nvlinks_are_held_to_the_board(sim, model, gpus, faults, status):
    result = sim("--only", "health", gpus=gpus, faults=faults, env={"SIM_MODEL": model})
    result.expect(status, "ok" if status == "pass" else "nvlink_down")


NCCL_FAILS = "error:ncclCommInitRank={}".format
WARN = "init.cc:1 NCCL WARN {}".format


@pytest.mark.parametrize(
    ("faults", "env", "reason", "remedy"),
    [
        ("crash:chain", {"SIM_WORDS": "std::bad_alloc"}, "host_memory", "memory"),
        ("crash:chain", {"SIM_WORDS": "std::system_error"}, "resource_limit", "ulimit -u"),
        ("no_files:chain error:chain=999", {}, "resource_limit", "ulimit -n"),
        ("no_files:ncclCommInitRank " + NCCL_FAILS(1), {}, "resource_limit", "ulimit -n"),
        ("no_threads:chain error:chain=999", {}, "resource_limit", "ulimit -u"),
        ("error:cuInit=999 sensor:remap_failed", {}, "remap_failed", "vendor"),
        ("error:cuInit=100", {"CUDA_VISIBLE_DEVICES": "3"}, "no_gpu", "CUDA_VISIBLE_DEVICES"),
        (NCCL_FAILS(2), {}, "nccl_setup", "NCCL"),
        (NCCL_FAILS(4), {}, "nccl_setup", "NCCL"),
        (NCCL_FAILS(5) + "?NCCL_ALGO", {"NCCL_ALGO": "Tree"}, "nccl_setup", "setting"),
        (
            NCCL_FAILS(3),
            {"SIM_WORDS": WARN("XML Parse error"), "NCCL_TOPO_FILE": "t"},
            "nccl_setup",
            "setting",
        ),
        (NCCL_FAILS(3), {"SIM_WORDS": WARN("Cuda failure 'named symbol not found'")}, "nccl_setup", "build"),
        (
            NCCL_FAILS(6),
            {"SIM_WORDS": WARN("NET/OFI Unresponsive receiver")},
            "ports_blocked",
            "security group",
        ),
    ],
)
def test_a_cause_outside_the_gpu(sim, tmp_path, faults, env, reason, remedy):
    env = gpu_host(tmp_path, 1, {"dev/nvidia0": ""}) | env
    result = sim("--only", "launch,nccl", faults=faults, env=env, prefix=["prlimit", "--nofile=512"])
    assert result["reason"] == reason and remedy in result["remedy"]


@pytest.mark.parametrize("code", [2, 4])
def test_a_collective_that_the_host_or_a_setting_breaks_on_all_ranks(sim, code):
    result = sim("--only", "nccl", gpus=2, faults=f"error:ncclAllReduce={code}")
    assert result.expect("setup", "nccl_setup").blamed("gpu") == set()


def test_any_failure_of_a_group_under_a_low_limit_on_files(sim):
    result = sim("--only", "nccl", gpus=2, faults=NCCL_FAILS(3), prefix=["prlimit", "--nofile=200"])
    assert "ulimit -n" in result.expect("setup", "resource_limit")["remedy"]


def test_a_file_of_settings_that_never_answers(tmp_path):
    """As when the user database or the home folder is on a server that is down."""
    source = b"int pause(void); void getpwuid(void) { for (;;) pause(); }"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", tmp_path / "hang.so"], input=source, check=True)
    result = run(SIM, "--only", "nccl", "--budget", 6, env={"LD_PRELOAD": tmp_path / "hang.so"})
    assert "NCCL_CONF_FILE" in result.expect("setup", "nccl_setup")["remedy"]
