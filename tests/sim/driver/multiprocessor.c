/* Multiprocessors that give the CPU's answers, but for what is planted. Only a GPU can test the real kernel.
 */
#include "tests/sim/driver/api.h"
#include "worker/workloads/sm_answers.h"

static const double tensor_tflops = 600;

static uint64_t special_digest(const struct sm_args *args)
{
    float *values = host_pointer(args->special_values);
    uint64_t digest = 0;
    for (uint32_t place = 0; place < SM_SPECIAL_VALUES; place++) {
        values[place] = (float)sm_special_answer(args->seed, place) +
                        (place == 7 && sim_fault("sm", "imprecise") ? 1e-4F : 0);
        digest += sm_mark(float_bits(values[place]), place);
    }
    return digest;
}

void sim_sm_block(const struct sm_args *args, uint32_t block)
{
    static const char *const units[SM_UNIT_COUNT] = {[SM_INTEGER] = "integer",
                                                     [SM_FP32] = "fp32",
                                                     [SM_FP64] = "fp64",
                                                     [SM_WIDE] = "wide",
                                                     [SM_CONVERSION] = "conversion",
                                                     [SM_DIVISION] = "division",
                                                     [SM_HALF] = "half",
                                                     [SM_BF16] = "bf16",
                                                     [SM_BITS] = "bits",
                                                     [SM_COMPARISON] = "comparison",
                                                     [SM_SPECIAL] = "special",
                                                     [SM_REGISTERS] = "registers",
                                                     [SM_SHARED] = "shared",
                                                     [SM_L1] = "l1",
                                                     [SM_GATHER] = "gather",
                                                     [SM_SHUFFLE] = "shuffle",
                                                     [SM_ATOMIC] = "atomic",
                                                     [SM_GLOBAL_ATOMIC] = "global_atomic",
                                                     [SM_LOCAL] = "local",
                                                     [SM_COPIES] = "copies",
                                                     [SM_FORMATS] = "formats",
                                                     [SM_TENSOR] = "tensor"};
    static uint64_t digest;
    static uint64_t digest_seed;
    /* Their numbers have gaps, as real ones may. */
    const uint32_t multiprocessor =
        (sim_multiprocessors(sim.gpu) > 3 ? 1 : 10) *
        (block % (sim_multiprocessors(sim.gpu) - (uint32_t)sim_fault("sm", "idle")) + 1);
    if (block == 0 && (digest_seed != args->seed || args->unit == SM_SPECIAL))
        digest = args->unit == SM_SPECIAL ? special_digest(args) : sm_answer(args);
    digest_seed = args->seed;
    ((uint64_t *)host_pointer(args->digests))[block] +=
        digest + (sim_fault("sm", units[args->unit]) == multiprocessor);
    ((uint32_t *)host_pointer(args->multiprocessors))[block] = multiprocessor;
    if (args->unit == SM_TENSOR)
        sim.clock_ns += 2.0 * SM_TILE * SM_TILE * SM_TILE * SM_A_TILES * SM_B_TILES * SM_TENSOR_REPEATS *
                        SM_TENSOR_ROUNDS * SM_THREADS / SM_WARP / (1e3 * tensor_tflops * sim_speed("sm"));
}
