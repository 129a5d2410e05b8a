"""--libs auto: from a command, through shells and environments, to the libraries that it would load."""

import os
import shutil

import pytest
from images import FILES, check, expect, gcc, job


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def python(prefix):
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/python3").symlink_to(shutil.copy(shutil.which("true"), prefix / "bin/python3.12"))
    return prefix / "bin/python3"


def venv(prefix, base, shares="false"):
    script(prefix / "pyvenv.cfg", f"home = {base.parent}\ninclude-system-site-packages = {shares}\n")
    (prefix / "bin").mkdir()
    (prefix / "bin/python3").symlink_to(base)
    return prefix / "bin/python3"


def wheel(site, good, folder="nvidia/nccl/lib"):
    return shutil.copytree(good, site / folder, ignore=shutil.ignore_patterns("libcu*"))


@pytest.fixture(scope="session")
def torch(tmp_path_factory, good):
    """As PyTorch 2.11's wheel is: an RPATH into pip's folders, which comes before LD_LIBRARY_PATH."""
    root = tmp_path_factory.mktemp("torch")
    venv(root / "my env", python(root / "usr"))
    site = root / "my env/lib/python3.12/site-packages"
    wheel(site, good)
    shutil.copytree(good, site / "nvidia/cu13/lib", ignore=shutil.ignore_patterns("libnccl*"))
    rpath = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../../nvidia/nccl/lib:$ORIGIN/../../nvidia/cu13/lib"
    gcc(site / "torch/lib/libtorch_cuda.so", "-shared", rpath, *good.iterdir(), source="int x;")
    interpreter = root / "my env/bin/python3"
    script(root / "bin/wrapper", f'#!/bin/sh\nexport A=1\nexec "{interpreter}" "$@"\n')
    script(root / "bin/entrypoint", '#!/usr/bin/env bash\n# exec true; or python\necho hello\nexec "$@"\n')
    script(root / "my env/bin/activate", "")
    script(root / "bin/long", f"#!/bin/sh\n'''exec' \"{interpreter}\" \"$0\" \"$@\"\n' '''\nimport torch\n")
    script(root / "bin/train.py", "#!/usr/bin/env -S python3 -u\nimport torch\n")
    script(root / "bin/torchrun", f"#!{root}/link/bin/python3\nimport torch\n")
    (root / "link").symlink_to("my env")
    return root, site


@pytest.mark.parametrize(
    "command",
    [
        ["python3", "-c", "import torch"],
        ["env", "-u", "A", "B=1", "python3"],
        ["bash", "-ec", "exec python3 train.py"],
        ["bash", "-euo", "pipefail", "-c", "cd /tmp && python3 train.py 2>&1 | tee log; echo done"],
        ["sh", "-c", "set -e\nexec >log\npython3 train.py"],
        ["timeout", "-s", "KILL", "5", "nice", "-n", "1", "python3"],
        ["entrypoint", "torchrun", "train.py"],
        ["sh", "-c", 'exec "$@"', "-", "python3"],
        *([name] for name in ("wrapper", "long", "train.py", "torchrun")),
    ],
    ids=" ".join,
)
def test_pytorchs_own_copies_win(tmp_path, torch, old, command, program):
    root, site = torch
    path = f"{root}/bin:{root}/my env/bin:{os.environ['PATH']}"
    found = expect(check(tmp_path, "auto", *command, program=program, PATH=path, LD_LIBRARY_PATH=old), "pass")
    assert found == dict.fromkeys(FILES, site / "nvidia/cu13/lib") | {"nccl": site / "nvidia/nccl/lib"}


@pytest.mark.parametrize(
    "line",
    [
        "cd '{0}' && bin/python3 train.py",
        ". '{0}/bin/activate'; python3 train.py",
        "export PATH='{0}/bin'; python3 train.py",
    ],
)
def test_what_a_shell_prepares_is_followed(tmp_path, torch, line):
    root, site = torch
    found = expect(check(tmp_path, "auto", "sh", "-c", line.format(root / "my env")), "pass")
    assert found["nccl"] == site / "nvidia/nccl/lib"


