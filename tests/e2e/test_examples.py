"""Each example is validated by its own tool, and its commands are run against the simulator.

test_services.py runs those for systemd and cloud-init on the real services.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from cluster import free_port
from harness import ROOT, SIM, environment, spawn, wait_until

EXAMPLES = ROOT / "docs/examples"
FOLDERS = r"/run/|/opt/ml/input/config/|/opt/ml/output/|/var/lib/(selftest|node_exporter)/?"

DRILL = ',"drill":true}'
LIMITED = "sensor:power_limit=350000 speed:gemm=50"
# The settings of a run, its exit code, and whether its verdict is about the hardware.
VERDICTS = [
    ({"SIM_FAULTS": "corrupt:h2d"}, 12, True),
    ({"SIM_FAULTS": "speed:gemm=40"}, 14, True),
    ({"SIM_FAULTS": LIMITED}, 14, False),
    ({"SIM_FAULTS": "error:cuInit=34"}, 10, False),
    ({"SELFTEST_EXPECT_GPUS": "eight"}, 2, False),
]


@pytest.fixture
def machine(tmp_path):
    """Turns an example's absolute paths into a scratch folder's. Its tools only log how they were called."""

    class Machine:
        path = tmp_path

        def localize(self, text):
            text = text.replace("/usr/local/bin/selftest", str(SIM)).replace("/usr/bin/scontrol", "scontrol")
            return re.sub(FOLDERS, f"{tmp_path}/", text)

        def start(self, command, **env):
            env = environment(PATH=f"{tmp_path}:{os.environ['PATH']}", **env)
            return spawn(
                [self.localize(word) for word in command],
                env=env,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )

        def run(self, command, **env):
            (tmp_path / "calls").write_text("")
            process = self.start(command, **env)
            self.stdout = process.communicate(timeout=60)[0]
            return process.returncode

        def calls(self):
            return sorted((tmp_path / "calls").read_text().splitlines())

    for tool in ("systemctl", "scontrol", "kubectl"):
        (tmp_path / tool).write_text(
            f'#!/bin/sh\n[ "$1" = get ] && echo "$PODS" || echo "$*" >>{tmp_path}/calls\n'
        )
        (tmp_path / tool).chmod(0o755)
    return Machine()


def text(name):
    return (EXAMPLES / name).read_text()


def tool(name, folder):
    found = shutil.which(name) or next((ROOT / "build" / folder).rglob(f"bin/{name}"), None)
    if found is None:
        pytest.skip(f"{name} could not be fetched")
    return found


def test_the_examples_and_the_recipe_name_the_latest_release():
    latest = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1]
    texts = text("Dockerfile") + text("cloud-init-fetch.yaml") + (ROOT / "docs/deploy.md").read_text()
    assert set(re.findall(r"(?:selftest-slim[-:]|version=)(\d+\.\d+\.\d+)", texts)) == {latest}


@pytest.mark.slow
def test_actionlint_accepts_the_workflow():
    subprocess.run([tool("actionlint", "actionlint"), ROOT / ".github/workflows/release.yaml"], check=True)


def test_the_dockerfiles_entrypoint(machine):
    entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)$", text("Dockerfile"), re.M)[1])
    assert (machine.run([*entrypoint, "echo", "job"]), machine.stdout) == (0, b"job\n")
    assert (machine.run([*entrypoint, "echo", "job"], SIM_FAULTS="corrupt:gemm"), machine.stdout) == (12, b"")


@pytest.mark.slow
def test_systemd_accepts_the_units(machine):
    units = [machine.path / name for name in ("selftest.service", "selftest-notify.service")]
    for unit in units:
        unit.write_text(machine.localize(text(unit.name)))
    done = subprocess.run(
        [tool("systemd-analyze", "systemd"), "verify", *units], capture_output=True, text=True
    )
    assert done.returncode == 0 and "selftest" not in done.stderr, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("cloud-init-*")))
def test_cloud_init_accepts(name):
    """Only its schema validator is run: the command line would also look for a cloud."""
    packages = next((ROOT / "build/cloud-init").rglob("dist-packages"), None)
    if packages is None:
        pytest.skip("cloud-init could not be fetched")
    script = """if True:
        import sys, yaml
        from cloudinit.config.schema import validate_cloudconfig_schema
        assert validate_cloudconfig_schema(yaml.safe_load(open(sys.argv[1])), strict=True)"""
    subprocess.run([sys.executable, "-c", script, EXAMPLES / name], env={"PYTHONPATH": packages}, check=True)
    assert text(name).startswith("#cloud-config\n")


@pytest.mark.parametrize(
    ("settings", "budget_s"),
    [
        ({}, 180),
        ({"SELFTEST_BURN": "0s"}, 180),
        ({"SELFTEST_BURN": "1h"}, 3660),
        ({"SELFTEST_BUDGET": "9m", "SELFTEST_BURN": "5m"}, 540),
    ],
)
def test_the_units_budget(machine, settings, budget_s):
    unit = text("selftest.service").replace("\\\n", "").replace("$$", "$")
    script = re.search(r"^ExecStart=/bin/sh -c '(.*)'$", unit, re.M)[1]
    assert machine.run(["sh", "-c", script], SIM_FAULTS="corrupt:h2d", SELFTEST_ONLY="pcie", **settings) == 12
    assert json.loads(machine.stdout)["budget_ms"] == budget_s * 1000


@pytest.mark.parametrize(("settings", "code", "is_hardware"), VERDICTS)
@pytest.mark.usefixtures("small_gpus")
def test_only_the_hardware_powers_off_or_cordons(machine, settings, code, is_hardware):
    settings = {"SELFTEST_ONLY": "health,pcie,gemm"} | settings
    assert machine.run([str(SIM), "--report", "/run/selftest.json"], **settings) == code
    assert machine.run([str(EXAMPLES / "kubernetes-cordon.sh")], PODS=f"n {machine.stdout.decode()}") == 0
    assert machine.calls() == ["cordon n"] * is_hardware

    (script,) = yaml.safe_load(text("cloud-init-node.yaml"))["runcmd"]
    failing = f'systemctl() {{ case $1 in start) return 1 ;; show) echo {code} ;; *) echo "$1" ;; esac; }}\n'
    assert machine.run(["sh", "-c", failing + script.replace("/dev/console", "/dev/null")]) == 1
    assert (b"poweroff" in machine.stdout) == is_hardware

    (script,) = yaml.safe_load(text("cloud-init-group.yaml"))["runcmd"]
    alone = script.replace("--nodes 4 --min-nodes 3 --master gpu-0", "")
    assert machine.run(["sh", "-c", alone], **settings) != 0
    assert machine.calls() == ["poweroff"] * is_hardware


def test_user_data_for_a_group(machine):
    (script,) = yaml.safe_load(text("cloud-init-group.yaml"))["runcmd"]
    command = ["sh", "-c", script.replace("gpu-0", f"127.0.0.1:{free_port()}")]
    nodes = [machine.start(command, SIM_NODE=n, SIM_FAULTS="corrupt:nccl" * (n == 2)) for n in range(4)]
    assert [node.wait(60) for node in nodes] == [0, 0, 12, 0]
    enabled, started = ["enable selftest.service slurmd.service"] * 3, ["start slurmd.service"] * 3
    assert machine.calls() == [*enabled, "poweroff", *started]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("kubernetes-*.yaml")))
def test_kubernetes_accepts(name):
    validator = Path(sys.executable).with_name("kubernetes-validate")
    done = subprocess.run(
        [validator, "--strict", EXAMPLES / name], capture_output=True, text=True, check=True
    )
    assert done.stdout.count("INFO") == text(name).count("apiVersion"), done.stdout


def test_the_indexed_job_and_the_cordon(machine):
    job = list(yaml.safe_load_all(text("kubernetes-job.yaml")))[1]["spec"]
    master = f"127.0.0.1:{free_port()}"
    command = [
        w.replace("selftest-0.selftest", master) for w in job["template"]["spec"]["containers"][0]["command"]
    ]
    pods = [
        machine.start(command, JOB_COMPLETION_INDEX=n, SIM_NODE=n, SIM_FAULTS="corrupt:nccl" * (n == 1))
        for n in range(job["completions"])
    ]
    codes = [pod.wait(60) for pod in pods]
    assert codes == [17, 12, 17, 17] and set(codes) <= set(
        job["podFailurePolicy"]["rules"][1]["onExitCodes"]["values"]
    )
    line = '{{"selftest":1,"status":"{}","reason":"-"}}\n'
    listing = "".join(
        f"n{n} {line.format('fault' if code == 12 else 'peer')} \n" for n, code in enumerate(codes)
    )
    listing += f"restarting  {line.format('hang')}\nrunning  \nown_exit 12 \n"
    listing += f"drill {line.format('fault').replace('}', DRILL)}"
    assert machine.run([str(EXAMPLES / "kubernetes-cordon.sh")], PODS=listing) == 0
    assert machine.calls() == ["cordon n1", "cordon restarting"]


@pytest.mark.parametrize(
    ("taints", "fault", "code", "calls"),
    [
        ("other selftest/untested", "", 0, ["taint node n7 selftest/untested-"]),
        ("selftest/untested", "corrupt:h2d", 0, ["taint node n7 selftest/failed=12:NoSchedule"]),
        ("selftest/untested", "error:cuInit=34", 10, []),
        ("selftest/untested selftest/failed", "", 0, []),
        ("other", "corrupt:h2d", 0, []),
    ],
)
@pytest.mark.usefixtures("small_gpus")
def test_the_gate_lifts_the_taint_only_after_a_pass(machine, taints, fault, code, calls):
    pod = list(yaml.safe_load_all(text("kubernetes-gate.yaml")))[-1]["spec"]["template"]["spec"]
    command = [word.replace("sleep 3600 & wait", "exit") for word in pod["containers"][0]["command"]]
    settings = {"NODE": "n7", "SIM_GPUS": 8, "SELFTEST_ONLY": "pcie"}
    assert (machine.run(command, PODS=taints, SIM_FAULTS=fault, **settings), machine.calls()) == (code, calls)


@pytest.mark.parametrize(("fault", "code"), [("gpu:held=80", 0), ("gpu:held=99", 0), ("error:chain=719", 12)])
def test_the_probe(machine, fault, code):
    probe = yaml.safe_load(text("kubernetes-probe.yaml"))["spec"]["containers"][0]["livenessProbe"]
    assert machine.run(probe["exec"]["command"], SIM_FAULTS=fault) == code


def test_the_prolog_tests_only_the_jobs_gpus(machine):
    command = ["sh", "-c", text("slurm-prolog.sh")]
    node = {"SIM_GPUS": 4, "SIM_FAULTS": "gpu:held=90@0 corrupt:gemm@3", "SLURMD_NODENAME": "n7"}
    assert machine.run(command, **node) == 0
    assert machine.run(command, SLURM_JOB_GPUS="1,2", CUDA_VISIBLE_DEVICES="0,1", **node) == 0
    assert machine.run(command, SLURM_JOB_GPUS="0", **node) == 0
    assert machine.run(command, SLURM_JOB_GPUS="3", SIM_FAULTS="gpu:mig", SIM_ONE_CARD=1) == 0
    assert machine.run(command, SLURM_JOB_GPUS="2,3", **node) == 12
    assert machine.calls() == ["update NodeName=n7 State=DRAIN Reason=selftest: wrong_result"]


@pytest.mark.slow
def test_packer_accepts_the_step(machine):
    command = [tool("packer", "packer"), "validate", EXAMPLES / "image.pkr.hcl"]
    subprocess.run(command, cwd=ROOT, env={"CHECKPOINT_DISABLE": "1", "HOME": machine.path}, check=True)
    step = re.search(r'^ *"(/usr/local/bin/selftest .*)",$', text("image.pkr.hcl"), re.M)[1]
    assert (machine.run(step.split()), machine.run(step.split(), SIM_FAULTS="corrupt:h2d")) == (0, 12)


def test_the_sagemaker_entrypoint(machine):
    (machine.path / "resourceconfig.json").write_text('{"current_host": "algo-1", "hosts": ["algo-1"]}')
    command = ["sh", "-c", text("sagemaker-entrypoint.sh"), "-", "echo", "train"]
    assert (machine.run(command), machine.stdout) == (0, b"train\n")
    assert (machine.run(command, SIM_FAULTS="corrupt:gemm"), machine.stdout) == (1, b"")
    assert json.loads((machine.path / "failure").read_text())["reason"] == "wrong_result"


@pytest.mark.parametrize(
    ("fault", "code", "message"),
    [
        ("", 0, "ok"),
        ("gpu:held=99", 0, ""),
        ("error:chain=719", 1, "cuda_error: gpu 0"),
        ("error:cuInit=34", 2, "stub_driver"),
    ],
)
def test_the_daemonset_and_the_problem_detector(machine, fault, code, message):
    pod = yaml.safe_load(text("kubernetes-daemonset.yaml"))["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert "resources" not in container
    daemon, report = machine.start(container["command"], SIM_FAULTS=fault), machine.path / "report.json"
    try:
        wait_until(lambda: report.exists() and (machine.path / "selftest.prom").exists(), "the files")
        assert daemon.poll() is None
    finally:
        os.killpg(daemon.pid, signal.SIGKILL)
    config = json.loads(text("node-problem-detector.json"))
    (rule,) = config["rules"]
    assert rule["condition"] in [condition["type"] for condition in config["conditions"]]
    plugin = ["sh", "-c", text(Path(rule["path"]).name)]
    assert machine.run(plugin) == code and machine.stdout.decode().startswith(message)
    os.utime(report, (time.time() - 4 * 3600,) * 2)
    assert machine.run(plugin) == 2
    report.write_text(report.read_text().replace('"boot_id":"', '"boot_id":"0'))
    assert machine.run(plugin) == 2


@pytest.mark.parametrize(
    ("fault", "gpus", "verdict"),
    [
        ("gpu:held=80", 2, ""),
        ("gpu:held=99", 2, ""),
        ("corrupt:gemm_bf16@1", 2, "1 check_selftest:  wrong_result (exit code 12)\n"),
        ("", 1, "1 check_selftest:  gpu_missing (exit code 12)\n"),
    ],
)
def test_the_check_for_nhc(machine, fault, gpus, verdict):
    """Debian has no NHC, so its `die` and `log` are stood in for."""
    script = f'die() {{ echo "$*"; }}; log() {{ :; }}\n{text("selftest.nhc")}\ncheck_selftest --expect-gpus 2'
    assert machine.run(["bash", "-c", script], SIM_GPUS=gpus, SIM_FAULTS=fault) == bool(verdict)
    assert machine.stdout.decode() == verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "options", "booted_s", "alerts"),
    [
        ("", [], -600, []),
        ("", [], 60, ["SelftestHasNotRunSinceBoot"]),
        ("corrupt:h2d", [], -600, ["SelftestBlamesTheNode"]),
        ("error:cuInit=34", [], -600, ["SelftestDidNotPass"]),
        (LIMITED, [], -600, ["SelftestDidNotPass"]),
        ("corrupt:h2d", ["--tolerate", "all"], -600, ["SelftestWouldHaveFailed"]),
    ],
    ids=["healthy", "rebooted", "fault", "setup", "setting", "tolerated"],
)
def test_prometheus_alerts(machine, fault, options, booted_s, alerts):
    metrics = machine.path / "selftest.prom"
    machine.run(
        [str(SIM), "--only", "health,pcie,gemm", "--prometheus", str(metrics), *options], SIM_FAULTS=fault
    )
    samples = [line.rsplit(" ", 1) for line in metrics.read_text().splitlines() if line[0] != "#"]
    samples.append(["node_boot_time_seconds", int(time.time()) + booted_s])
    expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts]
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    case = {
        "input_series": [{"series": name, "values": f"{value}+0x40"} for name, value in samples],
        "promql_expr_test": [{"expr": firing, "eval_time": "35m", "exp_samples": expected}],
    }
    rules, trial = str(EXAMPLES / "prometheus-alerts.yaml"), machine.path / "trial.yaml"
    trial.write_text(yaml.safe_dump({"rule_files": [rules], "tests": [case]}))
    for command in (["check", "rules", "--lint-fatal", rules], ["test", "rules", trial]):
        subprocess.run([tool("promtool", "promtool"), *command], check=True)
