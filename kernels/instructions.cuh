// The PTX instructions for matrices and asynchronous copies that more than one kernel uses.
#pragma once

#include "kernels/device.cuh"
#include "kernels/product.h"

#include <cuda_fp8.h>

// The tensor copy engine's swizzle needs this alignment.
extern __shared__ __align__(1024) uint32_t shared_words[];

static inline __device__ uint64_t now_ns()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

static inline __device__ uint32_t shared_address(const void *pointer)
{
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

#if __CUDA_ARCH__ >= 750
// Loads four 8 x 8 matrices of 16 bits. Each lane names one of their 32 rows.
static inline __device__ void load_matrices(uint32_t (&words)[4], uint32_t row_address)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row_address)
                 : "memory");
}

#define MMA_16_BY_8(shape_and_types, sums, a, b) \
    asm volatile("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
                 "{%0, %1, %2, %3};" \
                 : "+r"((sums)[0]), "+r"((sums)[1]), "+r"((sums)[2]), "+r"((sums)[3]) \
                 : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "r"((b)[0]), "r"((b)[1]))

static inline __device__ uint32_t widen_fp8_pair(uint32_t pair)
{
    const __half2_raw wide = __nv_cvt_fp8x2_to_halfraw2(static_cast<uint16_t>(pair), __NV_E4M3);
    return wide.x | uint32_t{wide.y} << 16;
}

// Adds a 16 x 8 product that is 32 bytes deep. Counted in bytes, the fragments of all these types are alike.
template <element type>
static inline __device__ void mma(uint32_t *sums, const uint32_t *a, const uint32_t *b)
{
#if __CUDA_ARCH__ < 800 // Turing's instructions are half as deep
    for (uint32_t half = 0; half < 2; half++) {
        if constexpr (type == ELEMENT_FP16)
            asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
                         "{%0, %1, %2, %3};"
                         : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                         : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
        for (uint32_t i = 0; i < 2 && type == ELEMENT_INT8; i++)
            asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                         : "+r"(sums[2 * i]), "+r"(sums[2 * i + 1])
                         : "r"(a[2 * half + i]), "r"(b[half]));
    }
#else
    if constexpr (type == ELEMENT_BF16) {
        MMA_16_BY_8("m16n8k16.row.col.f32.bf16.bf16.f32", sums, a, b);
    } else if constexpr (type == ELEMENT_FP16) {
        MMA_16_BY_8("m16n8k16.row.col.f32.f16.f16.f32", sums, a, b);
    } else if constexpr (type == ELEMENT_TF32) {
        MMA_16_BY_8("m16n8k8.row.col.f32.tf32.tf32.f32", sums, a, b);
    } else if constexpr (type == ELEMENT_INT8) {
        MMA_16_BY_8("m16n8k32.row.col.s32.s8.s8.s32", sums, a, b);
    } else if constexpr (100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1204) {
        MMA_16_BY_8("m16n8k32.row.col.f32.e4m3.e4m3.f32", sums, a, b);
    } else { // older compilers lack that instruction
        for (uint32_t half = 0; half < 2; half++) {
            const uint32_t *const own = a + 2 * half;
            const uint32_t wide_a[] = {widen_fp8_pair(own[0]), widen_fp8_pair(own[1]),
                                       widen_fp8_pair(own[0] >> 16), widen_fp8_pair(own[1] >> 16)};
            const uint32_t wide_b[] = {widen_fp8_pair(b[half]), widen_fp8_pair(b[half] >> 16)};
            mma<ELEMENT_FP16>(sums, wide_a, wide_b);
        }
    }
#endif
}
#endif

#if __CUDA_ARCH__ >= 800
static inline __device__ void copy_async(uint32_t to, const void *from)
{
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// Closes this thread's group of copies, and waits until no more than `pending` groups are unfinished.
template <uint32_t pending> static inline __device__ void await_copies()
{
    asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(pending) : "memory");
}
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
static inline __device__ void barrier_init(uint64_t *barrier, uint32_t arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals)
                 : "memory");
}

// Lets the copy engine and the warpgroup's instructions see what this thread has written.
static inline __device__ void fence_async()
{
    asm volatile("fence.proxy.async;" ::: "memory");
}

static inline __device__ void barrier_arrive(uint64_t *barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// Arrives, and makes the barrier's phase wait for copies of so many bytes too.
static inline __device__ void barrier_expect(uint64_t *barrier, uint32_t bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(bytes)
                 : "memory");
}

static inline __device__ bool barrier_has_passed(uint64_t *barrier, uint32_t parity)
{
    uint32_t passed;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(passed)
        : "r"(shared_address(barrier)), "r"(parity)
        : "memory");
    return passed != 0;
}

// Waits for the phase with this parity to end. After two seconds it counts a stall in the tally and returns
// false, and then all other waits do so after a millisecond. A longer gap between two looks at the clock is
// another process's time slice, and counts as only that millisecond.
static inline __device__ bool barrier_wait(uint64_t *barrier, uint32_t parity, uint64_t tally_address)
{
    constexpr uint32_t gap_ns = 1000000;
    constexpr uint32_t limit_ns = 2000000000;
    uint64_t *const stalls = &at<tally>(tally_address)->stalls;
    if (barrier_has_passed(barrier, parity))
        return true;
    uint32_t waited_ns = 0;
    for (auto last_ns = static_cast<uint32_t>(now_ns()); !barrier_has_passed(barrier, parity);) {
        const uint32_t passed_ns = static_cast<uint32_t>(now_ns()) - last_ns;
        last_ns += passed_ns;
        waited_ns += min(passed_ns, gap_ns);
        if (waited_ns > limit_ns || (waited_ns > gap_ns && *static_cast<volatile uint64_t *>(stalls) != 0)) {
            increment(stalls);
            return false;
        }
    }
    return true;
}

// Starts the copy of one box, whose first line is `line`, from `word` on.
static inline __device__ void load_box(void *to, const tensor_map &map, uint32_t word, uint32_t line,
                                       uint64_t *barrier)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(word), "r"(line), "r"(shared_address(barrier))
                 : "memory");
}

// Describes to wgmma an operand whose lines lie as load_box leaves them: 8 to a swizzled block of 1024 bytes.
static inline __device__ uint64_t describe_operand(const void *first)
{
    constexpr uint64_t swizzle_128_bytes = uint64_t{1} << 62;
    constexpr uint64_t block_stride = uint64_t{8 * BOX_LINE_BYTES / 16} << 32;
    constexpr uint64_t unused_stride = uint64_t{1} << 16;
    return swizzle_128_bytes | block_stride | unused_stride | (shared_address(first) & 0x3ffff) / 16;
}

static inline __device__ void wgmma_begin()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

static inline __device__ void wgmma_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <uint32_t pending> static inline __device__ void wgmma_await()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// Keeps the compiler from reading the sums ahead of the wait for them.
template <uint32_t count> static inline __device__ void wgmma_collect(uint32_t (&sums)[count])
{
    wgmma_await<0>();
#pragma unroll
    for (uint32_t &sum : sums)
        asm volatile("" : "+r"(sum)::"memory");
}
#endif
