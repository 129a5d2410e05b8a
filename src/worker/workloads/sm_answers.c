#include "worker/workloads/sm_answers.h"

#include "common/util.h"
#include "kernels/sm_numbers.h"

#include <fenv.h>

struct narrow {
    int32_t exponent_bits;
    int32_t fraction_bits;
};

static const struct narrow half = {5, 10};
static const struct narrow bf16 = {8, 7};
static const struct narrow fp8 = {4, 3};

static double power_of_two(int32_t exponent)
{
    return bits_double((uint64_t)(exponent + 1023) << 52);
}

static int32_t least_exponent(struct narrow format)
{
    return 2 - (1 << (format.exponent_bits - 1));
}

/* Counts the value in units of its last place. A carry out of the fraction then raises the exponent by
 * itself. */
static uint32_t narrow(struct narrow format, double value)
{
    const int32_t exponent = MAX((int32_t)(double_bits(value) >> 52 & 0x7ff) - 1023, least_exponent(format));
    const uint32_t units = (uint32_t)rint(fabs(value) * power_of_two(format.fraction_bits - exponent));
    const uint32_t bits = ((uint32_t)(exponent - least_exponent(format)) << format.fraction_bits) + units;
    const uint32_t infinity = ((1U << format.exponent_bits) - 1) << format.fraction_bits;
    return (uint32_t)(double_bits(value) >> 63) << (format.exponent_bits + format.fraction_bits) |
           MIN(bits, infinity);
}

/* Of a finite value in 16 bits. */
static double widen(struct narrow format, uint32_t bits)
{
    const uint32_t above_least = MAX((bits & 0x7fff) >> format.fraction_bits, 1) - 1;
    const double magnitude =
        ((bits & 0x7fff) - (above_least << format.fraction_bits)) *
        power_of_two((int32_t)above_least + least_exponent(format) - format.fraction_bits);
    return bits & 0x8000 ? -magnitude : magnitude;
}

/* A double holds these sums exactly, unless the product is far too small to move c. */
static uint32_t pair_fma(struct narrow format, uint32_t a, uint32_t b, uint32_t c)
{
    return narrow(format, widen(format, a) * widen(format, b) + widen(format, c)) |
           narrow(format, widen(format, a >> 16) * widen(format, b >> 16) + widen(format, c >> 16)) << 16;
}

static uint32_t sm_to_half(float value)
{
    return narrow(half, value);
}

static uint32_t sm_to_bf16(float value)
{
    return narrow(bf16, value);
}

/* Right up to 256, which has the bits that other formats give to infinity. */
static uint32_t sm_to_fp8(float value)
{
    return narrow(fp8, value);
}

static float sm_from_half(uint32_t bits)
{
    return (float)widen(half, bits);
}

static uint32_t sm_half_pair_fma(uint32_t a, uint32_t b, uint32_t c)
{
    return pair_fma(half, a, b, c);
}

static uint32_t sm_bf16_pair_fma(uint32_t a, uint32_t b, uint32_t c)
{
    return pair_fma(bf16, a, b, c);
}

double sm_special_answer(uint64_t seed, uint32_t place)
{
    const uint32_t input = place / SM_SPECIAL_FUNCTIONS;
    const double x = sm_special_input(seed, input / SM_SPECIAL_ROUNDS, input % SM_SPECIAL_ROUNDS);
    /* The first two are the reciprocals of x and of its root. */
    double (*const functions[SM_SPECIAL_FUNCTIONS])(double) = {fabs, sqrt, exp2, log2, sin, cos, sqrt, tanh};
    const uint32_t which = place % SM_SPECIAL_FUNCTIONS;
    return which < 2 ? 1 / functions[which](x)
                     : functions[which](x) / (functions[which] == tanh ? SM_TANH_DIVISOR : 1);
}

static uint64_t of_registers(uint64_t seed)
{
    uint64_t sum = 0;
    for (uint32_t thread = 0; thread < SM_THREADS; thread++) {
        uint64_t digest = 0;
        for (uint32_t pass = 0; pass < 2; pass++) {
            uint32_t value = (uint32_t)sm_input(seed, thread, 0);
            for (uint32_t i = 0; i < SM_HELD_REGISTERS; i++) {
                value = sm_next_register(value);
                digest = sm_fold_register(digest, value ^ (0U - pass));
            }
        }
        sum += scramble(digest);
    }
    return sum;
}

/* Each word of a pattern and of its inverse, read once. */
static uint64_t of_words(uint64_t seed, uint32_t count)
{
    uint64_t digest = 0;
    for (uint32_t i = 0; i < count; i++)
        digest += sm_mark(sm_word(seed, i, 0), i) + sm_mark(sm_word(seed, i, 1), i);
    return digest;
}

