// Exercises one unit of whichever multiprocessor a block lands on. sm_answers.c is its plain reference.
#include "kernels/device.cuh"
#include "kernels/sm.h"

#include <mma.h>

extern __shared__ __align__(32) uint32_t shared_words[];

static __device__ uint64_t test_special(const sm_args &args)
{
    uint64_t digest = 0;
    for (uint32_t round = 0; round < SM_SPECIAL_ROUNDS; round++) {
        const float x = sm_special_input(args.seed, threadIdx.x, round);
        float results[SM_SPECIAL_FUNCTIONS];
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(results[0]) : "f"(x));
        asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(results[1]) : "f"(x));
        asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(results[2]) : "f"(x));
        asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(results[3]) : "f"(x));
        asm("sin.approx.ftz.f32 %0, %1;" : "=f"(results[4]) : "f"(x));
        for (uint32_t function = 0; function < SM_SPECIAL_FUNCTIONS; function++) {
            const uint32_t place =
                (threadIdx.x * SM_SPECIAL_ROUNDS + round) * SM_SPECIAL_FUNCTIONS + function;
            digest += sm_mark(float_bits(results[function]), place);
            if (blockIdx.x == 0)
                at<float>(args.special_values)[place] = results[function];
        }
    }
    return digest;
}

// A pattern and its inverse over all of it, each word read by another thread than wrote it.
static __device__ uint64_t test_shared(const sm_args &args)
{
    uint64_t digest = 0;
    for (uint32_t pass = 0; pass < 2; pass++) {
        for (uint32_t i = threadIdx.x; i < args.shared_words; i += SM_THREADS)
            shared_words[args.shared_words - 1 - i] =
                sm_shared_word(args.seed, args.shared_words - 1 - i, pass);
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < args.shared_words; i += SM_THREADS)
            digest += sm_mark(shared_words[i], i);
        __syncthreads();
    }
    return digest;
}

// Every lane hears from every other.
static __device__ uint64_t test_shuffles(const sm_args &args)
{
    uint64_t digest = 0;
    for (uint32_t mask = 1; mask < SM_WARP; mask++) {
        const auto own = static_cast<uint32_t>(sm_input(args.seed, threadIdx.x, mask));
        digest += sm_mark(__shfl_xor_sync(~0U, own, mask), threadIdx.x) + __ballot_sync(~0U, own & 1);
    }
    return digest;
}

static __device__ uint64_t test_atomics(const sm_args &args)
{
    if (threadIdx.x < 3 * SM_CELLS)
        shared_words[threadIdx.x] = 0;
    __syncthreads();
    for (uint32_t round = 0; round < SM_ROUNDS; round++) {
        const uint64_t input = sm_input(args.seed, threadIdx.x, round);
        const auto value = static_cast<uint32_t>(input >> 32);
        atomicAdd(&shared_words[input % SM_CELLS], value);
        atomicXor(&shared_words[SM_CELLS + input % SM_CELLS], value);
        atomicMax(&shared_words[2 * SM_CELLS + input % SM_CELLS], value);
    }
    __syncthreads();
    return threadIdx.x < 3 * SM_CELLS ? sm_mark(shared_words[threadIdx.x], threadIdx.x) : 0;
}

// The order of a fragment's elements is not specified, so their marks say only which tile they are of.
static __device__ uint64_t test_tensor(const sm_args &args)
{
    uint64_t digest = 0;
#if __CUDA_ARCH__ >= 700
    namespace wmma = nvcuda::wmma;
    constexpr uint32_t area = SM_TILE * SM_TILE;
    constexpr uint32_t sums = SM_A_TILES * SM_B_TILES;
    half *const tiles = reinterpret_cast<half *>(shared_words);
    wmma::fragment<wmma::matrix_a, SM_TILE, SM_TILE, SM_TILE, half, wmma::row_major> a[SM_A_TILES];
    wmma::fragment<wmma::matrix_b, SM_TILE, SM_TILE, SM_TILE, half, wmma::col_major> b[SM_B_TILES];
    wmma::fragment<wmma::accumulator, SM_TILE, SM_TILE, SM_TILE, float> c[sums];
    for (uint32_t i = threadIdx.x; i < (SM_A_TILES + SM_B_TILES) * area; i += SM_THREADS)
        tiles[i] = __int2half_rn(sm_tile_value(args.seed, i));
    __syncthreads();
    for (uint32_t i = 0; i < SM_A_TILES; i++)
        wmma::load_matrix_sync(a[i], tiles + i * area, SM_TILE);
    for (uint32_t i = 0; i < SM_B_TILES; i++)
        wmma::load_matrix_sync(b[i], tiles + (SM_A_TILES + i) * area, SM_TILE);
    for (uint32_t round = 0; round < SM_TENSOR_ROUNDS; round++) {
#pragma unroll
        for (uint32_t i = 0; i < sums; i++)
            wmma::fill_fragment(c[i], static_cast<float>(round));
        for (uint32_t repeat = 0; repeat < SM_TENSOR_REPEATS; repeat++) {
#pragma unroll
            for (uint32_t i = 0; i < sums; i++)
                wmma::mma_sync(c[i], a[i / SM_B_TILES], b[i % SM_B_TILES], c[i]);
        }
#pragma unroll
        for (uint32_t i = 0; i < sums; i++) {
            for (const float element : c[i].x)
                digest += sm_mark(float_bits(element + 0.0F), i); // -0 is as right as +0
        }
    }
#endif
    return digest;
}

KERNEL(sm_unit, sm_args)
{
    uint32_t multiprocessor;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
    const uint64_t digest = args.unit == SM_SPECIAL   ? test_special(args)
                            : args.unit == SM_SHARED  ? test_shared(args)
                            : args.unit == SM_SHUFFLE ? test_shuffles(args)
                            : args.unit == SM_ATOMIC  ? test_atomics(args)
                            : args.unit == SM_TENSOR  ? test_tensor(args)
                                                      : sm_arithmetic(args.unit, args.seed, threadIdx.x);
    increment(at<uint64_t>(args.digests) + blockIdx.x, digest);
    if (threadIdx.x == 0)
        at<uint32_t>(args.multiprocessors)[blockIdx.x] = multiprocessor;
}
