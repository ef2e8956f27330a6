/* How a matrix lies on the device. tiles.c writes this layout on the host and tiles.cuh reads it.
 *
 * A matrix is padded with zeros to whole tiles of 16 rows by 64 columns; the tiles of 16 rows make
 * a strip. Lane 4g + t of a warp owns columns 16t to 16t + 15 of rows g and g + 8 of a tile, as
 * eight pairs in each. A product does not care in which order it sums, so these pairs serve as mma
 * fragments just as they are, and a lane needs only one scale for each of its two rows.
 *
 * A quantised strip is its tiles, then the scales of its blocks of four tiles, if it has blocks:
 *
 *   low plane     [lane][row][2] words. A word has four pairs: their first codes in the nibbles of
 *                 its low half, their second codes in those of its high half.
 *                 With 8 bits it is [row][lane][16] codes.
 *   high plane    [lane][code_bits - 4] words, likewise split in halves, for pair after pair.
 *   group scales  64 bytes, as enum tile_scaling says.
 *
 * Floats are plain rows, so that cuBLAS can read them too, but each tile's eight pieces of eight
 * columns come in the order of stored_piece(): the four lanes of a row then load adjacent bytes.
 * Activations and dequantised weights follow the same order. */
#ifndef SLUICE_KERNELS_CUDA_TILES_H
#define SLUICE_KERNELS_CUDA_TILES_H

#include <stddef.h>
#include <stdint.h>

#include "kernels/portable.h"

enum {
    TILE_ROWS = 16,
    TILE_COLUMNS = 64,
    PIECE_COLUMNS = 8,
    TILE_PIECES = TILE_COLUMNS / PIECE_COLUMNS,
    RUN_PIECES = 4, /* what the four lanes of a row load at once */
    TILES_PER_BLOCK = 4,
    TILE_SCALE_BYTES = 64,
    BLOCK_SCALE_BYTES = 64, /* [g]: f16 scales of the two rows, then their f16 offset scales */
};

enum tile_scaling {
    SCALING_NONE,   /* floats */
    SCALING_DIRECT, /* groups of 32. [g][t / 2][row] f16 */
    SCALING_AFFINE, /* groups of 32 in blocks. [g][t / 2]: two u8 scales, then two u8 offsets */
    SCALING_SIGNED, /* groups of 16 in blocks. [g][t][row] u8, the scale plus 128 */
};

/* The quantised layouts that have kernels, as (bits of a code, scaling). */
#define QUANTIZED_LAYOUTS(X)                                                                       \
    X(4, SCALING_DIRECT)                                                                           \
    X(5, SCALING_DIRECT)                                                                           \
    X(8, SCALING_DIRECT)                                                                           \
    X(4, SCALING_AFFINE)                                                                           \
    X(5, SCALING_AFFINE)                                                                           \
    X(6, SCALING_SIGNED)

struct device_matrix {
    uint8_t *bytes; /* [n_strips][strip_bytes] */
    size_t strip_bytes;
    int rows, columns;
    int n_strips, n_tiles; /* n_tiles in each strip */
    int bits;              /* of a code; 16 or 32 for floats */
    enum tile_scaling scaling;
};

PORTABLE_FN int stored_piece(int piece) {
    return (piece & ~7) | (piece & 1) << 2 | (piece & 6) >> 1;
}

PORTABLE_FN int tile_code_bytes(int bits) {
    return TILE_ROWS * TILE_COLUMNS / 8 * bits;
}

PORTABLE_FN int tile_bytes(int bits, enum tile_scaling scaling) {
    return tile_code_bytes(bits) + (scaling == SCALING_NONE ? 0 : TILE_SCALE_BYTES);
}

PORTABLE_FN int tile_code_zero(int bits, enum tile_scaling scaling) {
    return scaling == SCALING_AFFINE ? 0 : 1 << (bits - 1);
}

#ifndef __cplusplus
#include "kernels/error.h"
#include "kernels/ops.h"

/* The layout of a weight, with `bytes` left NULL. */
struct device_matrix tiles_describe(const struct weight_shape *shape);

/* Whether the layout that tiles_describe() gives can hold this format. */
bool tiles_support(enum format format);

/* Turns at most TILE_ROWS rows of a file's format into one strip. BF16 becomes F16, which is exact
 * from 2^-17 to 65,280, and fails for a finite weight above that. */
bool tiles_repack(const struct weight_shape *shape, const void *rows, int n_rows, uint8_t *strip,
                  struct error *error);
#endif

#endif
