// Folds one link into a value, so that the value proves every launch ran once and in order.
#include "kernels/device.cuh"

KERNEL(chain, chain_args)
{
    uint64_t *const value = at<uint64_t>(args.address);
    if (thread_index() == 0)
        *value = scramble(*value + args.link);
}
