"""./build.sh package, and the oldest glibc that the file runs on."""

import gzip
import re
import subprocess

import pytest
from harness import ROOT, SHIPPED, run
from staging import FAKE_DRIVER, unshare


def test_the_deb_installs_and_runs_outside_the_checkout(tmp_path):
    subprocess.run([ROOT / "build.sh", "package"], check=True)
    folder = ROOT / "build/package"
    sums = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=folder, text=True)
    assert sums.count(": OK") == 2
    (deb,), (tarball,) = folder.glob("*.deb"), folder.glob("*.tar.gz")
    assert "sm_90" in subprocess.check_output(["dpkg-deb", "--field", deb, "Description"], text=True)
    (tmp_path / "var/lib/dpkg").mkdir(parents=True)
    dpkg = ["dpkg", f"--root={tmp_path}", "--force-not-root", "--force-script-chrootless", "--log=/dev/null"]
    subprocess.run([*dpkg, "--install", deb], check=True)
    usr = tmp_path / "usr"
    failing = FAKE_DRIVER | {"SIM_FAULTS": "error:cuInit=100"}
    run(usr / "bin/selftest", env=failing, cwd="/").expect("setup", "no_gpu")
    assert b"\\-\\-budget" in gzip.decompress((usr / "share/man/man1/selftest.1.gz").read_bytes())
    assert "ExecStart=/usr/bin/selftest\n" in (usr / "lib/systemd/system/selftest.service").read_text()
    installed = {str(path.relative_to(usr)) for path in usr.rglob("*") if path.is_file()}
    extras = ["docs/schema.json", "BUILD", "licences/cuda", "licences/nccl", "licences/glibc"]
    assert {f"share/doc/selftest/{name}" for name in extras} <= installed
    listed = subprocess.check_output(["tar", "-tf", tarball], text=True).split()
    assert {name.partition("/")[2] for name in listed if not name.endswith("/")} == installed
    assert not any(
        "/usr/local/bin" in path.read_text() for path in (usr / "share/doc/selftest/docs/examples").iterdir()
    )
    gate = tmp_path / "etc/systemd/system/kubelet.service.requires/selftest.service"
    subprocess.run(["systemctl", f"--root={tmp_path}", "enable", "selftest.service"], check=True)
    assert gate.is_symlink()
    subprocess.run([*dpkg, "--remove", "selftest"], check=True)
    assert not gate.is_symlink() and not (usr / "bin/selftest").exists()


def test_the_pinned_build_runs_on_glibc_2_28():
    if "--sysroot" not in (ROOT / "build/toolkit.mk").read_text():
        pytest.skip("an installed toolkit links against this machine's glibc")
    needed = re.search(r"glibc 2\.(\d+)", subprocess.check_output([SHIPPED, "--version"], text=True))[1]
    assert int(needed) <= 28
    old_root = ROOT / "build/toolkit/cuda/x86_64-conda-linux-gnu/sysroot"
    script = """mount -t tmpfs none "$0/usr/include" && touch "$0/usr/include/s" &&
        mount --bind "$1" "$0/usr/include/s" && exec chroot "$0" /usr/include/s"""
    result = run(SHIPPED, prefix=[*unshare("--mount"), "sh", "-c", script, old_root])
    result.expect("setup", "no_driver", "libcuda.so.1")
