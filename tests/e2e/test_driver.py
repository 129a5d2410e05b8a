"""Finding the driver and the GPUs, and making sure that they are free."""

import shutil

import pytest
from harness import ROOT, SIM, read_report, run
from staging import fake_host

pytestmark = pytest.mark.usefixtures("small_gpus")

FIRST, SECOND, THIRD = "0000:1a:00.0", "0000:1d:00.0", "0000:20:00.0"


@pytest.mark.parametrize("fault", ["error:cuInit=803", "error:cuInit=804", "error:nvmlInit=18"])
def test_mismatch_names_the_kernel_modules_version(sim, tmp_path, fault):
    host = fake_host(tmp_path, module="580.65.06")
    sim(faults=fault, env=host).expect("setup", "driver_mismatch", "580.65.06", "libcuda.so.1")


def test_mismatch_names_a_compat_copy_and_its_version(tmp_path):
    (tmp_path / "compat").mkdir()
    (tmp_path / "sim").mkdir()
    shutil.copy(SIM, tmp_path)
    shutil.copy(ROOT / "build/sim/libcuda.so.1", tmp_path / "compat/libcuda.so.535.104.05")
    (tmp_path / "sim/libcuda.so.1").symlink_to("../compat/libcuda.so.535.104.05")
    result = run(tmp_path / SIM.name, env={"SIM_FAULTS": "error:cuInit=803"})
    result.expect("setup", "driver_mismatch", "library is 535.104.05", "compat copy")


def test_driver_too_old_gives_both_versions(sim):
    sim(env={"SIM_CUDA": 11080}).expect("setup", "driver_too_old", "CUDA 11.8", "needs CUDA 1")


def test_an_unsupported_gpu_is_named_and_the_others_are_tested(sim, tmp_path):
    result = sim("--report", tmp_path / "r", gpus=2, faults="gpu:architecture=35@1")
    result.expect("setup", "gpu_unsupported", "gpu 1", "architecture 35")
    assert "CUDA_HOME" in result["remedy"]
    assert read_report(tmp_path / "r")["ranks"][0]["checks"]["memory"] == "pass"


