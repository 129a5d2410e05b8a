"""`sm`, `gemm` in each type, and the three models."""

import itertools
import subprocess

import campaign
import pytest
from cluster import Cluster, expect_culprits
from harness import ROOT, SIM, environment, read_report, run

RIG = ROOT / "build/sim/rig"
UNITS = {
    "integer": "integer unit", "fp32": "fp32 unit", "fp64": "fp64 unit", "conversion": "conversions",
    "wide": "wide exponents and subnormals", "division": "division and square root", "half": "packed half",
    "bf16": "packed bf16", "bits": "bit operations", "comparison": "comparisons and rounding",
    "special": "special-function unit", "registers": "register file",
    "shared": "shared memory", "l1": "L1 cache", "gather": "gather and scatter", "shuffle": "shuffles",
    "atomic": "atomics", "global_atomic": "global atomics", "local": "local memory and calls",
    "copies": "asynchronous copies", "formats": "tensor formats", "tensor": "tensor cores",
}  # fmt: skip
SIGNIFICANDS = {"bf16": 8, "fp16": 11, "fp8": 4, "int8": 7, "tf32": 11, "fp32": 24, "fp64": 53}
REAL = [kind for kind in SIGNIFICANDS if kind != "int8"]
MODELS = ["mini_gpt", "resnet"]
STREAM_K = " ".join(f"stream_k:gemm_{kind}" for kind in REAL)


def rig(*arguments, faults="", memory_mib=2):
    env = environment(SIM_MEMORY_MIB=memory_mib, SIM_FAULTS=faults)
    return subprocess.check_output([RIG, *map(str, arguments)], env=env, text=True).splitlines()


@pytest.mark.parametrize(("unit", "multiprocessor"), list(zip(UNITS, itertools.cycle([10, 30]))))
def test_sm_names_the_multiprocessor_and_the_unit(sim, unit, multiprocessor):
    result = sim("--only", "sm", gpus=2, faults=f"sm:{unit}={multiprocessor}@1")
    result.expect(
        "fault", "wrong_result", f"gpu 1: multiprocessor {multiprocessor}, {UNITS[unit]}: 2 wrong blocks"
    )


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("sm:imprecise", ("fault", "wrong_result", "special-function unit: expected")),
        ("lose:sm_unit", ("fault", "wrong_result", "never ran")),
        ("lose:sm_registers", ("fault", "wrong_result", "register file: block 0 of 6 never ran")),
        ("lose:sm_matrices", ("fault", "wrong_result", "asynchronous copies: block 0 of 6 never ran")),
        ("sm:idle", ("incomplete", "not_tested", "only 2 of 3 multiprocessors")),
        ("speed:sm=70", ("slow", "sm_slow", "70% of its 1 sibling")),
    ],
)
def test_what_else_sm_finds(sim, fault, verdict):
    sim("--only", "sm", gpus=2, faults=f"{fault}@1").expect(*verdict, "gpu 1")


@pytest.mark.parametrize(
    ("architecture", "lacking"),
    [
        (52, "half bf16 copies formats tensor"),
        (62, "registers bf16 copies formats tensor"),
        (75, "bf16 copies formats"),
    ],
)
def test_sm_leaves_out_the_units_that_a_card_lacks(architecture, lacking):
    faults = " ".join(f"sm:{unit}=10" for unit in UNITS) + f" gpu:architecture={architecture}"
    done = subprocess.run(
        [RIG, "run", "units"], env=environment(SIM_FAULTS=faults), capture_output=True, text=True, check=False
    )
    if "this build has code for" in done.stderr:
        pytest.skip("this toolkit has no code for it")
    assert [unit for unit, name in UNITS.items() if f", {name}:" not in done.stdout] == [
        unit for unit in UNITS if unit in lacking.split()
    ]


def test_a_gap_in_coverage_is_no_pass_and_stops_nothing(sim):
    checks = sim(gpus=2, faults="sm:idle@1").expect("incomplete", "not_tested")["checks"]
    assert [check for check, state in checks.items() if state == "not_run"] == ["sm"]


