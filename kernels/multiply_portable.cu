// The fast product for every GPU. A block's threads copy slices of both operands into a ring of stages in
// shared memory, and each of its eight warps makes a part of the tile, on the best unit that the type has.
#include "kernels/instructions.cuh"
#include "kernels/tiles.cuh"

#include <type_traits>

namespace portable
{
constexpr uint32_t threads = 256;
constexpr uint32_t warp_columns = 64;
constexpr uint32_t chunk_bytes = 16;

// A stage has a line for each row and each column of the tile. Hopper and the large Blackwells need long
// lines to keep up with their tensor cores, and have the 144 KiB for them. The ring takes 96 KiB on the other
// GPUs from Ampere on, and 48 KiB before that.
constexpr bool is_large = __CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1200;
constexpr uint32_t line_bytes = is_large ? 128 : 64;
constexpr uint32_t stages = is_large ? 3 : __CUDA_ARCH__ >= 800 ? 4 : 2;
constexpr uint32_t line_chunks = line_bytes / chunk_bytes;
constexpr uint32_t stage_bytes = (TILE_ROWS + TILE_COLUMNS) * line_bytes;

// The chunks of a line are permuted, so that the same chunk of eight lines lies in all the banks.
static inline __device__ uint32_t chunk_offset(uint32_t line, uint32_t chunk)
{
    return line * line_bytes + (chunk ^ line / (8 / line_chunks) % line_chunks) * chunk_bytes;
}

// A warp's share of a stage. Its columns' lines are the instructions' first operand.
struct view {
    const char *columns;
    const char *rows;
};

// The chunk of a line that lies a multiple of 8 lines after `line`, which keeps the permutation.
template <typename Chunk>
static inline __device__ const Chunk &chunk_at(const char *lines, uint32_t line, uint32_t later,
                                               uint32_t chunk)
{
    return *reinterpret_cast<const Chunk *>(lines + chunk_offset(line, chunk) + later * line_bytes);
}

static inline __device__ uint32_t lane()
{
    return threadIdx.x % 32;
}

// A unit has `steps` to a stage. It either multiplies straight from the stage, or `loads_ahead` into
// registers. Its sums lie as those of mma's 16 x 8 tiles do, unless it has a `place` of its own.
template <typename Sum> struct unit {
    using sum = Sum;
    static constexpr bool loads_ahead = false;
    static constexpr uint32_t rows = 256 / sizeof(Sum); // of a warp, whose sums then take 128 registers
    static constexpr uint32_t row_tiles = rows / 8;
    static constexpr uint32_t column_tiles = warp_columns / 16;
    Sum sums[4 * row_tiles * column_tiles] = {};

    __device__ Sum *tile(uint32_t column_tile, uint32_t row_tile)
    {
        return sums + 4 * (column_tile * row_tiles + row_tile);
    }

    static __device__ corner place(uint32_t pair)
    {
        return {pair / 2 % row_tiles * 8 + lane() % 4 * 2,
                pair / 2 / row_tiles * 16 + pair % 2 * 8 + lane() / 4};
    }
};

static inline __device__ void add_chunk(uint32_t &sum, const float4 &a, const float4 &b)
{
    sum = float_bits(fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, bits_float(sum))))));
}

static inline __device__ void add_chunk(double &sum, const double2 &a, const double2 &b)
{
    sum = fma(a.y, b.y, fma(a.x, b.x, sum));
}

template <typename Sum, typename Chunk> struct scalar_unit : unit<Sum> {
    static constexpr uint32_t steps = line_chunks;

    __device__ void multiply(view view, uint32_t step)
    {
        Chunk columns[warp_columns / 8];
#pragma unroll
        for (uint32_t i = 0; i < warp_columns / 8; i++)
            columns[i] = chunk_at<Chunk>(view.columns, lane() / 4, 8 * i, step);
#pragma unroll
        for (uint32_t j = 0; j < 2 * unit<Sum>::row_tiles; j++) {
            const Chunk row = chunk_at<Chunk>(view.rows, lane() % 4 * 2 + j % 2, j / 2 * 8, step);
#pragma unroll
            for (uint32_t i = 0; i < warp_columns / 8; i++)
                add_chunk(this->tile(i / 2, j / 2)[i % 2 * 2 + j % 2], columns[i], row);
        }
    }
};

