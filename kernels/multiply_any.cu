// A product of any shape and layout, for the models' small matrices and for a second opinion on gemm_large.
// Each element is summed by one thread in a fixed order, so the bits repeat.
#include "kernels/device.cuh"
#include "kernels/multiply.h"

#include <cuda_fp16.h>

namespace plain
{
constexpr uint32_t slice_depth = 128;
using slice = float[ANY_TILE][slice_depth + 4]; // the padding spreads the lines over the banks

static inline __device__ float read(uint64_t address, element type)
{
    return type == ELEMENT_FP32   ? __ldg(at<const float>(address))
           : type == ELEMENT_FP16 ? __half2float(__ldg(at<const __half>(address)))
                                  : bits_float(uint32_t{__ldg(at<const uint16_t>(address))} << 16);
}

// Brings a tile's ANY_TILE vectors of one operand into shared memory, a slice at a time, with zeros beyond
// the matrix. Neighbouring threads read neighbouring elements, whichever way the vectors lie.
template <element type> struct reader {
    static constexpr uint32_t reads = slice_depth / ANY_TILE;
    uint64_t address;    // of this thread's next element
    uint32_t step_bytes; // to the element that lies ANY_TILE further along the vector
    uint32_t vector;
    uint32_t along;
    int32_t left; // how much of the vector lies from the next element on
    float values[reads];

    __device__ reader(uint64_t start, const matrix &from, bool are_columns, uint32_t which, uint32_t first)
        : vector(are_columns ? threadIdx.x / ANY_TILE : threadIdx.x % ANY_TILE),
          along(are_columns ? threadIdx.x % ANY_TILE : threadIdx.x / ANY_TILE)
    {
        const uint32_t row = are_columns ? along : first + vector;
        const uint32_t column = are_columns ? first + vector : along;
        address = start +
                  (uint64_t{which} * from.stride + uint64_t{column} * from.pitch + row) * element_bytes(type);
        step_bytes = ANY_TILE * (are_columns ? 1 : from.pitch) * element_bytes(type);
        left =
            row < from.rows && column < from.columns ? (are_columns ? from.rows : from.columns) - along : 0;
    }

    __device__ void fetch()
    {
#pragma unroll
        for (uint32_t i = 0; i < reads; i++, address += step_bytes, left -= ANY_TILE)
            values[i] = left > 0 ? read(address, type) : 0;
    }

    __device__ void put(slice &to) const
    {
#pragma unroll
        for (uint32_t i = 0; i < reads; i++)
            to[vector][along + i * ANY_TILE] = values[i];
    }
};

template <element type> static inline __device__ void multiply(const multiply_args &args, slice &a, slice &b)
{
    const matmul &matmul = args.matmul;
    const uint32_t depth = matmul.b.transposed ? matmul.b.columns : matmul.b.rows;
    const uint32_t down = any_tiles(matmul.c.rows);
    const uint32_t across = any_tiles(matmul.c.columns);
    const uint32_t which = blockIdx.x / down / across;
    const uint32_t first_row = blockIdx.x % down * ANY_TILE;
    const uint32_t first_column = blockIdx.x / down % across * ANY_TILE;
    reader<type> rows(args.a, matmul.a, matmul.a.transposed, which, first_row);
    reader<type> columns(args.b, matmul.b, !matmul.b.transposed, which, first_column);
    float sum = 0;
    rows.fetch();
    columns.fetch();
    for (uint32_t position = 0; position < depth; position += slice_depth) {
        rows.put(a);
        columns.put(b);
        __syncthreads();
        rows.fetch(); // the next slice arrives while this one is summed
        columns.fetch();
        for (uint32_t i = 0; i < min(slice_depth, depth - position); i += 4) {
            const float4 x = *reinterpret_cast<const float4 *>(&a[threadIdx.x % ANY_TILE][i]);
            const float4 y = *reinterpret_cast<const float4 *>(&b[threadIdx.x / ANY_TILE][i]);
            sum += fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, x.x * y.x)));
        }
        __syncthreads();
    }
    const uint32_t row = first_row + threadIdx.x % ANY_TILE;
    const uint32_t column = first_column + threadIdx.x / ANY_TILE;
    if (row < matmul.c.rows && column < matmul.c.columns) {
        float &to =
            at<float>(args.c)[uint64_t{which} * matmul.c.stride + uint64_t{column} * matmul.c.pitch + row];
        to = matmul.accumulate ? to + sum : sum;
    }
}
} // namespace plain

extern "C" __global__ __launch_bounds__(ANY_TILE *ANY_TILE, 4) void multiply_any(const multiply_args args)
{
    __shared__ __align__(16) plain::slice a;
    __shared__ __align__(16) plain::slice b;
    if (args.matmul.element == ELEMENT_FP32)
        plain::multiply<ELEMENT_FP32>(args, a, b);
    else if (args.matmul.element == ELEMENT_FP16)
        plain::multiply<ELEMENT_FP16>(args, a, b);
    else
        plain::multiply<ELEMENT_BF16>(args, a, b);
}