@pytest.mark.parametrize("kind", SIGNIFICANDS)
def test_one_type_is_wrong_or_slow_while_the_others_are_sound(sim, kind):
    wrong = sim("--only", "gemm", faults=f"corrupt:gemm_{kind}")
    wrong.expect(
        "fault", "wrong_result", f"{kind} product: 1 wrong element; at row ", "expected", "; it repeats"
    )
    sim("--only", "gemm", gpus=2, faults=f"speed:gemm_{kind}=75@1").expect(
        "slow", "gemm_slow", f"gpu 1: {kind} "
    )


@pytest.mark.parametrize("operand", ["a", "b"])
@pytest.mark.parametrize("kind", SIGNIFICANDS)
@pytest.mark.slow
def test_every_mantissa_bit_of_both_operands_is_exercised(kind, operand):
    def verdict(bit):
        env = environment(SIM_MEMORY_MIB=2, SIM_FAULTS=f"stuck_in_{operand}:gemm_{kind}={bit}")
        return subprocess.check_output([RIG, "run", "gemm"], env=env, text=True).split(":")[0]

    last = SIGNIFICANDS[kind]
    assert {verdict(bit) for bit in range(2, last + 1)} == {f"wrong_result\t{kind} product"}
    assert last == 53 or verdict(last + 1) == "ok\t\n"


@pytest.mark.parametrize("fault", ["rounding", "band"])
@pytest.mark.parametrize("kind", REAL)
def test_faults_that_the_integers_miss(fault, kind):
    """Twins show the first, and the error bound the second, which they all share."""
    verdicts = rig("seeds", 5, "real", faults=f"{fault}:gemm_{kind}")
    assert {line.split(":")[0] for line in verdicts} == {f"wrong_result\treal-valued {kind} product"}
    assert all(line.endswith("; it repeats, by our own kernel too") for line in verdicts)


def test_gemm_runs_the_real_products_after_the_integers(sim):
    result = sim("--only", "gemm", gpus=2, faults="rounding:gemm_fp64@1 band:gemm_fp64@1")
    assert result.expect("fault", "wrong_result", "real-valued fp64 product").blamed("gpu") == {1}


@pytest.mark.parametrize("kernel", ["real_fill", "real_answers", "real_verify"])
def test_a_real_product_that_was_not_verified_is_no_pass(kernel):
    assert rig("run", "real", faults=f"lose:{kernel}")[0].startswith("wrong_result")


@pytest.mark.parametrize("seeds", [2, pytest.param(100, marks=pytest.mark.slow)])
def test_cutting_adders_and_uneven_splits_stay_within_the_bounds(seeds):
    margins = campaign.margins(rig("margins", seeds, faults=STREAM_K))
    assert list(margins) == REAL
    assert all(0.01 < max(own.shares) < 0.5 and own.wrong == 0 and own.strays > 0 for own in margins.values())


@pytest.mark.slow
def test_real_products_with_the_long_periods_and_sums_in_parts():
    assert rig("seeds", 1, "real", memory_mib=128) == ["ok\t"]
    assert all(" product: 1 wrong element;" in line for line in rig("flips", 6, "real", memory_mib=128))


def test_twins_that_the_algorithm_parts_fail_no_gpu_and_hide_no_fault():
    assert rig("seeds", 2, "real", faults=STREAM_K) == ["ok\t"] * 2
    flips = rig("flips", 12, "real", faults=STREAM_K)
    assert [line.split(" ")[0] for line in flips] == ["wrong_result\treal-valued"] * 12
    assert any("two runs gave other bits" in line for line in flips)
    assert "real-valued tf32" in rig("run", "real", faults=f"{STREAM_K} rounding:gemm_tf32")[0]


@pytest.mark.slow
def test_a_thousand_flips_in_real_results_are_caught():
    struck, lowest = campaign.real_flips(RIG, 1000, env=environment(SIM_MEMORY_MIB=2))
    assert sorted(struck) == sorted(lowest) == sorted(REAL)


@pytest.mark.parametrize(
    ("fault", "reason", "ending"),
    [
        ("", "ok", ""),
        ("overflow:gemm=1000", "warn cublas_bug", "our own kernel is right; so is cuBLASLt in 25 slices"),
        ("overflow:gemm=100", "warn cublas_bug", "our own kernel is right"),
        ("corrupt:training", "wrong_result", "; it repeats, by our own kernel too"),
        ("once:training=1", "wrong_result", "; it does not repeat"),
    ],
)
def test_a_wrong_large_product_is_repeated_in_slices(fault, reason, ending):
    (line,) = rig("run", "long", faults=fault)
    assert line.startswith(f"{reason}\t") and line.endswith(ending)