@pytest.mark.parametrize(
    ("gpus", "module", "env", "detail"),
    [
        ([], None, {}, "no NVIDIA GPU is on the PCI bus"),
        ([(FIRST, None)], None, {}, "no nvidia module is loaded"),
        ([(FIRST, "nouveau")], None, {}, f"{FIRST} is bound to nouveau"),
        ([(FIRST, "vfio-pci")], "580.1.2", {}, "bound to vfio-pci"),
        ([(FIRST, "nvidia")], "580.1.2", {}, "/dev/nvidiactl is absent"),
        ([(FIRST, "nvidia")], "580.1.2", {"SIM_GPUS": 1, "SIM_FAULTS": "gpu:mig gpu:unlisted"}, "MIG is on"),
        ([(FIRST, "nvidia")], "580.1.2", {"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES is empty"),
    ],
)
def test_no_gpu_says_why(sim, tmp_path, gpus, module, env, detail):
    sim(gpus=0, env=fake_host(tmp_path, gpus, module) | env).expect("setup", "no_gpu", detail)


def test_a_missing_gpu_is_named_by_its_address_and_the_rest_are_tested(sim, tmp_path):
    host = fake_host(tmp_path, [(address, "nvidia") for address in (FIRST, SECOND, THIRD)])
    result = sim("--expect-gpus", 3, gpus=2, env=host).expect("fault", "gpu_missing", "3 GPUs", THIRD)
    assert FIRST not in result["detail"] and result["checks"]["allreduce"] == "pass"
    sim("--expect-gpus", 2, gpus=2, env=host).expect("pass")


@pytest.mark.parametrize("name", ["2", THIRD, "00000000:20:00.0", "20:00", "GPU-03000000", "gpu-03000000-"])
def test_gpus_selects_by_index_address_or_uuid(sim, name):
    result = sim("--gpus", f"0, {name},", "--only", "gemm", gpus=4, faults="corrupt:gemm@1 corrupt:gemm@2")
    assert (result["gpus"], result.blamed("gpu")) == (2, {2})


def test_gpus_keep_nvidia_smis_numbers_when_cuda_hides_some(sim):
    result = sim(gpus=8, faults="corrupt:gemm@5", env={"CUDA_VISIBLE_DEVICES": "6,5"})
    assert (result["gpus"], result.blamed("gpu"), result.blamed("pci")) == (2, {5}, {"0000:29:00.0"})


@pytest.mark.parametrize("arguments", [("--gpus", 1), ("--gpus", "0,1"), ("--expect-gpus", 2)])
def test_a_gpu_that_cuda_visible_devices_hides_is_not_missing(sim, arguments):
    result = sim("--only", "health", *arguments, gpus=2, env={"CUDA_VISIBLE_DEVICES": "0"})
    assert "correct CUDA_VISIBLE_DEVICES" in result.expect("setup", "no_gpu", "lists 1")["remedy"]
    sim("--only", "health", *arguments, env={"CUDA_VISIBLE_DEVICES": "0,1"}).expect("fault", "gpu_missing")


def test_a_named_gpu_that_is_absent(sim):
    sim("--gpus", "7", gpus=2).expect("fault", "gpu_missing", "GPU 7")


def test_an_occupied_gpu_names_its_holder(sim):
    result = sim(gpus=2, faults="gpu:held=50@1", env={"SIM_MEMORY_MIB": 16}).expect(
        "busy", "gpu_occupied", "gpu 1", "8 of 16 MiB", "4242"
    )
    assert "--shared" in result["remedy"]


def test_occupancy_is_found_without_nvml(sim):
    sim("--only", "memory", faults="gpu:held=50 error:nvmlInit=9").expect("busy", "gpu_occupied", "MiB")
    sim("--only", "memory", faults="error:nvmlInit=9").expect("pass")


@pytest.mark.parametrize("code", [2, 46])
def test_a_context_that_cannot_open_for_others(sim, code):
    sim(faults=f"error:cuDevicePrimaryCtxRetain={code}").expect("busy", "gpu_occupied")


def test_a_display_server_is_no_occupant(sim):
    sim(faults="gpu:held=9").expect("pass")


def test_shared_keeps_small_and_judges_no_speed(sim):
    result = sim("--shared", gpus=2, faults="gpu:held=50 speed:gemm=30@1").expect("pass")
    assert result["metrics"]["memory_tested_pct"] < 10


def test_tolerated_occupancy_tests_as_shared_does(sim):
    result = sim("--tolerate", "gpu_occupied", faults="gpu:held=50 speed:gemm=30").expect(
        "warn", "gpu_occupied"
    )
    assert result["checks"]["nccl"] == "pass" and result["metrics"]["memory_tested_pct"] < 10


def test_nccl_is_not_started_without_room(sim):
    result = sim("--shared", "--only", "nccl", faults="gpu:held=95 hang:ncclCommInitRank")
    result.expect("busy", "gpu_out_of_memory", "NCCL needs")


def test_out_of_memory_inside_nccl_is_found_in_its_log(sim):
    result = sim(gpus=3, faults="error:ncclCommInitRank=1@1")
    result.expect("busy", "gpu_out_of_memory", "gpu 1", "CUDA error 2", "MiB free")
    assert result.blamed("gpu") == {1}


@pytest.mark.parametrize(
    ("call", "code", "status", "reason", "name"),
    [
        ("cuMemcpyHtoDAsync", 719, "fault", "cuda_error", "SIM_ERROR_719"),
        ("cuStreamSynchronize", 214, "fault", "ecc_error", "SIM_ERROR_214"),
        ("cuModuleLoadData", 209, "setup", "gpu_unsupported", "SIM_ERROR_209"),
        ("cublasLtMatmul", 13, "suspect", "cublas_suspect", "CUBLAS_STATUS_EXECUTION_FAILED"),
        ("ncclCommInitRank", 3, "fault", "nccl_error", "planted"),
        ("ncclCommInitRank", 5, "setup", "nccl_setup", "planted"),
        ("cuMemHostAlloc", 2, "setup", "host_memory", "SIM_ERROR_2"),
        ("cuMemHostAlloc", 304, "setup", "driver_error", "SIM_ERROR_304"),
        ("cuDevicePrimaryCtxRetain", 805, "setup", "driver_error", "SIM_ERROR_805"),
    ],
)
def test_a_vendor_error_gets_its_call_code_and_name(sim, call, code, status, reason, name):
    result = sim(faults=f"error:{call}={code}").expect(status, reason, f"{call} returned {code}", name)
    assert (result["findings"][0]["call"], result["findings"][0]["code"]) == (call, code)


@pytest.mark.parametrize(
    "cause", [{"env": {"NCCL_SOCKET_IFNAME": "nosuch0"}}, {"faults": "error:ncclCommInitRank=2"}]
)
def test_nccls_settings_are_no_gpus_fault(sim, cause):
    result = sim(gpus=8, **cause).expect("setup", "nccl_setup")
    assert result.blamed("gpu") == set() and len(result["findings"]) == 1


def test_a_gpu_that_cannot_be_listed_does_not_stop_the_others(sim):
    result = sim(gpus=8, faults="error:cuDeviceGetName=999@3").expect("fault", "cuda_error", "device 3")
    assert (result["gpus"], result["checks"]["allreduce"], len(result["findings"])) == (7, "pass", 1)


def test_the_slices_of_one_card_pass_without_a_shared_communicator(sim):
    checks = sim(gpus=3, faults="gpu:mig", env={"SIM_ONE_CARD": 1}).expect("pass")["checks"]
    assert (checks["memory"], checks["nccl"], checks["allreduce"]) == ("pass", "pass", "skip")
