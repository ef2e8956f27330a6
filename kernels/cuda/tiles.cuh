/* One lane's share of a tile (see tiles.h): loading it, and turning it into f16.
 *
 * Loading is apart from decoding so that a kernel can have several tiles on their way at once. */
#ifndef SLUICE_KERNELS_CUDA_TILES_CUH
#define SLUICE_KERNELS_CUDA_TILES_CUH

#include "kernels/cuda/warp.cuh"

constexpr int LANE_PAIRS = 8;

/* f16x2 [the lane's first or second row][pair of columns] */
using lane_weights = uint32_t[2][LANE_PAIRS];

/* Small integers become f16 with no conversion: 1024 has a unit in the last place of 1, so bits set
 * in its mantissa add their own value. For 64 the same holds from bit 4 up. */
constexpr uint32_t BOTH_HALVES = 0x00010001U;
constexpr uint32_t F16X2_1024 = 0x6400U * BOTH_HALVES;
constexpr uint32_t F16X2_64 = 0x5400U * BOTH_HALVES;
constexpr uint32_t F16X2_SIGNS = 0x8000U * BOTH_HALVES;

static DEVICE_FN uint32_t word_of(const uint4 &words, int index) {
    return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
}

/* The lower or upper two bytes of a word, less `zero`, as f16x2. */
static DEVICE_FN uint32_t bytes_to_f16x2(uint32_t word, int upper, int zero) {
    uint32_t biased = __byte_perm(word, F16X2_1024, upper ? 0x5352 : 0x5150);
    return ptx_f16x2_sub(biased, F16X2_1024 + (uint32_t)zero * BOTH_HALVES);
}

/* Each is an f16x2 for the lane's two rows. Layouts without blocks use neither. */
struct block_scales {
    uint32_t scale, offset_scale;
};

template <int CODE_BITS, tile_scaling TILE_SCALING> struct tile_share {
    static constexpr int BITS = CODE_BITS;
    static constexpr tile_scaling SCALING = TILE_SCALING;
    static constexpr bool HAS_BLOCKS = SCALING != SCALING_DIRECT;
    static constexpr int HIGH_BITS = BITS == 8 ? 0 : BITS - 4;
    static constexpr int LOW_PLANE_BYTES = WARP_LANES * sizeof(uint4);

    uint4 low[BITS == 8 ? 2 : 1];
    uint2 high;
    uint32_t group;

    static DEVICE_FN block_scales load_block(const uint8_t *strip, int n_tiles, ptrdiff_t tile,
                                             int lane) {
        if constexpr (SCALING == SCALING_DIRECT) {
            return {};
        } else {
            const uint8_t *block = strip + n_tiles * tile_bytes(BITS, SCALING) +
                                   (size_t)tile / TILES_PER_BLOCK * BLOCK_SCALE_BYTES;
            uint2 words = reinterpret_cast<const uint2 *>(block)[lane >> 2];
            return {words.x, words.y};
        }
    }

    DEVICE_FN void load(const uint8_t *strip, int /* n_tiles */, ptrdiff_t tile, int lane) {
        const uint8_t *bytes = strip + tile * tile_bytes(BITS, SCALING);
        const uint8_t *plane = bytes + LOW_PLANE_BYTES, *scales = bytes + tile_code_bytes(BITS);
        low[0] = ptx_load_streaming(reinterpret_cast<const uint4 *>(bytes) + lane);
        if constexpr (BITS == 8) {
            low[1] = ptx_load_streaming(reinterpret_cast<const uint4 *>(plane) + lane);
        } else if constexpr (BITS == 6) {
            high = reinterpret_cast<const uint2 *>(plane)[lane];
        } else if constexpr (BITS == 5) {
            high.x = reinterpret_cast<const uint32_t *>(plane)[lane];
        }
        if constexpr (SCALING == SCALING_SIGNED) {
            group = reinterpret_cast<const uint16_t *>(scales)[lane];
        } else {
            group = reinterpret_cast<const uint32_t *>(scales)[lane >> 1];
        }
    }

    /* Two codes less the zero code, exactly. */
    DEVICE_FN uint32_t codes(int row, int pair) const {
        const int zero = tile_code_zero(BITS, SCALING);
        if constexpr (BITS == 8) {
            return bytes_to_f16x2(word_of(low[row], pair / 2), pair % 2, zero);
        } else {
            const int place = pair % 2 * 4; /* of the code in the mantissa */
            const uint32_t base = place ? F16X2_64 : F16X2_1024;
            uint32_t nibbles = word_of(low[0], 2 * row + pair / 4) >> pair / 2 % 2 * 8;
            uint32_t biased = ptx_and_or(nibbles, 15 * BOTH_HALVES << place, base);
            if constexpr (HIGH_BITS > 0) {
                const int index = (row * LANE_PAIRS + pair) * HIGH_BITS;
                const int from = index % 16, to = place + 4;
                uint32_t word = index < 16 ? high.x : high.y;
                uint32_t moved = from > to ? word >> (from - to) : word << (to - from);
                biased = ptx_and_or(moved, ((1U << HIGH_BITS) - 1) * BOTH_HALVES << to, biased);
            }
            return ptx_f16x2_sub(biased, base + ((uint32_t)zero * BOTH_HALVES << place));
        }
    }

    /* These two are f16x2 for the two rows, exact, and still to be multiplied by the block's. */
    DEVICE_FN uint32_t group_scales() const {
        if constexpr (SCALING == SCALING_DIRECT) {
            return group;
        } else {
            return bytes_to_f16x2(group, 0, SCALING == SCALING_SIGNED ? 128 : 0);
        }
    }

    DEVICE_FN uint32_t group_offsets() const {
        return bytes_to_f16x2(group, 1, 0);
    }

    DEVICE_FN void decode(const block_scales &block, lane_weights &weights) const {
        uint32_t scales = group_scales(), offsets = 0;
        if constexpr (HAS_BLOCKS) {
            scales = ptx_f16x2_mul(scales, block.scale);
        }
        if constexpr (SCALING == SCALING_AFFINE) {
            offsets = ptx_f16x2_mul(group_offsets(), block.offset_scale ^ F16X2_SIGNS);
        }
#pragma unroll
        for (int row = 0; row < 2; row++) {
            uint32_t scale = row ? ptx_f16x2_second(scales) : ptx_f16x2_first(scales);
            uint32_t offset = row ? ptx_f16x2_second(offsets) : ptx_f16x2_first(offsets);
#pragma unroll
            for (int pair = 0; pair < LANE_PAIRS; pair++) {
                weights[row][pair] = SCALING == SCALING_AFFINE
                                         ? ptx_f16x2_fma(codes(row, pair), scale, offset)
                                         : ptx_f16x2_mul(codes(row, pair), scale);
            }
        }
    }
};

