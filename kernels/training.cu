// The loss, the optimiser, and the digest by which runs are compared.
#include "kernels/device.cuh"
#include "kernels/layers.h"

#include <math.h>

// x holds `extent` probabilities a row, and `weights` the right answers. Being the last layer, it starts the
// backward pass as well.
KERNEL(cross_entropy, layer_args)
{
    FOR_ITEMS (row, args.rows) {
        const uint32_t place = row * args.extent + at<uint32_t>(args.weights)[row] % args.extent;
        const float probability = at<float>(args.x)[place];
        at<float>(args.y)[row] = -logf(probability);
        at<float>(args.dx)[place] = -1 / (probability * static_cast<float>(args.rows));
    }
}

KERNEL(adamw, adamw_args)
{
    const float rate = 1e-3F;
    const float decay = 0.01F;
    const float betas[2] = {0.9F, 0.999F};
    const auto step = static_cast<float>(args.step);
    FOR_ITEMS (i, args.count) {
        float *const moments = at<float>(args.moments) + uint64_t{2} * i;
        float &weight = at<float>(args.weights)[i];
        const float gradient = at<float>(args.gradients)[i] * args.gradient_scale;
        moments[0] = betas[0] * moments[0] + (1 - betas[0]) * gradient;
        moments[1] = betas[1] * moments[1] + (1 - betas[1]) * gradient * gradient;
        const float mean = moments[0] / (1 - powf(betas[0], step));
        const float spread = sqrtf(moments[1] / (1 - powf(betas[1], step)));
        weight -= rate * (decay * weight + mean / (spread + 1e-8F));
    }
}

KERNEL(digest, digest_args)
{
    uint64_t sum = 0;
    FOR_ITEMS (i, args.count)
        sum += scramble(uint64_t{i} << 32 | at<uint32_t>(args.words)[i]);
    increment(at<uint64_t>(args.digest), sum);
    tally_block(args.tally);
}
