// Compiles the kernels' own source for the CPU, where one thread runs after another. `delay` reads a GPU's
// timer, so the stream models it instead.
#include "tests/sim/sim.h"

#include <cstring>

namespace
{
struct {
    uint32_t x;
} threadIdx, blockIdx, blockDim, gridDim;

unsigned long long atomicAdd(unsigned long long *counter, unsigned long long amount)
{
    return (*counter += amount) - amount;
}
} // namespace

#define __device__ // NOLINT(bugprone-reserved-identifier)
#define KERNEL(name, type) static void name(const type &args)

// NOLINTBEGIN(bugprone-suspicious-include)
#include "kernels/chain.cu"
#include "kernels/flip.cu"
#include "kernels/pattern.cu"
#include "kernels/product.cu"
// NOLINTEND(bugprone-suspicious-include)

template <typename Args, void (*kernel)(const Args &)> static void run_block(const void *args)
{
    const Args copy = *static_cast<const Args *>(args);
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++)
        kernel(copy);
}

sim_kernel *sim_find_kernel(const char *name)
{
    static const struct {
        const char *name;
        sim_kernel *run;
    } kernels[] = {
        {"pattern_fill", run_block<pattern_args, pattern_fill>},
        {"pattern_verify", run_block<pattern_args, pattern_verify>},
        {"chain", run_block<chain_args, chain>},
        {"operand_fill", run_block<operand, operand_fill>},
        {"product_answers", run_block<product_args, product_answers>},
        {"product_verify", run_block<product_args, product_verify>},
        {"flip_bit", run_block<flip_args, flip_bit>},
    };
    for (const auto &kernel : kernels) {
        if (std::strcmp(name, kernel.name) == 0)
            return kernel.run;
    }
    return nullptr;
}

void sim_run_kernel(sim_kernel *kernel, uint32_t blocks, uint32_t threads, const void *args)
{
    gridDim.x = blocks;
    blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        kernel(args);
}
