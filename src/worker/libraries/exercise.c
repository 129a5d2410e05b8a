#include "worker/libraries/library.h"

#include "worker/host/interface.h"
#include "worker/task/log.h"
#include "worker/vendor/gpu.h"

#include <dlfcn.h>
#include <nccl.h>
#include <string.h>

enum { SIDE = 128, CELLS = SIDE * SIDE, BYTES = CELLS * sizeof(float) };
enum { CUBLAS_ARCH_MISMATCH = 8, CUDART_DRIVER_TOO_OLD = 35, CUDART_NEEDS_NEWER_DRIVER = 36 };

static void *symbol(struct task *task, const struct library *library, const char *name)
{
    void *found = library_enter(task, library, name) ? dlsym(library->handle, name) : NULL;
    if (found == NULL && !task->stopped)
        library_stop(task, library, REASON_LIBRARY_BROKEN, "lacks the symbol %s", name);
    return found;
}

static void check_result(struct task *task, const struct library *library, const char *call, int result)
{
    char cause[DETAIL_BYTES] = "";
    if (result == 0)
        return;
    bool mismatch = library->kind == LIBRARY_CUBLAS && result == CUBLAS_ARCH_MISMATCH;
    if (library->kind == LIBRARY_NCCL) {
        task->record->flags |= RECORD_SEE_LOG;
        mismatch = strstr(log_text(), "driver version is insufficient") != NULL ||
                   strstr(log_text(), "no kernel image") != NULL;
    } else if (library->kind == LIBRARY_CUDART) {
        const char *(*name_of)(int) = (const char *(*)(int))dlsym(library->handle, "cudaGetErrorString");
        TEXT_SET(cause, "%s", name_of != NULL ? name_of(result) : "");
        mismatch = result == CUDART_DRIVER_TOO_OLD || result == CUDART_NEEDS_NEWER_DRIVER;
    }
    library_stop(task, library, mismatch ? REASON_LIBRARY_MISMATCH : REASON_LIBRARY_BROKEN,
                 "failed: %s returned %d%s%s", call, result, cause[0] != '\0' ? ": " : "", cause);
    task->record->code = result;
}

/* Looks a function up in the library and calls it. All three libraries return 0 for success. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `parameters` is a list of types. */
#define CALL(name, parameters, ...) \
    do { \
        int(*function) parameters = (int(*) parameters)symbol(task, library, #name); \
        if (function != NULL) \
            check_result(task, library, #name, function(__VA_ARGS__)); \
    } while (0)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Small integers, whose products are exact in any order of summation, and in TF32. */
static void *make_operand(struct task *task, float values[static CELLS], uint64_t use)
{
    for (uint32_t i = 0; i < CELLS; i++)
        values[i] = (float)(task_seed(task, use * CELLS + i) % 15) - 7;
    const CUdeviceptr address = gpu_allocate(task, BYTES);
    gpu_write(task, address, values, BYTES);
    return gpu_pointer(address);
}

static void fill(struct task *task, const struct library *library, void *out, float expected[static CELLS])
{
    memset(expected, 0x3c, BYTES);
    CALL(cudaMemsetAsync, (void *, int, size_t, CUstream), out, 0x3c, BYTES, task->gpu->stream);
}

static void multiply(struct task *task, const struct library *library, void *out,
                     float expected[static CELLS])
{
    static float a[CELLS];
    static float b[CELLS];
    const void *on_gpu[] = {make_operand(task, a, 1), make_operand(task, b, 2)};
    for (uint32_t i = 0; i < CELLS; i++) { /* column by column */
        expected[i] = 0;
        for (uint32_t k = 0; k < SIDE; k++)
            expected[i] += a[k * SIDE + i % SIDE] * b[i / SIDE * SIDE + k];
    }
    void *handle = NULL;
    const float one = 1;
    const float zero = 0;
    CALL(cublasCreate_v2, (void **), &handle);
    CALL(cublasSetStream_v2, (void *, CUstream), handle, task->gpu->stream);
    CALL(cublasSgemm_v2,
         (void *, int, int, int, int, int, const float *, const void *, int, const void *, int, const float *,
          void *, int),
         handle, 0, 0, SIDE, SIDE, SIDE, &one, on_gpu[0], SIDE, on_gpu[1], SIDE, &zero, out, SIDE);
}

/* A lone rank's all-reduce is only a copy. A send to itself runs one of NCCL's kernels. */
static void send_to_self(struct task *task, const struct library *library, void *out,
                         float expected[static CELLS])
{
    const void *sent = make_operand(task, expected, 3);
    CUstream stream = task->gpu->stream;
    ncclUniqueId id = {0};
    ncclComm_t comm = NULL;
    interface_give_to_nccl("");
    CALL(ncclGetUniqueId, (ncclUniqueId *), &id);
    CALL(ncclCommInitRank, (ncclComm_t *, int, ncclUniqueId, int), &comm, 1, id, 0);
    CALL(ncclGroupStart, (void), );
    CALL(ncclSend, (const void *, size_t, ncclDataType_t, int, ncclComm_t, CUstream), sent, CELLS,
         ncclFloat32, 0, comm, stream);
    CALL(ncclRecv, (void *, size_t, ncclDataType_t, int, ncclComm_t, CUstream), out, CELLS, ncclFloat32, 0,
         comm, stream);
    CALL(ncclGroupEnd, (void), );
}

void exercise_library(struct task *task, const struct library *library)
{
    static void (*const work[LIBRARY_COUNT])(struct task *, const struct library *, void *, float[CELLS]) = {
        [LIBRARY_CUDART] = fill, [LIBRARY_CUBLAS] = multiply, [LIBRARY_NCCL] = send_to_self};
    static float expected[CELLS];
    static float got[CELLS];
    if (work[library->kind] == NULL || task->stopped)
        return;
    const CUdeviceptr out = gpu_allocate(task, BYTES);
    gpu_poison(task, out, BYTES);
    work[library->kind](task, library, gpu_pointer(out), expected);
    if (!library_enter(task, library, "the work"))
        return;
    const CUresult result = cu.StreamSynchronize(task->gpu->stream);
    if (result != CUDA_SUCCESS)
        library_stop(task, library, REASON_LIBRARY_BROKEN, "failed: its work ended in CUDA error %d", result);
    gpu_read(task, got, out, BYTES);
    for (uint32_t i = 0; i < CELLS && !task->stopped; i++) {
        if (got[i] != expected[i])
            library_stop(task, library, REASON_LIBRARY_BROKEN,
                         "gave a wrong answer: value %u is %.9g, not %.9g", i, got[i], expected[i]);
    }
}