@pytest.mark.parametrize(
    ("fault", "detail"),
    [
        ("sm:division=20", "multiprocessor 20, division"),
        ("rounding:gemm_fp16", "real-valued fp16 product"),
        *(
            pytest.param(f"hot:gemm_{kind}=2", f"{kind} product", marks=pytest.mark.slow)
            for kind in SIGNIFICANDS
        ),
    ],
)
def test_a_burn_goes_through_every_kind_of_work(fault, detail):
    result = run(SIM, "--only", "driver", "--burn", 7, env={"SIM_MEMORY_MIB": 2, "SIM_FAULTS": fault})
    result.expect("fault", "wrong_result", "s of burning", detail)


def test_a_type_that_needs_heat_passes_the_battery(sim):
    sim("--only", "gemm", faults="hot:gemm_fp64=60").expect("pass")


def test_a_wrong_product_that_does_not_repeat(sim):
    sim("--only", "gemm", faults="once:gemm=5").expect("fault", "wrong_result", "bf16", "it does not repeat")


@pytest.mark.parametrize(
    ("architecture", "kinds"),
    [
        (70, "fp16 fp32 fp64"),
        (75, "fp16 int8 fp32 fp64"),
        (80, "bf16 fp16 int8 tf32 fp32 fp64"),
        (89, " ".join(SIGNIFICANDS)),
    ],
)
def test_gemm_takes_the_types_that_the_card_has(sim, architecture, kinds):
    result = sim("--only", "gemm", faults=f"gpu:architecture={architecture}")
    if result["reason"] == "gpu_unsupported":
        pytest.skip("this toolkit has no code for it")
    assert [name.split("_")[1] for name in result.expect("pass")["metrics"]] == kinds.split()


def test_a_type_that_cublas_lacks(sim):
    result = sim("--only", "gemm", faults="lacks:gemm_fp8 lacks:gemm_int8").expect(
        "warn", "not_tested", "fp8 int8"
    )
    assert result["checks"]["gemm"] == "warn" and len(result["metrics"]) == 5
    sim("--only", "gemm", faults="lacks:gemm_bf16").expect("suspect", "cublas_suspect", "returned 15")


@pytest.mark.parametrize(
    ("check", "count", "kinds"), [("memory", 200, 1), ("pcie", 200, 2), ("sm", 300, 22), ("gemm", 500, 31)]
)
@pytest.mark.slow
def test_a_thousand_flipped_bits_are_caught(check, count, kinds):
    assert len(campaign.flips(RIG, check, count, env=environment(SIM_MEMORY_MIB=2))) == kinds


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_every_seed_learns_and_every_flipped_weight_is_caught(model):
    def verdicts(command):
        output = subprocess.check_output([RIG, command, "300", model], env=environment(), text=True)
        return [line.split("\t")[0] for line in output.splitlines()]

    assert verdicts("seeds") == ["ok"] * 300 and verdicts("flips") == ["wrong_result"] * 300


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("gpus", "fault", "verdict"),
    [
        (1, "once:training=2", ("fault", "wrong_result", "two runs on the same data")),
        (1, "lose:digest", ("fault", "wrong_result", "0 blocks of the verifying kernel")),
        (1, "lose:adamw", ("fault", "wrong_result", "must be finite and fall")),
        (1, "lose:cross_entropy", ("fault", "wrong_result", "nan")),
        (3, "corrupt:training@1", ("fault", "wrong_result", "gpu 1", "2 of 3 like GPUs")),
        (2, "corrupt:training@1", ("fault", "wrong_result", "the node's fault", "no majority")),
        (3, "gpu:other_model@1 corrupt:training@1", ("pass",)),
        (3, "corrupt:nccl@1", ("fault", "wrong_result", "gpu 1")),
    ],
)
def test_a_model_is_held_to_its_rerun_and_to_like_gpus(sim, model, gpus, fault, verdict):
    assert len(sim("--only", model, gpus=gpus, faults=fault).expect(*verdict)["findings"]) <= 1


