/* The arguments of our own matrix products, and what the host must know to launch them. */
#pragma once

#include "kernels/product.h"

/* As it is stored, column by column. */
struct matrix {
    uint32_t rows;
    uint32_t columns;
    uint32_t pitch;  /* from one column to the next, in elements */
    uint32_t stride; /* from one matrix of a batch to the next */
    uint32_t transposed;
};

/* c = a * b. The product is in fp64 for that type, in int32 for int8, and else in fp32. */
struct matmul {
    uint32_t element;
    uint32_t batch;
    uint32_t accumulate; /* adds to c */
    struct matrix a;
    struct matrix b;
    struct matrix c;
};

/* multiply_any takes every shape and layout in fp32, bf16 and fp16. The other two are the fast ones. They
 * take one pair of matrices without gaps, `a` transposed, whose sides are all multiples of TILE_ROWS. */
struct multiply_args {
    struct tensor_map a_map; /* only multiply_hopper reads these two */
    struct tensor_map b_map;
    struct matmul matmul;
    uint64_t a;
    uint64_t b;
    uint64_t c;
    uint64_t tally; /* counts the waits that gave up */
};

enum {
    ANY_TILE = 16, /* a block of multiply_any makes a square of c with this side */

    /* A block of the fast ones makes such a tile of c at a time. */
    TILE_ROWS = 256,
    TILE_COLUMNS = 128,

    HOPPER_THREADS = 384,
};

SHARED_FUNCTION uint32_t element_bytes(uint32_t element)
{
    return element == ELEMENT_FP64                              ? 8
           : element == ELEMENT_FP32 || element == ELEMENT_TF32 ? 4
           : element == ELEMENT_BF16 || element == ELEMENT_FP16 ? 2
                                                                : 1;
}

SHARED_FUNCTION uint32_t any_tiles(uint32_t side)
{
    return (side + ANY_TILE - 1) / ANY_TILE;
}

SHARED_FUNCTION uint32_t any_blocks(const struct matmul *matmul)
{
    return matmul->batch * any_tiles(matmul->c.rows) * any_tiles(matmul->c.columns);
}
