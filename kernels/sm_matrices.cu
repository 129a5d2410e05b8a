// The units of `sm` that move tiles and multiply them with the instructions of Ampere and Hopper. sm.cu comes
// before this file.
#include "kernels/instructions.cuh"
#include "kernels/sm.h"

#if __CUDA_ARCH__ >= 800
// The words go from each box to the next, and no box is written twice.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr uint32_t engine_trips = 4;
constexpr uint32_t box_count = 3 + engine_trips;
#else
constexpr uint32_t box_count = 2;
#endif

struct copy_boxes {
    uint32_t words[2][box_count][SM_BOX_WORDS]; // for a pattern and for its inverse
    uint64_t barriers[2][box_count];            // of the copies into each box
};

// Through the matrix instructions, transposed twice on the way.
static inline __device__ void move_matrices(uint32_t *to, const uint32_t *from)
{
    const uint32_t lane = threadIdx.x % SM_WARP;
    for (uint32_t base = threadIdx.x / SM_WARP * 4 * SM_WARP; base < SM_BOX_WORDS; base += 4 * SM_THREADS) {
        uint32_t words[4];
        load_matrices(words, shared_address(from + base + 4 * lane));
        for (uint32_t i = 0; i < 8; i++)
            asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(words[i % 4]));
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         shared_address(to + base + 4 * lane)),
                     "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                     : "memory");
#else
        for (uint32_t i = 0; i < 4; i++)
            to[base + i * SM_WARP + lane] = words[i];
#endif
    }
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
static inline __device__ bool is_elected()
{
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected != 0;
}

// Has the copy engine take a box out to the scratch and back into the next box. The four trips store and add,
// as plain bytes and as a tensor.
static inline __device__ void make_trip(const sm_args &args, uint32_t trip, uint32_t *box, uint64_t *barrier)
{
    constexpr uint32_t bytes = 4 * SM_BOX_WORDS;
    const uint32_t from = shared_address(box);
    const uint32_t word = blockIdx.x * args.scratch_words + trip * SM_BOX_WORDS;
    const uint32_t line = word / (BOX_LINE_BYTES / 4);
    const uint64_t outside = args.scratch + uint64_t{word} * 4;
    const tensor_map *const map = &args.scratch_map;
    fence_async();
    __syncthreads();
    if (threadIdx.x < SM_WARP && is_elected()) {
        if (trip == 0)
            asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                         :
                         : "l"(outside), "r"(from), "n"(bytes)
                         : "memory");
        else if (trip == 1)
            asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                         :
                         : "l"(map), "r"(0), "r"(line), "r"(from)
                         : "memory");
        else if (trip == 2)
            asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%0], [%1], %2;"
                         :
                         : "l"(outside), "r"(from), "n"(bytes)
                         : "memory");
        else
            asm volatile(
                "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}], [%3];"
                :
                : "l"(map), "r"(0), "r"(line), "r"(from)
                : "memory");
        asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
        fence_async();
        barrier_expect(barrier, bytes);
        if (trip % 2 == 1)
            load_box(box + SM_BOX_WORDS, *map, 0, line, barrier);
        else
            asm volatile(
                "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                :
                : "r"(from + bytes), "l"(outside), "n"(bytes), "r"(shared_address(barrier))
                : "memory");
    }
    __syncwarp();
    barrier_wait(barrier, 0, args.tally);
}

static inline __device__ void sync_cluster()
{
    __syncthreads();
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The same place in the shared memory of the cluster's other block.
static inline __device__ uint32_t at_partner(const void *own)
{
    uint32_t address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(own)), "r"(~blockIdx.x % 2));
    return address;
}

// From the second box to the last, by way of the copy engine. The last step goes to the other block of the
// cluster, which has the same words to send back.
static inline __device__ void move_by_engine(const sm_args &args, uint32_t (*boxes)[SM_BOX_WORDS],
                                             uint64_t *barriers)
{
    constexpr uint32_t last = box_count - 1;
    const auto addend = static_cast<uint32_t>(args.seed);
    for (uint32_t i = threadIdx.x; i < engine_trips * SM_BOX_WORDS; i += SM_THREADS)
        own_scratch(args)[i] = addend;
    for (uint32_t box = 2; box <= last && threadIdx.x == 0; box++)
        barrier_init(&barriers[box], 1);
    for (uint32_t trip = 0; trip < engine_trips; trip++)
        make_trip(args, trip, boxes[1 + trip], &barriers[2 + trip]);
    if (threadIdx.x == 0)
        barrier_expect(&barriers[last], sizeof *boxes);
    sync_cluster();
    for (uint32_t i = threadIdx.x; i < SM_BOX_WORDS; i += SM_THREADS)
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];"
                     :
                     : "r"(at_partner(&boxes[last][i])), "r"(boxes[last - 1][i] - 2 * addend),
                       "r"(at_partner(&barriers[last]))
                     : "memory");
    barrier_wait(&barriers[last], 0, args.tally);
    sync_cluster(); // neither block may end while the other still writes to it
}
#endif

