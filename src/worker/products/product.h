/* A matrix product whose every element is verified.
 *
 * The operands are integers so small, or so few, that each partial sum is exact, in any order, on any GPU. Or
 * they are real, and the elements are held to their twins and to an error bound. */
#pragma once

#include "worker/products/matmul.h"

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

struct product {
    struct product_args data;
    struct shape shape;
    enum filling filling;
    enum multiplier by;
    uint32_t slices; /* of its columns, which are multiplied one after another */
    CUdeviceptr workspace;
};

const char *product_element_name(enum element element);
bool product_has_element(const struct task *task, enum element element);
bool product_has_filling(enum element element, enum filling filling);

/* The 16-bit type that this GPU trains in, or fp32. */
enum element product_best_element(const struct task *task);

/* A square product with this side, or on a small GPU a shorter one. */
struct shape product_square(const struct task *task, enum element element, uint32_t side);

struct matmul product_matmul(struct shape shape);
uint64_t product_result_bytes(struct shape shape);

/* The GPU memory that product_open takes for this shape. */
uint64_t product_bytes(const struct task *task, struct shape shape);

/* Allocates enough for any one of the shapes. */
struct product product_open(struct task *task, const struct shape *shapes, uint32_t count);

/* Makes the operands and the answers, and chooses who multiplies: cuBLASLt, or our fastest kernel in a slim
 * file and after product_distrust_library. */
void product_fill(struct task *task, struct product *product, struct shape shape, enum filling filling);
void product_distrust_library(void);

static inline bool product_is_real(const struct product *product)
{
    return product->data.a.kind == OPERAND_REAL_ROWS;
}

void product_multiply(struct task *task, const struct product *product);

void product_drill(struct task *task, const struct product *product);

/* Adds every element to the tally, then poisons the product for the next round. Does not wait. */
void product_compare(struct task *task, const struct product *product);

/* Multiplies, and compares. Between the two, the `wrong` drill strikes if `drilled`. */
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
