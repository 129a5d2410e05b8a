// Exercises one unit of whichever multiprocessor a block lands on. sm_answers.c is its plain reference.
#include "kernels/instructions.cuh"
#include "kernels/sm_numbers.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

// Where the GPU has no instruction for one of these four, CUDA's header gives the same bits by other means.
static inline __device__ uint32_t sm_to_half(float value)
{
    return __half_as_ushort(__float2half_rn(value));
}

static inline __device__ uint32_t sm_to_bf16(float value)
{
    return __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

static inline __device__ uint32_t sm_to_fp8(float value)
{
    return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
}

static inline __device__ float sm_from_half(uint32_t bits)
{
    return __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
}

// The host asks for these two, as for the tensor cores, only where the GPU has them.
static inline __device__ uint32_t sm_half_pair_fma(uint32_t a, uint32_t b, uint32_t c)
{
#if __CUDA_ARCH__ >= 530
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
#endif
    return c;
}

static inline __device__ uint32_t sm_bf16_pair_fma(uint32_t a, uint32_t b, uint32_t c)
{
#if __CUDA_ARCH__ >= 800
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
#endif
    return c;
}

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
        asm("cos.approx.ftz.f32 %0, %1;" : "=f"(results[5]) : "f"(x));
        asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(results[6]) : "f"(x));
#if __CUDA_ARCH__ >= 750
        asm("tanh.approx.f32 %0, %1;" : "=f"(results[7]) : "f"(x));
#else
        results[7] = tanhf(x);
#endif
        results[7] /= SM_TANH_DIVISOR;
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
            shared_words[args.shared_words - 1 - i] = sm_word(args.seed, args.shared_words - 1 - i, pass);
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < args.shared_words; i += SM_THREADS)
            digest += sm_mark(shared_words[i], i);
        __syncthreads();
    }
    return digest;
}

static __device__ uint32_t *own_scratch(const sm_args &args)
{
    return static_cast<uint32_t *>(__cvta_global_to_generic(
        args.scratch + uint64_t{blockIdx.x} * args.scratch_words * sizeof(uint32_t)));
}

static __device__ uint32_t load_through_l1(const uint32_t *address)
{
    uint32_t value;
    asm volatile("ld.global.ca.u32 %0, [%1];"
                 : "=r"(value)
                 : "l"(__cvta_generic_to_global(address))
                 : "memory");
    return value;
}

// A pattern and its inverse pass through the cache in pieces. The first reading of a piece brings it in, and
// the second, by other threads, is served from there.
static __device__ uint64_t test_l1(const sm_args &args)
{
    uint32_t *const words = own_scratch(args);
    uint64_t digest = 0;
    for (uint32_t pass = 0; pass < 2; pass++) {
        for (uint32_t i = threadIdx.x; i < args.scratch_words; i += SM_THREADS)
            words[i] = sm_word(args.seed, i, pass);
        __syncthreads();
        for (uint32_t reading = 0; reading < 2 * args.scratch_words / SM_L1_PIECE_WORDS; reading++) {
            for (uint32_t i = threadIdx.x; i < SM_L1_PIECE_WORDS; i += SM_THREADS) {
                const uint32_t place =
                    reading / 2 * SM_L1_PIECE_WORDS + (reading % 2 ? SM_L1_PIECE_WORDS - 1 - i : i);
                digest += sm_mark(load_through_l1(words + place), place);
            }
            __syncthreads();
        }
    }
    return digest;
}

// A permutation of the scratch words, since each step is one. A warp's lanes land on different lines.
static __device__ uint32_t scatter(const sm_args &args, uint32_t index, uint32_t use)
{
    const uint64_t key = scramble(args.seed - use);
    index = (index * 0x9e3779b1U + static_cast<uint32_t>(key)) & (args.scratch_words - 1);
    return (index ^ index >> 5) * (static_cast<uint32_t>(key >> 32) | 1) & (args.scratch_words - 1);
}

// A pattern and its inverse, written in one shuffled order and read in another.
static __device__ uint64_t test_gather(const sm_args &args)
{
    uint32_t *const words = own_scratch(args);
    uint64_t digest = 0;
    for (uint32_t pass = 0; pass < 2; pass++) {
        for (uint32_t i = threadIdx.x; i < args.scratch_words; i += SM_THREADS) {
            const uint32_t place = scatter(args, i, 2 * pass);
            words[place] = sm_word(args.seed, place, pass);
        }
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < args.scratch_words; i += SM_THREADS) {
            const uint32_t place = scatter(args, i, 2 * pass + 1);
            digest += sm_mark(words[place], place);
        }
        __syncthreads();
    }
    return digest;
}

// Not 0 if a vote, a count or a reduction differs from what shuffles and ballots give.
static __device__ uint64_t compare_collectives(uint32_t own)
{
    const uint32_t odd = __ballot_sync(~0U, own & 1);
    uint64_t wrong = (__any_sync(~0U, own % 64 == 0) != 0) != (__ballot_sync(~0U, own % 64 == 0) != 0);
#if __CUDA_ARCH__ >= 700
    wrong += __match_any_sync(~0U, own & 1) != (own & 1 ? odd : ~odd);
#endif
#if __CUDA_ARCH__ >= 800
    uint32_t sum = own;
    for (uint32_t mask = 1; mask < SM_WARP; mask *= 2)
        sum += __shfl_xor_sync(~0U, sum, mask);
    wrong += __reduce_add_sync(~0U, own) != sum;
#endif
    shared_words[threadIdx.x] = __popc(odd);
    uint32_t count = __syncthreads_count(own & 1);
    for (uint32_t first = 0; first < SM_THREADS; first += SM_WARP)
        count -= shared_words[first];
    __syncthreads();
    return wrong + count;
}

