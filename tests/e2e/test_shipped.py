"""The shipped file on a machine without a GPU."""

import os
import re
import shutil
import subprocess

import pytest
from harness import ROOT, SHIPPED, SIM, SLACK_S, run, toolkit
from staging import FAKE_DRIVER, unshare

FAILING_INIT = FAKE_DRIVER | {"SIM_FAULTS": "error:cuInit=100"}
LOADER = {"x86_64": "ld-linux-x86-64.so.2", "aarch64": "ld-linux-aarch64.so.1"}[os.uname().machine]


def place(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
    return target


def test_it_is_static():
    assert "statically linked" in subprocess.check_output(["file", SHIPPED], text=True)
    ldd = subprocess.run(["ldd", SHIPPED], capture_output=True, text=True, check=False)
    assert "not a dynamic executable" in ldd.stdout + ldd.stderr


def test_the_real_libraries_are_inside_and_the_simulator_is_not():
    symbols = subprocess.check_output(["nm", ROOT / "build/worker"], text=True)
    assert re.search(r" [TtW] ncclAllReduce$", symbols, re.M) and re.search(
        r" [TtW] cublasLtMatmul$", symbols, re.M
    )
    assert not re.search(r" sim_", symbols)
    headers = subprocess.check_output(["objdump", "-p", ROOT / "build/worker"], text=True)
    assert not re.search("RPATH|RUNPATH", headers)
    for library in re.findall(r"NEEDED\s+(\S+)", headers):
        assert library == LOADER or re.match(r"lib(c|m|dl|rt|pthread)\.so", library)


def test_version_names_what_is_built_in():
    text = subprocess.check_output([SHIPPED, "--version"], text=True)
    for pattern in (
        r"^CUDA 1[23]\.\d+$",
        r"^NCCL 2\.\d+\.\d+$",
        r"^cuBLASLt \d+\.\d+\.\d+$",
        r"glibc 2\.\d+",
    ):
        assert re.search(pattern, text, re.M)
    for title, name in [("architectures", "ARCHITECTURES"), ("NCCL architectures", "NCCL_ARCHITECTURES")]:
        assert re.findall(r"sm_(\d+)", re.search(f"^{title} .+", text, re.M)[0]) == toolkit(name).split()


@pytest.mark.slow
def test_it_survives_strip_renaming_and_a_symlink(tmp_path):
    subprocess.run(["strip", "-o", tmp_path / "stripped", SHIPPED], check=True)
    (tmp_path / "link").symlink_to("stripped")
    run("./link", env=FAILING_INIT, cwd=tmp_path).expect("setup", "no_gpu")
    (tmp_path / "stripped").unlink()


def test_it_needs_no_proc():
    hide = [*unshare("--mount"), "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "-"]
    run(SIM, prefix=hide, env=FAKE_DRIVER).expect("pass")
    run(SHIPPED, prefix=hide, env=FAILING_INIT).expect("setup", "no_gpu")


def test_an_empty_root_has_no_glibc(tmp_path):
    place(SHIPPED, tmp_path / "selftest")
    result = run("/selftest", prefix=unshare("--root", tmp_path))
    result.expect("setup", "no_glibc", LOADER, "glibc 2.")
    (tmp_path / "selftest").unlink()


def test_an_old_glibc_is_named(tmp_path):
    (tmp_path / "versions").write_text("GLIBC_2.2.5 { global: *; };")
    flags = ["-shared", "-nostdlib", "-Wl,-soname,libc.so.6", f"-Wl,--version-script={tmp_path}/versions"]
    subprocess.run(["gcc", *flags, "-xc", "-", "-o", tmp_path / "libc.so.6"], input=b"int old;", check=True)
    run(SHIPPED, env={"LD_LIBRARY_PATH": tmp_path}).expect(
        "setup", "no_glibc", "or later is needed", "GLIBC_2."
    )


def test_no_driver():
    if "libcuda.so.1" in subprocess.check_output(["/sbin/ldconfig", "-p"], text=True):
        pytest.skip("this machine has a driver")
    result = run(SHIPPED, env={"LD_LIBRARY_PATH": ""}).expect("setup", "no_driver", "libcuda.so.1", "PCI bus")
    assert result["checks"]["driver"] == "fail" and result["checks"]["gemm"] == "not_run"


@pytest.mark.parametrize(
    ("source", "detail"), [(b"int cuInit(void) { return 0; }", "lacks cu"), (None, "libcuda")]
)
def test_a_library_that_is_no_driver(tmp_path, source, detail):
    if source is None:
        (tmp_path / "libcuda.so.1").write_bytes(b"\x7fELF truncated")
    else:
        subprocess.run(
            ["gcc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1"], input=source, check=True
        )
    run(SHIPPED, env={"LD_LIBRARY_PATH": tmp_path}).expect("setup", "no_driver", detail)


def test_the_toolkits_stub(tmp_path):
    stub = (ROOT / toolkit("CUDA_LIB") / "stubs/libcuda.so").resolve()
    (tmp_path / "libcuda.so.1").symlink_to(stub)
    run(SHIPPED, env={"LD_LIBRARY_PATH": tmp_path}).expect("setup", "stub_driver", str(stub))


@pytest.mark.slow
def test_a_real_driver_library_without_its_kernel_module():
    if os.path.exists("/proc/driver/nvidia"):
        pytest.skip("this machine has the kernel module")
    library = next((ROOT / "build/libcuda1").rglob("libcuda.so.1"), None)
    if library is None:
        pytest.skip("Debian's driver library could not be fetched")
    # As the real root, the library would create /dev/nvidiactl on this machine.
    result = run(SHIPPED, env={"LD_LIBRARY_PATH": library.parent}, prefix=unshare())
    if toolkit("CUDA_RELEASE").startswith("12"):
        result.expect("setup", "no_gpu", "CUDA_ERROR_NO_DEVICE", "PCI bus")
    else:
        result.expect("setup", "driver_too_old", "550.")


@pytest.mark.alone
@pytest.mark.parametrize(
    ("fault", "status", "reason", "detail"),
    [
        ("hang:cuInit", "hang", "call_stuck", "cuInit"),
        ("crash:cuInit", "fault", "worker_died", "signal 11"),
        pytest.param("exit:cuInit", "fault", "worker_died", "code 0", marks=pytest.mark.slow),
        ("error:cuInit=999", "setup", "driver_error", "cuInit returned 999"),
    ],
)
def test_a_driver_that_misbehaves(fault, status, reason, detail):
    result = run(SHIPPED, "--budget", 4, env=FAKE_DRIVER | {"SIM_FAULTS": fault})
    assert result.expect(status, reason, detail).seconds < 4 + SLACK_S
