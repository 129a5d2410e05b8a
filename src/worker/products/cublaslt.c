#include "worker/products/matmul.h"

#include "common/util.h"
#include "worker/task/background.h"

#include <cublasLt.h>
#include <stddef.h>

enum { PLAN_LIMIT = 32 };

static const struct {
    cudaDataType operand;
    cudaDataType result;
    cublasComputeType_t compute;
} types[ELEMENT_COUNT] = {
    [ELEMENT_BF16] = {CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    [ELEMENT_FP16] = {CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    [ELEMENT_FP8] = {CUDA_R_8F_E4M3, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    [ELEMENT_INT8] = {CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I},
    [ELEMENT_TF32] = {CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32},
    [ELEMENT_FP32] = {CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    [ELEMENT_FP64] = {CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F},
};

/* Choosing an algorithm is slow, so plans last as long as the worker. */
static struct plan {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, c;
    cublasLtMatmulAlgo_t algorithm;
    const char *call; /* the last that was made for the plan, and its status */
    cublasStatus_t status;
    struct matmul matmul;
    bool is_made;
    bool has_run;
} plans[PLAN_LIMIT];

static uint32_t plan_count;
static cublasLtHandle_t library;

#define LT(task, plan, name, ...) \
    (task_enter_start(task, (plan)->call = "cublasLt" #name) && \
     ((plan)->status = cublasLt##name(__VA_ARGS__)) == CUBLAS_STATUS_SUCCESS)

static void choose_algorithm(struct task *task, struct plan *plan)
{
    /* A split product must add its parts in the compute type, to stay exact and to repeat its bits. */
    const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    const uint64_t workspace_bytes = cublaslt_workspace_bytes(task);
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t choice;
    int count = 0;
    if (!LT(task, plan, MatmulPreferenceCreate, &preference))
        return;
    if (LT(task, plan, MatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
           &workspace_bytes, sizeof workspace_bytes) &&
        LT(task, plan, MatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           &reductions, sizeof reductions) &&
        LT(task, plan, MatmulAlgoGetHeuristic, library, plan->operation, plan->a, plan->b, plan->c, plan->c,
           preference, 1, &choice, &count)) {
        plan->algorithm = choice.algo;
        plan->status = count > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
    }
    cublasLtMatmulPreferenceDestroy(preference);
}

static void make_plan(struct task *task, struct plan *plan)
{
    const struct matmul *own = &plan->matmul;
    const cudaDataType operand = types[own->element].operand;
    const cudaDataType result = types[own->element].result;
    const int32_t transposed = CUBLAS_OP_T;
    if (LT(task, plan, MatmulDescCreate, &plan->operation, types[own->element].compute, result) &&
        LT(task, plan, MatmulDescSetAttribute, plan->operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
           sizeof transposed) &&
        LT(task, plan, MatrixLayoutCreate, &plan->a, operand, own->a.rows, own->a.columns, own->a.pitch) &&
        LT(task, plan, MatrixLayoutCreate, &plan->b, operand, own->b.rows, own->b.columns, own->b.pitch) &&
        LT(task, plan, MatrixLayoutCreate, &plan->c, result, own->c.rows, own->c.columns, own->c.pitch))
        choose_algorithm(task, plan);
    plan->is_made = !task->stopped;
}

/* Gives a new plan if there is none yet, and NULL if the task has stopped. */
static struct plan *find_plan(struct task *task, const struct matmul *matmul)
{
    struct plan *plan = plans;
    while (plan < plans + plan_count && memcmp(&plan->matmul, matmul, sizeof *matmul) != 0)
        plan++;
    if (plan == plans + PLAN_LIMIT)
        task_stop(task, REASON_INTERNAL_ERROR, 0, "there are too many kinds of product");
    else if (plan == plans + plan_count)
        plans[plan_count++].matmul = *matmul;
    return task->stopped ? NULL : plan;
}

struct helper {
    struct background job;
    struct plan *plan;
};

static void help(struct task *task)
{
    const struct helper *helper =
        (const struct helper *)((const char *)task - offsetof(struct helper, job.task));
    if (CU(task, CtxSetCurrent, task->gpu->context))
        make_plan(task, helper->plan);
}

/* The first plan is made on this thread, and so is any for which no thread can be had. */
void cublaslt_prepare(struct task *task, const struct matmul *matmuls, uint32_t count)
{
    static struct helper helpers[CUBLASLT_AT_ONCE];
    uint32_t wanted = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct plan *plan = find_plan(task, &matmuls[i]);
        if (plan == NULL || plan->is_made)
            continue;
        plan->is_made = library == NULL && !LT(task, plan, Create, &library);
        library = plan->is_made ? NULL : library;
        if (!plan->is_made)
            helpers[wanted++].plan = plan;
    }
    for (uint32_t i = 1; i < wanted; i++)
        background_start(&helpers[i].job, task, help);
    for (uint32_t i = 0; i < wanted; i++) {
        if (helpers[i].job.running)
            background_finish(&helpers[i].job, task);
        else
            make_plan(task, helpers[i].plan);
    }
}

bool cublaslt_lacks(struct task *task, const struct matmul *matmul)
{
    cublaslt_prepare(task, matmul, 1);
    const struct plan *plan = find_plan(task, matmul);
    return plan != NULL && plan->status == CUBLAS_STATUS_NOT_SUPPORTED;
}

static const void *scale(cudaDataType type, bool one)
{
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    static const int32_t integers[] = {0, 1};
    return type == CUDA_R_64F   ? (const void *)&doubles[one]
           : type == CUDA_R_32I ? (const void *)&integers[one]
                                : &floats[one];
}

void cublaslt_run(struct task *task, const struct matmul *matmul, struct matmul_data data,
                  CUdeviceptr workspace)
{
    cublaslt_prepare(task, matmul, 1);
    struct plan *plan = find_plan(task, matmul);
    const cudaDataType type = types[matmul->element].result;
    if (plan == NULL)
        return;
    plan->call = plan->status == CUBLAS_STATUS_SUCCESS ? "cublasLtMatmul" : plan->call;
    /* Only the first call loads code. */
    if ((plan->has_run ? task_enter : task_enter_start)(task, plan->call) &&
        plan->status == CUBLAS_STATUS_SUCCESS)
        plan->status = cublasLtMatmul(
            library, plan->operation, scale(type, true), gpu_pointer(data.a), plan->a, gpu_pointer(data.b),
            plan->b, scale(type, false), gpu_pointer(data.c), plan->c, gpu_pointer(data.c), plan->c,
            &plan->algorithm, gpu_pointer(workspace), cublaslt_workspace_bytes(task), task->gpu->stream);
    plan->has_run = plan->is_made = plan->status == CUBLAS_STATUS_SUCCESS;
    if (!plan->is_made)
        task_stop(task,
                  plan->status == CUBLAS_STATUS_ALLOC_FAILED ? REASON_GPU_OUT_OF_MEMORY : REASON_CUBLAS_ERROR,
                  (int32_t)plan->status, "%s returned %d (%s)", plan->call, plan->status,
                  cublasLtGetStatusName(plan->status));
}
