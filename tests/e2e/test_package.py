"""./build.sh package, and the oldest glibc that the file runs on."""

import gzip
import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fleets import Output
from harness import ROOT, SHIPPED, run
from staging import FAKE_DRIVER, unshare


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def check_both_programs(selftest, report, folder):
    failing = FAKE_DRIVER | {"SIM_FAULTS": "error:cuInit=100"}
    run(selftest, "--report", folder / "report.json", env=failing, cwd="/").expect("setup", "no_gpu")
    found = Output("--html", folder / "page.html", folder / "report.json", tool=report, cwd="/")
    assert (found.code, list(found.tables)) == (1, ["Failed: no_gpu"])
    assert "Failed: no_gpu" in (folder / "page.html").read_text()


def check_installed(root):
    """Returns the names of the files."""
    usr = root / "usr"
    check_both_programs(usr / "bin/selftest", usr / "bin/selftest-report", root)
    for name, option in (("selftest", rb"\-\-budget"), ("selftest-report", rb"\-\-baseline")):
        assert option in gzip.decompress((usr / f"share/man/man1/{name}.1.gz").read_bytes())
    completion = output(
        "bash", "-c", '. "$0"; complete -p', usr / "share/bash-completion/completions/selftest"
    )
    assert {"--budget", "--quiet", "--min-nodes"} <= set(re.findall(r"--[a-z-]+", completion))
    assert "exec /usr/bin/selftest'" in (usr / "lib/systemd/system/selftest.service").read_text()
    examples = usr / "share/doc/selftest/docs/examples"
    with_their_own = {path.name for path in examples.iterdir() if "/usr/local/bin" in path.read_text()}
    assert with_their_own == {"Dockerfile", "cloud-init-fetch.yaml"}
    installed = {str(path.relative_to(usr)) for path in usr.rglob("*") if path.is_file()}
    extras = ["docs/schema.json", "CHANGELOG.md", "BUILD", "licences/cuda", "licences/nccl", "licences/glibc"]
    assert {f"share/doc/selftest/{name}" for name in extras} <= installed
    return installed


def enable(root):
    gate = root / "etc/systemd/system/kubelet.service.requires/selftest.service"
    subprocess.run(["systemctl", f"--root={root}", "enable", "selftest.service"], check=True)
    assert gate.is_symlink()
    return gate


def try_tarball(tarball, root):
    (root / "usr").mkdir(parents=True)
    subprocess.run(["tar", "-C", root / "usr", "--strip-components=1", "-xf", tarball], check=True)
    return check_installed(root)


def try_deb(deb, root):
    assert "sm_90" in output("dpkg-deb", "--field", deb, "Description")
    (root / "var/lib/dpkg").mkdir(parents=True)
    dpkg = ["dpkg", f"--root={root}", "--force-not-root", "--force-script-chrootless", "--log=/dev/null"]
    subprocess.run([*dpkg, "--install", deb], check=True)
    installed, gate = check_installed(root), enable(root)
    subprocess.run([*dpkg, "--install", deb], check=True)
    assert gate.is_symlink()
    subprocess.run([*dpkg, "--remove", deb.name.partition("_")[0]], check=True)
    assert not gate.is_symlink() and not (root / "usr").exists()
    return installed


def try_rpm(package, root):
    """The root has no shell, so the script of the removal is run from outside it."""
    assert "sm_90" in output("rpm", "-qp", "--queryformat", "%{DESCRIPTION}", package)
    rpm = [*unshare(), "rpm", "--root", root, "--dbpath", "/var/lib/rpm"]
    subprocess.run([*rpm, "--install", "--nodeps", package], check=True)
    installed, gate = check_installed(root), enable(root)
    name, script = output("rpm", "-qp", "--queryformat", "%{NAME} %{PREUN}", package).split(" ", 1)
    for remaining in (1, 0):
        output("sh", "-c", script, "-", str(remaining), env=os.environ | {"DPKG_ROOT": str(root)})
        assert gate.is_symlink() == bool(remaining)
    subprocess.run([*rpm, "--erase", "--noscripts", name], check=True)
    assert not any(path.is_file() for path in (root / "usr").rglob("*"))
    return installed


def try_bare_file(file, bill):
    run(file, "--only", "driver", env=FAKE_DRIVER, cwd="/").expect("pass")
    subprocess.run([Path(sys.executable).with_name("pyspdxtools"), "--infile", bill], check=True)
    document = json.loads(bill.read_text())
    packages = {package["SPDXID"]: package for package in document["packages"]}
    (own,) = (package for package in packages.values() if package["name"] == file.name)
    assert own["checksums"][0]["checksumValue"] == hashlib.sha256(file.read_bytes()).hexdigest()
    links = (link for link in document["relationships"] if link["spdxElementId"] == own["SPDXID"])
    linked = {(p := packages[link["relatedSpdxElement"]])["name"]: p["versionInfo"] for link in links}
    assert set(linked) == {"NCCL", "cudart", "culibos", "glibc", "libstdc++", "libgcc"}
    assert f"NCCL {linked['NCCL']}\n" in output(file, "--version")


