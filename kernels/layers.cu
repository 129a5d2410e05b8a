// The layers of the models, forward and backward, but for their matrix products. No float is added
// atomically, so every run gives the same bits.
#include "kernels/device.cuh"
#include "kernels/layers.h"

#include <math.h>

static inline __device__ float *floats(uint64_t address, uint32_t offset = 0)
{
    return at<float>(address) + offset;
}

KERNEL(sum_parts, sum_args)
{
    FOR_ITEMS (i, args.parts * args.groups) {
        const uint32_t group = i % args.groups;
        float sums[2] = {0, 0};
        for (uint32_t n = i / args.groups; n < args.length; n += args.parts) {
            const uint32_t place = args.by_column ? n * args.groups + group : group * args.length + n;
            sums[0] += floats(args.a)[place];
            sums[1] += floats(args.a)[place] * floats(args.b)[place];
        }
        floats(args.partial, 2 * i)[0] = sums[0];
        floats(args.partial, 2 * i)[1] = sums[1];
    }
}

KERNEL(sum_finish, sum_args)
{
    FOR_ITEMS (i, 2 * args.groups) {
        float sum = 0;
        for (uint32_t part = 0; part < args.parts; part++)
            sum += floats(args.partial)[part * 2 * args.groups + i];
        floats(args.sums)[i] = sum;
    }
}

KERNEL(add, add_args)
{
    FOR_ITEMS (i, args.count)
        floats(args.sum)[i] = floats(args.a)[i] + (args.b != 0 ? floats(args.b)[i] : 0);
}

// x holds tokens. The table has a row for each token, and after those one for each position.
KERNEL(embed, layer_args)
{
    FOR_ITEMS (i, args.rows * args.columns) {
        const uint32_t row = i / args.columns;
        const float *column = floats(args.weights, i % args.columns);
        const uint32_t of_token = at<uint32_t>(args.x)[row] % args.extent * args.columns;
        const uint32_t of_position = (args.extent + row / args.batch) * args.columns;
        floats(args.y)[i] = column[of_token] + column[of_position];
    }
}

KERNEL(embed_back, layer_args)
{
    FOR_ITEMS (i, (args.extent + args.rows / args.batch) * args.columns) {
        const uint32_t entry = i / args.columns;
        const bool of_token = entry < args.extent;
        const uint32_t first = of_token ? 0 : (entry - args.extent) * args.batch;
        float sum = 0;
        for (uint32_t row = first; row < (of_token ? args.rows : first + args.batch); row++) {
            if (!of_token || at<uint32_t>(args.x)[row] == entry)
                sum += floats(args.dy)[row * args.columns + i % args.columns];
        }
        floats(args.dweights)[i] = sum;
    }
}

struct means {
    float of_a;
    float of_products;
};

static inline __device__ means group_means(const layer_args &args, uint64_t sums, uint32_t i)
{
    const float *own = floats(sums, 2 * (args.variant == BY_COLUMN ? i % args.columns : i / args.columns));
    const auto length = static_cast<float>(args.variant == BY_COLUMN ? args.rows : args.columns);
    return {own[0] / length, own[1] / length};
}

static inline __device__ float deviation(means x)
{
    return sqrtf(x.of_products - x.of_a * x.of_a + 1e-5F);
}

// `sums` are of x and x * x.
KERNEL(normalize, layer_args)
{
    FOR_ITEMS (i, args.rows * args.columns) {
        const means x = group_means(args, args.sums, i);
        floats(args.y)[i] = (floats(args.x)[i] - x.of_a) / deviation(x);
    }
}

// `back_sums` are of dy and dy * y.
KERNEL(normalize_back, layer_args)
{
    FOR_ITEMS (i, args.rows * args.columns) {
        const means dy = group_means(args, args.back_sums, i);
        floats(args.dx)[i] += (floats(args.dy)[i] - dy.of_a - floats(args.y)[i] * dy.of_products) /
                              deviation(group_means(args, args.sums, i));
    }
}

// Each column has a bias and a gain, in that order: the order of the sums that are their gradients.
KERNEL(affine, layer_args)
{
    FOR_ITEMS (i, args.rows * args.columns) {
        const float *own = floats(args.weights, 2 * (i % args.columns));
        floats(args.y)[i] = own[0] + own[1] * floats(args.x)[i];
    }
}

