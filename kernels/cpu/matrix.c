#include "kernels/cpu/matrix.h"

#include "kernels/formats/floats.h"

static const uint32_t EACH_BYTE = 0x01010101U;

static enum layout_kind find_layout(enum format format) {
    if (!format_is_quantized(format)) {
        return format == FORMAT_F32 ? LAYOUT_F32 : format == FORMAT_F16 ? LAYOUT_F16 : LAYOUT_BF16;
    }
    const struct format_info *info = format_info(format);
    enum layout_kind kind = 0;
    while (kind < LAYOUT_COUNT && (layouts[kind].bits != info->code_bits ||
                                   layouts[kind].block_columns != info->block_weights ||
                                   layouts[kind].group_columns != info->group_weights ||
                                   layouts[kind].has_offsets != info->has_offsets)) {
        kind++;
    }
    return kind;
}

static bool is_signed(const struct matrix *matrix) {
    return layouts[matrix->kind].bits == 8 && matrix->tiling.signed_bytes;
}

bool matrix_describe(struct matrix *matrix, const struct weight_shape *shape,
                     struct tiling tiling) {
    enum layout_kind kind = find_layout(shape->format);
    if (kind == LAYOUT_COUNT || shape->columns % layouts[kind].block_columns != 0) {
        return false;
    }
    int n_blocks = shape->columns / layouts[kind].block_columns;
    *matrix = (struct matrix){
        .kind = kind,
        .tiling = tiling,
        .rows = shape->rows,
        .columns = shape->columns,
        .n_tiles = (shape->rows - 1) / tiling.tile_rows + 1,
        .n_blocks = n_blocks,
        .tile_bytes =
            (size_t)n_blocks * (size_t)layout_block_bytes(layouts[kind]) * (size_t)tiling.tile_rows,
        .band_bytes = (size_t)n_blocks * (size_t)layout_activation_bytes(layouts[kind]) *
                      (size_t)tiling.tile_tokens,
    };
    matrix->code_zero = format_info(shape->format)->code_zero - (is_signed(matrix) ? 128 : 0);
    return true;
}

/* One row's part of one block of a tile. */
struct lane {
    uint8_t *block;
    int tile_rows, row;
};

static struct lane find_lane(const struct matrix *matrix, int tile, int block, int row) {
    int tile_rows = matrix->tiling.tile_rows;
    size_t block_bytes = (size_t)layout_block_bytes(layouts[matrix->kind]) * (size_t)tile_rows;
    uint8_t *start = matrix->tiles + (size_t)tile * matrix->tile_bytes;
    return (struct lane){start + (size_t)block * block_bytes, tile_rows, row};
}

/* Packing and unpacking walk the same fields, so each walk is written once, with a direction. */
enum direction {
    TO_TILE,
    FROM_TILE,
};

#define SPECIALIZED static inline __attribute__((always_inline))

SPECIALIZED void move_item(enum direction direction, struct lane lane, int at, void *item,
                           int bytes) {
    uint8_t *place = lane.block + at * lane.tile_rows + lane.row * bytes;
    memcpy(direction == TO_TILE ? place : item, direction == TO_TILE ? item : place, (size_t)bytes);
}

SPECIALIZED void move_header(enum direction direction, struct layout layout, struct lane lane,
                             struct block *block) {
    int n_groups = layout_groups(layout);
    move_item(direction, lane, 0, &block->scale, 2);
    for (int g = 0; n_groups > 1 && g < n_groups; g++) {
        move_item(direction, lane, layout_group_scales_at(layout) + g, &block->group_scales[g], 1);
    }
    if (layout.has_offsets) {
        move_item(direction, lane, OFFSET_SCALE_AT, &block->offset_scale, 2);
        for (int g = 0; g < n_groups; g += 4) {
            move_item(direction, lane, layout_group_offsets_at(layout) + g,
                      &block->group_offsets[g], 4);
        }
    }
}

/* A run has as many words as a code has bits. `flip` changes the sign convention of bytes. */
SPECIALIZED void move_run(enum direction direction, struct layout layout, uint32_t flip,
                          struct lane lane, int run, uint32_t words[RUN_QUADS]) {
#pragma GCC unroll 8
    for (int w = 0; w < layout.bits; w++) {
        uint32_t word = words[w] ^ flip;
        move_item(direction, lane, layout_runs_at(layout) + 4 * (run * layout.bits + w), &word, 4);
        words[w] = word ^ flip;
    }
}

SPECIALIZED void pack_run(struct layout layout, const uint8_t *codes, uint32_t words[RUN_QUADS]) {
    int n_high = layout_high_words(layout);
#pragma GCC unroll 8
    for (int q = 0; q < RUN_QUADS; q++) {
        uint32_t quad;
        memcpy(&quad, codes + 4 * q, 4);
        if (layout.bits == 8) {
            words[q] = quad;
            continue;
        }
        words[n_high + q / 2] |= (quad & 15 * EACH_BYTE) << q % 2 * 4;
        words[q * n_high / 8] |= (quad >> 4 & ((1U << n_high) - 1) * EACH_BYTE) << q * n_high % 8;
    }
}

static void unpack_run(struct layout layout, const uint32_t words[RUN_QUADS], uint8_t *codes) {
    int n_high = layout_high_words(layout);
    for (int q = 0; q < RUN_QUADS; q++) {
        uint32_t low = words[n_high + q / 2] >> q % 2 * 4 & 15 * EACH_BYTE;
        uint32_t high = words[q * n_high / 8] >> q * n_high % 8 & ((1U << n_high) - 1) * EACH_BYTE;
        uint32_t quad = layout.bits == 8 ? words[q] : low | high << 4;
        memcpy(codes + 4 * q, &quad, 4);
    }
}