def try_image(archive, scratch):
    """Builds the example on a base that has only `echo`, glibc and the simulator's driver."""
    if os.getuid() != 0:
        pytest.skip("only root can run the image")
    storage = ["--storage-driver=vfs", f"--root={scratch}/store", f"--runroot={scratch}/run"]

    def buildah(*arguments):
        return ["unshare", "--net", "--mount", "buildah", *storage, *arguments]

    base, drivers = scratch / "base", list((ROOT / "build/sim").glob("lib*.so.1"))
    libc = Path(re.search(r"libc\.so\.6 => (\S+)", output("ldd", "/bin/echo"))[1]).parent
    needed = set(re.findall(r"(/\S+) \(0x", output("ldd", "/bin/echo", *drivers)))
    needed |= {f"{libc}/lib{name}" for name in ("dl.so.2", "rt.so.1", "pthread.so.0", "m.so.6")}
    base.mkdir(parents=True)
    subprocess.run(["cp", "--parents", "--dereference", "/bin/echo", *needed, base], check=True)
    subprocess.run(["cp", *drivers, f"{base}{libc}"], check=True)
    (scratch / "Dockerfile").write_text("FROM scratch\nCOPY base /\n")
    build = ["build", "--quiet", "--isolation=chroot"]
    output(*buildah(*build, "--tag=base", scratch))
    settings = [f"--build-arg=SELFTEST=oci-archive:{archive}", "--build-arg=BASE=localhost/base"]
    output(*buildah(*build, *settings, "--tag=guarded", "--file", ROOT / "docs/examples/Dockerfile", base))
    entrypoint = json.loads(output(*buildah("inspect", "guarded")))["OCIv1"]["config"]["Entrypoint"]
    container = output(*buildah("from", "--pull-never", "guarded")).strip()
    for fault, expected in (("", (0, b"job\n")), ("error:cuInit=100", (10, b""))):
        settings = ["--isolation=chroot", "--env=SELFTEST_ONLY=driver", f"--env=SIM_FAULTS={fault}"]
        command = buildah("run", *settings, container, "--", *entrypoint, "/bin/echo", "job")
        done = subprocess.run(command, capture_output=True, check=False)
        assert (done.returncode, done.stdout) == expected, done.stderr


def try_packages(folder, name, scratch):
    version, cpu = output(folder / "../selftest", "--version").split()[1], platform.machine()
    trials = {
        f"{name}-{version}-{cpu}.tar.gz": try_tarball,
        f"{name}_{version}_{output('dpkg', '--print-architecture').strip()}.deb": try_deb,
        f"{name}-{version}-1.{cpu}.rpm": try_rpm,
    }
    sums = output("sha256sum", "--check", "SHA256SUMS", cwd=folder)
    bare = f"{name}-{version}-{cpu}"
    files = [*trials, bare, f"{bare}.spdx.json", f"{bare}.oci.tar"]
    assert set(sums.splitlines()) == {f"{file}: OK" for file in files}
    try_bare_file(Path(shutil.copy(folder / bare, scratch)), folder / f"{bare}.spdx.json")
    tarball, deb, rpm = (trial(folder / file, scratch / trial.__name__) for file, trial in trials.items())
    assert tarball == deb == rpm
    try_image(folder / f"{bare}.oci.tar", scratch / "image")


def package_a_clone(clone, umask):
    subprocess.run(["git", "clone", "--quiet", "--depth=1", ROOT.as_uri(), clone], check=True, umask=umask)
    (clone / "build").mkdir()
    if (ROOT / "build/toolkit").exists():
        (clone / "build/toolkit").symlink_to(ROOT / "build/toolkit")
    subprocess.run([clone / "build.sh", "--arch", "90", "--slim", "package"], check=True, umask=umask)
    return (clone / "build/package/SHA256SUMS").read_text()


@pytest.mark.slow
def test_a_clone_and_its_packages_run_outside_the_checkout(tmp_path):
    """Of the last commit, and slim, since the full file takes a gigabyte in each package."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    clone, other = tmp_path / "clone", tmp_path / "another place"
    assert package_a_clone(clone, 0o022) == package_a_clone(other, 0o077)
    shutil.rmtree(other)
    check_both_programs(clone / "build/selftest", clone / "tools/selftest-report", tmp_path)
    assert output("git", "status", "--porcelain", cwd=clone) == ""
    try_packages(clone / "build/package", "selftest-slim", tmp_path)
    shutil.rmtree(clone)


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
