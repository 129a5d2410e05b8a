"""When cuBLASLt fails, our own kernel and the GPU's siblings tell whether the GPU is at fault."""

import pytest
from cluster import Cluster
from harness import SIM, read_report

pytestmark = pytest.mark.usefixtures("small_gpus")

MPS = {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": 40}
# The library's wrong answers and its errors, of a product and of its planning.
FAILURES = ["library:gemm", "error:cublasLtMatmul=13", "error:cublasLtMatmulAlgoGetHeuristic=14"]


def spares_the_gpu(result):
    return not any(word in str(result.line) for word in ("replace", "drain"))


@pytest.mark.parametrize("gpus", [1, 2])
@pytest.mark.parametrize("failure", FAILURES)
def test_under_mps_it_is_the_setup(sim, failure, gpus):
    result = sim("--only", "gemm", gpus=gpus, faults=failure, env=MPS)
    assert spares_the_gpu(result.expect("setup", "cublas_bug", "cuBLAS", "MPS", "40%"))


def test_a_whole_share_under_mps_explains_nothing(sim):
    result = sim("--only", "gemm", faults="library:gemm", env={"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": 100})
    result.expect("suspect", "cublas_suspect")


@pytest.mark.parametrize("failure", FAILURES)
def test_alike_on_several_gpus_it_is_one_warning(sim, failure):
    result = sim("--only", "gemm", gpus=3, faults=failure).expect("warn", "cublas_bug", "cuBLASLt")
    assert spares_the_gpu(result) and len(result["findings"]) == 1


@pytest.mark.parametrize("failure", FAILURES)
def test_on_a_lone_gpu_it_is_suspect(sim, failure):
    sim("--only", "gemm", faults=failure).expect("suspect", "cublas_suspect", "our own kernel is right")


@pytest.mark.parametrize("env", [{}, MPS], ids=["whole", "mps"])
@pytest.mark.parametrize(
    ("failure", "reason"), [("library:gemm", "wrong_result"), ("error:cublasLtMatmul=13", "cublas_error")]
)
def test_where_the_siblings_are_right_it_is_the_gpu(sim, failure, reason, env):
    result = sim("--only", "gemm", gpus=3, faults=f"{failure}@1", env=env)
    assert result.expect("fault", reason, "right on 2 siblings").blamed("gpu") == {1}


def test_a_sibling_that_fails_only_later_was_right_in_that_call(sim):
    result = sim("--only", "gemm", gpus=3, faults="library:gemm_bf16@1 library:gemm_fp64")
    assert result.expect("fault", "wrong_result", "gpu 1: bf16")["findings"][0]["gpu"] == 1


def test_another_model_is_no_witness(sim):
    sim("--only", "gemm", gpus=2, faults="library:gemm@0 gpu:other_model@1").expect(
        "suspect", "cublas_suspect"
    )


def test_a_gpu_that_the_siblings_convict_takes_no_further_part(sim, tmp_path):
    result = sim("--only", "gemm,allreduce", "--report", tmp_path / "r", gpus=3, faults="library:gemm@1")
    result.expect("fault", "wrong_result")
    steps = read_report(tmp_path / "r")["steps"]
    assert [step["ranks"] for step in steps if step["check"] == "allreduce"] == [[0, 2]]


@pytest.mark.parametrize(
    ("faults", "evidence"),
    [
        ("corrupt:gemm", "it repeats, by our own kernel too"),
        ("library:gemm corrupt:wgmma", "it repeats, by our own kernel too"),
        ("error:cublasLtMatmul=13 corrupt:gemm", "it repeats, by our own kernel too"),
        ("library:wanders", "it repeats, but not in the same way"),
        ("once:gemm=3", "it does not repeat"),
        ("library:gemm once:gemm=1", "1025 wrong elements"),
        ("library:gemm once:gemm=3", "it repeats, but not in the same way"),
        ("library:gemm corrupt:gemm_fp64", "the portable kernel's fp64 product"),
    ],
)
def test_mps_excuses_no_fault_of_the_gpu(sim, faults, evidence):
    result = sim("--only", "gemm", faults=faults, env=MPS)
    assert result["status"] == "fault" and evidence in result["detail"]


def test_the_rest_goes_on_with_our_kernels_and_gives_none_of_their_speeds_as_the_librarys(sim):
    result = sim(gpus=2, faults="library:gemm_fp8").expect("warn", "cublas_bug", "fp8")
    assert [result["checks"][check] for check in ("memory", "overlap", "resnet")] == ["pass"] * 3
    assert [name for name in result["metrics"] if name.startswith("gemm")] == [
        "gemm_bf16_tflops",
        "gemm_fp16_tflops",
    ]
    assert result["products"] == "mixed"


@pytest.mark.parametrize(
    "arguments", [["--only", "overlap"], ["--only", "driver", "--burn", 1]], ids=["overlap", "burn"]
)
def test_the_other_loads_get_a_second_opinion_too(sim, arguments):
    faults = "pause:multiply_hopper=2 pause:cublasLtMatmul=2 library:gemm"
    assert spares_the_gpu(sim(*arguments, gpus=2, faults=faults, env=MPS).expect("setup", "cublas_bug"))
    assert spares_the_gpu(sim(*arguments, gpus=2, faults=faults).expect("warn", "cublas_bug"))
    assert sim(*arguments, gpus=3, faults=f"{faults}@1").expect("fault", "wrong_result").blamed("gpu") == {1}


def test_a_burn_on_our_kernel_is_not_held_to_the_other_nodes_on_cublaslt():
    """On this model the portable kernel takes over, at 60% of the library's speed."""
    usual = "pause:cublasLtMatmul=5 pause:multiply_portable=5"
    env = {node: {"SIM_MODEL": "NVIDIA A100-SXM4-80GB"} for node in range(3)}
    cluster = Cluster(SIM, 3, "--only", "driver", "--burn", 1, "--skip", "overlap", gpus=2)
    results = cluster.run({0: usual, 1: f"{usual} library:gemm", 2: usual}, env=env)
    assert [finding["reason"] for finding in results[1].expect("warn", "cublas_bug")["findings"]] == [
        "cublas_bug"
    ]


@pytest.mark.parametrize("metric", ["burn_tflops", "gemm_bf16_tflops"])
def test_a_minimum_for_cublaslt_is_not_held_to_our_kernel(sim, metric):
    arguments = ["--only", "gemm", "--skip", "overlap", "--burn", 1, "--min", f"{metric}=100000"]
    result = sim(*arguments, gpus=2, faults="pause:multiply_hopper=2 library:gemm")
    assert spares_the_gpu(result.expect("incomplete", "not_tested", metric, "cuBLASLt has failed"))


def test_a_burn_tells_of_the_librarys_failure_at_once(sim):
    faults = "pause:multiply_hopper=2 pause:cublasLtMatmul=2 library:gemm"
    rows = sim("--only", "driver", "--skip", "overlap", "--burn", 2, gpus=2, faults=faults).stderr
    assert rows.index("our own kernel is right") < rows.rindex("burning ")


def test_a_suspect_that_nothing_can_clear_is_not_burnt(sim):
    result = sim("--only", "gemm", "--burn", "1h", faults="library:gemm").expect("suspect", "cublas_suspect")
    assert result["checks"]["burn"] == "not_run"


def lone_gpus(faults, *arguments, env=None):
    """Three nodes of one GPU each."""
    return Cluster(SIM, 3, "--only", "gemm,allreduce", *arguments).run(faults, env=env)


@pytest.mark.parametrize("failure", FAILURES)
def test_alike_on_the_lone_gpus_of_a_cluster_it_is_a_warning(failure, tmp_path):
    for result in lone_gpus(dict.fromkeys(range(3), failure), "--healthy-out", tmp_path / "hosts"):
        assert spares_the_gpu(result.expect("warn", "cublas_bug", "fails alike on node"))
        assert result["checks"]["allreduce"] == "pass"
    assert len((tmp_path / "hosts").read_text().split()) == 3


@pytest.mark.parametrize("node", [0, 1])
@pytest.mark.parametrize(
    ("failure", "reason"), [("library:gemm", "wrong_result"), ("error:cublasLtMatmul=13", "cublas_error")]
)
def test_where_the_other_nodes_are_right_it_is_the_gpu(failure, reason, node, tmp_path):
    results = lone_gpus({node: failure}, "--healthy-out", tmp_path / "hosts")
    assert len(results[node].expect("fault", reason, "gpu 0", "is right on node")["findings"]) == 1
    results[2].expect("peer", "peer_failed", f"node {node}", reason)
    assert len((tmp_path / "hosts").read_text().split()) == 2


@pytest.mark.parametrize(
    ("faults", "env"),
    [
        pytest.param({1: "library:gemm", 2: "library:gemm"}, {}, id="witnesses_disagree"),
        pytest.param({1: "library:gemm gpu:other_model"}, {}, id="other_model"),
        pytest.param({1: "library:gemm"}, {1: {"SIM_DRIVER": "575.57.08"}}, id="other_driver"),
        pytest.param({1: "library:gemm"}, {1: {"SIM_MEMORY_MIB": 16}}, id="other_sizes"),
        pytest.param({1: "library:gemm"}, {0: MPS, 2: MPS}, id="right_under_mps"),
        pytest.param(dict.fromkeys(range(3), "library:gemm"), {0: MPS, 2: MPS}, id="alike_under_mps"),
    ],
)
def test_where_the_other_nodes_do_not_tell_it_stays_suspect(faults, env):
    results = lone_gpus(faults, env=env)
    results[1].expect("suspect", "cublas_suspect", "our own kernel is right")
    assert "cublas_suspect" in {f["reason"] for f in results[0]["findings"] if f["level"] == "fail"}


def test_a_suspect_that_loses_node_0_stays_suspect():
    cluster = Cluster(SIM, 2, "--only", "gemm,allreduce")
    leader = cluster.start(0, faults="library:gemm hang:ncclAllReduce")
    member = cluster.start(1, "-v", faults="library:gemm")
    member.await_row("gemm cublas_bug")
    leader.process.kill()
    leader.process.wait()
    findings = member.finish().expect("network", "master_lost")["findings"]
    assert [(f["level"], f["gpu"]) for f in findings if f["reason"] == "cublas_suspect"] == [("fail", 0)]
