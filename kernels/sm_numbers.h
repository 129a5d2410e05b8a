/* The work of the units that only calculate. IEEE 754 and PTX fix every bit of it: no result is a NaN, no
 * conversion is out of range, and each result is only read as bits, so a compiler has nothing to fuse. */
#pragma once

#include "kernels/sm_bits.h"

/* The GPU has instructions for these (sm.cu), and the CPU works them out (sm_answers.c). They round to the
 * nearest, and ties to even. */
#ifdef __CUDACC__
#define NARROW_FUNCTION static inline __device__
#define NUMBER_FUNCTION static inline __device__
#else
#define NARROW_FUNCTION static
#define NUMBER_FUNCTION static inline
#endif
NARROW_FUNCTION uint32_t sm_to_half(float value);
NARROW_FUNCTION uint32_t sm_to_bf16(float value);
NARROW_FUNCTION uint32_t sm_to_fp8(float value);
NARROW_FUNCTION float sm_from_half(uint32_t bits);
NARROW_FUNCTION uint32_t sm_half_pair_fma(uint32_t a, uint32_t b, uint32_t c);
NARROW_FUNCTION uint32_t sm_bf16_pair_fma(uint32_t a, uint32_t b, uint32_t c);

/* One round's inputs. */
struct sm_noise {
    uint64_t a;
    uint64_t b;
    uint64_t c;
};

/* Any one wrong result changes the digest. */
NUMBER_FUNCTION uint64_t sm_fold(uint64_t digest, uint64_t first, uint64_t second, uint64_t third)
{
    return scramble(scramble(scramble(digest + first) + second) + third);
}

/* These two keep the random sign and fraction, with one of 16 exponents. */
NUMBER_FUNCTION float sm_float(uint64_t bits)
{
    return bits_float(((uint32_t)bits & 0x87ffffff) | 0x38000000U);
}

NUMBER_FUNCTION double sm_double(uint64_t bits)
{
    return bits_double((bits & UINT64_C(0x80ffffffffffffff)) | UINT64_C(0x3f00000000000000));
}

/* And these two take a biased exponent. */
NUMBER_FUNCTION float sm_scaled_float(uint64_t bits, uint32_t exponent)
{
    return bits_float(((uint32_t)bits & 0x807fffff) | exponent << 23);
}

NUMBER_FUNCTION double sm_scaled_double(uint64_t bits, uint32_t exponent)
{
    return bits_double((bits & UINT64_C(0x800fffffffffffff)) | (uint64_t)exponent << 52);
}

NUMBER_FUNCTION uint64_t sm_fold_floats(uint64_t digest, float a, float b, float c, float addend)
{
    return sm_fold(digest, float_bits(fmaf(a, b, c)), float_bits(a * b), float_bits(c + addend));
}

NUMBER_FUNCTION uint64_t sm_fold_doubles(uint64_t digest, double a, double b, double c, double addend)
{
    return sm_fold(digest, double_bits(fma(a, b, c)), double_bits(a * b), double_bits(c + addend));
}

NUMBER_FUNCTION uint64_t sm_integers(uint64_t digest, struct sm_noise x)
{
    return sm_fold(digest, x.a * x.b + x.c, (x.a >> (x.b & 63)) ^ (x.c << (x.a & 63)),
                   (x.a < x.b ? x.a & x.c : x.b | x.c) - x.a);
}

struct sm_exponents {
    uint32_t a;
    uint32_t b;
    uint32_t c;
};

/* Any finite exponents for which a * b is near c. A quarter of the time c is subnormal or nearly so, and now
 * and then the result overflows. */
NUMBER_FUNCTION struct sm_exponents sm_wide_exponents(uint64_t noise, uint32_t bias)
{
    const uint32_t highest = 2 * bias;
    const uint32_t a = (uint32_t)(noise & 0xffff) % (highest + 1);
    const uint32_t c = (uint32_t)(noise >> 16 & 0xffff) % ((noise >> 32 & 3) == 0 ? 4 : highest + 1);
    const uint32_t sum = c + bias + (uint32_t)(noise >> 34 & 7) - 4;
    const uint32_t b = sum < a ? 0 : sum - a > highest ? highest : sum - a;
    const struct sm_exponents exponents = {a, b, c};
    return exponents;
}

NUMBER_FUNCTION uint64_t sm_wide(uint64_t digest, struct sm_noise x)
{
    const uint64_t noise = scramble(x.c);
    const struct sm_exponents single = sm_wide_exponents(noise, 127);
    const struct sm_exponents twice = sm_wide_exponents(noise, 1023);
    digest = sm_fold_floats(digest, sm_scaled_float(x.a, single.a), sm_scaled_float(x.b, single.b),
                            sm_scaled_float(x.c, single.c), sm_scaled_float(x.a, single.c & ~1U));
    return sm_fold_doubles(digest, sm_scaled_double(x.a, twice.a), sm_scaled_double(x.b, twice.b),
                           sm_scaled_double(x.c, twice.c), sm_scaled_double(x.a, twice.c & ~1U));
}

