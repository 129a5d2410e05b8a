"""The pruned and the slim file on a real GPU."""

from gpu import card
from harness import build_variant, run


def architecture():
    return card.query("compute_cap").replace(".", "")


def test_a_pruned_file_passes_every_check():
    result = run(build_variant(architecture()), "--gpus", 0).expect("pass")
    assert (
        result["checks"]["resnet"] == "pass"
        and sum(name.startswith("gemm_") for name in result["metrics"]) >= 4
    )


def test_a_slim_file_tests_the_tensor_cores_and_burns():
    slim = build_variant(architecture(), slim=True)
    result = run(slim, "--gpus", 0, "--burn", 3).expect("pass")
    print({name: value for name, value in result["metrics"].items() if name.startswith(("sm", "burn"))})
    assert [result["checks"][check] for check in ("sm", "gemm", "nccl", "burn")] == [
        "pass",
        "skip",
        "pass",
        "pass",
    ]
    assert result["metrics"]["burn_tflops"] > 0.7 * result["metrics"]["sm_tensor_tflops"]
