#include "worker/product.h"

#include "common/util.h"
#include "worker/verify.h"

#include <inttypes.h>

/* 255 fills bf16's eight significant bits. */
enum { MAGNITUDE_A = 255, MAGNITUDE_B = 7, ELEMENTS_PER_THREAD = 16, FILL_BLOCKS_PER_MULTIPROCESSOR = 64 };
_Static_assert((MAGNITUDE_A * MAGNITUDE_B) * PRODUCT_DEPTH_LIMIT < 1 << 24, "sums must be exact in fp32");

static const struct {
    const char *name;
    cudaDataType type;
    uint64_t bytes;
} elements[] = {
    [ELEMENT_BF16] = {"bf16", CUDA_R_16BF, 2},
    [ELEMENT_FP16] = {"fp16", CUDA_R_16F, 2},
    [ELEMENT_FP32] = {"fp32", CUDA_R_32F, 4},
};

static cublasLtHandle_t library;

#define LT(task, name, ...) \
    (task_enter_start(task, "cublasLt" #name) && check_status(task, cublasLt##name(__VA_ARGS__)))

static bool check_status(struct task *task, cublasStatus_t status)
{
    if (status == CUBLAS_STATUS_NOT_SUPPORTED && task->step->check == CHECK_GEMM_LARGE) {
        task_skip(task, "this cuBLASLt has no algorithm of that size for this GPU");
        return false;
    }
    return status == CUBLAS_STATUS_SUCCESS ||
           task_stop(task,
                     status == CUBLAS_STATUS_ALLOC_FAILED ? REASON_GPU_OUT_OF_MEMORY : REASON_CUBLAS_ERROR,
                     (int32_t)status, "%s returned %d (%s)", task->progress->call, status,
                     cublasLtGetStatusName(status));
}

enum element product_best_element(const struct task *task)
{
    const uint32_t architecture = task->step->gpu.architecture;
    return architecture >= 80 ? ELEMENT_BF16 : architecture >= 70 ? ELEMENT_FP16 : ELEMENT_FP32;
}

/* Smaller GPUs are slower too, so a side that follows the memory keeps a product to milliseconds. */
struct shape product_square(const struct task *task, uint32_t side)
{
    while (side > 64 && UINT64_C(512) * side * side > task->step->gpu.memory_bytes)
        side /= 2;
    return (struct shape){side, side, side, product_best_element(task)};
}

/* cuBLASLt's default is none, which rules out its fastest kernels. */
static uint64_t workspace_bytes(const struct task *task)
{
    return task_size(task, 32 * MIB, 64);
}

static uint64_t operand_bytes(const struct operand *operand)
{
    return (uint64_t)operand->vectors * operand->depth * elements[operand->element].bytes;
}

static uint64_t result_bytes(const struct product_args *data)
{
    return (uint64_t)data->a.vectors * data->b.vectors * sizeof(float);
}

static struct product_args describe(const struct task *task, struct shape shape)
{
    return (struct product_args){
        .a = {0, task_seed(task, 'A'), shape.rows, shape.depth, PERIOD_A, MAGNITUDE_A, shape.element},
        .b = {0, task_seed(task, 'B'), shape.columns, shape.depth, PERIOD_B, MAGNITUDE_B, shape.element},
        .tally = task->gpu->tally,
    };
}

uint64_t product_bytes(const struct task *task, struct shape shape)
{
    const struct product_args data = describe(task, shape);
    return operand_bytes(&data.a) + operand_bytes(&data.b) + result_bytes(&data) + workspace_bytes(task);
}

static void make_operand(struct task *task, struct operand *operand)
{
    const uint64_t blocks =
        MIN(operand->vectors, task->step->gpu.multiprocessors * FILL_BLOCKS_PER_MULTIPROCESSOR);
    operand->address = gpu_allocate(task, operand_bytes(operand));
    gpu_launch(task, KERNEL_OPERAND_FILL, blocks * BLOCK_THREADS, operand);
}

static void choose_algorithm(struct task *task, struct product *product)
{
    /* A split product must add its parts in fp32 to stay exact. */
    const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    const cublasLtMatrixLayout_t *layouts = product->layouts;
    cublasLtMatmulPreference_t preference;
    if (!LT(task, MatmulPreferenceCreate, &preference))
        return;
    if (LT(task, MatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
           &product->workspace_bytes, sizeof product->workspace_bytes) &&
        LT(task, MatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           &reductions, sizeof reductions) &&
        task_enter_start(task, "cublasLtMatmulAlgoGetHeuristic")) {
        cublasLtMatmulHeuristicResult_t choice;
        int count = 0;
        const cublasStatus_t status =
            cublasLtMatmulAlgoGetHeuristic(library, product->operation, layouts[0], layouts[1], layouts[2],
                                           layouts[2], preference, 1, &choice, &count);
        if (status == CUBLAS_STATUS_SUCCESS && count > 0)
            product->algorithm = choice.algo;
        else
            check_status(task, status == CUBLAS_STATUS_SUCCESS ? CUBLAS_STATUS_NOT_SUPPORTED : status);
    }
    cublasLtMatmulPreferenceDestroy(preference);
}

void product_open(struct task *task, struct product *product, struct shape shape)
{
    const cublasOperation_t transposed = CUBLAS_OP_T;
    const cudaDataType type = elements[shape.element].type;
    *product = (struct product){.data = describe(task, shape), .workspace_bytes = workspace_bytes(task)};
    struct product_args *data = &product->data;
    make_operand(task, &data->a);
    make_operand(task, &data->b);
    data->product = gpu_allocate(task, result_bytes(data));
    data->answers = gpu_allocate(task, sizeof(int32_t) * PERIOD_A * PERIOD_B);
    product->workspace = gpu_allocate(task, product->workspace_bytes);
    gpu_launch(task, KERNEL_PRODUCT_ANSWERS, (uint64_t)PERIOD_A * PERIOD_B, data);
    gpu_poison(task, data->product, result_bytes(data));
    if ((library != NULL || LT(task, Create, &library)) &&
        LT(task, MatmulDescCreate, &product->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F) &&
        LT(task, MatmulDescSetAttribute, product->operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
           sizeof transposed) &&
        LT(task, MatrixLayoutCreate, &product->layouts[0], type, shape.depth, shape.rows, shape.depth) &&
        LT(task, MatrixLayoutCreate, &product->layouts[1], type, shape.depth, shape.columns, shape.depth) &&
        LT(task, MatrixLayoutCreate, &product->layouts[2], CUDA_R_32F, shape.rows, shape.columns, shape.rows))
        choose_algorithm(task, product);
}

void product_multiply(struct task *task, struct product *product)
{
    const float one = 1;
    const float zero = 0;
    const struct product_args *data = &product->data;
    /* Only the first call loads code. */
    if (!(product->has_run ? task_enter : task_enter_start)(task, "cublasLtMatmul"))
        return;
    product->has_run = true;
    check_status(task,
                 cublasLtMatmul(library, product->operation, &one, gpu_pointer(data->a.address),
                                product->layouts[0], gpu_pointer(data->b.address), product->layouts[1], &zero,
                                gpu_pointer(data->product), product->layouts[2], gpu_pointer(data->product),
                                product->layouts[2], &product->algorithm, gpu_pointer(product->workspace),
                                product->workspace_bytes, task->gpu->stream));
}

static double bits_as_float(uint64_t bits)
{
    const uint32_t low = (uint32_t)bits;
    float value;
    memcpy(&value, &low, sizeof value);
    return value;
}

void product_compare(struct task *task, const struct product *product)
{
    const struct product_args *data = &product->data;
    gpu_drill_flip(task, data->product, result_bytes(data));
    task->gpu->tally_blocks += gpu_launch(task, KERNEL_PRODUCT_VERIFY,
                                          result_bytes(data) / sizeof(float) / ELEMENTS_PER_THREAD, data);
    gpu_poison(task, data->product, result_bytes(data));
}

void product_judge(struct task *task, const struct product *product)
{
    const struct product_args *data = &product->data;
    struct tally tally;
    if (verify_found_wrong(task, &tally))
        record_fail(task->record, REASON_WRONG_RESULT,
                    "%s product: %s%" PRIu64 " wrong element%s; at row %" PRIu64 ", column %" PRIu64
                    " expected %.9g, actual %.9g",
                    elements[data->a.element].name, tally.wrong >= TALLY_LIMIT ? "over " : "", tally.wrong,
                    tally.wrong == 1 ? "" : "s", tally.index % data->a.vectors, tally.index / data->a.vectors,
                    bits_as_float(tally.expected), bits_as_float(tally.actual));
}

void product_verify(struct task *task, const struct product *product)
{
    product_compare(task, product);
    product_judge(task, product);
}

void product_close(struct product *product)
{
    for (uint32_t i = 0; i < COUNT_OF(product->layouts); i++) {
        if (product->layouts[i] != NULL)
            cublasLtMatrixLayoutDestroy(product->layouts[i]);
    }
    if (product->operation != NULL)
        cublasLtMatmulDescDestroy(product->operation);
}
