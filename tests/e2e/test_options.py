"""The command line and the environment."""

import os
import stat

import pytest
from cluster import free_port
from harness import SIM, read_report, run
from staging import fake_files, unshare

pytestmark = pytest.mark.usefixtures("small_gpus")

NO_GPU_WORK = "crash:cuInit"


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--bugdet", "3"], "--bugdet"),
        (["--only", "gemm,memroy"], "memroy"),
        (["--skip", "x" * 20000], "--skip"),
        (["--cluster"], "--cluster"),
        (["--healthy-out", "/no/such/folder/h"], "--healthy-out"),
        (["--burn", "2m", "--budget", "2m"], "--burn"),
        (["--report", "/no/such/folder/r"], "/no/such/folder/r"),
        (["--report", "/usr"], "directory"),
        (["--report", "/"], "not a regular file"),
        (["--report", ""], "--report"),
        (["--tolerate", "all", "--only", "nothing"], "nothing"),
    ],
)
def test_bad_input_is_named_before_any_gpu_work(sim, arguments, named):
    """tests/unit/options.c has the parser's other refusals."""
    result = sim("-q", *arguments, faults=NO_GPU_WORK).expect("usage", "bad_usage", named)
    assert named in result.stderr


def test_a_bad_variable_is_named_unless_a_flag_overrides_it(sim):
    sim(env={"SELFTEST_BUDGET": "soon"}).expect("usage", "bad_usage", "SELFTEST_BUDGET", "soon")
    assert sim("--budget", 9, env={"SELFTEST_BUDGET": "soon"}).expect("pass")["budget_ms"] == 9000


def test_a_drill_on_a_gpu_that_is_not_tested(sim):
    sim("--inject", "gemm@5", gpus=2).expect("usage", "bad_usage", "'5'")


@pytest.mark.parametrize(
    ("arguments", "env", "passed"),
    [
        (["--only", "GEMM, memory"], {}, {"gemm", "memory"}),
        (["--only", "gemm,", "--only", "pcie"], {}, {"gemm", "pcie"}),
        (["--only", "compute", "--skip", "gemm-large,Launch"], {}, {"sm", "gemm"}),
        (["--skip", "driver,node,comm,compute,models"], {}, set()),
        ([], {"SELFTEST_ONLY": "memory\r", "SELFTEST_SKIP": "", "SELFTEST_GPUS": "\r"}, {"memory"}),
        (["--only", "pcie"], {"SELFTEST_ONLY": "memory"}, {"pcie"}),
    ],
)
def test_choosing_checks(sim, arguments, env, passed):
    checks = sim(*arguments, env=env).expect("pass")["checks"]
    assert {name for name, state in checks.items() if state != "skip"} == {"driver"} | passed


def test_switches_have_twins_and_drills_have_none(sim):
    warning = {"gpus": 2, "faults": "speed:gemm=85@1"}
    sim(env={"SELFTEST_STRICT": "true\r"}, **warning).expect("slow", "gemm_slow")
    sim(env={"SELFTEST_STRICT": "0"}, **warning).expect("warn", "gemm_slow")
    result = sim(env={"SELFTEST_INJECT": "gemm", "SELFTEST_REHEARSE": "2", "SELFTEST_VERSION": "1.2"})
    assert "rehearsal" not in result.expect("pass").line


@pytest.mark.parametrize("tolerated", ["wrong_result", "FAULT", "all"])
def test_tolerated_findings_only_warn_even_when_strict(sim, tolerated):
    result = sim("--strict", "--tolerate", tolerated, "--only", "gemm", faults="corrupt:gemm")
    assert result.expect("warn", "wrong_result")["checks"]["gemm"] == "warn"


def test_what_is_not_tolerated_leads(sim):
    faults = "corrupt:gemm@0 speed:memory=50@1"
    sim(gpus=3, faults=faults).expect("fault", "wrong_result")
    sim("--tolerate", "fault", gpus=3, faults=faults).expect("slow", "memory_slow")


