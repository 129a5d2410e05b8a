/* A matrix product whose every element is verified.
 *
 * The operands are integers so small, or so few, that each partial sum is exact, in any order, on any GPU. Or
 * they are real, and the elements are held to their twins and to an error bound. */
#pragma once

#include "kernels/multiply.h"
#include "worker/vendor/gpu.h"

enum { PRODUCT_DEPTH_LIMIT = 8192 };

struct shape {
    uint32_t rows;
    uint32_t columns;
    uint32_t depth; /* even, and at most PRODUCT_DEPTH_LIMIT */
    enum element element;
};

enum filling {
    FILLING_WIDE_A, /* every bit of A's type, times one value in each column of B */
    FILLING_WIDE_B,
    FILLING_DENSE, /* both full of narrower values: the one to time */
    FILLING_REAL,  /* only for the rows and columns of a product_square */
    FILLING_COUNT
};

/* Who works a product out. kernels/multiply.h says which shapes each of our kernels takes. Those are in the
 * order of KERNELS. */
enum multiplier { BY_CUBLASLT, BY_HOPPER, BY_PORTABLE, BY_ANY };

struct product {
    struct product_args data;
    struct shape shape;
    enum filling filling;
    enum multiplier by;
    uint32_t slices; /* of its columns, which cuBLASLt multiplies one after another */
    CUdeviceptr workspace;
};

const char *product_element_name(enum element element);
bool product_has_element(const struct task *task, enum element element);
bool product_has_filling(enum element element, enum filling filling);

/* The 16-bit type that this GPU trains in, or fp32. */
enum element product_best_element(const struct task *task);

/* A square product with this side, or on a small GPU a shorter one. */
struct shape product_square(const struct task *task, enum element element, uint32_t side);

/* The fastest of our kernels for a square product of this type on this GPU. */
enum multiplier product_fastest(const struct task *task, enum element element);

uint64_t product_result_bytes(struct shape shape);

/* The GPU memory that product_open takes for this shape. */
uint64_t product_bytes(const struct task *task, struct shape shape);

/* Allocates enough for any one of the shapes. */
struct product product_open(struct task *task, const struct shape *shapes, uint32_t count);

/* Makes the operands and the answers, and chooses who multiplies: cuBLASLt, or our fastest kernel in a slim
 * file and once the library has failed. */
void product_fill(struct task *task, struct product *product, struct shape shape, enum filling filling);

void product_multiply(struct task *task, const struct product *product);

/* Adds every element to the tally, then poisons the product for the next round. Does not wait. If `drilled`,
 * the `wrong` drill strikes first. */
void product_compare(struct task *task, const struct product *product, bool drilled);

/* Multiplies and compares. */
void product_run(struct task *task, const struct product *product, bool drilled);

/* Records wrong_result if the tally shows wrong elements. The detail says whether another product has them
 * too. A real product must be examined after each comparison.
 *
 * If cuBLASLt gives the same wrong answer or error each time, and our kernel is right on the same operands,
 * the record instead gets the warning cublas_bug, which the judge weighs. The work then goes on with our
 * kernels. */
void examine_product(struct task *task, struct product *product);

/* For a product so large that the library's own indexes may overflow. If only cuBLASLt fails, it also tries
 * that in slices. For alignment, a slice's columns must be a multiple of 128. */
enum { LARGE_SLICES = 25 };
void examine_large(struct task *task, struct product *product);

/* A slim file is linked without these three, and never calls them. */
#define NOT_IN_SLIM __attribute__((weak))

/* Chooses cuBLASLt's algorithms for up to CUBLASLT_AT_ONCE products side by side, which the first use of each
 * would else do. For a new type that loads code, for 10 to 70 ms of CPU time. An error waits for
 * cublaslt_run. */
enum { CUBLASLT_AT_ONCE = ELEMENT_COUNT + 1 };
NOT_IN_SLIM void cublaslt_prepare(struct task *task, const struct shape *shapes, uint32_t count);

/* Whether cuBLASLt says that it has no algorithm for the product on this GPU. */
NOT_IN_SLIM bool cublaslt_lacks(struct task *task, struct shape shape);

/* After an error, the next call starts from the beginning. */
NOT_IN_SLIM void cublaslt_run(struct task *task, struct shape shape, const struct multiply_args *data,
                              CUdeviceptr workspace);

/* cuBLASLt's default is none, which rules out its fastest kernels. */
static inline uint64_t cublaslt_workspace_bytes(const struct task *task)
{
    return task_size(task, 32 << 20, 64);
}
