// Occupies the stream for a given time.
#include "kernels/instructions.cuh"

KERNEL(delay, delay_args)
{
    const uint64_t start = now_ns();
    while (static_cast<float>(now_ns() - start) < args.nanoseconds)
        ;
}