// A pattern and its inverse pass through every way of copying in turn.
static inline __device__ uint64_t test_copies(const sm_args &args)
{
    auto &all = *reinterpret_cast<copy_boxes *>(shared_words);
    uint64_t digest = 0;
#pragma unroll 1
    for (uint32_t pass = 0; pass < 2; pass++) {
        auto &boxes = all.words[pass];
        for (uint32_t i = threadIdx.x; i < SM_BOX_WORDS; i += SM_THREADS)
            own_scratch(args)[i] = sm_word(args.seed, i, pass);
        __syncthreads();
        for (uint32_t i = 4 * threadIdx.x; i < SM_BOX_WORDS; i += 4 * SM_THREADS)
            copy_async(shared_address(&boxes[0][i]), own_scratch(args) + i);
        await_copies<0>();
        __syncthreads();
        move_matrices(boxes[1], boxes[0]);
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        move_by_engine(args, boxes, all.barriers[pass]);
#endif
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < SM_BOX_WORDS; i += SM_THREADS)
            digest += sm_mark(boxes[box_count - 1][i], i);
    }
    return digest;
}

static_assert(sizeof(copy_boxes) <= (box_count > 2 ? 227 : 99) * 1024, "the boxes fit the shared memory");

enum number_format { FORMAT_BF16, FORMAT_FP16, FORMAT_E4M3, FORMAT_E5M2 };

// A word of a row or a column of the product that sm.h describes.
static inline __device__ uint32_t tile_word(uint64_t seed, number_format format, uint32_t vector,
                                            uint32_t word)
{
    const uint32_t count = format <= FORMAT_FP16 ? 2 : 4;
    uint32_t bits = 0;
#pragma unroll 1
    for (uint32_t i = 0; i < count; i++) {
        const auto value = static_cast<float>(sm_small_value(seed, vector, word * count + i));
        bits |= (format == FORMAT_BF16   ? sm_to_bf16(value)
                 : format == FORMAT_E4M3 ? sm_to_fp8(value)
                                         : sm_to_half(value) >> (format == FORMAT_E5M2 ? 8 : 0))
                << 32 / count * i;
    }
    return bits;
}

// This lane's part of 32 bytes of its warp's 16 rows.
struct row_fragment {
    uint32_t words[4];

    __device__ row_fragment(uint64_t seed, number_format format, uint32_t step)
    {
        for (uint32_t i = 0; i < 4; i++)
            words[i] =
                tile_word(seed, format, threadIdx.x / SM_WARP * 16 + i % 2 * 8 + threadIdx.x % SM_WARP / 4,
                          8 * step + i / 2 * 4 + threadIdx.x % 4);
    }
};

// Not 0 if any of four sums, in fp32 or packed in fp16, differs from the expected.
static inline __device__ uint64_t difference(const uint32_t *expected, const uint32_t *sums, bool packed)
{
    uint64_t wrong = 0;
    for (uint32_t i = 0; i < 4; i++)
        wrong += bits_float(expected[i]) !=
                 (packed ? sm_from_half(sums[i / 2] >> i % 2 * 16) : bits_float(sums[i]));
    return wrong;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define SMALL_WGMMA(depth_and_types, sum_names, options) \
    asm volatile( \
        "{ .reg .pred adds; setp.eq.u32 adds, 0, 0; wgmma.mma_async.sync.aligned.m64n8" depth_and_types \
        " {" sum_names "}, {%4, %5, %6, %7}, %8, adds, " options "; }" \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3]) \
        : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "l"(b))

