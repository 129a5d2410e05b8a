/* A cuBLASLt matrix product whose every element is known beforehand.
 *
 * The operands are integers so small that each partial sum is exact in fp32, in any order, on any GPU. */
#pragma once

#include "worker/gpu.h"

#include <cublasLt.h>

enum { PRODUCT_DEPTH_LIMIT = 8192 };

struct shape {
    uint32_t rows;
    uint32_t columns;
    uint32_t depth; /* even, and at most PRODUCT_DEPTH_LIMIT */
    enum element element;
};

struct product {
    struct product_args data;
    CUdeviceptr workspace;
    uint64_t workspace_bytes;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[3]; /* A, B and the product */
    cublasLtMatmulAlgo_t algorithm;
    bool has_run;
};

/* The fastest operand type that this GPU has: bf16, else fp16, else fp32. */
enum element product_best_element(const struct task *task);

/* A square product in that type, with this side or on a small GPU a shorter one. */
struct shape product_square(const struct task *task, uint32_t side);

/* The GPU memory that product_open takes. */
uint64_t product_bytes(const struct task *task, struct shape shape);

/* Makes the operands and the answers. Skips `gemm_large` if cuBLASLt has no algorithm for it. */
void product_open(struct task *task, struct product *product, struct shape shape);

void product_multiply(struct task *task, struct product *product);

/* Adds every element to the tally, then poisons the product for the next round. Does not wait. */
void product_compare(struct task *task, const struct product *product);

/* Records wrong_result if the tally shows wrong elements. */
void product_judge(struct task *task, const struct product *product);

/* Both of those. */
void product_verify(struct task *task, const struct product *product);

void product_close(struct product *product);