NUMBER_FUNCTION uint64_t sm_conversions(uint64_t digest, struct sm_noise x)
{
    const uint32_t binade = (uint32_t)(x.a >> 58);
    const uint64_t integer = x.b >> binade;
    const float within_int32 = sm_scaled_float(x.c, 125 + binade / 2); /* below 2^30 */
    const double within_int64 = sm_scaled_double(x.c, 1021 + binade);  /* below 2^62 */
    const float within_half = sm_scaled_float(x.b, 110 + binade / 2);  /* 2^-17 to 2^15: with subnormals */
    const float within_fp8 = sm_scaled_float(x.a, 119 + binade / 4);   /* 2^-8 to 2^8, likewise */
    digest = sm_fold(digest, float_bits((float)(int32_t)x.a), float_bits((float)integer),
                     double_bits((double)(int64_t)integer));
    digest = sm_fold(digest, (uint32_t)(int32_t)within_int32, (uint64_t)(int64_t)within_int64,
                     float_bits((float)within_int64));
    digest = sm_fold(digest, double_bits(within_int32), sm_to_half(within_half), sm_to_bf16(within_int32));
    return sm_fold(digest, sm_to_fp8(within_fp8), float_bits(sm_from_half((uint32_t)x.c & 0xfbff)), 0);
}

/* Divisors of every length, and all positive. */
NUMBER_FUNCTION uint64_t sm_divisions(uint64_t digest, struct sm_noise x)
{
    const uint64_t long_divisor = (x.b >> (x.c & 63)) + (x.b >> (x.c & 63) == 0);
    const uint32_t divisor = (((uint32_t)x.b & 0x3fffffff) >> (x.c >> 6 & 31)) + 1;
    const int32_t dividend = (int32_t)(x.a >> 32);
    digest = sm_fold(digest, x.a / long_divisor, x.c % long_divisor, (uint32_t)x.a / divisor);
    digest = sm_fold(digest, (uint32_t)x.c % divisor, (uint32_t)(dividend / (int32_t)divisor),
                     (uint32_t)(dividend % (int32_t)divisor));
    return sm_fold(digest,
                   (uint64_t)float_bits(sm_float(x.a) / sm_float(x.b)) << 32 |
                       float_bits(sqrtf(fabsf(sm_float(x.c)))),
                   double_bits(sm_double(x.a) / sm_double(x.b)), double_bits(sqrt(fabs(sm_double(x.c)))));
}

/* Two halves with the exponents from 0, the subnormals', to 7 and from 16 to 23: results overflow too. */
NUMBER_FUNCTION uint32_t sm_half_pair(uint64_t bits)
{
    return (uint32_t)bits & 0xdfffdfffU;
}

NUMBER_FUNCTION uint32_t sm_bf16_pair(uint64_t bits)
{
    return ((uint32_t)bits & 0x87ff87ffU) | 0x38003800U;
}

/* Of two pairs of halves, half by half: the sum, the product, and the smaller of their magnitudes. */
NUMBER_FUNCTION uint64_t sm_halves(uint64_t digest, uint32_t a, uint32_t b)
{
    const uint32_t x = a & 0x7fff7fff;
    const uint32_t y = b & 0x7fff7fff;
    uint32_t sum;
    uint32_t product;
    uint32_t least;
#if SM_ARCHITECTURE >= 800
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
    asm("min.f16x2 %0, %1, %2;" : "=r"(least) : "r"(x), "r"(y));
#else
    sum = sm_half_pair_fma(a, 0x3c003c00, b);     /* times 1 */
    product = sm_half_pair_fma(a, b, 0x80008000); /* plus -0 */
    least = ((x & 0xffff) < (y & 0xffff) ? x & 0xffff : y & 0xffff) | ((x < y ? x : y) & 0xffff0000);
#endif
    return sm_fold(digest, sum, product, least);
}

NUMBER_FUNCTION uint64_t sm_round(uint32_t unit, uint64_t digest, struct sm_noise x)
{
    switch (unit) {
    case SM_FP32:
        return sm_fold_floats(digest, sm_float(x.a), sm_float(x.b), sm_float(x.c), sm_float(x.a));
    case SM_FP64:
        return sm_fold_doubles(digest, sm_double(x.a), sm_double(x.b), sm_double(x.c), sm_double(x.a));
    case SM_WIDE:
        return sm_wide(digest, x);
    case SM_CONVERSION:
        return sm_conversions(digest, x);
    case SM_DIVISION:
        return sm_divisions(digest, x);
    case SM_HALF:
        return sm_halves(digest + sm_half_pair_fma(sm_half_pair(x.a), sm_half_pair(x.b), sm_half_pair(x.c)),
                         sm_half_pair(x.a), sm_half_pair(x.c));
    case SM_BF16:
        return scramble(digest + sm_bf16_pair_fma(sm_bf16_pair(x.a), sm_bf16_pair(x.b), sm_bf16_pair(x.c)));
    case SM_BITS:
        return sm_bits(digest, (uint32_t)x.a, (uint32_t)x.b, (uint32_t)x.c);
    case SM_COMPARISON:
        return sm_comparisons(digest, sm_scaled_float(x.a, 126 + (uint32_t)(x.a >> 61)),
                              sm_scaled_float(x.b, 126 + (uint32_t)(x.b >> 61)),
                              sm_scaled_double(x.c, 1022 + (uint32_t)(x.a & 7)), sm_scaled_double(x.b, 1025));
    default:
        return sm_integers(digest, x);
    }
}

NUMBER_FUNCTION uint64_t sm_calculate(uint32_t unit, uint64_t seed, uint32_t thread)
{
    const uint32_t rounds = unit <= SM_FP64 ? SM_ROUNDS : SM_COSTLY_ROUNDS;
    uint64_t digest = 0;
    /* Operands that all threads share take the warp's uniform path, which has instructions of its own. */
    if (unit == SM_BITS)
        digest = sm_bits(0, (uint32_t)seed, (uint32_t)(seed >> 32), (uint32_t)(seed >> 16));
    for (uint32_t round = 0; round < rounds; round++) {
        struct sm_noise x = {sm_input(seed, thread, round), 0, 0};
        x.b = scramble(x.a);
        x.c = scramble(x.b);
        digest = sm_round(unit, digest, x);
    }
    return digest;
}
