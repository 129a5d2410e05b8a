// Writes and verifies address-dependent patterns, 16 bytes to an access.
#include "kernels/device.cuh"

struct alignas(16) word_pair {
    uint64_t low;
    uint64_t high;
};

KERNEL(pattern_fill, pattern_args)
{
    for (uint64_t pair = thread_index(); pair < args.words / 2; pair += thread_count()) {
        const uint64_t index = args.first + 2 * pair;
        at<word_pair>(args.address)[pair] = {pattern_word(args.pattern, index),
                                             pattern_word(args.pattern, index + 1)};
    }
}

KERNEL(pattern_verify, pattern_args)
{
    for (uint64_t pair = thread_index(); pair < args.words / 2; pair += thread_count()) {
        const uint64_t index = args.first + 2 * pair;
        const word_pair actual = at<const word_pair>(args.address)[pair];
        tally_compare(args.tally, index, pattern_word(args.pattern, index), actual.low);
        tally_compare(args.tally, index + 1, pattern_word(args.pattern, index + 1), actual.high);
    }
    tally_block(args.tally);
}
