// What every kernel file needs. All but those of `sm` and the products walk their work with a grid stride and
// use no barrier, so the simulator can run them from this source, one thread after another.
#pragma once

#include "kernels/kernels.h"

#ifndef KERNEL
#define KERNEL(name, type) extern "C" __global__ void name(const type args)
#endif

static inline __device__ uint64_t thread_index()
{
    return uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

static inline __device__ uint64_t thread_count()
{
    return uint64_t{gridDim.x} * blockDim.x;
}

// For kernels with fewer than 2^32 items.
// NOLINTBEGIN(bugprone-macro-parentheses): `i` is being declared.
#define FOR_ITEMS(i, count) \
    for (uint32_t i = static_cast<uint32_t>(thread_index()); (i) < (count); \
         (i) += static_cast<uint32_t>(thread_count()))
// NOLINTEND(bugprone-macro-parentheses)

template <typename T> static inline __device__ T *at(uint64_t address)
{
    return reinterpret_cast<T *>(address); // NOLINT(performance-no-int-to-ptr): so the driver API passes them
}

static inline __device__ uint64_t increment(uint64_t *counter, unsigned long long amount = 1)
{
    return atomicAdd(reinterpret_cast<unsigned long long *>(counter), amount);
}

static inline __device__ void tally_compare(uint64_t address, uint64_t index, uint64_t expected,
                                            uint64_t actual)
{
    tally *const found = at<tally>(address);
    if (expected == actual || *static_cast<volatile uint64_t *>(&found->wrong) >= TALLY_LIMIT)
        return;
    if (increment(&found->wrong) == 0) {
        found->index = index;
        found->expected = expected;
        found->actual = actual;
    }
}

static inline __device__ void tally_block(uint64_t address)
{
    if (threadIdx.x == 0)
        increment(&at<tally>(address)->blocks);
}
