/* The stand-in for cuBLASLt: multiplies on the CPU, with A transposed and an fp32 product. */
#include "tests/sim/sim.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

static const double tflops = 790;

struct layout {
    cudaDataType type;
    uint64_t rows;
    uint64_t columns;
};

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    *handle = (cublasLtHandle_t)&sim;
    return (cublasStatus_t)sim_call("cublasLtCreate");
}

const char *cublasLtGetStatusName(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_EXECUTION_FAILED ? "CUBLAS_STATUS_EXECUTION_FAILED" : "SIM_STATUS";
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation, cublasComputeType_t compute,
                                        cudaDataType_t scale)
{
    *operation = calloc(1, sizeof **operation);
    return compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F ? CUBLAS_STATUS_SUCCESS
                                                                : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute, const void *value,
                                              size_t size)
{
    if (attribute != CUBLASLT_MATMUL_DESC_TRANSA || size != sizeof(int32_t))
        return CUBLAS_STATUS_INVALID_VALUE;
    operation->data[0] = (uint64_t) * (const int32_t *)value;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation)
{
    free(operation);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t stride)
{
    *layout = malloc(sizeof **layout);
    memcpy(*layout, &(struct layout){type, rows, columns}, sizeof(struct layout));
    return (uint64_t)stride == rows ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout)
{
    free(layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference)
{
    *preference = (cublasLtMatmulPreference_t)&sim;
    return CUBLAS_STATUS_SUCCESS;
}

/* NOLINTBEGIN(misc-unused-parameters): the vendor's signatures carry what a CPU has no use for. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t size)
{
    const size_t expected = attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4;
    return size == expected ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference)
{
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *count)
{
    results[0] = (cublasLtMatmulHeuristicResult_t){0};
    *count = operation->data[0] == CUBLAS_OP_T;
    return (cublasStatus_t)sim_call("cublasLtMatmulAlgoGetHeuristic");
}

static float decode(cudaDataType type, const void *elements, uint64_t index)
{
    if (type == CUDA_R_32F)
        return ((const float *)elements)[index];
    const uint32_t half = ((const uint16_t *)elements)[index];
    const uint32_t bits = type == CUDA_R_16BF ? half << 16 : (half & 0x8000) << 16 | (half & 0x7fff) << 13;
    float value;
    memcpy(&value, &bits, sizeof value);
    return type == CUDA_R_16BF ? value : value * 0x1p112F; /* the difference of the exponents' biases */
}

static float *decode_all(const struct layout *layout, const void *elements)
{
    float *values = calloc(layout->rows * layout->columns, sizeof *values);
    for (uint64_t i = 0; i < layout->rows * layout->columns; i++)
        values[i] = decode(layout->type, elements, i);
    return values;
}

/* Four lanes at a time, and unchecked: this loop would else be most of a test run. */
__attribute__((no_sanitize("address", "undefined"))) static float dot(const float *a, const float *b,
                                                                      uint64_t depth)
{
    typedef float lanes __attribute__((vector_size(16), aligned(4)));
    lanes sums = {0};
    for (uint64_t k = 0; k < depth; k += 4)
        sums += *(const lanes *)(a + k) * *(const lanes *)(b + k);
    return sums[0] + sums[1] + sums[2] + sums[3];
}

/* Under `slow_at_first`, only the first measurement is slow, as when another process passes through. */
static double current_speed(void)
{
    static int64_t products;
    return sim_speed("gemm") * (products++ < sim_fault("slow_at_first", "gemm") ? 0.5 : 1);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t workspace_bytes,
                              cudaStream_t stream)
{
    const int32_t error = sim_call("cublasLtMatmul");
    sim.stream_stuck |= sim_fault("stall", "cublasLtMatmul") != 0;
    if (error != 0 || sim.stream_stuck || sim_fault("lose", "cublasLtMatmul"))
        return (cublasStatus_t)error;
    const struct layout *shape = (const struct layout *)d_layout;
    const uint64_t depth = ((const struct layout *)a_layout)->rows;
    float *rows = decode_all((const struct layout *)a_layout, a);
    float *columns = decode_all((const struct layout *)b_layout, b);
    float *product = d;
    for (uint64_t i = 0; i < shape->rows * shape->columns; i++) {
        const float *row = rows + i % shape->rows * depth;
        const float *column = columns + i / shape->rows * depth;
        product[i] = dot(row, column, depth) * *(const float *)alpha;
    }
    /* The same wrong answer every time, which a comparison with a repeat would miss. */
    product[shape->rows * shape->columns - 1] += (float)sim_fault("corrupt", "gemm");
    sim.clock_ns += 2.0 * (double)(shape->rows * shape->columns * depth) / (1e3 * tflops * current_speed());
    free(rows);
    free(columns);
    return CUBLAS_STATUS_SUCCESS;
}
/* NOLINTEND(misc-unused-parameters) */
