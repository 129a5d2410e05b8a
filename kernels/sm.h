/* The work that `sm` gives each unit of a multiprocessor. The host works the same out on its CPU. */
#pragma once

#include "kernels/kernels.h"

#include <math.h>

enum sm_part {
    SM_INTEGER,
    SM_FP32,
    SM_FP64,
    SM_SPECIAL,
    SM_SHARED,
    SM_SHUFFLE,
    SM_ATOMIC,
    SM_TENSOR,
    SM_UNIT_COUNT
};

enum {
    SM_THREADS = 256, /* eight warps: two on each of a multiprocessor's four schedulers */
    SM_WARP = 32,
    SM_ROUNDS = 64,
    SM_SPECIAL_ROUNDS = 8,
    SM_SPECIAL_FUNCTIONS = 5, /* 1/x, 1/sqrt(x), 2^x, log2(x), sin(x) */
    SM_SPECIAL_VALUES = SM_THREADS * SM_SPECIAL_ROUNDS * SM_SPECIAL_FUNCTIONS,
    SM_CELLS = 16, /* for each of three kinds of atomic */

    SM_TILE = 16,
    SM_A_TILES = 2, /* each meets each of B's, for eight independent sums */
    SM_B_TILES = 4,
    SM_TILE_MAGNITUDE = 63,
    SM_TENSOR_ROUNDS = 16,
    SM_TENSOR_REPEATS = 256, /* 256 * 16 * 63 * 63 is below 2^24, so the sums are exact */
};

/* Every block does the same work, and adds each thread's result to its own digest. */
struct sm_args {
    uint64_t digests;         /* 8 bytes a block */
    uint64_t multiprocessors; /* 4 bytes a block: its %smid */
    uint64_t special_values;  /* the first block's, for the host to hold to their error bounds */
    uint64_t seed;
    uint32_t unit;
    uint32_t shared_words;
};

SHARED_FUNCTION uint64_t sm_input(uint64_t seed, uint32_t thread, uint32_t round)
{
    return scramble(seed + ((uint64_t)round << 32) + thread);
}

/* These two keep the random sign and fraction, with one of 16 exponents. */
SHARED_FUNCTION float sm_float(uint64_t bits)
{
    return bits_float(((uint32_t)bits & 0x87ffffff) | 0x38000000U);
}

SHARED_FUNCTION double sm_double(uint64_t bits)
{
    return bits_double((bits & UINT64_C(0x80ffffffffffffff)) | UINT64_C(0x3f00000000000000));
}

/* IEEE 754 fixes every bit of these. Each result is only read as bits, so a compiler has nothing to fuse. */
SHARED_FUNCTION uint64_t sm_arithmetic(uint32_t unit, uint64_t seed, uint32_t thread)
{
    uint64_t digest = 0;
    for (uint32_t round = 0; round < SM_ROUNDS; round++) {
        const uint64_t a = sm_input(seed, thread, round);
        const uint64_t b = scramble(a);
        const uint64_t c = scramble(b);
        uint64_t results[3] = {a * b + c, (a >> (b & 63)) ^ (c << (a & 63)), (a < b ? a & c : b | c) - a};
        if (unit == SM_FP32) {
            results[0] = float_bits(fmaf(sm_float(a), sm_float(b), sm_float(c)));
            results[1] = float_bits(sm_float(a) * sm_float(c));
            results[2] = float_bits(sm_float(b) + sm_float(c));
        } else if (unit == SM_FP64) {
            results[0] = double_bits(fma(sm_double(a), sm_double(b), sm_double(c)));
            results[1] = double_bits(sm_double(a) * sm_double(c));
            results[2] = double_bits(sm_double(b) + sm_double(c));
        }
        digest = scramble(scramble(scramble(digest + results[0]) + results[1]) + results[2]);
    }
    return digest;
}

/* From 0.5 to 2, where PTX states a bound for all five functions. */
SHARED_FUNCTION float sm_special_input(uint64_t seed, uint32_t thread, uint32_t round)
{
    return bits_float(((uint32_t)sm_input(seed, thread, round) & 0x00ffffff) | 0x3f000000U);
}

SHARED_FUNCTION uint32_t sm_shared_word(uint64_t seed, uint32_t index, uint32_t pass)
{
    return (uint32_t)scramble(seed + index) ^ (0U - pass);
}

/* A value's share of a digest. A sum of these changes with any one bit of any one value. */
SHARED_FUNCTION uint64_t sm_mark(uint32_t value, uint32_t place)
{
    return scramble((uint64_t)place << 32 | value);
}

SHARED_FUNCTION int32_t sm_tile_value(uint64_t seed, uint32_t index)
{
    return (int32_t)((uint32_t)scramble(seed + index) % (2 * SM_TILE_MAGNITUDE + 1)) - SM_TILE_MAGNITUDE;
}
