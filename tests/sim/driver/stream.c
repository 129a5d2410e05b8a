/* The fake driver's stream. Work is done as it is enqueued, and only the clock is modelled. */
#include "kernels/multiply.h"
#include "tests/sim/driver/api.h"

#include <unistd.h>

static const double memory_gbps = 3100;
static const double launch_ns = 10000;
static const double training_step_ns = 1e6;

static const char *const kernel_names[] = {
#define X(id, name) #name,
    KERNELS(X)
#undef X
};

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    const uint32_t fat_binary_magic = 0xba55ed50;
    BEGIN("cuModuleLoadData");
    *module = (CUmodule)&sim;
    return memcmp(image, &fat_binary_magic, sizeof fat_binary_magic) == 0 ? CUDA_SUCCESS
                                                                          : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    (void)module;
    for (uint32_t i = 0; i < sizeof kernel_names / sizeof *kernel_names; i++) {
        if (strcmp(name, kernel_names[i]) == 0) {
            *function = (CUfunction)kernel_names[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

/* Bad cells lie near the end of a buffer that fills much of the memory. */
static void spoil_memory(const struct pattern_args *args)
{
    uint64_t *words = host_pointer(args->address);
    if (sim_allocation_ending_at(words + args->words) < sim_memory_bytes() / 4)
        return;
    if (sim_fault("memory", "stuck_at_1"))
        words[args->words - 1] |= 1;
    if (sim_fault("memory", "stuck_at_0"))
        words[args->words - 1] &= ~UINT64_C(1);
    if (sim_fault("memory", "aliased"))
        *(words + args->words - 1 - (1 << 15)) = words[args->words - 1];
}

static void model_kernel(const char *name, const void *args)
{
    if (strcmp(name, "pattern_fill") == 0)
        spoil_memory(args);
    if (strncmp(name, "pattern_", 8) == 0)
        sim.clock_ns +=
            8 * (double)((const struct pattern_args *)args)->words / (memory_gbps * sim_speed("memory"));
    else if (strcmp(name, "chain") == 0)
        sim.clock_ns += launch_ns / sim_speed("launch");
    else if (strcmp(name, "adamw") == 0)
        sim.clock_ns += training_step_ns / sim_speed("training");
    else if (strcmp(name, "delay") == 0)
        sim.clock_ns += ((const struct delay_args *)args)->nanoseconds;
}

/* Each kernel must ask for more than the default by itself. */
static unsigned *shared_limit(CUfunction function)
{
    static unsigned limits[sizeof kernel_names / sizeof *kernel_names];
    uint32_t i = 0;
    while (kernel_names[i] != (const char *)function)
        i++;
    return &limits[i];
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
{
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        *shared_limit(function) = (unsigned)value;
    return CUDA_SUCCESS;
}

/* It refuses what cuda.h says that the real call does. The map keeps the matrix, for the launch to check. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *sides, const cuuint64_t *pitches, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill)
{
    (void)steps, (void)interleave, (void)promotion, (void)fill;
    if ((uintptr_t)map % 64 != 0 || (uintptr_t)address % 16 != 0 || type != CU_TENSOR_MAP_DATA_TYPE_UINT32 ||
        rank != 2 || pitches[0] % 16 != 0 || pitches[0] < 4 * sides[0] || box[1] > 256 ||
        (swizzle == CU_TENSOR_MAP_SWIZZLE_128B && 4 * box[0] > 128))
        return CUDA_ERROR_INVALID_VALUE;
    *map = (CUtensorMap){{(uintptr_t)address, pitches[0], sides[1]}};
    return CUDA_SUCCESS;
}

static bool maps(const struct tensor_map *map, uint64_t address, struct matrix matrix, uint32_t element)
{
    return map->opaque[0] == address && map->opaque[1] == (uint64_t)matrix.pitch * element_bytes(element) &&
           map->opaque[2] == matrix.columns;
}

/* On other GPUs the Hopper kernel is empty. Under `starve`, its waits give up. */
static bool can_multiply(const struct multiply_args *args)
{
    const int64_t architecture = sim_fault("gpu", "architecture");
    const bool starves = sim_fault("starve", "multiply_hopper") != 0;
    ((struct tally *)host_pointer(args->tally))->stalls += starves;
    return !starves && (architecture == 0 || architecture == 90) &&
           maps(&args->a_map, args->a, args->matmul.a, args->matmul.element) &&
           maps(&args->b_map, args->b, args->matmul.b, args->matmul.element);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    const char *name = (const char *)function;
    (void)stream;
    if (sim.gpu == SIM_NO_GPU || blocks_y * blocks_z * threads_y * threads_z != 1 ||
        (shared_bytes > 4096 && shared_bytes > *shared_limit(function)) || extra)
        return CUDA_ERROR_INVALID_VALUE;
    BEGIN(name);
    sim.stream_stuck |= sim_fault("stall", name) != 0;
    if (sim.stream_stuck || sim_fault("lose", name) ||
        (strcmp(name, "multiply_hopper") == 0 && !can_multiply(parameters[0])))
        return CUDA_SUCCESS;
    sim_run_kernel(sim_find_kernel(name), blocks, threads, parameters[0]);
    model_kernel(name, parameters[0]);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    static uint32_t count;
    (void)flags;
    *stream = count++ % 2 == 0 ? (CUstream)&sim : (CUstream)&count; /* the clock is the first stream's */
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
    (void)stream;
    BEGIN("cuStreamQuery");
    if (sim.stream_stuck)
        usleep(20000); /* spares a small test machine the polling of many stuck ranks */
    return sim.stream_stuck ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    (void)stream;
    BEGIN("cuStreamSynchronize");
    while (sim.stream_stuck)
        pause();
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    static double times_ns[8];
    static uint32_t count;
    (void)flags;
    *event = (CUevent)&times_ns[count++ % 8];
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    (void)stream;
    *(double *)event = sim.clock_ns;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *elapsed_ms, CUevent start, CUevent end)
{
    *elapsed_ms = (float)((*(double *)end - *(double *)start) / 1e6);
    return sim.stream_stuck ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}
