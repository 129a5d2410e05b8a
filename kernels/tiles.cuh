// What the fast products share. A tensor instruction makes its result row by row, and c is stored column by
// column. So they work out the transpose: a column of b is a row of the instruction's first operand.
#pragma once

#include "kernels/device.cuh"
#include "kernels/multiply.h"

constexpr uint32_t band_tiles = 16;

struct corner {
    uint32_t row;
    uint32_t column;
};

static inline __device__ uint32_t tile_count(const matrix &c, uint32_t tile_rows)
{
    return c.rows / tile_rows * (c.columns / TILE_COLUMNS);
}

// Tiles are numbered in bands, so those that are made at the same time share their operands in the L2 cache.
static inline __device__ corner corner_of(const matrix &c, uint32_t tile_rows, uint32_t tile)
{
    const uint32_t band = min(c.columns / TILE_COLUMNS, band_tiles);
    const uint32_t down = c.rows / tile_rows;
    return {tile / band % down * tile_rows, (tile / (band * down) * band + tile % band) * TILE_COLUMNS};
}

// Stores two neighbours of a column. The hint keeps them from pushing the operands out of the L2 cache.
static inline __device__ void store_sums(uint32_t *to, const uint32_t *sums)
{
    __stcs(reinterpret_cast<uint2 *>(to), make_uint2(sums[0], sums[1]));
}

static inline __device__ void store_sums(double *to, const double *sums)
{
    __stcs(reinterpret_cast<double2 *>(to), make_double2(sums[0], sums[1]));
}
