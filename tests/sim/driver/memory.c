/* The fake driver's memory and copies. It is malloc's, so a sanitizer sees a kernel's stray access. */
#include "tests/sim/driver/api.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ALLOCATION_LIMIT = 256, CONTEXT_DIVISOR = 150 };

static const double pcie_gbps = 55;
static const double duplex_gbps = 50; /* each way, as measured on an H100 */

static struct {
    void *address;
    size_t bytes;
} allocations[ALLOCATION_LIMIT];

static size_t free_bytes(void)
{
    size_t used = sim_held_bytes(sim.gpu) + sim_memory_bytes() / CONTEXT_DIVISOR;
    for (uint32_t i = 0; i < ALLOCATION_LIMIT; i++)
        used += allocations[i].bytes;
    return used < sim_memory_bytes() ? sim_memory_bytes() - used : 0;
}

size_t sim_allocation_ending_at(const void *end)
{
    for (uint32_t i = 0; i < ALLOCATION_LIMIT; i++) {
        if ((uintptr_t)allocations[i].address + allocations[i].bytes == (uintptr_t)end)
            return allocations[i].bytes;
    }
    return 0;
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    BEGIN("cuMemGetInfo");
    *available = free_bytes();
    *total = sim_memory_bytes();
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    BEGIN("cuMemAlloc");
    if (bytes > free_bytes() || (sim_fault("gpu", "fragmented") && bytes > sim_memory_bytes() / 7))
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < ALLOCATION_LIMIT; i++) {
        if (allocations[i].address == NULL && posix_memalign(&allocations[i].address, 256, bytes) == 0) {
            allocations[i].bytes = bytes;
            *address = (uintptr_t)allocations[i].address;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address)
{
    BEGIN("cuMemFree");
    for (uint32_t i = 0; i < ALLOCATION_LIMIT; i++) {
        if (allocations[i].address == host_pointer(address)) {
            free(allocations[i].address);
            memset(&allocations[i], 0, sizeof allocations[i]);
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_VALUE;
}

/* Only the open kernel module has DMA-BUF. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t bytes,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    (void)address, (void)bytes, (void)type, (void)flags;
    BEGIN("cuMemGetHandleForAddressRange");
    *(int *)handle = dup(STDERR_FILENO);
    return CUDA_SUCCESS;
}

bool sim_is_on_gpu(const void *address)
{
    for (uint32_t i = 0; i < ALLOCATION_LIMIT; i++) {
        if (allocations[i].address == address)
            return true;
    }
    return false;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags)
{
    (void)flags;
    BEGIN("cuMemHostAlloc");
    *address = malloc(bytes);
    return *address != NULL ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream)
{
    (void)stream;
    BEGIN("cuMemsetD32Async");
    uint32_t *words = host_pointer(address);
    for (size_t i = 0; i < count; i++)
        words[i] = value;
    return CUDA_SUCCESS;
}

/* Faults spare the small copies that carry a check's verdict. */
static CUresult copy(const char *direction, void *to, const void *from, size_t bytes, CUstream stream)
{
    static uint32_t since_side_copy = UINT8_MAX;
    since_side_copy = stream == (CUstream)&sim ? since_side_copy + 1 : 0;
    const bool bulk = bytes > 4096;
    const bool duplex = since_side_copy <= 1;
    if (!bulk || !sim_fault("lose", direction))
        memcpy(to, from, bytes);
    if (bulk && (sim_fault("corrupt", direction) || (duplex && sim_fault("corrupt", "duplex"))))
        ((uint8_t *)to)[bytes - 1] ^= 0x80;
    /* As when another thread holds the driver's lock between two copies of a timed batch. */
    static bool was_held_up;
    if (duplex && since_side_copy > 0 && !was_held_up && sim_fault("pause", "duplex") > 0) {
        was_held_up = true;
        usleep((useconds_t)sim_fault("pause", "duplex") * 1000);
        sim.clock_ns += 1e6 * (double)sim_fault("pause", "duplex");
    }
    if (since_side_copy > 0)
        sim.clock_ns +=
            (double)bytes / ((duplex ? duplex_gbps * sim_speed("duplex") : pcie_gbps) * sim_speed(direction));
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    BEGIN("cuMemcpyHtoDAsync");
    return copy("h2d", host_pointer(to), from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    BEGIN("cuMemcpyDtoHAsync");
    return copy("d2h", to, host_pointer(from), bytes, stream);
}
