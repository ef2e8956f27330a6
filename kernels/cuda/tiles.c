#include "kernels/cuda/tiles.h"

#include <string.h>

#include "kernels/formats/floats.h"

enum {
    LANE_COLUMNS = 16,
    LOW_PLANE_BYTES = 512,
};

static enum tile_scaling scaling_of(const struct format_info *info) {
    if (info->code_bits == 0) {
        return SCALING_NONE;
    }
    if (info->group_weights == info->block_weights) {
        return SCALING_DIRECT;
    }
    return info->has_offsets ? SCALING_AFFINE : SCALING_SIGNED;
}

static bool has_blocks(enum tile_scaling scaling) {
    return scaling == SCALING_AFFINE || scaling == SCALING_SIGNED;
}

bool tiles_support(enum format format) {
    const struct format_info *info = format_info(format);
    enum tile_scaling scaling = scaling_of(info);
    if (scaling == SCALING_NONE) {
        return true;
    }
#define OR_MATCHES(bits, kind) || (info->code_bits == (bits) && scaling == (kind))
    return (false QUANTIZED_LAYOUTS(OR_MATCHES)) &&
           info->code_zero == tile_code_zero(info->code_bits, scaling) &&
           info->has_offsets == (scaling == SCALING_AFFINE) &&
           info->group_weights == (scaling == SCALING_SIGNED ? 16 : 32) &&
           info->block_weights == (has_blocks(scaling) ? TILES_PER_BLOCK * TILE_COLUMNS : 32);
}

struct device_matrix tiles_describe(const struct weight_shape *shape) {
    const struct format_info *info = format_info(shape->format);
    struct device_matrix matrix = {
        .rows = shape->rows,
        .columns = shape->columns,
        .n_strips = divide_up(shape->rows, TILE_ROWS),
        .n_tiles = divide_up(shape->columns, TILE_COLUMNS),
        .bits = info->code_bits ? info->code_bits : 8 * info->block_bytes,
        .scaling = scaling_of(info),
    };
    size_t n_tiles = (size_t)matrix.n_tiles;
    size_t n_blocks = has_blocks(matrix.scaling) ? n_tiles / TILES_PER_BLOCK : 0;
    matrix.strip_bytes =
        n_tiles * (size_t)tile_bytes(matrix.bits, matrix.scaling) + n_blocks * BLOCK_SCALE_BYTES;
    return matrix;
}

/* Takes the low `bits` bits of eight codes, and gives those of the even ones side by side from bit
 * 0, and those of the odd ones from bit 16. */
static inline uint32_t pack_pairs(uint64_t codes, int bits) {
    uint64_t fields = codes & ((1U << bits) - 1) * 0x0101010101010101U;
    uint64_t twos = (fields | fields >> (16 - bits)) & 0x0000FFFF0000FFFFU;
    uint64_t parted = (twos | twos << 8) & 0x00FF00FF00FF00FFU;
    return (uint32_t)parted | (uint32_t)(parted >> 32) << 2 * bits;
}

/* Stores the sixteen codes that `lane` owns of its first or second row. */
static inline void store_codes(int bits, const uint8_t *codes, int lane, int second,
                               uint8_t *tile) {
    if (bits == 8) {
        memcpy(tile + second * LOW_PLANE_BYTES + lane * LANE_COLUMNS, codes, LANE_COLUMNS);
        return;
    }
    uint64_t pieces[2];
    memcpy(pieces, codes, sizeof pieces);
    uint32_t low[2] = {pack_pairs(pieces[0], 4), pack_pairs(pieces[1], 4)};
    memcpy(tile + (2 * lane + second) * (int)sizeof low, low, sizeof low);

    uint32_t *high = (uint32_t *)(tile + LOW_PLANE_BYTES);
    if (bits == 5) {
        high[lane] |= (pack_pairs(pieces[0] >> 4, 1) | pack_pairs(pieces[1] >> 4, 1) << 4)
                      << 8 * second;
    } else if (bits == 6) {
        high[2 * lane + second] = pack_pairs(pieces[0] >> 4, 2) | pack_pairs(pieces[1] >> 4, 2)
                                                                      << 8;
    }
}

