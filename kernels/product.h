/* The operands of a matrix product whose answers are known. */
#pragma once

#include "kernels/kernels.h"

/* In the order in which `gemm` takes them. */
enum element {
    ELEMENT_BF16,
    ELEMENT_FP16,
    ELEMENT_FP8,
    ELEMENT_INT8,
    ELEMENT_TF32,
    ELEMENT_FP32,
    ELEMENT_FP64,
    ELEMENT_COUNT
};

/* The rows of A and the columns of B repeat with these periods, so the product has few distinct elements
 * and plain integer arithmetic can work out all of them. They are primes: no tile size or wrapped index
 * lines up with them. */
enum { PERIOD_A = 127, PERIOD_B = 131 };

enum { ANSWER_PART_TERMS = 256 }; /* one thread's share of an answer */

SHARED_FUNCTION uint32_t answer_parts(uint32_t depth)
{
    return (depth + ANSWER_PART_TERMS - 1) / ANSWER_PART_TERMS;
}

enum operand_kind {
    OPERAND_DENSE,
    OPERAND_SPARSE,    /* a vector is zero but in one position */
    OPERAND_REAL_ROWS, /* real.h describes these two */
    OPERAND_REAL_COLUMNS,
};

/* `vectors` runs of `depth` numbers. Integers go from -magnitude to magnitude, which is 2^n - 1. */
struct operand {
    uint64_t address;
    uint64_t seed;
    uint64_t magnitude;
    uint32_t vectors;
    uint32_t depth;
    uint32_t period;
    uint32_t element;
    uint32_t kind;
};

/* An odd stride, so that the vectors between them meet every lane of a tensor core. */
SHARED_FUNCTION uint32_t operand_sparse_position(struct operand operand, uint32_t residue)
{
    return ((uint32_t)operand.seed + residue * 61) % operand.depth;
}

SHARED_FUNCTION int64_t operand_value(struct operand operand, uint32_t residue, uint32_t position)
{
    if (operand.kind == OPERAND_SPARSE && position != operand_sparse_position(operand, residue))
        return 0;
    if (operand.magnitude > INT16_MAX) {
        const uint64_t bits = scramble(operand.seed + (uint64_t)position * 256 + residue);
        return bits >> 63 ? -(int64_t)(bits & operand.magnitude) : (int64_t)(bits & operand.magnitude);
    }
    /* 32-bit arithmetic keeps up with the memory. */
    const uint32_t magnitude = (uint32_t)operand.magnitude;
    uint32_t noise = ((uint32_t)operand.seed + position * 256 + residue) * 0x9e3779b1U;
    noise = (noise ^ (noise >> 15) ^ (uint32_t)(operand.seed >> 32)) * 0x85ebca6bU;
    noise = (noise ^ (noise >> 13)) * 0xc2b2ae35U;
    return (int32_t)(((noise >> 16) * (2 * magnitude + 1)) >> 16) - (int32_t)magnitude;
}

/* The product of `a` transposed and `b`, stored column by column: in fp64 for that, int32 for int8, else
 * fp32. */
struct product_args {
    struct operand a;
    struct operand b;
    uint64_t product;
    uint64_t answers; /* for each set of twins its sum in an int64_t, or its real_answer */
    uint64_t tally;
    uint64_t strays; /* a real_strays */
};
