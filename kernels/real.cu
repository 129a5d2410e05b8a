// Makes the operands of a real-valued product, works out its answers in twice the precision of fp64, and
// holds every element to those and to its twins.
#include "kernels/device.cuh"
#include "kernels/real.h"

// tf32 lies at the top of 32 bits. The others stay zero, since kernels differ in whether they round or cut
// them.
static inline __device__ void store_real(const operand &args, uint64_t index, real_format format, real value)
{
    const uint64_t bits =
        (value.sign << format.exponent_bits | value.exponent) << format.fraction_bits | value.fraction;
    if (args.element == ELEMENT_FP64)
        at<uint64_t>(args.address)[index] = bits;
    else if (args.element == ELEMENT_FP32 || args.element == ELEMENT_TF32)
        at<uint32_t>(args.address)[index] = static_cast<uint32_t>(bits) << (23 - format.fraction_bits);
    else if (args.element == ELEMENT_FP8)
        at<uint8_t>(args.address)[index] = static_cast<uint8_t>(bits);
    else
        at<uint16_t>(args.address)[index] = static_cast<uint16_t>(bits);
}

// A block takes a vector at a time.
KERNEL(real_fill, operand)
{
    for (uint32_t index = blockIdx.x; index < args.vectors && threadIdx.x < args.depth; index += gridDim.x) {
        const real_vector vector = real_vector_of(args, index % args.period);
        for (uint32_t position = threadIdx.x; position < args.depth; position += blockDim.x)
            store_real(args, uint64_t{index} * args.depth + position, vector.format,
                       position - vector.first < vector.terms ? real_at(vector, position) : real{});
    }
}

// GPUs before 6.0 have no atomic sum of doubles.
static inline __device__ void add_to(double *sum, double amount)
{
    auto *const bits = reinterpret_cast<unsigned long long *>(sum);
    for (unsigned long long seen = 0, assumed = 1; seen != assumed;) {
        assumed = seen;
        seen = atomicCAS(bits, assumed, double_bits(bits_double(assumed) + amount));
    }
}

// A thread adds one part of a sum to the cleared answers. Only long sums have several, and their bounds dwarf
// what is lost between the parts.
//
// Tensor cores cut each term and the running sum to `summed_bits` below the largest of them, and cut the
// result. That is at most three losses to a term, and one more where parts of a split sum are added; none is
// over 2^-summed_bits of the sum of the magnitudes. A fused multiply-add loses less. A kernel may also take a
// subnormal operand for zero.
KERNEL(real_answers, product_args)
{
    const uint32_t sums = args.a.period * args.b.period;
    FOR_ITEMS (i, sums * answer_parts(args.a.depth)) {
        const uint32_t row_residue = i % sums / args.b.period;
        const uint32_t column_residue = i % args.b.period;
        const real_vector row = real_vector_of(args.a, row_residue);
        const real_vector column = real_vector_of(args.b, column_residue);
        const uint32_t start = i / sums * ANSWER_PART_TERMS;
        const uint32_t end = start + ANSWER_PART_TERMS < row.terms ? start + ANSWER_PART_TERMS : row.terms;
        if (start >= end)
            continue;
        const real_format format = row.format;
        double sum = 0;
        double remainder = 0;
        double magnitudes = 0;
        double subnormal_terms = 0;
        for (uint32_t position = row.first + start; position < row.first + end; position++) {
            const real a = real_at(row, position);
            const real b = real_at(column, position);
            // Not a plain product, which the compiler would fuse into the sums whose errors are wanted.
            const double term = fma(real_value(format, a), real_value(format, b), 0.0);
            const double next = sum + term;
            const double taken = next - sum;
            remainder += fma(real_value(format, a), real_value(format, b), -term) +
                         ((sum - (next - taken)) + (term - taken));
            sum = next;
            magnitudes += real_nominal(format, a) * real_nominal(format, b);
            subnormal_terms += a.exponent == 0 || b.exponent == 0 ? fabs(term) : 0;
        }
        const double loss = bits_double(uint64_t{1023 - format.summed_bits} << 52);
        real_answer *const answer =
            at<real_answer>(args.answers) + (column_residue * args.a.period + row_residue);
        add_to(&answer->value, sum + remainder);
        add_to(&answer->bound, 4 * row.terms * loss * magnitudes + subnormal_terms);
    }
}

static inline __device__ uint64_t result_bits(const product_args &args, uint64_t index)
{
    return args.a.element == ELEMENT_FP64 ? at<const uint64_t>(args.product)[index]
                                          : at<const uint32_t>(args.product)[index];
}

// False for a NaN too.
static inline __device__ bool is_within(const product_args &args, uint64_t bits, real_answer answer)
{
    const double value =
        args.a.element == ELEMENT_FP64 ? bits_double(bits) : bits_float(static_cast<uint32_t>(bits));
    return fabs(value - answer.value) <= answer.bound;
}

// The voters lie far apart, so different multiprocessors made them, and one wrong element is outvoted.
static inline __device__ uint64_t elect(const product_args &args, uint32_t row, uint32_t column)
{
    const uint64_t down = uint64_t{args.a.vectors / args.a.period / REAL_VOTERS} * args.a.period;
    const uint64_t across = uint64_t{args.b.vectors / args.b.period / REAL_VOTERS} * args.b.period;
    const uint64_t first = uint64_t{column} * args.a.vectors + row;
    const uint64_t step = across * args.a.vectors + down;
    const uint64_t second = result_bits(args, first + step);
    return result_bits(args, first) == second ? second : result_bits(args, first + 2 * step);
}

// A block takes a column at a time, and a thread only twins.
KERNEL(real_verify, product_args)
{
    real_strays *const strays = at<real_strays>(args.strays);
    const uint32_t stride = blockDim.x - blockDim.x % args.a.period;
    const uint32_t residue = threadIdx.x % args.a.period;
    const bool may_stray = real_terms(residue, args.a.depth) > REAL_UNSPLIT_TERMS;
    const bool takes_part = threadIdx.x < stride && threadIdx.x < args.a.vectors;
    uint64_t digest = 0;
    for (uint32_t column = blockIdx.x; column < args.b.vectors && takes_part; column += gridDim.x) {
        const real_answer answer =
            at<const real_answer>(args.answers)[column % args.b.period * args.a.period + residue];
        const uint64_t elected = elect(args, residue, column % args.b.period);
        const bool is_sound = is_within(args, elected, answer);
        const uint64_t expected = is_sound ? elected
                                  : args.a.element == ELEMENT_FP64
                                      ? double_bits(answer.value)
                                      : float_bits(static_cast<float>(answer.value));
        for (uint32_t row = threadIdx.x; row < args.a.vectors; row += stride) {
            const uint64_t index = uint64_t{column} * args.a.vectors + row;
            const uint64_t actual = result_bits(args, index);
            if (actual == expected)
                continue;
            const bool is_stray = may_stray && is_within(args, actual, answer);
            tally_compare(is_stray ? args.strays : args.tally, index, expected, actual);
            digest += is_stray ? scramble(scramble(index + scramble(expected)) + actual) : 0;
        }
    }
    if (digest != 0)
        increment(&strays->digest, digest);
    tally_block(args.tally);
}
