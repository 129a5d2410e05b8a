// The `wrong` drill: corrupts one bit of real data.
#include "kernels/device.cuh"

KERNEL(flip_bit, flip_args)
{
    if (thread_index() == 0)
        at<uint8_t>(args.address)[args.bit / 8] ^= static_cast<uint8_t>(1U << args.bit % 8);
}