SPECIALIZED void move_floats(enum direction direction, enum layout_kind kind, struct lane lane,
                             uint8_t *floats) {
    int item_bytes = kind == LAYOUT_F16 ? 2 : 4;
#pragma GCC unroll 8
    for (int at = 0; at < layout_block_bytes(layouts[kind]); at += item_bytes) {
        move_item(direction, lane, at, floats + at, item_bytes);
    }
}

SPECIALIZED void fill_tile(enum layout_kind kind, const struct matrix *matrix, enum format format,
                           int tile, int n_rows, const uint8_t *rows) {
    const struct layout layout = layouts[kind];
    const struct format_info *info = format_info(format);
    size_t block_bytes = format_bytes(format, (size_t)layout.block_columns);
    size_t row_bytes = block_bytes * (size_t)matrix->n_blocks;
    uint32_t flip = is_signed(matrix) ? 128 * EACH_BYTE : 0;
    for (int b = 0; b < matrix->n_blocks; b++) {
        const uint8_t *source = rows + (size_t)b * block_bytes;
        for (struct lane lane = find_lane(matrix, tile, b, 0); lane.row < n_rows;
             lane.row++, source += row_bytes) {
            if (layout_is_float(layout)) {
                move_floats(TO_TILE, kind, lane, (uint8_t *)source);
                continue;
            }
            struct block block;
            info->unpack(source, &block);
            move_header(TO_TILE, layout, lane, &block);
            for (int run = 0; run < layout.block_columns / RUN_COLUMNS; run++) {
                uint32_t words[RUN_QUADS] = {0};
                pack_run(layout, block.codes + run * RUN_COLUMNS, words);
                move_run(TO_TILE, layout, flip, lane, run, words);
            }
        }
    }
}

void matrix_fill(const struct matrix *matrix, enum format format, int first_row, int n_rows,
                 const void *rows) {
    int tile_rows = matrix->tiling.tile_rows;
    size_t row_bytes = format_bytes(format, (size_t)matrix->columns);
    for (int row = 0; row < n_rows; row += tile_rows) {
        int tile = (first_row + row) / tile_rows;
        int n_left = n_rows - row < tile_rows ? n_rows - row : tile_rows;
        const uint8_t *source = (const uint8_t *)rows + (size_t)row * row_bytes;
        WITH_LAYOUT(matrix->kind, fill_tile, matrix, format, tile, n_left, source);
    }
}

static void read_floats(enum layout_kind kind, struct lane lane, float *values) {
    static const enum format formats[] = {
        [LAYOUT_F32] = FORMAT_F32, [LAYOUT_F16] = FORMAT_F16, [LAYOUT_BF16] = FORMAT_BF16};
    _Alignas(float) uint8_t floats[COLUMN_MULTIPLE * sizeof(float)];
    move_floats(FROM_TILE, kind, lane, floats);
    format_decode(formats[kind], floats, COLUMN_MULTIPLE, values);
}

static void read_codes(const struct matrix *matrix, struct lane lane, float *values) {
    const struct layout layout = layouts[matrix->kind];
    struct block block = {.group_scales = {1}};
    move_header(FROM_TILE, layout, lane, &block);
    for (int run = 0; run < layout.block_columns / RUN_COLUMNS; run++) {
        uint32_t words[RUN_QUADS] = {0};
        move_run(FROM_TILE, layout, is_signed(matrix) ? 128 * EACH_BYTE : 0, lane, run, words);
        unpack_run(layout, words, block.codes + run * RUN_COLUMNS);
    }
    int zero = matrix->code_zero + (is_signed(matrix) ? 128 : 0);
    for (int g = 0; g < layout_groups(layout); g++) {
        float scale = f16_to_float(block.scale) * (float)block.group_scales[g];
        float offset = layout.has_offsets
                           ? f16_to_float(block.offset_scale) * (float)block.group_offsets[g]
                           : 0;
        for (int i = g * layout.group_columns; i < (g + 1) * layout.group_columns; i++) {
            values[i] = scale * (float)(block.codes[i] - zero) - offset;
        }
    }
}

void matrix_read_row(const struct matrix *matrix, int row, float *values) {
    const struct layout layout = layouts[matrix->kind];
    int tile_rows = matrix->tiling.tile_rows;
    for (int b = 0; b < matrix->n_blocks; b++, values += layout.block_columns) {
        struct lane lane = find_lane(matrix, row / tile_rows, b, row % tile_rows);
        if (layout_is_float(layout)) {
            read_floats(matrix->kind, lane, values);
        } else {
            read_codes(matrix, lane, values);
        }
    }
}

void matrix_subtract_encoded(const struct matrix *matrix, const uint8_t *band, float *row) {
    const struct layout layout = layouts[matrix->kind];
    for (int b = 0; b < matrix->n_blocks; b++, row += layout.block_columns) {
        const int8_t *codes = (const int8_t *)band;
        float scale;
        memcpy(&scale, band + layout.block_columns, sizeof scale);
        for (int i = 0; i < layout.block_columns; i++) {
            row[i] -= scale * (float)codes[i];
        }
        band += layout_activation_bytes(layout) * matrix->tiling.tile_tokens;
    }
}