static uint64_t of_shuffles(uint64_t seed)
{
    uint64_t digest = 0;
    for (uint32_t mask = 1; mask < SM_WARP; mask++) {
        for (uint32_t thread = 0; thread < SM_THREADS; thread++) {
            const uint32_t own = (uint32_t)sm_input(seed, thread, mask);
            const uint64_t vote = (uint64_t)(own & 1) << thread % SM_WARP; /* which the whole warp sees */
            digest += sm_mark(own, thread ^ mask) + SM_WARP * vote;
        }
    }
    return digest;
}

static uint64_t of_atomics(uint64_t seed, uint32_t kinds, uint32_t rounds)
{
    uint32_t cells[SM_GLOBAL_ATOMICS][SM_CELLS] = {{0}};
    uint64_t digest = 0;
    for (uint32_t i = 0; i < SM_THREADS * rounds; i++) {
        const uint64_t input = sm_input(seed, i % SM_THREADS, i / SM_THREADS);
        const uint32_t value = (uint32_t)(input >> 32);
        cells[0][input % SM_CELLS] += value;
        cells[1][input % SM_CELLS] ^= value;
        cells[2][input % SM_CELLS] = MAX(cells[2][input % SM_CELLS], value);
        cells[3][input % SM_CELLS] =
            float_bits(bits_float(cells[3][input % SM_CELLS]) + sm_atomic_float(value));
    }
    for (uint32_t i = 0; i < kinds * SM_CELLS; i++)
        digest += sm_mark(cells[i / SM_CELLS][i % SM_CELLS], i);
    return digest;
}

static uint64_t of_tensor(uint64_t seed)
{
    enum { AREA = SM_TILE * SM_TILE };
    uint64_t digest = 0;
    for (uint32_t i = 0; i < SM_A_TILES * SM_B_TILES * AREA; i++) {
        const uint32_t tile = i / AREA;
        const uint32_t row = tile / SM_B_TILES * AREA + i % AREA / SM_TILE * SM_TILE;
        const uint32_t column = (SM_A_TILES + tile % SM_B_TILES) * AREA + i % SM_TILE * SM_TILE;
        int32_t sum = 0;
        for (uint32_t k = 0; k < SM_TILE; k++)
            sum += sm_tile_value(seed, row + k) * sm_tile_value(seed, column + k);
        for (int32_t round = 0; round < SM_TENSOR_ROUNDS; round++)
            digest += sm_mark(float_bits((float)(round + SM_TENSOR_REPEATS * sum)), tile);
    }
    return digest * (SM_THREADS / SM_WARP);
}

static uint64_t of_formats(uint64_t seed)
{
    enum { AREA = SM_SMALL_ROWS * SM_SMALL_COLUMNS };
    uint64_t digest = 0;
    for (uint32_t i = 0; i < SM_SMALL_ROUNDS * AREA; i++) {
        const uint64_t own = sm_input(seed, 0, i / AREA);
        int32_t sum = 0;
        for (uint32_t k = 0; k < SM_SMALL_DEPTH; k++)
            sum += sm_small_value(own, i % AREA / SM_SMALL_COLUMNS, k) *
                   sm_small_value(own, SM_SMALL_ROWS + i % SM_SMALL_COLUMNS, k);
        digest += sm_mark(float_bits((float)sum), i % AREA);
    }
    return digest;
}

uint64_t sm_answer(const struct sm_args *args)
{
    uint64_t digest = 0;
    /* Loading any library that was built with -ffast-math makes a process flush its subnormals. */
    fesetenv(FE_DFL_ENV);
    switch (args->unit) {
    case SM_REGISTERS:
        return of_registers(args->seed);
    case SM_SHARED:
        return of_words(args->seed, args->shared_words);
    case SM_L1:
        return 2 * of_words(args->seed, args->scratch_words);
    case SM_GATHER:
        return of_words(args->seed, args->scratch_words);
    case SM_SHUFFLE:
        return of_shuffles(args->seed);
    case SM_ATOMIC:
        return of_atomics(args->seed, SM_SHARED_ATOMICS, SM_ROUNDS);
    case SM_GLOBAL_ATOMIC:
        return of_atomics(args->seed, SM_GLOBAL_ATOMICS, SM_COSTLY_ROUNDS);
    case SM_LOCAL:
        return of_words(args->seed, SM_LOCAL_WORDS * SM_THREADS);
    case SM_COPIES:
        return of_words(args->seed, SM_BOX_WORDS);
    case SM_FORMATS:
        return of_formats(args->seed);
    case SM_TENSOR:
        return of_tensor(args->seed);
    default:
        for (uint32_t thread = 0; thread < SM_THREADS; thread++)
            digest += sm_calculate(args->unit, args->seed, thread);
        return digest;
    }
}
