"""--libs, with small stand-ins for the image's libraries."""

import functools
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, SHIPPED, toolkit
from images import FILES, check, expect, gcc, job, library

# Newer than any that this machine may have installed, which they would shadow.
VERSIONS = {"cudart": "12.90", "cublasLt": "12.90.5", "cublas": "12.90.5", "nccl": "2.91.5"}
PTX, CUBIN, ONLY_THIS_GPU, ONLY_THIS_FAMILY = 1, 2, 1 << 20, 1 << 21


def test_each_path_and_version_is_reported(tmp_path, good, program):
    report = check(tmp_path, good, program=program)
    expect(report, "pass")
    assert report["libraries"] == {n: {"path": str(good / FILES[n]), "version": VERSIONS[n]} for n in FILES}


def test_nothing_is_loaded_without_the_option(tmp_path, sim):
    library(tmp_path, "nccl", "-DON_LOAD=abort()")
    result = sim("--only", "pcie", env={"LD_LIBRARY_PATH": tmp_path}).expect("pass")
    assert result["checks"]["libraries"] == "skip"


def test_folders_as_people_type_them_and_no_nccl(tmp_path, good):
    shutil.copytree(good, tmp_path / "cuda [1]/lib64", ignore=shutil.ignore_patterns("libnccl*"))
    found = expect(check(tmp_path, "~/cuda [1]/, ./cuda [1]/lib64 ,"), "pass")
    assert found == dict.fromkeys(["cudart", "cublasLt", "cublas"], tmp_path / "cuda [1]/lib64")


def test_a_missing_folder_and_an_empty_one(tmp_path, good):
    expect(check(tmp_path, f"{good},/no/such"), "setup", "library_missing", "/no/such", "No such file")
    expect(check(tmp_path, tmp_path), "setup", "library_missing", "holds no libcudart")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_text("<html>404</html>" * 9), "not a 64-bit ELF file"),
        (lambda path: os.truncate(path, 5000), "cut short"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "cannot be read"),
        (lambda path: (path.unlink(), path.symlink_to("gone")), "cannot be read"),
    ],
)
def test_a_file_that_is_no_library(tmp_path, good, spoil, words):
    spoil(Path(shutil.copy(good / FILES["nccl"], tmp_path)))
    expect(check(tmp_path, tmp_path), "setup", "library_broken", "libnccl.so.2 is no library", words)


@pytest.mark.parametrize("deed", ["abort()", "_exit(0)", "for(;;)pause()"])
def test_a_library_that_crashes_or_hangs_when_loaded(tmp_path, deed):
    library(tmp_path, "nccl", f"-DON_LOAD={deed}")
    report = check(tmp_path, tmp_path, options=["--budget", "4s"] if "pause" in deed else [])
    assert expect(report, "setup", "library_broken", "dlopen of libnccl.so.2") == {"nccl": tmp_path}


@pytest.mark.parametrize(
    ("fault", "reason", "words"),
    [
        ("short_fill", "library_broken", "libcudart.so.12 (12.90) gave a wrong answer: value 16383"),
        ("old_driver", "library_mismatch", "cudaMemsetAsync returned 35"),
        ("no_handle", "library_broken", "cublasCreate_v2 returned 1"),
        ("wrong_product", "library_broken", "libcublas.so.12 (12.90.5) gave a wrong answer: value 16383"),
        ("no_kernel", "library_broken", "libnccl.so.2 (2.91.5) gave a wrong answer: value 0"),
        ("newer_nccl", "library_mismatch", "driver version is insufficient"),
    ],
)
def test_work_that_goes_wrong_is_the_librarys_fault(tmp_path, good, fault, reason, words):
    expect(check(tmp_path, good, FAKE_FAULT=fault), "setup", reason, words)


@pytest.mark.parametrize(("code", "state"), [(700, "fail"), (214, "fail"), (2, "skip"), (46, "skip")])
def test_an_error_of_the_driver_is_never_the_gpus(tmp_path, good, code, state):
    report = check(tmp_path, good, SIM_FAULTS=f"error:cuMemcpyHtoDAsync={code}")
    assert report["checks"]["libraries"] == state
    assert report["reason"] == {"fail": "library_broken", "skip": "not_tested"}[state]