// wgmma with its first operand in registers, as attention has it. Only fp16 is summed in fp16.
template <number_format rows, number_format columns>
static inline __device__ uint64_t group_difference(uint64_t seed, const uint32_t *expected)
{
    const uint32_t column = threadIdx.x / SM_WARP;
    const uint32_t word = threadIdx.x % SM_WARP;
    uint32_t sums[4] = {};
    __syncthreads();
    shared_words[column * SM_WARP + (word ^ 4 * column)] =
        tile_word(seed, columns, SM_SMALL_ROWS + column, word);
    fence_async();
    __syncthreads();
    for (uint32_t step = 0; step < (rows <= FORMAT_FP16 ? 2 : 1); step++) {
        const row_fragment a(seed, rows, step);
        const uint64_t b = describe_operand(shared_words) + 2 * step;
        wgmma_begin();
        if constexpr (rows == FORMAT_BF16)
            SMALL_WGMMA("k16.f32.bf16.bf16", "%0, %1, %2, %3", "1, 1, 0");
        else if constexpr (rows == FORMAT_FP16)
            SMALL_WGMMA("k16.f16.f16.f16", "%0, %1", "1, 1, 0");
        else if constexpr (rows == FORMAT_E4M3)
            SMALL_WGMMA("k32.f32.e4m3.e5m2", "%0, %1, %2, %3", "1, 1");
        else if constexpr (columns == FORMAT_E4M3)
            SMALL_WGMMA("k32.f32.e5m2.e4m3", "%0, %1, %2, %3", "1, 1");
        else
            SMALL_WGMMA("k32.f32.e5m2.e5m2", "%0, %1, %2, %3", "1, 1");
        wgmma_commit();
        wgmma_collect(sums);
    }
    return difference(expected, sums, rows == FORMAT_FP16);
}
#endif

// The product in bf16, with flash attention's instruction, goes into the digest. Every other form must equal
// it.
static inline __device__ uint64_t test_formats(uint64_t seed)
{
    const uint32_t lane = threadIdx.x % SM_WARP;
    uint32_t sums[4] = {};
    uint32_t halves[2] = {};
    for (uint32_t step = 0; step < 2; step++) {
        uint32_t b[2][2];
        for (uint32_t i = 0; i < 4; i++)
            b[i / 2][i % 2] = tile_word(seed, i < 2 ? FORMAT_BF16 : FORMAT_FP16, SM_SMALL_ROWS + lane / 4,
                                        8 * step + i % 2 * 4 + lane % 4);
        mma<ELEMENT_BF16>(sums, row_fragment(seed, FORMAT_BF16, step).words, b[0]);
        const row_fragment a(seed, FORMAT_FP16, step);
        asm volatile(
            "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, "
            "{%0, %1};"
            : "+r"(halves[0]), "+r"(halves[1])
            : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b[1][0]), "r"(b[1][1]));
    }
    uint64_t digest = difference(sums, halves, true);
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    digest += group_difference<FORMAT_BF16, FORMAT_BF16>(seed, sums);
    digest += group_difference<FORMAT_FP16, FORMAT_FP16>(seed, sums);
    digest += group_difference<FORMAT_E4M3, FORMAT_E5M2>(seed, sums);
    digest += group_difference<FORMAT_E5M2, FORMAT_E4M3>(seed, sums);
    digest += group_difference<FORMAT_E5M2, FORMAT_E5M2>(seed, sums);
#endif
    for (uint32_t i = 0; i < 4; i++) {
        const uint32_t row = threadIdx.x / SM_WARP * 16 + i / 2 * 8 + lane / 4;
        digest +=
            sm_mark(float_bits(bits_float(sums[i]) + 0.0F), row * SM_SMALL_COLUMNS + lane % 4 * 2 + i % 2);
    }
    return digest;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define IN_CLUSTERS __cluster_dims__(2, 1, 1)
#else
#define IN_CLUSTERS
#endif

extern "C" __global__ IN_CLUSTERS void sm_matrices(const __grid_constant__ sm_args args)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    // Libraries begin with these two, to overlap their launches. Here they have nothing to wait for.
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
    uint64_t digest = args.unit == SM_COPIES ? test_copies(args) : 0;
#pragma unroll 1
    for (uint32_t round = 0; round < SM_SMALL_ROUNDS && args.unit == SM_FORMATS; round++)
        digest += test_formats(sm_input(args.seed, 0, round));
    report(args, digest);
}
#else
// The host loads every kernel on every GPU, and launches this one only from Ampere on.
KERNEL(sm_matrices, sm_args)
{
}
#endif