struct f16_share {
    static constexpr int BITS = 16;
    static constexpr bool HAS_BLOCKS = false;

    uint4 pieces[2][2]; /* [row][piece] */

    static DEVICE_FN block_scales load_block(const uint8_t *, int, int, int) {
        return {};
    }

    /* Where a lane's piece lies in a strip of f16 rows, counted in pieces. */
    static DEVICE_FN ptrdiff_t locate(int n_tiles, ptrdiff_t tile, int lane, int row, int piece) {
        ptrdiff_t first_tile = ((lane >> 2) + 8 * row) * n_tiles;
        return (first_tile + tile) * TILE_PIECES + RUN_PIECES * piece + (lane & 3);
    }

    DEVICE_FN void load(const uint8_t *strip, int n_tiles, ptrdiff_t tile, int lane) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            pieces[i / 2][i % 2] = ptx_load_streaming(reinterpret_cast<const uint4 *>(strip) +
                                                      locate(n_tiles, tile, lane, i / 2, i % 2));
        }
    }

    DEVICE_FN void decode(const block_scales &, lane_weights &weights) const {
#pragma unroll
        for (int pair = 0; pair < LANE_PAIRS; pair++) {
            weights[0][pair] = word_of(pieces[0][pair / 4], pair % 4);
            weights[1][pair] = word_of(pieces[1][pair / 4], pair % 4);
        }
    }
};

/* Calls use() with an empty tile_share of the layout of a quantised matrix. */
template <typename Use> static DEVICE_FN void with_layout(const device_matrix &matrix, Use use) {
#define USE_IF_MATCHING(code_bits, kind)                                                           \
    if (matrix.bits == (code_bits) && matrix.scaling == (kind)) {                                  \
        use(tile_share<code_bits, kind>{});                                                        \
        return;                                                                                    \
    }
    QUANTIZED_LAYOUTS(USE_IF_MATCHING)
#undef USE_IF_MATCHING
}

static DEVICE_FN const uint8_t *strip_of(const device_matrix &matrix, int strip) {
    return matrix.bytes + (size_t)strip * matrix.strip_bytes;
}

#endif