#if __CUDA_ARCH__ >= 800
static inline __device__ void mma_fp64(double *sums, double upper, double lower, double b)
{
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(upper), "d"(lower), "d"(b));
#else
    for (uint32_t i = 0; i < 2; i++)
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(sums[2 * i]), "+d"(sums[2 * i + 1])
            : "d"(i == 0 ? upper : lower), "d"(b));
#endif
}

// A lane reads two neighbours at once, for two instructions. That only changes the order of the terms.
struct fp64_unit : unit<double> {
    static constexpr uint32_t steps = line_chunks / 4;

    __device__ void multiply(view view, uint32_t step)
    {
        double2 of_rows[row_tiles];
#pragma unroll
        for (uint32_t j = 0; j < row_tiles; j++)
            of_rows[j] = chunk_at<double2>(view.rows, lane() / 4, 8 * j, 4 * step + lane() % 4);
#pragma unroll
        for (uint32_t i = 0; i < column_tiles; i++) {
            const double2 upper = chunk_at<double2>(view.columns, lane() / 4, 16 * i, 4 * step + lane() % 4);
            const double2 lower =
                chunk_at<double2>(view.columns, lane() / 4, 16 * i + 8, 4 * step + lane() % 4);
#pragma unroll
            for (uint32_t j = 0; j < row_tiles; j++)
                mma_fp64(tile(i, j), upper.x, lower.x, of_rows[j].x);
#pragma unroll
            for (uint32_t j = 0; j < row_tiles; j++)
                mma_fp64(tile(i, j), upper.y, lower.y, of_rows[j].y);
        }
    }
};
#else
using fp64_unit = scalar_unit<double, double2>;
#endif

#if __CUDA_ARCH__ >= 750
template <element type> struct tensor_unit : unit<uint32_t> {
    static constexpr bool loads_ahead = true;
    static constexpr uint32_t steps = line_chunks / 2;
    uint32_t of_columns[2][column_tiles][4];
    uint32_t of_rows[2][row_tiles / 2][4];

    __device__ void load(view view, uint32_t step)
    {
        const uint32_t columns =
            shared_address(view.columns) + chunk_offset(lane() % 16, 2 * step + lane() / 16);
        const uint32_t rows =
            shared_address(view.rows) + chunk_offset(lane() / 16 * 8 + lane() % 8, 2 * step + lane() / 8 % 2);
#pragma unroll
        for (uint32_t i = 0; i < column_tiles; i++) {
            load_matrices(of_columns[step % 2][i], columns + 16 * i * line_bytes);
            load_matrices(of_rows[step % 2][i], rows + 16 * i * line_bytes);
        }
    }

    // Goes to and fro, so that each instruction shares an operand with the one before it.
    __device__ void multiply(view, uint32_t step)
    {
#pragma unroll
        for (uint32_t n = 0; n < column_tiles * row_tiles; n++) {
            const uint32_t i = n / row_tiles;
            const uint32_t j = i % 2 == 0 ? n % row_tiles : row_tiles - 1 - n % row_tiles;
            mma<type>(tile(i, j), of_columns[step % 2][i], of_rows[step % 2][j / 2] + j % 2 * 2);
        }
    }
};
#elif __CUDA_ARCH__ >= 700
// Volta's instruction makes four 8 x 8 tiles, each in its own eight lanes. Those get a quarter of the warp's.
template <element type> struct tensor_unit : unit<uint32_t> {
    static constexpr uint32_t steps = line_chunks;

    static __device__ corner quarter()
    {
        return {lane() / 8 % 2 * 32, lane() / 4 % 2 * 32};
    }

    static __device__ corner place(uint32_t pair)
    {
        return {quarter().row + pair / 4 % 4 * 8 + pair / 2 % 2 * 4 + (lane() & 2),
                quarter().column + pair / 16 * 8 + lane() / 16 * 4 + pair % 2 * 2 + lane() % 2};
    }

    static __device__ void mma(uint32_t *to, uint32_t a_low, uint32_t a_high, uint32_t b_low, uint32_t b_high)
    {
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, "
                     "{%8, %9}, {%10, %11}, {%0, %1, %2, %3, %4, %5, %6, %7};"
                     : "+r"(to[0]), "+r"(to[1]), "+r"(to[2]), "+r"(to[3]), "+r"(to[4]), "+r"(to[5]),
                       "+r"(to[6]), "+r"(to[7])
                     : "r"(a_low), "r"(a_high), "r"(b_low), "r"(b_high));
    }

    __device__ void multiply(view view, uint32_t step)
    {
        const uint32_t line = lane() / 16 * 4 + lane() % 4;
#pragma unroll
        for (uint32_t n = 0; n < 16; n++) {
            const uint4 a = chunk_at<uint4>(view.columns, line, quarter().column + n / 4 * 8, step);
            const uint4 b = chunk_at<uint4>(view.rows, line, quarter().row + n % 4 * 8, step);
            mma(sums + 8 * n, a.x, a.y, b.x, b.y);
            mma(sums + 8 * n, a.z, a.w, b.z, b.w);
        }
    }
};
#endif

