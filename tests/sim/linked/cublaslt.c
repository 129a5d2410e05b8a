/* The stand-in for cuBLASLt: checks the calls, and has the fake driver multiply. */
#include "kernels/multiply.h"
#include "tests/sim/sim.h"

#include <cublasLt.h>

#include <stdlib.h>
#include <string.h>

struct operation {
    cublasComputeType_t compute;
    int32_t transposed[2];
};

struct layout {
    cudaDataType type;
    uint64_t rows;
    uint64_t columns;
    uint64_t pitch;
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
    const cudaDataType needed = compute == CUBLAS_COMPUTE_64F   ? CUDA_R_64F
                                : compute == CUBLAS_COMPUTE_32I ? CUDA_R_32I
                                                                : CUDA_R_32F;
    *operation = malloc(sizeof **operation);
    memcpy(*operation, &(struct operation){.compute = compute}, sizeof(struct operation));
    return scale == needed ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute, const void *value,
                                              size_t size)
{
    if ((attribute != CUBLASLT_MATMUL_DESC_TRANSA && attribute != CUBLASLT_MATMUL_DESC_TRANSB) ||
        size != sizeof(int32_t))
        return CUBLAS_STATUS_INVALID_VALUE;
    ((struct operation *)operation)->transposed[attribute == CUBLASLT_MATMUL_DESC_TRANSB] =
        *(const int32_t *)value == CUBLAS_OP_T;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t pitch)
{
    *layout = malloc(sizeof **layout);
    memcpy(*layout, &(struct layout){type, rows, columns, (uint64_t)pitch}, sizeof(struct layout));
    return (uint64_t)pitch >= rows ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

static enum element element_of(const struct operation *operation, const struct layout *a)
{
    static const struct {
        cudaDataType operand;
        cublasComputeType_t compute;
    } types[ELEMENT_COUNT] = {
        [ELEMENT_BF16] = {CUDA_R_16BF, CUBLAS_COMPUTE_32F},
        [ELEMENT_FP16] = {CUDA_R_16F, CUBLAS_COMPUTE_32F},
        [ELEMENT_FP8] = {CUDA_R_8F_E4M3, CUBLAS_COMPUTE_32F},
        [ELEMENT_INT8] = {CUDA_R_8I, CUBLAS_COMPUTE_32I},
        [ELEMENT_TF32] = {CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32},
        [ELEMENT_FP32] = {CUDA_R_32F, CUBLAS_COMPUTE_32F},
        [ELEMENT_FP64] = {CUDA_R_64F, CUBLAS_COMPUTE_64F},
    };
    enum element element = 0;
    while (types[element].operand != a->type || types[element].compute != operation->compute)
        element++;
    return element;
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
    const struct operation *own = (const struct operation *)operation;
    const struct layout *first = (const struct layout *)a;
    const struct layout *second = (const struct layout *)b;
    const struct layout *result = (const struct layout *)d;
    const uint64_t sides[2][2] = {{first->rows, first->columns}, {second->rows, second->columns}};
    if (sides[0][own->transposed[0]] != result->rows || sides[1][!own->transposed[1]] != result->columns ||
        sides[0][!own->transposed[0]] != sides[1][own->transposed[1]])
        return CUBLAS_STATUS_INVALID_VALUE;
    results[0] = (cublasLtMatmulHeuristicResult_t){0};
    *count = !sim_fault("lacks", sim_product_name(element_of(own, first)));
    return (cublasStatus_t)sim_call("cublasLtMatmulAlgoGetHeuristic");
}

static struct matrix matrix_of(cublasLtMatrixLayout_t layout, int32_t transposed)
{
    const struct layout *own = (const struct layout *)layout;
    return (struct matrix){(uint32_t)own->rows, (uint32_t)own->columns, (uint32_t)own->pitch, 0,
                           (uint32_t)transposed};
}

static double scale_of(enum element element, const void *scale)
{
    return element == ELEMENT_FP64   ? *(const double *)scale
           : element == ELEMENT_INT8 ? (double)*(const int32_t *)scale
                                     : *(const float *)scale;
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
    const struct operation *own = (const struct operation *)operation;
    const enum element element = element_of(own, (const struct layout *)a_layout);
    if (scale_of(element, alpha) != 1 || scale_of(element, beta) != 0) /* which selftest has no use for */
        return CUBLAS_STATUS_INVALID_VALUE;
    sim_multiply(
        &(struct multiply_args){.matmul = {element, 1, false, matrix_of(a_layout, own->transposed[0]),
                                           matrix_of(b_layout, own->transposed[1]), matrix_of(d_layout, 0)},
                                (uintptr_t)a,
                                (uintptr_t)b,
                                (uintptr_t)d},
        SIM_LIBRARY);
    return CUBLAS_STATUS_SUCCESS;
}
/* NOLINTEND(misc-unused-parameters) */
