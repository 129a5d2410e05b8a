// Occupies the stream for a given time.
#include "kernels/device.cuh"

static inline __device__ uint64_t now_ns()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

KERNEL(delay, delay_args)
{
    const uint64_t start = now_ns();
    while (static_cast<float>(now_ns() - start) < args.nanoseconds)
        ;
}
