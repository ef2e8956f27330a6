/* How the CPU backend stores a matrix, and the activations that it is multiplied by.
 *
 * A tile is two vectors' worth of rows, one row to a lane, so a product needs no horizontal sum. It
 * is a sequence of blocks of columns. In a block, each field holds its item for every row in turn:
 *
 *     scale (f16), offset scale (f16), group scales (i8 each), group offsets (words), runs
 *
 * A run is 32 columns, as eight quads of four. A word of an 8-bit plane is one quad. A word of a
 * 4-bit plane is two, in the low and the high nibbles; before those four words come one or two
 * words with the codes' higher bits. Floats are plain columns, in pairs for bf16.
 *
 * Activations come in bands of tile_tokens tokens, each [block][token], and a token's block is its
 * floats, or else: codes (i8), scale (f32), one word of sums for each group or pair of groups. */
#ifndef SLUICE_KERNELS_CPU_MATRIX_H
#define SLUICE_KERNELS_CPU_MATRIX_H

#include "kernels/ops.h"

enum {
    RUN_COLUMNS = 32,
    RUN_QUADS = 8,
    MAX_TILE_ROWS = 32,
};

enum layout_kind {
    LAYOUT_F32,
    LAYOUT_F16,
    LAYOUT_BF16,
    LAYOUT_4,
    LAYOUT_5,
    LAYOUT_8,
    LAYOUT_4_OFFSETS,
    LAYOUT_5_OFFSETS,
    LAYOUT_6_GROUPS,
    LAYOUT_COUNT,
};

/* Calls function(kind, ...) with `kind` as a constant, so that the compiler makes a copy for each.
 */
#define LAYOUT_CASE(kind, function, ...)                                                           \
    case kind:                                                                                     \
        function(kind, __VA_ARGS__);                                                               \
        break;
#define WITH_LAYOUT(kind, ...)                                                                     \
    switch (kind) {                                                                                \
        LAYOUT_CASE(LAYOUT_F32, __VA_ARGS__)                                                       \
        LAYOUT_CASE(LAYOUT_F16, __VA_ARGS__)                                                       \
        LAYOUT_CASE(LAYOUT_BF16, __VA_ARGS__)                                                      \
        LAYOUT_CASE(LAYOUT_4, __VA_ARGS__)                                                         \
        LAYOUT_CASE(LAYOUT_5, __VA_ARGS__)                                                         \
        LAYOUT_CASE(LAYOUT_8, __VA_ARGS__)                                                         \
        LAYOUT_CASE(LAYOUT_4_OFFSETS, __VA_ARGS__)                                                 \
        LAYOUT_CASE(LAYOUT_5_OFFSETS, __VA_ARGS__)                                                 \
        LAYOUT_CASE(LAYOUT_6_GROUPS, __VA_ARGS__)                                                  \
    case LAYOUT_COUNT:                                                                             \
        break;                                                                                     \
    }

struct layout {
    int bits; /* of a code, or of a float */
    int block_columns, group_columns;
    bool has_offsets;
};

/* In the header, so that each kernel is compiled with its layout as a constant. */
static const struct layout layouts[LAYOUT_COUNT] = {
    [LAYOUT_F32] = {32, COLUMN_MULTIPLE, COLUMN_MULTIPLE, false},
    [LAYOUT_F16] = {16, COLUMN_MULTIPLE, COLUMN_MULTIPLE, false},
    [LAYOUT_BF16] = {16, COLUMN_MULTIPLE, COLUMN_MULTIPLE, false},
    [LAYOUT_4] = {4, 32, 32, false},
    [LAYOUT_5] = {5, 32, 32, false},
    [LAYOUT_8] = {8, 32, 32, false},
    [LAYOUT_4_OFFSETS] = {4, 256, 32, true},
    [LAYOUT_5_OFFSETS] = {5, 256, 32, true},
    [LAYOUT_6_GROUPS] = {6, 256, 16, false},
};

/* What an instruction set asks of the storage. */
struct tiling {
    int tile_rows, tile_tokens;
    bool signed_bytes; /* the 8-bit plane holds code - 128 */
};

struct matrix {
    enum layout_kind kind;
    struct tiling tiling;
    int rows, columns;
    int code_zero; /* of the codes as stored */
    int n_tiles, n_blocks;
    size_t tile_bytes, band_bytes;
    uint8_t *tiles; /* [n_tiles][tile_bytes] */
};

static inline bool layout_is_float(struct layout layout) {
    return layout.bits > 8;
}

static inline int layout_groups(struct layout layout) {
    return layout.block_columns / layout.group_columns;
}

/* Where the fields of a block start, and where it ends, in bytes for each row of the tile. */
enum {
    OFFSET_SCALE_AT = 2
};

static inline int layout_group_scales_at(struct layout layout) {
    return layout.has_offsets ? 4 : 2;
}

static inline int layout_group_offsets_at(struct layout layout) {
    int n_groups = layout_groups(layout);
    return layout_group_scales_at(layout) + (n_groups > 1 ? n_groups : 0);
}

static inline int layout_runs_at(struct layout layout) {
    return layout_group_offsets_at(layout) + (layout.has_offsets ? layout_groups(layout) : 0);
}

static inline int layout_block_bytes(struct layout layout) {
    int header_bytes = layout_is_float(layout) ? 0 : layout_runs_at(layout);
    return header_bytes + layout.block_columns * layout.bits / 8;
}

static inline int layout_high_words(struct layout layout) {
    return layout.bits % 4;
}

/* One token's block of activations. */
static inline int layout_activation_bytes(struct layout layout) {
    if (layout_is_float(layout)) {
        return layout.block_columns * 4;
    }
    return layout.block_columns + 4 + layout_groups(layout) * (layout.has_offsets ? 2 : 4);
}

/* Sets all but `tiles`. False if no layout suits the format or the columns are not whole blocks. */
bool matrix_describe(struct matrix *matrix, const struct weight_shape *shape, struct tiling tiling);

/* `first_row` starts a tile, and the tiles were zeroed. */
void matrix_fill(const struct matrix *matrix, enum format format, int first_row, int n_rows,
                 const void *rows);

/* Takes from a row what the first token of a band holds of it, which leaves the rounding error. */
void matrix_subtract_encoded(const struct matrix *matrix, const uint8_t *band, float *row);

void matrix_read_row(const struct matrix *matrix, int row, float *values /* [columns] */);

#endif
