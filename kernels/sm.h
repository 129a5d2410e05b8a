/* The work that `sm` gives each unit of a multiprocessor. The host works the same out on its CPU. */
#pragma once

#include "kernels/kernels.h"

#include <math.h>

/* The first ten only calculate; sm_numbers.h has their work. */
enum sm_part {
    SM_INTEGER,
    SM_FP32,
    SM_FP64,
    SM_WIDE,
    SM_CONVERSION,
    SM_DIVISION,
    SM_HALF,
    SM_BF16,
    SM_BITS,
    SM_COMPARISON,
    SM_SPECIAL,
    SM_REGISTERS,
    SM_SHARED,
    SM_L1,
    SM_GATHER,
    SM_SHUFFLE,
    SM_ATOMIC,
    SM_GLOBAL_ATOMIC,
    SM_LOCAL,
    SM_COPIES,
    SM_FORMATS,
    SM_TENSOR,
    SM_UNIT_COUNT
};

enum {
    SM_THREADS = 256, /* eight warps: two on each of a multiprocessor's four schedulers */
    SM_WARP = 32,
    SM_ROUNDS = 64,
    SM_COSTLY_ROUNDS = 16, /* of work that is slow on the CPU, or on the GPU */
    SM_SPECIAL_ROUNDS = 8,
    SM_SPECIAL_FUNCTIONS = 8, /* 1/x, 1/sqrt(x), 2^x, log2(x), sin(x), cos(x), sqrt(x), tanh(x) */
    SM_TANH_DIVISOR = 1024,   /* brings its coarser results within the bound of the others */
    SM_SPECIAL_VALUES = SM_THREADS * SM_SPECIAL_ROUNDS * SM_SPECIAL_FUNCTIONS,
    SM_CELLS = 16,            /* for each kind of atomic */
    SM_SHARED_ATOMICS = 3,    /* add, xor, max */
    SM_GLOBAL_ATOMICS = 4,    /* and the add of floats, which shared memory has no instruction for */
    SM_HELD_REGISTERS = 232,  /* of the 256 that a thread's share of the file comes to */
    SM_L1_PIECE_WORDS = 1024, /* stays in the least L1 that the shared memory leaves */
    SM_LOCAL_WORDS = 16,      /* of each thread */
    SM_BOX_WORDS = BOX_LINES * BOX_LINE_BYTES / 4, /* SM_COPIES needs four such boxes of scratch */

    /* The product of SM_FORMATS, whose numbers are exact even in e5m2, and whose sums are in fp16. */
    SM_SMALL_ROWS = 16 * SM_THREADS / SM_WARP,
    SM_SMALL_COLUMNS = 8,
    SM_SMALL_DEPTH = 32,
    SM_SMALL_MAGNITUDE = 7,
    SM_SMALL_ROUNDS = 4,

    SM_TILE = 16,
    SM_A_TILES = 2, /* each meets each of B's, for eight independent sums */
    SM_B_TILES = 4,
    SM_TILE_MAGNITUDE = 63,
    SM_TENSOR_ROUNDS = 16,
    SM_TENSOR_REPEATS = 256, /* 256 * 16 * 63 * 63 is below 2^24, so the sums are exact */
};

/* Every block does the same work, and adds each thread's result to its own digest. */
struct sm_args {
    struct tensor_map scratch_map; /* only on Hopper */
    uint64_t tally;                /* counts the waits that gave up */
    uint64_t digests;              /* 8 bytes a block */
    uint64_t multiprocessors;      /* 4 bytes a block: its %smid */
    uint64_t special_values;       /* the first block's, for the host to hold to their error bounds */
    uint64_t scratch;              /* `scratch_words` of global memory a block */
    uint64_t seed;
    uint32_t unit;
    uint32_t shared_words;
    uint32_t scratch_words; /* a power of two, and at least a piece */
};

SHARED_FUNCTION uint64_t sm_input(uint64_t seed, uint32_t thread, uint32_t round)
{
    return scramble(seed + ((uint64_t)round << 32) + thread);
}

/* A thread's registers hold a run of this sequence. */
SHARED_FUNCTION uint32_t sm_next_register(uint32_t value)
{
    return value * 0x2c9277b5U + 0xac564b05U;
}

/* The multiplier is odd, so any one wrong value changes the digest. */
SHARED_FUNCTION uint64_t sm_fold_register(uint64_t digest, uint32_t value)
{
    return (digest + value) * UINT64_C(0x9e3779b97f4a7c15);
}

/* So small that all of a block's add up exactly, in any order. */
SHARED_FUNCTION float sm_atomic_float(uint32_t value)
{
    return (float)(value >> 20);
}

/* From 0.5 to 2, where PTX states a bound for all the functions. */
SHARED_FUNCTION float sm_special_input(uint64_t seed, uint32_t thread, uint32_t round)
{
    return bits_float(((uint32_t)sm_input(seed, thread, round) & 0x00ffffff) | 0x3f000000U);
}

SHARED_FUNCTION uint32_t sm_word(uint64_t seed, uint32_t index, uint32_t pass)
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

/* The vectors are the rows, and after those the columns. */
SHARED_FUNCTION int32_t sm_small_value(uint64_t seed, uint32_t vector, uint32_t position)
{
    const uint32_t noise = (uint32_t)scramble(seed + (uint64_t)vector * SM_SMALL_DEPTH + position);
    return (int32_t)(noise % (2 * SM_SMALL_MAGNITUDE + 1)) - SM_SMALL_MAGNITUDE;
}