/* `first` is where the lane's columns start in the block. */
static inline void store_group_scale(enum tile_scaling scaling, const struct block *block,
                                     int first, int lane, int second, uint8_t *scales) {
    uint8_t *word = scales + lane / 2 * 4;
    if (scaling == SCALING_DIRECT) {
        memcpy(word + 2 * second, &block->scale, sizeof block->scale);
    } else if (scaling == SCALING_AFFINE) {
        word[second] = (uint8_t)block->group_scales[first / 32];
        word[2 + second] = block->group_offsets[first / 32];
    } else {
        scales[2 * lane + second] = (uint8_t)(block->group_scales[first / 16] + 128);
    }
}

static void repack_quantized(const struct device_matrix *matrix, const struct format_info *info,
                             const uint8_t *source, int row, uint8_t *strip) {
    const int bits = matrix->bits, g = row % 8, second = row / 8;
    const enum tile_scaling scaling = matrix->scaling;
    const size_t stride = (size_t)tile_bytes(bits, scaling);
    uint16_t *block_scales = (uint16_t *)(strip + (size_t)matrix->n_tiles * stride);
    struct block block = {0};
    for (int start = 0; start < matrix->columns; start += info->block_weights) {
        info->unpack(source, &block);
        source += info->block_bytes;
        for (int first = 0; first < info->block_weights; first += LANE_COLUMNS) {
            unsigned column = (unsigned)(start + first);
            uint8_t *tile = strip + column / TILE_COLUMNS * stride;
            int lane = 4 * g + (int)(column % TILE_COLUMNS / LANE_COLUMNS);
            store_codes(bits, block.codes + first, lane, second, tile);
            store_group_scale(scaling, &block, first, lane, second, tile + tile_code_bytes(bits));
        }
        if (has_blocks(scaling)) {
            block_scales[4 * g + second] = block.scale;
            block_scales[4 * g + 2 + second] = block.offset_scale;
            block_scales += BLOCK_SCALE_BYTES / sizeof *block_scales;
        }
    }
}

/* In place, and without branches so that it vectorises. Returns false if a value overflowed. */
static bool narrow_bf16(uint16_t *values, int n_tiles) {
    int overflowed = 0;
    for (int tile = 0; tile < n_tiles; tile++, values += TILE_COLUMNS) {
        for (int i = 0; i < TILE_COLUMNS; i++) {
            uint32_t size = values[i] & 0x7FFFU;
            uint32_t subnormal = float_to_bits(bf16_to_float((uint16_t)size) + 0.5F) - 0x3F000000U;
            uint32_t small = 0U - (size < 0x3880U), large = 0U - (size >= 0x4780U);
            uint32_t finite = (subnormal & small) | ((size - 0x3800U) << 3 & ~small);
            uint32_t half = (finite & ~large) | ((0x7C00U | size << 3) & 0x7FFFU & large);
            overflowed |= (size >= 0x4780U) & (size < 0x7F80U);
            values[i] = (uint16_t)((values[i] & 0x8000U) | half);
        }
    }
    return !overflowed;
}

static inline void reorder_pieces(const uint8_t *source, int columns, size_t piece_bytes,
                                  uint8_t *target) {
    for (int piece = 0; piece < columns / PIECE_COLUMNS; piece++) {
        memcpy(target + (size_t)stored_piece(piece) * piece_bytes,
               source + (size_t)piece * piece_bytes, piece_bytes);
    }
}

bool tiles_repack(const struct weight_shape *shape, const void *rows, int n_rows, uint8_t *strip,
                  struct error *error) {
    const struct device_matrix matrix = tiles_describe(shape);
    const uint8_t *source = rows;
    memset(strip, 0, matrix.strip_bytes);
    for (int row = 0; row < n_rows; row++) {
        uint8_t *float_row = strip + (size_t)row * (matrix.strip_bytes / TILE_ROWS);
        if (matrix.scaling != SCALING_NONE) {
            repack_quantized(&matrix, format_info(shape->format), source, row, strip);
        } else if (matrix.bits == 32) {
            reorder_pieces(source, matrix.columns, PIECE_COLUMNS * sizeof(float), float_row);
        } else {
            reorder_pieces(source, matrix.columns, PIECE_COLUMNS * sizeof(uint16_t), float_row);
        }
        source += format_bytes(shape->format, (size_t)matrix.columns);
    }
    if (shape->format == FORMAT_BF16 && !narrow_bf16((uint16_t *)strip, n_rows * matrix.n_tiles)) {
        return error_set(error, "a BF16 weight is above 65,504, the most that CUDA's F16 kernels "
                                "can hold: use the CPU backend");
    }
    return true;
}