def test_only_a_newer_major_version_is_too_new_for_the_driver(tmp_path):
    library(tmp_path, "cudart", version=120900)
    expect(check(tmp_path, tmp_path, SIM_CUDA=12020), "pass")
    library(tmp_path, "cudart", version=130000)
    report = check(tmp_path, tmp_path, SIM_CUDA=12080)
    expect(report, "setup", "library_mismatch", "(13.0) needs a driver for CUDA 13", "offers CUDA 12.8")


def test_missing_symbols(tmp_path, good, old):
    library(tmp_path, "nccl", "-DNO_SEND")
    expect(check(tmp_path, tmp_path), "setup", "library_broken", "lacks the symbol ncclSend")
    library(tmp_path, "nccl", "-DON_LOAD=absent()")
    expect(check(tmp_path, tmp_path), "setup", "library_broken", "undefined symbol: absent")
    program = job(tmp_path / "job", good / FILES["nccl"], source="int main() { ncclCommRegister(); }")
    report = check(tmp_path, "auto", program, LD_LIBRARY_PATH=old)
    expect(report, "setup", "library_broken", f"lacks the symbol ncclCommRegister, which {program} needs")
    report = check(tmp_path, "auto", program, LD_LIBRARY_PATH=f"{old}:{good}")
    expect(report, "setup", "library_mismatch", "ncclCommRegister", f"shadows 2.91.5 in {good}")


def test_a_programs_libraries_are_found_in_the_loaders_order(tmp_path, good, old):
    nccl, shadows = good / FILES["nccl"], f"{old}/libnccl.so.2 (2.88.5) shadows 2.91.5 in {good}"
    rpath = job(tmp_path / "rpath", nccl, f"-Wl,--disable-new-dtags,-rpath,{good}")
    runpath = job(tmp_path / "runpath", nccl, f"-Wl,--enable-new-dtags,-rpath,{good}")
    assert expect(check(tmp_path, "auto", rpath, LD_LIBRARY_PATH=old), "pass") == {"nccl": good}
    expect(check(tmp_path, "auto", runpath, LD_LIBRARY_PATH=old), "warn", "library_mismatch", shadows)
    report = check(tmp_path, "auto", rpath, LD_PRELOAD=old / FILES["nccl"])
    expect(report, "warn", "library_mismatch", shadows)
    expect(check(tmp_path, f"{old},{good}"), "warn", "library_mismatch", shadows)
    expect(check(tmp_path, f"{good},{old}"), "pass")


def test_a_need_of_a_need_and_one_that_is_missing(tmp_path, good):
    middle = gcc(tmp_path / "libmiddle.so", "-shared", good / FILES["cudart"], source="int x;")
    program = job(tmp_path / "job", middle, f"-Wl,-rpath-link,{good}")
    assert expect(check(tmp_path, "auto", program, LD_LIBRARY_PATH=good), "pass") == {"cudart": good}
    absent = gcc(tmp_path / "away/lib.so", "-shared", "-Wl,-soname,libnccl.so.9", source="int x;")
    report = check(tmp_path, "auto", job(tmp_path / "job", absent))
    expect(report, "setup", "library_missing", "needs libnccl.so.9")
    (tmp_path / "libnccl.so.9").write_text("x")
    report = check(tmp_path, "auto", program, LD_LIBRARY_PATH=tmp_path)
    expect(report, "setup", "library_broken", "libnccl.so.9: file too short")


def test_the_program_is_not_run(tmp_path, good):
    source = '__attribute__((constructor)) void f() { creat("ran", 0600); } int main() {}'
    program = job(tmp_path / "job", good / FILES["cudart"], source=source)
    report = check(tmp_path, "auto", program, LD_LIBRARY_PATH=good, FAKE_FAULT="short_fill")
    assert expect(report, "setup", "library_broken") == {"cudart": good}
    assert not (tmp_path / "ran").exists()
    expect(check(tmp_path, "auto", job(program, "-static")), "warn", "command_not_followed", "dynamically")


@pytest.mark.parametrize("deed", ["abort()", "for(;;)pause()"])
def test_a_hidden_copy_that_crashes_or_hangs_does_no_harm(tmp_path, good, deed):
    library(tmp_path, "nccl", f"-DON_LOAD={deed}")
    expect(check(tmp_path, f"{good},{tmp_path}"), "pass")


def fat_binary(*entries):
    body = b"".join(
        struct.pack("<HHIQ12xIQQ16x8x", kind, 0x101, 64, 8, architecture, 0, flags | 0x11)
        for kind, architecture, flags in entries
    )
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def with_code(folder, good, code):
    (folder / "code").write_bytes(code)
    command = [
        "objcopy",
        f"--add-section=.nv_fatbin={folder}/code",
        good / FILES["nccl"],
        folder / FILES["nccl"],
    ]
    subprocess.run(command, check=True)
    return folder


