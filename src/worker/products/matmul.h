/* Matrix products by our own kernels, and through cuBLASLt. */
#pragma once

#include "kernels/multiply.h"
#include "worker/vendor/gpu.h"

/* Who works a product out. kernels/multiply.h says which shapes each kernel takes. */
enum multiplier { BY_CUBLASLT, BY_HOPPER, BY_PORTABLE, BY_ANY };

struct matmul_data {
    CUdeviceptr a;
    CUdeviceptr b;
    CUdeviceptr c;
};

/* The fastest of our kernels for a square product of this type on this GPU. */
enum multiplier matmul_fastest(const struct task *task, enum element element);

/* Does not wait. `by` is one of ours. */
void matmul_run(struct task *task, enum multiplier by, const struct matmul *matmul, struct matmul_data data);

/* A slim file is linked without these three, and never calls them. */
#define NOT_IN_SLIM __attribute__((weak))

/* Chooses the algorithms of up to CUBLASLT_AT_ONCE products side by side, which the first use of each would
 * else do. For a new type that loads code, for 10 to 70 ms of CPU time. An error waits for cublaslt_run. */
enum { CUBLASLT_AT_ONCE = ELEMENT_COUNT + 1 };
NOT_IN_SLIM void cublaslt_prepare(struct task *task, const struct matmul *matmuls, uint32_t count);

/* Whether cuBLASLt says that it has no algorithm for the product on this GPU. */
NOT_IN_SLIM bool cublaslt_lacks(struct task *task, const struct matmul *matmul);

/* Of one pair of matrices, with `a` transposed. After an error, the next call starts from the beginning. */
NOT_IN_SLIM void cublaslt_run(struct task *task, const struct matmul *matmul, struct matmul_data data,
                              CUdeviceptr workspace);

/* cuBLASLt's default is none, which rules out its fastest kernels. */
static inline uint64_t cublaslt_workspace_bytes(const struct task *task)
{
    return task_size(task, 32 << 20, 64);
}
