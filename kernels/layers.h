/* The arguments of the kernels that the models train with. Tensors are fp32, row by row. */
#pragma once

#include "kernels/kernels.h"

/* A layer's forward kernel writes y from x. Its backward one adds to dx from dy, and writes dweights. */
struct layer_args {
    uint64_t x;
    uint64_t dx;
    uint64_t y;
    uint64_t dy;
    uint64_t weights;
    uint64_t dweights;
    uint64_t sums; /* of each group: two floats, as sum_args has them */
    uint64_t back_sums;
    uint32_t rows; /* of y */
    uint32_t columns;
    uint32_t batch;  /* row r is position r / batch of example r % batch */
    uint32_t extent; /* the vocabulary, the side of an image, or how many positions are pooled */
    uint32_t variant;
};

enum { BY_ROW, BY_COLUMN };             /* of normalize: layer norm and batch norm */
enum { GELU, RELU };                    /* of activate */
enum { SOFTMAX_PLAIN, SOFTMAX_CAUSAL }; /* the causal one divides by sqrt(extent) first */
enum { WINDOW = 9 };                    /* unfold lays the 3 x 3 neighbours side by side */

/* For each row or column, the sum of a and that of a * b. Two stages in a fixed order, so the bits repeat. */
struct sum_args {
    uint64_t a;
    uint64_t b;
    uint64_t partial;
    uint64_t sums;
    uint32_t groups;
    uint32_t length;
    uint32_t parts;
    uint32_t by_column;
};

/* `b` may be 0. */
struct add_args {
    uint64_t a;
    uint64_t b;
    uint64_t sum;
    uint32_t count;
};

struct adamw_args {
    uint64_t weights;
    uint64_t gradients;
    uint64_t moments; /* two floats a weight */
    uint32_t count;
    uint32_t step; /* from 1 */
    float gradient_scale;
};

/* Adds to the 8 bytes at `digest` a value that changes with any one bit of these words. */
struct digest_args {
    uint64_t words;
    uint64_t digest;
    uint64_t tally;
    uint32_t count;
};
