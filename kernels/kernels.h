/* What host and device share: each kernel's one argument, and the arithmetic behind the test data. */
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define SHARED_FUNCTION static inline __host__ __device__
#else
#define SHARED_FUNCTION static inline
#endif

/* X(ID, name). Those from sm_unit to multiply_portable take all of a multiprocessor's shared memory. */
#define KERNELS(X) \
    X(PATTERN_FILL, pattern_fill) \
    X(PATTERN_VERIFY, pattern_verify) \
    X(CHAIN, chain) \
    X(OPERAND_FILL, operand_fill) \
    X(PRODUCT_ANSWERS, product_answers) \
    X(PRODUCT_VERIFY, product_verify) \
    X(REAL_FILL, real_fill) \
    X(REAL_ANSWERS, real_answers) \
    X(REAL_VERIFY, real_verify) \
    X(SM_UNIT, sm_unit) \
    X(SM_REGISTERS, sm_registers) \
    X(SM_MATRICES, sm_matrices) \
    X(MULTIPLY_HOPPER, multiply_hopper) \
    X(MULTIPLY_PORTABLE, multiply_portable) \
    X(MULTIPLY_ANY, multiply_any) \
    X(SUM_PARTS, sum_parts) \
    X(SUM_FINISH, sum_finish) \
    X(ADD, add) \
    X(EMBED, embed) \
    X(EMBED_BACK, embed_back) \
    X(NORMALIZE, normalize) \
    X(NORMALIZE_BACK, normalize_back) \
    X(AFFINE, affine) \
    X(AFFINE_BACK, affine_back) \
    X(ACTIVATE, activate) \
    X(ACTIVATE_BACK, activate_back) \
    X(SOFTMAX, softmax) \
    X(SOFTMAX_BACK, softmax_back) \
    X(UNFOLD, unfold) \
    X(UNFOLD_BACK, unfold_back) \
    X(POOL, pool) \
    X(POOL_BACK, pool_back) \
    X(CROSS_ENTROPY, cross_entropy) \
    X(ADAMW, adamw) \
    X(DIGEST, digest) \
    X(FLIP_BIT, flip_bit) \
    X(DELAY, delay)

/* Counting stops near here: an atomic for every word of a dead memory would take long enough to be a hang. */
enum { TALLY_LIMIT = 1000000 };

/* What the verifying kernels found. */
struct tally {
    uint64_t blocks; /* that ran: a verifier that never ran must not pass */
    uint64_t wrong;
    uint64_t index; /* these three describe one of the wrong values */
    uint64_t expected;
    uint64_t actual;
    uint64_t stalls; /* waits within a kernel that gave up */
};

/* CUDA's CUtensorMap, by which Hopper's copy engine moves boxes of BOX_LINES lines of a matrix of words. */
struct __attribute__((aligned(128))) tensor_map {
    uint64_t opaque[16];
};
enum { BOX_LINES = 128, BOX_LINE_BYTES = 128 };

/* A bijection in which every input bit reaches every output bit. */
SHARED_FUNCTION uint64_t scramble(uint64_t value)
{
    value = (value ^ (value >> 32)) * UINT64_C(0xd6e8feb86659fd93);
    value = (value ^ (value >> 32)) * UINT64_C(0xd6e8feb86659fd93);
    return value ^ (value >> 32);
}

SHARED_FUNCTION uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SHARED_FUNCTION uint64_t double_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SHARED_FUNCTION float bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

SHARED_FUNCTION double bits_double(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Word i of a pattern is noise(seed + i) * scale + offset. That is linear in scale and offset, so a sum of
 * patterns is a pattern, and scale = offset = -1 gives the inverse. */
struct pattern {
    uint64_t seed;
    uint64_t scale;
    uint64_t offset;
    uint64_t floats; /* if set, a word is two floats, each with five bits of noise, which add up exactly */
};

SHARED_FUNCTION uint64_t pattern_word(struct pattern pattern, uint64_t index)
{
    /* Cheap enough to keep up with the memory, and still different for every index. */
    uint64_t noise = (pattern.seed + index) * UINT64_C(0x9e3779b97f4a7c15);
    noise ^= noise >> 32;
    if (!pattern.floats)
        return noise * pattern.scale + pattern.offset;
    const uint32_t scale = (uint32_t)pattern.scale;
    const uint32_t offset = (uint32_t)pattern.offset;
    return float_bits((float)(((uint32_t)noise & 31) * scale + offset)) |
           (uint64_t)float_bits((float)(((uint32_t)noise >> 27) * scale + offset)) << 32;
}

struct pattern_args {
    uint64_t address; /* aligned to 16 bytes */
    uint64_t words;   /* even */
    uint64_t first;   /* the index of the word at `address` */
    uint64_t tally;
    struct pattern pattern;
};

struct chain_args {
    uint64_t address;
    uint64_t link;
};

struct flip_args {
    uint64_t address;
    uint64_t bit;
};

struct delay_args {
    float nanoseconds;
};