@pytest.mark.parametrize(
    ("entry", "gpu", "status"),
    [
        ((CUBIN, 80, 0), 86, "pass"),
        ((CUBIN, 86, 0), 80, "setup"),
        ((CUBIN, 80, 0), 90, "setup"),
        ((CUBIN, 90, ONLY_THIS_GPU), 90, "pass"),
        ((CUBIN, 80, ONLY_THIS_GPU), 86, "setup"),
        ((CUBIN, 80, ONLY_THIS_FAMILY), 86, "pass"),
        ((PTX, 80, 0), 90, "warn"),
        ((PTX, 90, 0), 80, "setup"),
        ((PTX, 80, ONLY_THIS_FAMILY), 86, "warn"),
        ((PTX, 80, ONLY_THIS_FAMILY), 90, "setup"),
    ],
)
def test_which_code_fits_which_gpu(tmp_path, good, entry, gpu, status):
    code = fat_binary((CUBIN, 70, 0)) + bytes(8) + fat_binary((CUBIN, 120, 0), entry)
    report = check(tmp_path, with_code(tmp_path, good, code), SIM_FAULTS=f"gpu:architecture={gpu}")
    expect(report, status, *([] if status == "pass" else ["library_mismatch", f"this GPU's sm_{gpu}"]))


def test_code_that_cannot_be_read_is_left_to_the_run(tmp_path, good):
    expect(check(tmp_path, with_code(tmp_path, good, fat_binary((CUBIN, 70, 0)) + b"new format" * 4)), "pass")


@pytest.mark.slow
def test_what_nvcc_really_writes(tmp_path, good):
    (tmp_path / "k.cu").write_text("__global__ void k(int *p) { *p = 1; }")
    targets = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90a,code=[sm_90a,compute_90a]"]
    command = [toolkit("NVCC"), "-fatbin", "-Xfatbin=-compress-all", *targets, tmp_path / "k.cu"]
    subprocess.run([*command, "-o", tmp_path / "k"], check=True, cwd=ROOT)
    folder = with_code(tmp_path, good, (tmp_path / "k").read_bytes())
    expect(check(tmp_path, folder), "pass")
    report = check(tmp_path, folder, SIM_FAULTS="gpu:architecture=75")
    expect(report, "setup", "library_mismatch", "sm_80", "sm_90a", "compute_90a")


def test_the_worker_offers_no_symbol_that_a_library_could_bind_to():
    assert subprocess.check_output(["nm", "-D", "--defined-only", SHIPPED.with_name("worker")]) == b""


@pytest.mark.slow
def test_a_short_seeded_fuzz_of_the_reader(tmp_path):
    """The seed is only headers, so that most mutations strike one."""
    code = fat_binary((CUBIN, 70, 0), (PTX, 80, 0)) + bytes(8) + fat_binary((CUBIN, 90, ONLY_THIS_GPU))
    header = struct.pack("<4sB11x2HI3QI6H", b"\x7fELF", 2, 3, 62, 1, 0, 64, 120, 0, 64, 56, 1, 64, 2, 0)
    segment = struct.pack("<2I6Q", 1, 4, 0, 0, 0, 64, 64, 8)
    section = functools.partial(struct.pack, "<I20x2Q24x")
    seed = (
        header + segment + section(0, 248, 16) + section(1, 264, len(code)) + b"\0.nv_fatbin".ljust(16, b"\0")
    )
    (tmp_path / "seed").write_bytes(seed + code)
    command = [ROOT / "build/fuzz/binary", "-seed=1", "-runs=5000", "-timeout=10", tmp_path]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Done 5000 runs" in done.stderr, done.stderr[-3000:]


@pytest.mark.parametrize(("fault", "detail"), [("two_ranks", "ncclGroupEnd"), ("large_messages", "two GPUs")])
def test_the_images_nccl_runs_between_two_gpus(sim, good, fault, detail):
    arguments = ("--only", "libraries", "--libs", good)
    sim(*arguments, gpus=2).expect("pass")
    sim(*arguments, env={"FAKE_FAULT": fault}).expect("pass")
    result = sim(*arguments, gpus=2, env={"FAKE_FAULT": fault})
    assert result.expect("setup", "library_broken", "libnccl", detail).blamed("gpu") == set()
