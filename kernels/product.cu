// Makes the operands of a matrix product, works out its answers without the floating-point units, and
// compares every element.
#include "kernels/device.cuh"

// Both conversions are exact for the small integers that operands hold.
static inline __device__ uint32_t half_bits(uint32_t element, int32_t value)
{
    const uint32_t bits = float_bits(static_cast<float>(value));
    if (element == ELEMENT_BF16 || value == 0)
        return bits >> 16;
    return (bits >> 16 & 0x8000) | ((bits & 0x7fffffff) - ((127 - 15) << 23)) >> 13;
}

// A block takes a vector at a time, and a thread two elements, so `depth` is even.
KERNEL(operand_fill, operand)
{
    for (uint32_t vector = blockIdx.x; vector < args.vectors; vector += gridDim.x) {
        const uint32_t residue = vector % args.period;
        for (uint32_t position = 2 * threadIdx.x; position < args.depth; position += 2 * blockDim.x) {
            const uint64_t pair = (uint64_t{vector} * args.depth + position) / 2;
            const int32_t low = operand_value(args, residue, position);
            const int32_t high = operand_value(args, residue, position + 1);
            if (args.element == ELEMENT_FP32)
                at<uint64_t>(args.address)[pair] = float_bits(static_cast<float>(low)) |
                                                   uint64_t{float_bits(static_cast<float>(high))} << 32;
            else
                at<uint32_t>(args.address)[pair] =
                    half_bits(args.element, low) | half_bits(args.element, high) << 16;
        }
    }
}

// Works from the seeds, not from the operands in memory, so it also exposes a corrupt operand.
KERNEL(product_answers, product_args)
{
    for (uint64_t i = thread_index(); i < uint64_t{PERIOD_A} * PERIOD_B; i += thread_count()) {
        const auto row = static_cast<uint32_t>(i % PERIOD_A);
        const auto column = static_cast<uint32_t>(i / PERIOD_A);
        int32_t sum = 0;
        for (uint32_t position = 0; position < args.a.depth; position++)
            sum += operand_value(args.a, row, position) * operand_value(args.b, column, position);
        at<int32_t>(args.answers)[i] = sum;
    }
}

// The product has fewer than 2^32 elements.
KERNEL(product_verify, product_args)
{
    for (uint64_t i = thread_index(); i < uint64_t{args.a.vectors} * args.b.vectors; i += thread_count()) {
        const uint32_t row = static_cast<uint32_t>(i) % args.a.vectors;
        const uint32_t column = static_cast<uint32_t>(i) / args.a.vectors;
        const int32_t answer = at<const int32_t>(args.answers)[column % PERIOD_B * PERIOD_A + row % PERIOD_A];
        tally_compare(args.tally, i, float_bits(static_cast<float>(answer)),
                      at<const uint32_t>(args.product)[i]);
    }
    tally_block(args.tally);
}