// Copies the tile's lines to the ring, a stage at a time. Before Ampere they pass through registers.
template <uint32_t tile_rows> struct feeder {
    static constexpr uint32_t lines_at_once = threads / line_chunks;
    static constexpr uint32_t copies = (TILE_COLUMNS + tile_rows) / lines_at_once;
    const char *b;
    const char *a;
    uint32_t depth_bytes;
    uint32_t fed_bytes = 0;
    uint32_t slot = 0;
    uint4 held[copies];

    __device__ feeder(const multiply_args &args, corner corner)
        : depth_bytes(args.matmul.b.rows * element_bytes(args.matmul.element))
    {
        const uint32_t own =
            threadIdx.x / line_chunks * depth_bytes + threadIdx.x % line_chunks * chunk_bytes;
        b = at<const char>(args.b) + uint64_t{corner.column} * depth_bytes + own;
        a = at<const char>(args.a) + uint64_t{corner.row} * depth_bytes + own;
    }

    __device__ uint4 *target(uint32_t copy) const
    {
        return reinterpret_cast<uint4 *>(reinterpret_cast<char *>(shared_words) + slot * stage_bytes +
                                         chunk_offset(threadIdx.x / line_chunks, threadIdx.x % line_chunks) +
                                         copy * lines_at_once * line_bytes);
    }

    // Starts one of `parts` equal parts of a stage. Past the end it copies the last lines again, unused.
    __device__ void start(uint32_t part, uint32_t parts)
    {
#pragma unroll
        for (uint32_t copy = part * copies / parts; copy < (part + 1) * copies / parts; copy++) {
            const uint32_t line = copy * lines_at_once;
            const char *const from =
                (line < TILE_COLUMNS ? b : a) +
                ((line < TILE_COLUMNS ? line : line - TILE_COLUMNS) * depth_bytes + fed_bytes);
#if __CUDA_ARCH__ >= 800
            copy_async(shared_address(target(copy)), from);
#else
            held[copy] = *reinterpret_cast<const uint4 *>(from);
#endif
        }
    }

    // Ends the stage that was started. On return this thread's copies have arrived, but for `pending` stages.
    template <uint32_t pending> __device__ void finish()
    {
#if __CUDA_ARCH__ >= 800
        await_copies<pending>();
#else
#pragma unroll
        for (uint32_t copy = 0; copy < copies; copy++)
            *target(copy) = held[copy];
#endif
        fed_bytes = min(fed_bytes + line_bytes, depth_bytes - line_bytes);
        slot = (slot + 1) % stages;
    }
};

