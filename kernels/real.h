/* The operands of a real-valued product: every bit of the significand, both signs, and exponents from all of
 * the type's range. Its elements are rounded, so they are held to their twins and to an error bound. */
#pragma once

#include "kernels/product.h"

#include <math.h>

enum {
    /* The terms of one sum lie within 2 * REAL_SPREAD binades of each other, so they are rounded but not
     * lost. */
    REAL_SPREAD = 16,

    /* No tensor-core instruction or tile is shallower than this. So an algorithm that splits the sums of some
     * tiles otherwise than those of others cannot part the terms of such an aligned run. */
    REAL_UNSPLIT_TERMS = 4,
    REAL_FEW_TERMS = 32,

    REAL_VOTERS = 3, /* the twins that elect a value; a side holds at least so many periods */
};

struct real_format {
    uint32_t exponent_bits;
    uint32_t fraction_bits;
    uint32_t highest_exponent; /* biased, of a finite number */
    uint32_t summed_bits;      /* the fewest bits after the point that any GPU keeps while it adds terms up */
};

SHARED_FUNCTION struct real_format real_format_of(uint32_t element)
{
    const struct real_format bf16 = {8, 7, 254, 23};
    const struct real_format fp16 = {5, 10, 30, 23};
    const struct real_format fp8 = {4, 3, 15, 13}; /* Ada and Hopper keep 13 */
    const struct real_format tf32 = {8, 10, 254, 23};
    const struct real_format fp32 = {8, 23, 254, 23};
    const struct real_format fp64 = {11, 52, 2046, 52};
    return element == ELEMENT_BF16   ? bf16
           : element == ELEMENT_FP16 ? fp16
           : element == ELEMENT_FP8  ? fp8
           : element == ELEMENT_TF32 ? tf32
           : element == ELEMENT_FP32 ? fp32
                                     : fp64;
}

/* An error bound grows with the number of terms, so half of the rows have few, in one aligned run. */
SHARED_FUNCTION uint32_t real_terms(uint32_t row_residue, uint32_t depth)
{
    const uint32_t kind = row_residue % 4;
    return kind == 0 ? (uint32_t)REAL_UNSPLIT_TERMS : kind == 2 ? (uint32_t)REAL_FEW_TERMS : depth;
}

/* A row of A, or a column of B. It is zero outside its run. */
struct real_vector {
    struct real_format format;
    uint64_t seed;
    uint32_t first;
    uint32_t terms;
    uint32_t lowest_exponent;
    uint32_t swing; /* how far the exponent moves with the position: up in A, and as far down in B */
    uint32_t is_row;
};

/* A third of the range goes to the vectors, and so reaches the results; they stay within 2^-94 and 2^109 in
 * fp32. The rest swings with the position, and cancels in each term. */
SHARED_FUNCTION struct real_vector real_vector_of(struct operand operand, uint32_t residue)
{
    const struct real_format format = real_format_of(operand.element);
    const uint32_t spare = format.highest_exponent + 1 - REAL_SPREAD;
    const uint32_t is_row = operand.kind == OPERAND_REAL_ROWS;
    const uint32_t terms = is_row ? real_terms(residue, operand.depth) : operand.depth;
    const uint64_t seed = scramble(operand.seed + residue);
    const struct real_vector vector = {format,
                                       seed,
                                       ((uint32_t)operand.seed + residue / 4 * 61) % (operand.depth / terms) *
                                           terms,
                                       terms,
                                       spare > 0 ? is_row + (uint32_t)seed % (spare / 3 + 1 - is_row) : 0,
                                       spare - spare / 3,
                                       is_row};
    return vector;
}

struct real {
    uint64_t sign;
    uint64_t exponent; /* biased; 0 for a subnormal */
    uint64_t fraction;
};

/* At a position within the vector's run. */
SHARED_FUNCTION struct real real_at(struct real_vector vector, uint32_t position)
{
    const uint64_t noise = scramble(vector.seed + position);
    const uint32_t rise = ((position * 0x9e3779b1U) >> 16) * (vector.swing + 1) >> 16;
    /* An adder that aligns its terms may count a zero as the least normal number. A large first term keeps
     * the zeros around a row's run from setting the scale even then. */
    const uint32_t jitter = vector.is_row && position == vector.first ? (uint32_t)REAL_SPREAD - 1
                                                                      : (uint32_t)(noise >> 56) % REAL_SPREAD;
    struct real real = {noise >> 63,
                        vector.lowest_exponent + (vector.is_row ? rise : vector.swing - rise) + jitter,
                        noise & ((UINT64_C(1) << vector.format.fraction_bits) - 1)};
    /* fp8 has no infinity, and uses its last exponent for all but this one fraction, its NaN. */
    if (vector.format.exponent_bits == 4 && real.exponent == 15 && real.fraction == 7)
        real.fraction = 6;
    return real;
}

/* Its magnitude if it had the leading 1 that a subnormal lacks. Adders align terms by that. */
SHARED_FUNCTION double real_nominal(struct real_format format, struct real real)
{
    const uint64_t rebias = 1024 - (UINT64_C(1) << (format.exponent_bits - 1));
    return bits_double(((real.exponent > 0 ? real.exponent : 1) + rebias) << 52 |
                       real.fraction << (52 - format.fraction_bits));
}

SHARED_FUNCTION double real_value(struct real_format format, struct real real)
{
    const struct real least_normal = {0, 1, 0};
    const double magnitude =
        real_nominal(format, real) - (real.exponent > 0 ? 0 : real_nominal(format, least_normal));
    return real.sign ? -magnitude : magnitude;
}

/* What a set of twins must lie within. */
struct real_answer {
    double value;
    double bound;
};

/* The elements that lie within their bounds but differ from their twins, where the algorithm may be why. */
struct real_strays {
    struct tally tally;
    uint64_t digest; /* of all their places and bits */
};
