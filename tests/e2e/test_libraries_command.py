"""--libs auto: from a command, through its Python and the loader, to the libraries that it would load."""

import os
import shutil
import sys
import venv

import pytest
from images import FILES, check, expect, gcc, job


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def environment(prefix):
    """Makes a real virtual environment, and returns its interpreter and its folder of packages."""
    venv.create(prefix, symlinks=True)
    return prefix / "bin/python3", prefix / f"lib/python3.{sys.version_info.minor}/site-packages"


def wheel(site, good, folder="nvidia/nccl/lib"):
    return shutil.copytree(good, site / folder, ignore=shutil.ignore_patterns("libcu*"))


@pytest.fixture(scope="session")
def torch(tmp_path_factory, good):
    """As PyTorch 2.11's wheel is: an RPATH into pip's folders, which comes before LD_LIBRARY_PATH."""
    root = tmp_path_factory.mktemp("torch")
    interpreter, site = environment(root / "my env")
    script(site / "torch/__init__.py", "raise SystemExit('imported')")
    wheel(site, good)
    shutil.copytree(good, site / "nvidia/cu13/lib", ignore=shutil.ignore_patterns("libnccl*"))
    rpath = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../../nvidia/nccl/lib:$ORIGIN/../../nvidia/cu13/lib"
    gcc(site / "torch/lib/libtorch_cuda.so", "-shared", rpath, *good.iterdir(), source="int x;")
    script(root / "bin/wrapper", f'#!/bin/sh\nexec "{interpreter}" "$@"\n')
    script(root / "shims/python3", f'#!/usr/bin/env bash\nexec "{interpreter}" "$@"\n')
    script(root / "bin/loop", f"#!{root}/bin/loop\n")
    script(root / "bin/train.py", "#!/usr/bin/env -S python3 -u\nimport torch\n")
    script(root / "bin/torchrun", f"#!{root}/link/bin/python3\nimport torch\n")
    (root / "link").symlink_to("my env")
    return root, site


@pytest.mark.parametrize(
    "command",
    [
        ["python3", "-c", "import torch"],
        ["python3", "-uWignore", "-X", "dev", "-m", "train", "-S"],
        ["python3", "train.py", "-S"],
        ["train.py"],
        ["torchrun", "-S"],
    ],
    ids=" ".join,
)
def test_pytorchs_own_copies_win(tmp_path, torch, old, command, program):
    root, site = torch
    path = f"{root}/bin:{root}/my env/bin:{os.environ['PATH']}"
    found = expect(check(tmp_path, "auto", *command, program=program, PATH=path, LD_LIBRARY_PATH=old), "pass")
    assert found == dict.fromkeys(FILES, site / "nvidia/cu13/lib") | {"nccl": site / "nvidia/nccl/lib"}


@pytest.mark.parametrize(
    ("command", "why"),
    [
        (["wrapper"], "it is a script"),
        (["loop"], "it is a script"),
        (["{}/shims/python3", "train.py"], "it is a script"),
        (["sh", "-c", "exec python3"], "links to no CUDA library"),
        (["env", "-u", "LD_LIBRARY_PATH", "python3"], "links to no CUDA library"),
        (["python3", "-S"], "neither PyTorch"),
    ],
    ids=str,
)
def test_what_cannot_be_followed_is_neither_vouched_for_nor_failed(tmp_path, torch, good, command, why):
    root, _ = torch
    path = f"{root}/bin:{root}/my env/bin:{os.environ['PATH']}"
    env = {"PATH": path, "LD_LIBRARY_PATH": good, "FAKE_FAULT": "short_fill"}
    report = check(tmp_path, "auto", *(word.format(root) for word in command), **env)
    assert expect(report, "warn", "command_not_followed", why) == {}