template <typename Unit> static inline __device__ void make_tile(const multiply_args &args, corner corner)
{
    constexpr uint32_t warps_across = TILE_COLUMNS / warp_columns;
    const uint32_t first_column = threadIdx.x / 32 % warps_across * warp_columns;
    const uint32_t first_row = threadIdx.x / 32 / warps_across * Unit::rows;
    const auto view_of = [&](uint32_t slot) {
        const char *const stage = reinterpret_cast<const char *>(shared_words) + slot * stage_bytes;
        return view{stage + first_column * line_bytes, stage + (TILE_COLUMNS + first_row) * line_bytes};
    };
    feeder<threads / 32 / warps_across * Unit::rows> feeder(args, corner);
    Unit unit;
#pragma unroll 1
    for (uint32_t stage = 0; stage < stages - 1; stage++) {
        feeder.start(0, 1);
        feeder.template finish<stages - 2>();
    }
    __syncthreads();
    if constexpr (Unit::loads_ahead)
        unit.load(view_of(0), 0);
#pragma unroll 1
    for (uint32_t left = feeder.depth_bytes / line_bytes; left > 0; left--) {
        // The slot that is being filled is the one before this, which all warps have left.
        const view view = view_of((feeder.slot + 1) % stages);
        if constexpr (Unit::loads_ahead) {
#pragma unroll
            for (uint32_t step = 0; step < Unit::steps - 1; step++) {
                unit.load(view, step + 1);
                feeder.start(step, Unit::steps - 1);
                unit.multiply(view, step);
            }
        } else {
            feeder.start(0, 1);
#pragma unroll 1
            for (uint32_t step = 0; step < Unit::steps; step++)
                unit.multiply(view, step);
        }
        feeder.template finish<stages - 2>();
        __syncthreads();
        // The last step comes after the barrier, to hide the time of the next stage's first load.
        if constexpr (Unit::loads_ahead) {
            unit.load(view_of((feeder.slot + 1) % stages), 0);
            unit.multiply(view, Unit::steps - 1);
        }
    }
    const uint32_t rows = args.matmul.c.rows;
    auto *const to = at<typename Unit::sum>(args.c) + uint64_t{corner.column + first_column} * rows +
                     corner.row + first_row;
#pragma unroll
    for (uint32_t pair = 0; pair < sizeof unit.sums / sizeof *unit.sums / 2; pair++)
        store_sums(to + Unit::place(pair).column * rows + Unit::place(pair).row, unit.sums + 2 * pair);
#if __CUDA_ARCH__ >= 800
    await_copies<0>();
#endif
    __syncthreads();
}

template <typename Unit> static inline __device__ void multiply(const multiply_args &args)
{
    constexpr uint32_t tile_rows = TILE_ROWS * sizeof(float) / sizeof(typename Unit::sum);
    for (uint32_t tile = blockIdx.x; tile < tile_count(args.matmul.c, tile_rows); tile += gridDim.x)
        make_tile<Unit>(args, corner_of(args.matmul.c, tile_rows, tile));
}
} // namespace portable

extern "C" __global__ __launch_bounds__(portable::threads, 1) void multiply_portable(const multiply_args args)
{
    using namespace portable;
    switch (args.matmul.element) {
#if __CUDA_ARCH__ >= 890
    case ELEMENT_FP8:
        return multiply<tensor_unit<ELEMENT_FP8>>(args);
#endif
#if __CUDA_ARCH__ >= 800
    case ELEMENT_BF16:
        return multiply<tensor_unit<ELEMENT_BF16>>(args);
    case ELEMENT_TF32:
        return multiply<tensor_unit<ELEMENT_TF32>>(args);
#endif
#if __CUDA_ARCH__ >= 750
    case ELEMENT_INT8:
        return multiply<tensor_unit<ELEMENT_INT8>>(args);
#endif
#if __CUDA_ARCH__ >= 700
    case ELEMENT_FP16:
        return multiply<tensor_unit<ELEMENT_FP16>>(args);
#endif
    case ELEMENT_FP32:
        return multiply<scalar_unit<uint32_t, float4>>(args);
    case ELEMENT_FP64:
        return multiply<fp64_unit>(args);
    }
}