KERNEL(affine_back, layer_args)
{
    FOR_ITEMS (i, args.rows * args.columns)
        floats(args.dx)[i] += floats(args.weights, 2 * (i % args.columns))[1] * floats(args.dy)[i];
}

// Both activations are x times this.
static inline __device__ float gate(uint32_t variant, float x)
{
    return variant == GELU ? 0.5F + 0.5F * erff(0.70710678F * x) : static_cast<float>(x > 0);
}

KERNEL(activate, layer_args)
{
    FOR_ITEMS (i, args.rows * args.columns)
        floats(args.y)[i] = floats(args.x)[i] * gate(args.variant, floats(args.x)[i]);
}

KERNEL(activate_back, layer_args)
{
    FOR_ITEMS (i, args.rows * args.columns) {
        const float x = floats(args.x)[i];
        const float gate_slope = args.variant == GELU ? 0.39894228F * expf(-0.5F * x * x) : 0;
        floats(args.dx)[i] += floats(args.dy)[i] * (gate(args.variant, x) + x * gate_slope);
    }
}

static inline __device__ float softmax_scale(const layer_args &args)
{
    return args.variant == SOFTMAX_CAUSAL ? 1 / sqrtf(static_cast<float>(args.extent)) : 1;
}

// A causal one is a stack of square matrices, in which no position sees a later one.
KERNEL(softmax, layer_args)
{
    FOR_ITEMS (row, args.rows) {
        const float *__restrict__ x = floats(args.x, row * args.columns);
        float *__restrict__ y = floats(args.y, row * args.columns);
        const uint32_t seen = args.variant == SOFTMAX_CAUSAL ? row % args.columns + 1 : args.columns;
        const float scale = softmax_scale(args);
        float most = x[0];
        float sum = 0;
        for (uint32_t i = 1; i < seen; i++)
            most = fmaxf(most, x[i]);
        for (uint32_t i = 0; i < seen; i++)
            sum += expf(scale * (x[i] - most));
        for (uint32_t i = 0; i < args.columns; i++)
            y[i] = i < seen ? expf(scale * (x[i] - most)) / sum : 0;
    }
}

// `back_sums` are of dy and dy * y.
KERNEL(softmax_back, layer_args)
{
    FOR_ITEMS (i, args.rows * args.columns) {
        const float weighted = floats(args.back_sums, 2 * (i / args.columns))[1];
        floats(args.dx)[i] += softmax_scale(args) * floats(args.y)[i] * (floats(args.dy)[i] - weighted);
    }
}

// The row of the same image that lies at this place of a row's window. False beyond the image's edge.
static inline __device__ bool find_neighbour(const layer_args &args, uint32_t row, uint32_t place,
                                             uint32_t *found)
{
    const uint32_t down = row / args.batch / args.extent + place / 3 - 1;
    const uint32_t across = row / args.batch % args.extent + place % 3 - 1;
    *found = (down * args.extent + across) * args.batch + row % args.batch;
    return down < args.extent && across < args.extent;
}

KERNEL(unfold, layer_args)
{
    const uint32_t channels = args.columns / WINDOW;
    FOR_ITEMS (i, args.rows * args.columns) {
        uint32_t row;
        const bool inside = find_neighbour(args, i / args.columns, i % args.columns / channels, &row);
        floats(args.y)[i] = inside ? floats(args.x)[row * channels + i % channels] : 0;
    }
}

KERNEL(unfold_back, layer_args)
{
    const uint32_t channels = args.columns / WINDOW;
    FOR_ITEMS (i, args.rows * channels) {
        float sum = 0;
        for (uint32_t place = 0, row; place < WINDOW; place++) {
            if (find_neighbour(args, i / channels, WINDOW - 1 - place, &row))
                sum += floats(args.dy)[row * args.columns + place * channels + i % channels];
        }
        floats(args.dx)[i] += sum;
    }
}

KERNEL(pool, layer_args)
{
    FOR_ITEMS (i, args.rows * args.columns) {
        float sum = 0;
        for (uint32_t position = 0; position < args.extent; position++)
            sum += floats(args.x)[position * args.rows * args.columns + i];
        floats(args.y)[i] = sum / static_cast<float>(args.extent);
    }
}

KERNEL(pool_back, layer_args)
{
    FOR_ITEMS (i, args.extent * args.rows * args.columns)
        floats(args.dx)[i] +=
            floats(args.dy)[i % (args.rows * args.columns)] / static_cast<float>(args.extent);
}
