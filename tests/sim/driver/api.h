#pragma once

#include "tests/sim/sim.h"

#include <cuda.h>

/* The worker pins this symbol to its first version. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *elapsed_ms, CUevent start, CUevent end);

/* Begins a call, and returns from it if an error is planted there. */
#define BEGIN(name) \
    do { \
        const int32_t planted_error = sim_call(name); \
        if (planted_error != 0) \
            return (CUresult)planted_error; \
    } while (0)

/* The size of the allocation that ends there, or 0. */
size_t sim_allocation_ending_at(const void *end);

/* Device memory is host memory. */
static inline void *host_pointer(CUdeviceptr address)
{
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}
