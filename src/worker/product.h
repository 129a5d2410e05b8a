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
};

/* The fastest operand type that this GPU has: bf16, else fp16, else fp32. */
enum element product_best_element(const struct task *task);

/* The GPU memory that product_open takes. */
uint64_t product_bytes(const struct task *task, struct shape shape);

/* Makes the operands and the answers. Skips the check if cuBLASLt has no algorithm for the shape. */
void product_open(struct task *task, struct product *product, struct shape shape);

void product_multiply(struct task *task, const struct product *product);

/* Compares every element, then poisons the product for the next round. */
void product_verify(struct task *task, const struct product *product);

void product_close(struct product *product);