@pytest.mark.parametrize("model", MODELS)
def test_a_models_step_time_is_judged_by_siblings(sim, model):
    result = sim("--only", model, "--inject", f"{model}:slow=50@2", gpus=3)
    result.expect("slow", f"{model}_slow", "gpu 2: step 2000 us, 50% of the speed of its 2 siblings")
    assert result["metrics"][f"{model}_step_us"] == pytest.approx(2000)
    sim("--only", model, gpus=4, faults="speed:training=200@1").expect("pass")


def test_a_gpu_that_is_slow_at_everything_is_one_finding(sim):
    result = sim(gpus=3, faults="speed:gemm=33@1 speed:sm=33@1 speed:training=33@1").expect(
        "slow", "gemm_slow"
    )
    assert len(result["findings"]) == 1 and result["checks"]["resnet"] == "fail"


def test_data_parallel_ranks_must_end_with_the_same_weights(sim):
    result = sim("--only", "mini_gpt", gpus=3, faults="corrupt:sums@2")
    result.expect("fault", "wrong_result", "gpu 2", "data-parallel")


@pytest.mark.parametrize("gpus", [2, 3, 4, 5])
def test_megatron_within_a_node(sim, gpus):
    assert sim("--only", "megatron_gpt", gpus=gpus).expect("pass")["metrics"]["megatron_gpt_step_us"] > 0


@pytest.mark.parametrize("gpu", [0, 4])
def test_megatron_places_a_fault_also_on_the_odd_rank(sim, gpu):
    result = sim("--only", "megatron_gpt", "--inject", f"megatron_gpt@{gpu}", gpus=5)
    assert result.expect("fault", "wrong_result", "when split").blamed("gpu") == {gpu}


@pytest.mark.parametrize("trade", [1, 12, 32, 64])
def test_megatron_catches_one_bad_message_in_any_step(sim, tmp_path, trade):
    result = sim(
        "--only",
        "megatron_gpt",
        gpus=2,
        faults=f"corrupt:pair={trade}@1",
        env={"SIM_STRIKES_FILE": tmp_path / "s"},
    )
    result.expect("fault", "wrong_result", "the node's fault", "split")


def test_a_miscomputing_gpu_is_not_taken_for_a_bad_link(sim):
    result = sim(
        "--only", "mini_gpt", gpus=4, faults="gpu:other_model@2 gpu:other_model@3 corrupt:training@1"
    )
    result.expect("fault", "wrong_result", "the node's fault", "gpu 0 and gpu 1")
    assert result.blamed("gpu") <= {0, 1}


def test_megatron_names_a_slow_pair(sim):
    result = sim("--only", "megatron_gpt", gpus=6, faults="speed:pair=1@4")
    result.expect("warn", "megatron_gpt_slow", "between gpu 4 and gpu 1")


@pytest.mark.parametrize("counts", [(1, 1), (2, 1), (2, 2), (1, 1, 1)], ids=str)
def test_the_models_across_nodes(program, tmp_path, counts):
    env = {node: {"SIM_GPUS": count} for node, count in enumerate(counts)}
    results = Cluster(program, len(counts), "--only", "models").run(
        env=env, arguments={0: ["--report", tmp_path / "r"]}
    )
    assert all(result.expect("pass")["checks"]["megatron_gpt"] == "pass" for result in results)
    # Two stages trade twice in a step, and the halves of tensors eight times.
    assert read_report(tmp_path / "r")["steps"][-1]["metrics"] == {
        "megatron_gpt_step_us": pytest.approx(1020)
    }


@pytest.mark.parametrize(
    ("check", "fault"), [("mini_gpt", "corrupt:training"), ("megatron_gpt", "corrupt:pair")]
)
def test_the_odd_node_out_is_named(check, fault):
    expect_culprits(Cluster(SIM, 4, "--only", check).run(faults={2: fault}), {2: ("fault", "wrong_result")})


def test_the_rig_gives_the_sanitizer_every_kernel():
    lines = subprocess.check_output([RIG, "kernels"], env=environment(), text=True).splitlines()
    assert set(lines) == {"ok\t"}


def test_a_check_that_records_nothing_fails():
    assert subprocess.check_output([RIG, "empty"], env=environment(), text=True).startswith("internal_error")