def conda_env(prefix, good, with_torch=True):
    """As conda-forge's PyTorch 2.10 is: only the interpreter's RPATH leads from the linked module to lib."""
    shutil.copytree(good, prefix / "lib")
    (prefix / "conda-meta").mkdir()
    job(prefix / "bin/python3.12", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib")
    (prefix / "bin/python3").symlink_to("python3.12")
    folder = prefix / "lib/python3.12/site-packages/torch/lib"
    folder.mkdir(parents=True)
    if with_torch:
        flags = ["-shared", "-Wl,--disable-new-dtags,-rpath,$ORIGIN", *good.iterdir()]
        gcc(prefix / "lib/libtorch_cuda.so", *flags, source="void f() { ncclCommRegister(); }")
        (folder / "libtorch_cuda.so").symlink_to("../../../../libtorch_cuda.so")
    return prefix / "bin/python3"


@pytest.mark.parametrize("name", ["ml", "my env", "a:b"])
@pytest.mark.parametrize("with_torch", [True, False])
def test_condas_own_copies_win(tmp_path, good, old, name, with_torch):
    interpreter = conda_env(tmp_path / name, good, with_torch)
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


def test_what_conda_lacks_comes_from_the_loader(tmp_path, good, old):
    interpreter = conda_env(tmp_path / "ml", old, with_torch=False)
    found = expect(check(tmp_path, "auto", interpreter, LD_LIBRARY_PATH=good), "pass")
    assert found == dict.fromkeys(FILES, good) | {"nccl": tmp_path / "ml/lib"}


def test_pythons_folders_come_in_its_own_order(tmp_path, good):
    base = python(tmp_path / "usr")
    interpreter = venv(tmp_path / "venv", base, shares="true")
    own = tmp_path / "venv/lib/python3.12/site-packages"
    script(own / "more.pth", "# a comment\nimport os\n../../../more\n")
    wheel(tmp_path / ".local/lib/python3.11/site-packages", good)
    for site in ("usr/lib/python3/dist-packages", "usr/local/lib/python3.12/dist-packages",
                 ".local/lib/python3.12/site-packages", "venv/more", own, "path"):  # fmt: skip
        newest = wheel(tmp_path / site, good)
        report = check(tmp_path, "auto", interpreter, PYTHONPATH=tmp_path / "path")
        assert expect(report, "pass") == {"nccl": newest}
    report = check(tmp_path, "auto", venv(tmp_path / "closed", base), LD_LIBRARY_PATH=good)
    assert expect(report, "pass") == dict.fromkeys(FILES, good)


def test_a_script_that_runs_itself_ends_the_search(tmp_path, good):
    loop = script(tmp_path / "loop", f"#!/bin/sh\nexec {tmp_path}/loop\n")
    report = check(tmp_path, "auto", loop, LD_LIBRARY_PATH=good, FAKE_FAULT="short_fill")
    assert expect(report, "setup", "library_broken") == dict.fromkeys(FILES, good)


# As pyenv 2.6 writes it.
SHIM = """#!/usr/bin/env bash
set -e
[ -n "$PYENV_DEBUG" ] && set -x

program="${0##*/}"

export PYENV_ROOT="ROOT"
exec "ROOT/libexec/pyenv" exec "$program" "$@"
"""
ENVIRONMENTS = [
    "conda", "conda/envs/ml", ".conda/envs/mine", "far/away", "work/.venv", "work/other", "plain/.venv",
    "active", "usr", *(f"pyenv/versions/{name}" for name in ("3.11.7", "3.12.2", "3.12.10", "3.12.11t")),
]  # fmt: skip


@pytest.fixture(scope="session")
def managed(tmp_path_factory, good):
    home = tmp_path_factory.mktemp("managed")
    for name in ENVIRONMENTS:
        python(home / name)
        wheel(home / name / "lib/python3.12/site-packages", good)
    for name in ("conda/condabin/conda", "conda/bin/activate", "tools/bin/uv", "tools/bin/micromamba",
                 "pyenv/libexec/pyenv", "active/bin/activate"):  # fmt: skip
        script(home / name, "#!/bin/sh\n")
    for name in ("conda/etc/profile.d/conda.sh", "work/uv.lock", "work/member/pyproject.toml",
                 "work/train.py", "plain/.venv/pyvenv.cfg", "plain/below/x", "pinned/below/x"):  # fmt: skip
        script(home / name, "")
    script(home / ".conda/environments.txt", f"{home}/conda\n{home}/far/away\n")
    script(
        home / "pyenv/shims/python3",
        SHIM.replace("ROOT/", f"{home}/pyenv/").replace('"ROOT"', f'"{home}/pyenv"'),
    )
    script(home / "tools/bin/entrypoint", '#!/bin/sh\nexec uv run \\\n    --frozen "$@"\n')
    script(home / "pyenv/version", "3.11.7\n")
    script(home / "pinned/.python-version", "# ours\r\n2.7.18\r\n3.12.2\r\n")
    return home


@pytest.mark.parametrize(
    ("line", "environment"),
    [
        ("conda/condabin/conda run --no-capture-output -n ml python3 x.py -n 3", "conda/envs/ml"),
        ("conda/condabin/conda run python3", "conda"),
        ("CONDA_PREFIX=active conda/condabin/conda run python3", "active"),
        ("conda/condabin/conda run -p far/away --cwd work python3", "far/away"),
        ("micromamba -r conda run --name=ml timeout 9 python3", "conda/envs/ml"),
        ("MAMBA_ROOT_PREFIX=conda micromamba run -n base python3", "conda"),
        ("micromamba run -n mine python3", ".conda/envs/mine"),
        ("micromamba activate away; exec python3", "far/away"),
        (". conda/etc/profile.d/conda.sh && conda activate ml && python3", "conda/envs/ml"),
        ("source conda/bin/activate ml; python3", "conda/envs/ml"),
        ("source conda/bin/activate; python3", "conda"),
        (". active/bin/activate >/dev/null; python3", "active"),
        ("uv run work/train.py", "work/.venv"),
        ("cd work/member; uv run --frozen --group test -m train --project x", "work/.venv"),
        ("uv --directory work run -- train.py", "work/.venv"),
        ("UV_PROJECT_ENVIRONMENT=other uv run --project work/member python3", "work/other"),
        ("VIRTUAL_ENV=active uv run --project work python3", "work/.venv"),
        ("VIRTUAL_ENV=active uv run --project work --active python3", "active"),
        ("cd plain/below; uv run python3", "plain/.venv"),
        ("UV_PROJECT_ENVIRONMENT=other uv --directory work run /bin/sh -c python3", "work/other"),
        ("MAMBA_ROOT_PREFIX=active conda/condabin/conda run -n base python3", "conda"),
        ('eval "$(conda/condabin/conda shell.bash hook)"; conda activate ml; python3', "conda/envs/ml"),
        ("if true; then . conda/etc/profile.d/conda.sh; conda activate ml; fi; python3", "conda/envs/ml"),
        ("micromamba activate mine; python3; micromamba activate away", ".conda/envs/mine"),
        ("cd work; uv run python3; cd ..", "work/.venv"),
        ("cd /; source ~/active/bin/activate; python3", "active"),
        ('export PATH="${HOME}/active/bin:$PATH"; exec python3', "active"),
        ("PATH=~/active/bin:$PATH; exec python3", "active"),
        ("export PYTHONPATH=far/away/lib/python3.12/site-packages:$PYTHONPATH; python3", "far/away"),
        ('micromamba run -a "" -n mine python3', ".conda/envs/mine"),
        ("exec $HOME/far/away/bin/python3", "far/away"),
        ("cd work; ../tools/bin/entrypoint train.py", "work/.venv"),
        ("srun -J mamba active/bin/python3", "active"),
        ("active/bin/python3 activate_model.py", "active"),
        ("python3 train.py", "pyenv/versions/3.11.7"),
        ("cd pinned/below; python3", "pyenv/versions/3.12.2"),
        ("cd pinned; PYENV_VERSION=3.12 python3", "pyenv/versions/3.12.10"),
        ("PYENV_VERSION=system:3.11.7 python3", "usr"),
        ("pyenv/libexec/pyenv exec python3", "pyenv/versions/3.11.7"),
    ],
)
def test_the_environment_that_a_manager_would_choose(tmp_path, managed, line, environment, program):
    """The rules are those seen of conda 26.7, micromamba 2.9, uv 0.13 and pyenv 2.6."""
    path = f"{managed}/tools/bin:{managed}/pyenv/shims:{managed}/usr/bin:/usr/bin:/bin"
    unset = dict.fromkeys(
        ["PYENV_ROOT", "PYENV_VERSION", "PYENV_DIR", "CONDA_PREFIX", "MAMBA_ROOT_PREFIX", "VIRTUAL_ENV"], ""
    )
    command = ["sh", "-c", f"cd {managed}; {line}"]
    report = check(tmp_path, "auto", *command, program=program, PATH=path, HOME=managed, **unset)
    assert expect(report, "pass") == {
        "nccl": managed / environment / "lib/python3.12/site-packages/nvidia/nccl/lib"
    }
