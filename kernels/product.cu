// Makes the operands of a matrix product, works out its answers in integers, and compares every element.
#include "kernels/device.cuh"
#include "kernels/product.h"

// A narrower float with these field widths. Exact for the integers that its operands hold.
static inline __device__ uint32_t narrow(int64_t value, uint32_t exponent_bits, uint32_t fraction_bits)
{
    const uint32_t bits = float_bits(static_cast<float>(static_cast<int32_t>(value)));
    const uint32_t rebias = (128 - (1U << (exponent_bits - 1))) << 23;
    if (value == 0)
        return 0;
    return bits >> 31 << (exponent_bits + fraction_bits) |
           ((bits & 0x7fffffff) - rebias) >> (23 - fraction_bits);
}

static inline __device__ void store_pair(const operand &args, uint64_t pair, int64_t low, int64_t high)
{
    switch (args.element) {
    case ELEMENT_BF16:
        at<uint32_t>(args.address)[pair] = narrow(low, 8, 7) | narrow(high, 8, 7) << 16;
        break;
    case ELEMENT_FP16:
        at<uint32_t>(args.address)[pair] = narrow(low, 5, 10) | narrow(high, 5, 10) << 16;
        break;
    case ELEMENT_FP8:
        at<uint16_t>(args.address)[pair] = static_cast<uint16_t>(narrow(low, 4, 3) | narrow(high, 4, 3) << 8);
        break;
    case ELEMENT_INT8:
        at<uint16_t>(args.address)[pair] = static_cast<uint16_t>((low & 0xff) | (high & 0xff) << 8);
        break;
    case ELEMENT_FP64:
        at<double>(args.address)[2 * pair] = static_cast<double>(low);
        at<double>(args.address)[2 * pair + 1] = static_cast<double>(high);
        break;
    default:
        at<uint64_t>(args.address)[pair] = narrow(low, 8, 23) | uint64_t{narrow(high, 8, 23)} << 32;
    }
}

// A block takes a vector at a time, and a thread two elements, so `depth` is even.
KERNEL(operand_fill, operand)
{
    for (uint32_t vector = blockIdx.x; vector < args.vectors; vector += gridDim.x) {
        const uint32_t residue = vector % args.period;
        for (uint32_t position = 2 * threadIdx.x; position < args.depth; position += 2 * blockDim.x)
            store_pair(args, (uint64_t{vector} * args.depth + position) / 2,
                       operand_value(args, residue, position), operand_value(args, residue, position + 1));
    }
}

// Works from the seeds, not from the operands in memory, so it also exposes a corrupt operand. A thread adds
// one part of a sum to the cleared answers.
KERNEL(product_answers, product_args)
{
    const uint32_t sums = PERIOD_A * PERIOD_B;
    FOR_ITEMS (i, sums * answer_parts(args.a.depth)) {
        const uint32_t row = i % PERIOD_A;
        const uint32_t column = i % sums / PERIOD_A;
        uint32_t position = i / sums * ANSWER_PART_TERMS;
        uint32_t end =
            position + ANSWER_PART_TERMS < args.a.depth ? position + ANSWER_PART_TERMS : args.a.depth;
        if (args.a.kind == OPERAND_SPARSE || args.b.kind == OPERAND_SPARSE) {
            position = args.a.kind == OPERAND_SPARSE ? operand_sparse_position(args.a, row)
                                                     : operand_sparse_position(args.b, column);
            end = i < sums ? position + 1 : 0;
        }
        if (row >= args.a.vectors || column >= args.b.vectors || position >= end)
            continue;
        int64_t sum = 0;
        for (; position < end; position++)
            sum += operand_value(args.a, row, position) * operand_value(args.b, column, position);
        increment(at<uint64_t>(args.answers) + i % sums, static_cast<uint64_t>(sum));
    }
}

// The product has fewer than 2^32 elements.
KERNEL(product_verify, product_args)
{
    for (uint64_t i = thread_index(); i < uint64_t{args.a.vectors} * args.b.vectors; i += thread_count()) {
        const uint32_t row = static_cast<uint32_t>(i) % args.a.vectors;
        const uint32_t column = static_cast<uint32_t>(i) / args.a.vectors;
        const int64_t sum = at<const int64_t>(args.answers)[column % PERIOD_B * PERIOD_A + row % PERIOD_A];
        const auto small = static_cast<int32_t>(sum);
        if (args.a.element == ELEMENT_FP64)
            tally_compare(args.tally, i, double_bits(static_cast<double>(sum)),
                          at<const uint64_t>(args.product)[i]);
        else
            tally_compare(args.tally, i,
                          args.a.element == ELEMENT_INT8 ? static_cast<uint32_t>(small)
                                                         : float_bits(static_cast<float>(small)),
                          at<const uint32_t>(args.product)[i]);
    }
    tally_block(args.tally);
}