// Every lane hears from every other.
static __device__ uint64_t test_shuffles(const sm_args &args)
{
    uint64_t digest = 0;
    for (uint32_t mask = 1; mask < SM_WARP; mask++) {
        const auto own = static_cast<uint32_t>(sm_input(args.seed, threadIdx.x, mask));
        digest += sm_mark(__shfl_xor_sync(~0U, own, mask), threadIdx.x) + __ballot_sync(~0U, own & 1);
        digest += compare_collectives(own);
    }
    return digest;
}

// Cannot know which memory its pointers lead to, so it uses the generic instructions.
static __device__ __noinline__ void move_anywhere(volatile uint32_t *to, const volatile uint32_t *from)
{
    *to = *from;
}

// A pattern and its inverse go through a thread's local memory at places that only the run knows, then by
// calls through shared and global memory, and come back by an atomic exchange. The lanes take their own ways.
static __device__ uint64_t test_local(const sm_args &args)
{
    uint32_t *const outside = own_scratch(args) + threadIdx.x;
    uint32_t words[SM_LOCAL_WORDS];
    uint64_t digest = 0;
    for (uint32_t pass = 0; pass < 2; pass++) {
        const auto turn = static_cast<uint32_t>(sm_input(args.seed, threadIdx.x, pass));
        for (uint32_t i = 0; i < SM_LOCAL_WORDS; i++)
            words[(turn + i) % SM_LOCAL_WORDS] = sm_word(args.seed, i * SM_THREADS + threadIdx.x, pass);
#pragma unroll 1
        for (uint32_t i = 0; i < SM_LOCAL_WORDS; i++) {
            shared_words[threadIdx.x] = words[(turn + i) % SM_LOCAL_WORDS];
            if (turn >> (8 + i) & 1) {
                move_anywhere(words + (turn + i) % SM_LOCAL_WORDS, shared_words + threadIdx.x);
#if __CUDA_ARCH__ >= 700
                __nanosleep(turn % 64);
#endif
                move_anywhere(outside, words + (turn + i) % SM_LOCAL_WORDS);
            } else {
                move_anywhere(outside, shared_words + threadIdx.x);
            }
            digest += sm_mark(atomicExch(outside, 0), i * SM_THREADS + threadIdx.x);
        }
    }
    return digest;
}

template <uint32_t kinds, uint32_t rounds>
static __device__ uint64_t test_atomics(uint64_t seed, uint32_t *cells)
{
    if (threadIdx.x < kinds * SM_CELLS)
        cells[threadIdx.x] = 0;
    __syncthreads();
    for (uint32_t round = 0; round < rounds; round++) {
        const uint64_t input = sm_input(seed, threadIdx.x, round);
        const auto value = static_cast<uint32_t>(input >> 32);
        uint32_t *const cell = cells + input % SM_CELLS;
        atomicAdd(cell, value);
        atomicXor(cell + SM_CELLS, value);
        atomicMax(cell + 2 * SM_CELLS, value);
        if (kinds == SM_GLOBAL_ATOMICS)
            atomicAdd(reinterpret_cast<float *>(cell + 3 * SM_CELLS), sm_atomic_float(value));
    }
    __threadfence();
    __syncthreads();
    return threadIdx.x < kinds * SM_CELLS
               ? sm_mark(static_cast<volatile uint32_t *>(cells)[threadIdx.x], threadIdx.x)
               : 0;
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

static __device__ uint64_t test_unit(const sm_args &args)
{
    switch (args.unit) {
    case SM_SPECIAL:
        return test_special(args);
    case SM_SHARED:
        return test_shared(args);
    case SM_L1:
        return test_l1(args);
    case SM_GATHER:
        return test_gather(args);
    case SM_SHUFFLE:
        return test_shuffles(args);
    case SM_ATOMIC:
        return test_atomics<SM_SHARED_ATOMICS, SM_ROUNDS>(args.seed, shared_words);
    case SM_GLOBAL_ATOMIC:
        return test_atomics<SM_GLOBAL_ATOMICS, SM_COSTLY_ROUNDS>(args.seed, own_scratch(args));
    case SM_LOCAL:
        return test_local(args);
    case SM_TENSOR:
        return test_tensor(args);
    default:
        return sm_calculate(args.unit, args.seed, threadIdx.x);
    }
}

static __device__ void report(const sm_args &args, uint64_t digest)
{
    uint32_t multiprocessor;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
    increment(at<uint64_t>(args.digests) + blockIdx.x, digest);
    if (threadIdx.x == 0)
        at<uint32_t>(args.multiprocessors)[blockIdx.x] = multiprocessor;
}

KERNEL(sm_unit, sm_args)
{
    report(args, test_unit(args));
}

// A pattern and its inverse in most of the register file. It is a kernel of its own because it takes them
// all.
KERNEL(sm_registers, sm_args)
{
    uint32_t held[SM_HELD_REGISTERS];
    auto value = static_cast<uint32_t>(sm_input(args.seed, threadIdx.x, 0));
    uint64_t digest = 0;
#pragma unroll
    for (uint32_t i = 0; i < SM_HELD_REGISTERS; i++)
        held[i] = value = sm_next_register(value);
        // A true loop, so that the compiler must keep every value from one pass to the next.
#pragma unroll 1
    for (uint32_t pass = 0; pass < 2; pass++) {
        __syncthreads();
#pragma unroll
        for (uint32_t i = 0; i < SM_HELD_REGISTERS; i++) {
            digest = sm_fold_register(digest, held[i]);
            held[i] = ~held[i];
        }
    }
    report(args, scramble(digest));
}
