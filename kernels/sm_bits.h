/* The work of the units that count and pick bits, and that compare and round. Each function is one
 * instruction on a GPU that has it, and plain C on the CPU. */
#pragma once

#include "kernels/sm.h"

#ifdef __CUDA_ARCH__
#define SM_ARCHITECTURE __CUDA_ARCH__
#else
#define SM_ARCHITECTURE 0
#endif

SHARED_FUNCTION uint32_t sm_count_ones(uint32_t x)
{
#if SM_ARCHITECTURE
    return __popc(x);
#else
    return (uint32_t)__builtin_popcount(x);
#endif
}

/* `x` is not 0. */
SHARED_FUNCTION uint32_t sm_leading_zeros(uint32_t x)
{
#if SM_ARCHITECTURE
    return __clz((int)x);
#else
    return (uint32_t)__builtin_clz(x);
#endif
}

SHARED_FUNCTION uint32_t sm_reverse(uint32_t x)
{
#if SM_ARCHITECTURE
    return __brev(x);
#else
    x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
#endif
}

/* `first` and `width` are below 32. */
SHARED_FUNCTION uint32_t sm_mask(uint32_t first, uint32_t width)
{
#if SM_ARCHITECTURE >= 700
    asm("bmsk.clamp.b32 %0, %0, %1;" : "+r"(first) : "r"(width));
    return first;
#else
    return ((1U << width) - 1) << first;
#endif
}

/* Of the lowest `width` bits, from 1 to 31. */
SHARED_FUNCTION uint32_t sm_extend_sign(uint32_t x, uint32_t width)
{
#if SM_ARCHITECTURE >= 700
    asm("szext.clamp.s32 %0, %0, %1;" : "+r"(x) : "r"(width));
    return x;
#else
    return (uint32_t)((int32_t)(x << (32 - width)) >> (32 - width));
#endif
}

/* Each of the four low digits of `choice`, from 0 to 7, picks one of the eight bytes. */
SHARED_FUNCTION uint32_t sm_pick_bytes(uint32_t low, uint32_t high, uint32_t choice)
{
#if SM_ARCHITECTURE
    return __byte_perm(low, high, choice);
#else
    uint32_t picked = 0;
    for (uint32_t i = 0; i < 4; i++)
        picked |= (uint32_t)(((uint64_t)high << 32 | low) >> 8 * (choice >> 4 * i & 7) & 0xff) << 8 * i;
    return picked;
#endif
}

SHARED_FUNCTION uint32_t sm_dot_bytes(uint32_t a, uint32_t b, uint32_t sum)
{
#if SM_ARCHITECTURE >= 610
    return __dp4a(a, b, sum);
#else
    for (uint32_t shift = 0; shift < 32; shift += 8)
        sum += (a >> shift & 0xff) * (b >> shift & 0xff);
    return sum;
#endif
}

SHARED_FUNCTION uint32_t sm_add_distance(uint32_t a, uint32_t b, uint32_t sum)
{
#if SM_ARCHITECTURE
    return __usad(a, b, sum);
#else
    return sum + (a < b ? b - a : a - b);
#endif
}

/* The compiler turns the choice by many bits of one word into a move of those bits to the predicates. */
SHARED_FUNCTION uint32_t sm_steer(uint32_t bits, uint32_t x, uint32_t y)
{
    for (uint32_t bit = 0; bit < 7; bit++)
        x = bits >> bit & 1 ? x * 0x2c9277b5U + y : x;
    return x;
}

SHARED_FUNCTION uint64_t sm_bits(uint64_t digest, uint32_t a, uint32_t b, uint32_t c)
{
    const int32_t halved = (int32_t)a / 2;
    const uint32_t results[] = {sm_count_ones(a),
                                sm_leading_zeros((b >> (c & 31)) | 1),
                                sm_reverse(c),
                                sm_mask(a & 31, b & 31),
                                sm_extend_sign(a, (b >> 8) % 31 + 1),
                                sm_pick_bytes(a, b, c & 0x7777),
                                sm_dot_bytes(a, b, c),
                                sm_add_distance(a, b, c),
                                (uint32_t)(halved < 0 ? -halved : halved),
                                a + b < c ? a + b : c,
                                b > c ? b : c,
                                sm_steer(c, a, b)};
    for (uint32_t i = 0; i < sizeof results / sizeof *results; i++)
        digest = sm_fold_register(digest, results[i]);
    return scramble(digest);
}

/* No operand is a zero or a NaN. */
SHARED_FUNCTION uint64_t sm_comparisons(uint64_t digest, float a, float b, double c, double d)
{
    const float results[] = {fminf(a, b),     fmaxf(a, b),    rintf(a),      floorf(b),     truncf(a),
                             (float)(a > -b), a < b ? -a : b, c < d ? a : b, (float)rint(c)};
    for (uint32_t i = 0; i < sizeof results / sizeof *results; i++)
        digest = sm_fold_register(digest, float_bits(results[i]));
    return scramble(digest);
}