def test_a_report_never_replaces_what_is_no_regular_file(sim, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    sim("--report", tmp_path / "fifo").expect("usage", "bad_usage", "not a regular file")
    assert stat.S_ISFIFO((tmp_path / "fifo").stat().st_mode)


def test_bad_usage_leaves_the_last_report(sim, tmp_path):
    (tmp_path / "r").write_text("last")
    sim("--report", tmp_path / "r", "--only", "nothing").expect("usage", "bad_usage")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["last"]


def test_a_report_follows_a_link_to_a_new_file(sim, tmp_path):
    (tmp_path / "link").symlink_to("new")
    sim("--report", tmp_path / "link").expect("pass")
    assert (tmp_path / "link").is_symlink() and read_report(tmp_path / "new")["status"] == "pass"


def test_a_mounted_file_is_refused_at_once(tmp_path):
    (tmp_path / "r").touch()
    mounted = [*unshare("--mount"), "sh", "-c", 'mount --bind "$0" "$0" && exec "$@"', tmp_path / "r"]
    run(SIM, "--report", tmp_path / "r", prefix=mounted).expect("usage", "bad_usage", "mount its folder")


@pytest.mark.parametrize(
    ("chosen", "tested"),
    [
        ("ALL", [0, 1, 2, 3]),
        ("1-2", [1, 2]),
        ("3, 0-1", [0, 1, 3]),
        ("2-2,2", [2]),
        ("/dev/nvidia7,0", [0, 2]),
    ],
)
def test_choosing_gpus(sim, tmp_path, chosen, tested):
    arguments = ["--only", "driver", "--gpus", chosen, "--report", tmp_path / "r"]
    sim(*arguments, gpus=4, faults="sensor:minor=7@2").expect("pass")
    assert [rank["gpu"] for rank in read_report(tmp_path / "r")["ranks"]] == tested


def test_a_device_file_that_nothing_explains_is_no_missing_gpu(sim, tmp_path):
    result = sim("--gpus", "/dev/nvidia0", faults="error:nvmlInit=9", env=fake_files(tmp_path, {}))
    result.expect("usage", "bad_usage", "/dev/nvidia0", "NVML")


def test_a_range_past_the_last_gpu(sim):
    sim("--only", "driver", "--gpus", "0-2", gpus=2).expect("fault", "gpu_missing", "GPU 2 of --gpus")


def test_values_as_an_environment_file_leaves_them(sim):
    env = {
        "SELFTEST_BUDGET": '"9s"\r',
        "SELFTEST_ONLY": "'pcie, launch'",
        "SELFTEST_SKIP": '""',
        "SELFTEST_BURN": "0s",
        "SELFTEST_EXPECT_RDMA": "0",
    }
    result = sim(env=env).expect("pass")
    assert result["budget_ms"] == 9000
    assert {name for name, state in result["checks"].items() if state != "skip"} == {
        "driver",
        "pcie",
        "launch",
    }
    assert sim("--only", "driver", "--burn", 0, env={"SELFTEST_BURN": "1h"})["checks"]["burn"] == "skip"


@pytest.mark.sanitized
def test_a_misspelt_variable_warns_of_the_nearest(sim):
    env = {"SELFTEST_EXPECT_GPU": 8, "SELFTEST_BUGDET": "9s"}
    sim("--only", "driver", env=env).expect(
        "warn", "unknown_variable", "SELFTEST_EXPECT_GPU is", "SELFTEST_EXPECT_GPUS", "SELFTEST_BUDGET"
    )
    sim("--only", "driver", "--strict", env={"SELFTEST_PORT": 29517}).expect("setup", "unknown_variable")


def test_the_variables_of_a_kubernetes_service_do_not_warn(sim):
    link = {
        "SERVICE_HOST": "10.0.0.1",
        "SERVICE_PORT": 80,
        "SERVICE_PORT_HTTP": 80,
        "PORT": "tcp://10.0.0.1:80",
        "PORT_80_TCP": "tcp://10.0.0.1:80",
        "PORT_80_TCP_PROTO": "tcp",
        "PORT_80_TCP_PORT": 80,
        "PORT_80_TCP_ADDR": "10.0.0.1",
    }
    env = {f"{name}_{key}": value for name in ("SELFTEST", "SELFTEST_MASTER") for key, value in link.items()}
    sim("--only", "driver", env=env).expect("pass")


def test_too_many_gpus_are_refused_with_a_way_out(sim):
    sim("--only", "driver", gpus=65).expect("usage", "bad_usage", "65 GPUs", "64", "CUDA_VISIBLE_DEVICES")


def test_too_few_descriptors_for_the_nodes_are_named():
    arguments = [
        "--nodes",
        1000,
        "--node-rank",
        0,
        "--master",
        f"127.0.0.1:{free_port()}",
        "--only",
        "driver",
    ]
    result = run(SIM, *arguments, prefix=["prlimit", "--nofile=512:512"])
    assert len(result.expect("setup", "resource_limit", "1000 nodes", "open files")["findings"]) == 1


def test_observing_tells_what_was_let_through(sim, tmp_path):
    chosen = {"gpus": 3, "faults": "corrupt:h2d@0 speed:memory=50@1 speed:gemm=85@2"}
    arguments = ["--only", "pcie,gemm,memory", "--prometheus", tmp_path / "m"]
    result = sim(*arguments, "--tolerate", "all", **chosen).expect("warn", "wrong_result")
    marks = {finding["reason"]: finding.get("tolerated") for finding in result["findings"]}
    assert marks == {"wrong_result": True, "memory_slow": True, "gemm_slow": None}
    assert result["untolerated_exit"] == 12 and "without --tolerate it would exit 12" in result.stderr
    assert result.stderr.count("(tolerated)") == 2
    assert "\nselftest_untolerated_exit_code 12\n" in (tmp_path / "m").read_text()
    result = sim(*arguments, "--tolerate", "fault", **chosen)
    assert (result["exit"], result["untolerated_exit"]) == (14, 12)
    assert sim("--only", "driver", "--tolerate", "all")["untolerated_exit"] == 0
    assert "untolerated_exit" not in sim("--only", "driver").line