def conda_env(prefix, good, with_torch=True):
    """As conda-forge's PyTorch 2.10 is: only the interpreter's RPATH leads from the linked module to lib."""
    shutil.copytree(good, prefix / "lib")
    real, site = environment(prefix.with_name("real"))
    source = f'int main(int n, char **words) {{ words[0] = "{real}"; execv(words[0], words); }}'
    job(prefix / "bin/python3.12", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib", source=source)
    (prefix / "bin/python3").symlink_to("python3.12")
    folder = prefix / "lib/python3.12/site-packages/torch/lib"
    folder.mkdir(parents=True)
    script(site / "conda.pth", f"{folder.parent.parent}\n")
    if with_torch:
        flags = ["-shared", "-Wl,--disable-new-dtags,-rpath,$ORIGIN", *good.iterdir()]
        gcc(prefix / "lib/libtorch_cuda.so", *flags, source="void f() { ncclCommRegister(); }")
        (folder / "libtorch_cuda.so").symlink_to("../../../../libtorch_cuda.so")
    return prefix / "bin/python3"


@pytest.mark.parametrize("name", ["ml", "my env", "a:b"])
def test_condas_own_copies_win(tmp_path, good, old, name):
    interpreter = conda_env(tmp_path / name, good)
    report = check(tmp_path, "auto", interpreter, LD_LIBRARY_PATH=old)
    assert expect(report, "pass") == dict.fromkeys(FILES, tmp_path / name / "lib")


@pytest.mark.parametrize("name", ["ml", "my env"])
def test_what_is_wrong_with_pytorchs_own_library_names_it(tmp_path, good, old, name):
    interpreter, lib = conda_env(tmp_path / name, good), tmp_path / name / "lib"
    shutil.copy(old / FILES["nccl"], lib)
    report = check(tmp_path, "auto", interpreter)
    expect(report, "setup", "library_broken", f"ncclCommRegister, which {lib}/libtorch_cuda.so needs")
    (lib / "libtorch_cuda.so").write_text("x")
    report = check(tmp_path, "auto", interpreter)
    expect(
        report, "setup", "library_broken", lib, "torch/lib/libtorch_cuda.so cannot be loaded: file too short"
    )


def test_a_run_path_of_pytorchs_own_comes_before_condas_copies(tmp_path, good, old):
    interpreter = conda_env(tmp_path / "ml", old, with_torch=False)
    module = tmp_path / "ml/lib/python3.12/site-packages/torch/lib/libtorch_cuda.so"
    gcc(module, "-shared", f"-Wl,--enable-new-dtags,-rpath,{good}", *good.iterdir(), source="int x;")
    assert expect(check(tmp_path, "auto", interpreter), "pass") == dict.fromkeys(FILES, good)


def test_the_interpreter_decides_which_packages_count(tmp_path, good, program):
    interpreter, site = environment(tmp_path / "venv")
    own, other = wheel(site, good), wheel(tmp_path / "path", good)
    beside = wheel(tmp_path / "job", good)
    script(tmp_path / "job/train.py", "")
    script(tmp_path / "glob.py", "open('ran', 'w')")
    for words, folder in (([], other), (["-I"], own), (["-uE", "-m", "x"], own), (["job/train.py"], beside)):
        report = check(tmp_path, "auto", interpreter, *words, program=program, PYTHONPATH=tmp_path / "path")
        assert expect(report, "pass") == {"nccl": folder}
    assert not (tmp_path / "ran").exists()


def test_a_pytorch_without_cuda_hides_one_with_it(tmp_path, good):
    interpreter = conda_env(tmp_path / "ml", good)
    script(tmp_path / "cpu/torch/__init__.py", "")
    report = check(tmp_path, "auto", interpreter, PYTHONPATH=tmp_path / "cpu")
    assert expect(report, "warn", "command_not_followed") == {}


def test_a_python_that_does_not_start(tmp_path, torch):
    report = check(tmp_path, "auto", torch[0] / "my env/bin/python3", PYTHONHOME="/no/such")
    assert expect(report, "warn", "command_not_followed", "did not say") == {}


def test_with_no_command_the_loaders_settings_count(tmp_path, good, old):
    assert expect(check(tmp_path, "auto", LD_LIBRARY_PATH=good), "pass") == dict.fromkeys(FILES, good)
    report = check(tmp_path, "auto", LD_LIBRARY_PATH=good, LD_PRELOAD=old / FILES["nccl"])
    assert expect(report, "warn", "library_mismatch", "shadows")["nccl"] == old
