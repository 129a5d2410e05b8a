// The fast product on Hopper. One thread has the tensor copy engine fill a ring of stages in shared memory.
// Two warpgroups multiply from there with wgmma, each for half of the tile's columns.
#include "kernels/instructions.cuh"
#include "kernels/tiles.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace hopper
{
constexpr uint32_t stages = 4;
constexpr uint32_t group_threads = 128;
constexpr uint32_t groups = HOPPER_THREADS / group_threads - 1; // that multiply
constexpr uint32_t group_columns = TILE_COLUMNS / groups;
constexpr uint32_t sum_count = TILE_ROWS * group_columns / group_threads;
constexpr uint32_t line_words = BOX_LINE_BYTES / 4;
constexpr uint32_t step_words = 8; // the depth of one instruction

struct stage {
    uint32_t a[TILE_ROWS][line_words];
    uint32_t b[TILE_COLUMNS][line_words];
};

struct ring {
    stage slots[stages];
    uint64_t filled[stages];
    uint64_t drained[stages];
};

#define SUM_NAMES \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, " \
    "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, " \
    "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, " \
    "%59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, " \
    "%78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, " \
    "%97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, " \
    "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_4(i) "+r"(sums[i]), "+r"(sums[(i) + 1]), "+r"(sums[(i) + 2]), "+r"(sums[(i) + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4((i) + 4), SUMS_4((i) + 8), SUMS_4((i) + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16((i) + 16), SUMS_16((i) + 32), SUMS_16((i) + 48)
#define WGMMA(depth_and_types, options) \
    asm volatile( \
        "{ .reg .pred adds; setp.ne.u32 adds, %130, 0; wgmma.mma_async.sync.aligned.m64n256" depth_and_types \
        " {" SUM_NAMES "}, %128, %129, adds" options "; }" \
        : SUMS_64(0), SUMS_64(64) \
        : "l"(first), "l"(second), "r"(adds))

// Starts to add a product to the sums, or to replace them with it if `adds` is 0.
template <element type>
static inline __device__ void wgmma(uint32_t (&sums)[sum_count], uint64_t first, uint64_t second,
                                    uint32_t adds)
{
    if constexpr (type == ELEMENT_BF16)
        WGMMA("k16.f32.bf16.bf16", ", 1, 1, 0, 0");
    else if constexpr (type == ELEMENT_FP16)
        WGMMA("k16.f32.f16.f16", ", 1, 1, 0, 0");
    else if constexpr (type == ELEMENT_FP8)
        WGMMA("k32.f32.e4m3.e4m3", ", 1, 1");
    else if constexpr (type == ELEMENT_TF32)
        WGMMA("k8.f32.tf32.tf32", ", 1, 1");
    else
        WGMMA("k32.s32.s8.s8", "");
}

static inline __device__ uint32_t depth_words(const matmul &matmul)
{
    return matmul.b.rows * element_bytes(matmul.element) / 4;
}

static inline __device__ void feed(const multiply_args &args, ring &ring)
{
    const matrix &c = args.matmul.c;
    const uint32_t words = depth_words(args.matmul);
    uint32_t turn = 0;
    for (uint32_t tile = blockIdx.x; tile < tile_count(c, TILE_ROWS); tile += gridDim.x) {
        const corner corner = corner_of(c, TILE_ROWS, tile);
        for (uint32_t word = 0; word < words; word += line_words, turn++) {
            stage &slot = ring.slots[turn % stages];
            uint64_t *const filled = &ring.filled[turn % stages];
            // A new barrier counts the phase before its first as over, so the first lap does not wait.
            if (!barrier_wait(&ring.drained[turn % stages], (turn / stages + 1) % 2, args.tally))
                return;
            barrier_expect(filled, sizeof slot);
            for (uint32_t line = 0; line < TILE_ROWS; line += BOX_LINES)
                load_box(slot.a[line], args.a_map, word, corner.row + line, filled);
            load_box(slot.b, args.b_map, word, corner.column, filled);
        }
    }
}

// After a stall it runs on without waiting, since a warp that left would block the others of its group. It
// frees no more stages then: a new copy into one whose last has not ended would make the GPU trap.
template <element type> static inline __device__ void consume(const multiply_args &args, ring &ring)
{
    const matrix &c = args.matmul.c;
    const uint32_t words = depth_words(args.matmul);
    const uint32_t first_column = __shfl_sync(~0U, threadIdx.x / group_threads - 1, 0) * group_columns;
    const uint32_t warp = threadIdx.x % group_threads / 32;
    const uint32_t lane = threadIdx.x % 32;
    uint32_t sums[sum_count] = {};
    uint32_t turn = 0;
    bool is_fed = true;
    for (uint32_t tile = blockIdx.x; tile < tile_count(c, TILE_ROWS); tile += gridDim.x) {
        for (uint32_t word = 0; word < words; word += line_words, turn++) {
            const stage &slot = ring.slots[turn % stages];
            is_fed = is_fed && barrier_wait(&ring.filled[turn % stages], turn / stages % 2, args.tally);
            __syncwarp();
            wgmma_begin();
#pragma unroll
            for (uint32_t step = 0; step < line_words; step += step_words)
                wgmma<type>(sums, describe_operand(slot.b[first_column]) + step / 4,
                            describe_operand(slot.a) + step / 4, word + step);
            wgmma_commit();
            wgmma_await<1>();
            if (word > 0 && lane == 0 && is_fed)
                barrier_arrive(&ring.drained[(turn - 1) % stages]);
        }
        wgmma_collect(sums);
        if (lane == 0 && is_fed)
            barrier_arrive(&ring.drained[(turn - 1) % stages]);
        const corner corner = corner_of(c, TILE_ROWS, tile);
        uint32_t *const to = at<uint32_t>(args.c) + corner.row + lane % 4 * 2 +
                             uint64_t{corner.column + first_column + 16 * warp + lane / 4} * c.rows;
#pragma unroll
        for (uint32_t pair = 0; pair < sum_count / 2; pair++)
            store_sums(to + pair % 2 * 8 * c.rows + pair / 2 * 8, sums + 2 * pair);
    }
}
} // namespace hopper

extern "C" __global__ __launch_bounds__(HOPPER_THREADS,
                                        1) void multiply_hopper(const __grid_constant__ multiply_args args)
{
    auto &ring = *reinterpret_cast<hopper::ring *>(shared_words);
    if (threadIdx.x < hopper::stages) {
        barrier_init(&ring.filled[threadIdx.x], 1);
        barrier_init(&ring.drained[threadIdx.x], hopper::groups * hopper::group_threads / 32);
        fence_async();
    }
    __syncthreads();
    // The first group hands most of its registers to the others, which hold the sums.
    if (threadIdx.x < hopper::group_threads) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 0)
            hopper::feed(args, ring);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        switch (args.matmul.element) {
        case ELEMENT_BF16:
            return hopper::consume<ELEMENT_BF16>(args, ring);
        case ELEMENT_FP16:
            return hopper::consume<ELEMENT_FP16>(args, ring);
        case ELEMENT_FP8:
            return hopper::consume<ELEMENT_FP8>(args, ring);
        case ELEMENT_INT8:
            return hopper::consume<ELEMENT_INT8>(args, ring);
        case ELEMENT_TF32:
            return hopper::consume<ELEMENT_TF32>(args, ring);
        }
    }
}
#else
// The host loads every kernel on every GPU, and launches this one only on Hopper.
KERNEL(multiply_hopper, multiply_args)
{
}
#endif
