/* One tile of a matrix times every token of a step, a band of tokens at a time.
 *
 * One body serves every layout and every number of tokens in a band, and the float operations that
 * lead to one output are the same in all its copies. */
#include "kernels/cpu/simd/kernels.h"

enum {
    WORD_BYTES = 4 * TILE_ROWS, /* one word for every row of a tile */
    VECTOR_BYTES = 4 * LANES,
    STREAM_AHEAD_BYTES = 4096,
};

static const uint32_t EACH_BYTE = 0x01010101U;

/* A tile against one band. Meanwhile it fetches weights that will be needed later, at a pace that
 * keeps memory busy throughout. */
struct pass {
    const uint8_t *weights, *activations;
    int n_blocks;
    const uint8_t *ahead;
    int lines_per_run;
};

typedef vfloat tile_sums[TILE_TOKENS][TILE_VECTORS];
typedef vword tile_dots[TILE_TOKENS][TILE_VECTORS];

VECTOR_FN void fetch_ahead(struct pass *pass) {
    for (int line = 0; line < pass->lines_per_run; line++) {
        __builtin_prefetch(pass->ahead);
        pass->ahead += CACHE_LINE_BYTES;
    }
}

VECTOR_FN vfloat load_column(enum layout_kind kind, const uint8_t *block, int column, int v) {
    if (kind == LAYOUT_F32) {
        return vec_load(block + column * WORD_BYTES + v * VECTOR_BYTES);
    }
    if (kind == LAYOUT_F16) {
        return vec_load_f16(block + (column * WORD_BYTES + v * VECTOR_BYTES) / 2);
    }
    vword pair = vec_load_words(block + column / 2 * WORD_BYTES + v * VECTOR_BYTES);
    return (vfloat)(column % 2 ? pair & 0xFFFF0000U : pair << 16);
}

VECTOR_FN void add_float_block(enum layout_kind kind, int n_tokens, struct pass *pass,
                               tile_sums sums) {
    fetch_ahead(pass);
    UNROLLED
    for (int column = 0; column < COLUMN_MULTIPLE; column++) {
        vfloat weights[TILE_VECTORS];
        EACH_VECTOR (v) {
            weights[v] = load_column(kind, pass->weights, column, v);
        }
        add_outer_product(sums, weights, (const float *)pass->activations + column, COLUMN_MULTIPLE,
                          n_tokens);
    }
}

VECTOR_FN vword load_quad(struct layout layout, const uint8_t *run, int quad) {
    if (layout.bits == 8) {
        return vec_load_words(run + quad * WORD_BYTES);
    }
    int n_high = layout_high_words(layout);
    vword nibbles = vec_load_words(run + (n_high + quad / 2) * WORD_BYTES);
    vword codes = nibbles >> quad % 2 * 4 & 15 * EACH_BYTE;
    if (n_high > 0) {
        vword high = vec_load_words(run + quad * n_high / 8 * WORD_BYTES);
        int bit = quad * n_high % 8;
        high = bit < 4 ? high << (4 - bit) : high >> (bit - 4);
        codes |= high & (((1U << n_high) - 1) << 4) * EACH_BYTE;
    }
    return codes;
}

/* Adds to `dots` the products of some quads of a run with `codes`, the first token's for that run.
 */
VECTOR_FN void add_quads(struct layout layout, int n_tokens, const uint8_t *run, int first_quad,
                         int n_quads, const uint8_t *codes, tile_dots dots) {
    UNROLLED
    for (int quad = first_quad; quad < first_quad + n_quads; quad++) {
        vword weights[TILE_VECTORS];
        EACH_VECTOR (v) {
            weights[v] = load_quad(layout, run + v * VECTOR_BYTES, quad);
        }
        EACH_TOKEN (t, n_tokens) {
            vword bytes = vec_splat_word(codes + t * layout_activation_bytes(layout) + 4 * quad);
            EACH_VECTOR (v) {
                dots[t][v] = layout.bits == 8 ? vec_dot_bytes(dots[t][v], weights[v], bytes)
                                              : vec_dot_narrow(dots[t][v], weights[v], bytes);
            }
        }
    }
}

/* Adds to `totals` a group's products with the activations, times its scale if it has one. */
VECTOR_FN void add_group(struct layout layout, int n_tokens, const struct pass *pass, int run,
                         int group_in_run, tile_dots totals) {
    int group = run * (RUN_COLUMNS / layout.group_columns) + group_in_run;
    const uint8_t *codes =
        pass->weights + layout_runs_at(layout) * TILE_ROWS + run * layout.bits * WORD_BYTES;
    const uint8_t *scales = pass->weights + (layout_group_scales_at(layout) + group) * TILE_ROWS;
    const uint8_t *start = pass->activations + layout.block_columns + 4 + 4 * group;
    bool has_zero = !layout.has_offsets && !(layout.bits == 8 && SIGNED_BYTES);
    /* Less their zero, a group's products fit a narrow sum. With offsets there is no zero, and each
     * quad may add 2 * 127 * (2^bits - 1) to a half. */
    int n_quads = layout.group_columns / 4;
    int n_at_once = NARROW_SUMS && layout.has_offsets ? 128 >> layout.bits : n_quads;
    UNROLLED
    for (int quad = 0; quad < n_quads; quad += n_at_once) {
        tile_dots dots;
        EACH_TOKEN (t, n_tokens) {
            EACH_VECTOR (v) {
                dots[t][v] = has_zero ? vec_splat_word(start + t * layout_activation_bytes(layout))
                                      : (vword){0};
            }
        }
        add_quads(layout, n_tokens, codes, group_in_run * n_quads + quad, n_at_once,
                  pass->activations + run * RUN_COLUMNS, dots);
        EACH_VECTOR (v) {
            EACH_TOKEN (t, n_tokens) {
                vword dot = dots[t][v];
                totals[t][v] += layout_groups(layout) > 1
                                    ? vec_widen_times(dot, vec_load_i8(scales + v * LANES))
                                : layout.bits == 8 ? dot
                                                   : vec_widen(dot);
            }
        }
    }
}

/* The sum over a block's groups of group offset * the group's sum of activations. */
VECTOR_FN vfloat sum_offsets(struct layout layout, const uint8_t *offsets, const uint8_t *sums) {
    vword total = {0};
    UNROLLED
    for (int pair = 0; pair < layout_groups(layout) / 2; pair++) {
        vword four = vec_load_words(offsets + pair / 2 * WORD_BYTES);
        total = vec_dot_halves(total, four >> pair % 2 * 8 & 0x00FF00FFU,
                               vec_splat_word(sums + 4 * pair));
    }
    return vec_to_float(total);
}

VECTOR_FN void add_coded_block(struct layout layout, int n_tokens, struct pass *pass,
                               tile_sums sums) {
    tile_dots totals = {{{0}}};
    int n_runs = layout.block_columns / RUN_COLUMNS;
#pragma GCC unroll 1
    for (int run = 0; run < n_runs; run++) {
        fetch_ahead(pass);
        add_group(layout, n_tokens, pass, run, 0, totals);
        if (layout.group_columns < RUN_COLUMNS) {
            add_group(layout, n_tokens, pass, run, 1, totals);
        }
    }
    const uint8_t *weights = pass->weights;
    EACH_TOKEN (t, n_tokens) {
        const uint8_t *tail =
            pass->activations + t * layout_activation_bytes(layout) + layout.block_columns;
        EACH_VECTOR (v) {
            vfloat sum = vec_to_float(totals[t][v]) * vec_load_f16(weights + 2 * v * LANES);
            if (layout.has_offsets) {
                const uint8_t *offsets =
                    weights + layout_group_offsets_at(layout) * TILE_ROWS + v * VECTOR_BYTES;
                vfloat scale = vec_load_f16(weights + OFFSET_SCALE_AT * TILE_ROWS + 2 * v * LANES);
                sum = vec_fma(sum_offsets(layout, offsets, tail + sizeof(float)), -scale, sum);
            }
            sums[t][v] = vec_fma(sum, (vfloat)vec_splat_word(tail), sums[t][v]);
        }
    }
}

VECTOR_FN void run_pass(int n_tokens, enum layout_kind kind, struct pass pass, tile_sums result) {
    const struct layout layout = layouts[kind];
    tile_sums sums = {{{0}}};
    for (int b = 0; b < pass.n_blocks; b++) {
        if (layout_is_float(layout)) {
            add_float_block(kind, n_tokens, &pass, sums);
        } else {
            add_coded_block(layout, n_tokens, &pass, sums);
        }
        pass.weights += layout_block_bytes(layout) * TILE_ROWS;
        pass.activations += layout_activation_bytes(layout) * TILE_TOKENS;
    }
    EACH_TOKEN (t, n_tokens) {
        EACH_VECTOR (v) {
            result[t][v] = sums[t][v];
        }
    }
}

VECTOR_FN void run_layout(enum layout_kind kind, int n_tokens, struct pass pass, tile_sums result) {
    CALL_WITH_COUNT(run_pass, n_tokens, kind, pass, result);
}

/* The bands share between them the fetching of the next tile. */
static struct pass first_pass(const struct factor *factor, int tile, int n_bands) {
    const struct matrix *matrix = factor->matrix;
    bool is_float = layout_is_float(layouts[matrix->kind]);
    unsigned n_runs = (unsigned)(is_float ? matrix->n_blocks : matrix->columns / RUN_COLUMNS);
    unsigned n_lines = (unsigned)(matrix->tile_bytes / CACHE_LINE_BYTES);
    const uint8_t *weights = matrix->tiles + (size_t)tile * matrix->tile_bytes;
    return (struct pass){
        .weights = weights,
        .activations = factor->activations,
        .n_blocks = matrix->n_blocks,
        .ahead = weights + (n_bands > 1 ? matrix->tile_bytes : STREAM_AHEAD_BYTES),
        .lines_per_run = (int)((n_lines - 1) / (n_runs * (unsigned)n_bands) + 1),
    };
}

static void run_band(const struct matrix *matrix, struct pass *pass, int n_tokens, int n_bands,
                     tile_sums result) {
    WITH_LAYOUT(matrix->kind, run_layout, n_tokens, *pass, result);
    pass->activations += matrix->band_bytes;
    pass->ahead += matrix->tile_bytes / (size_t)n_bands;
}

VECTOR_FN vfloat silu(vfloat x) {
    return x / (1 + vec_exp2(vec_min(vec_splat(127), x * -LOG2_E)));
}

VECTOR_FN void write_row(const struct product *product, int first_row, int n_rows,
                         const float *restrict sums, float *restrict output) {
    for (int i = 0; i < n_rows; i++) {
        float sum = product->bias ? sums[i] + product->bias[first_row + i] : sums[i];
        output[i] = product->accumulate ? output[i] + sum : sum;
    }
}

void ISA_NAME(multiply)(const struct product *product, int tile) {
    const struct matrix *main = product->main.matrix, *gate = product->gate.matrix;
    int n_bands = (product->n_tokens - 1) / TILE_TOKENS + 1;
    int first_row = tile * TILE_ROWS, n_rows = smaller(TILE_ROWS, main->rows - first_row);
    struct pass main_pass = first_pass(&product->main, tile, n_bands);
    struct pass gate_pass = gate ? first_pass(&product->gate, tile, n_bands) : main_pass;
    float *output = product->output + first_row;
    for (int first = 0; first < product->n_tokens; first += TILE_TOKENS) {
        int n_tokens = smaller(TILE_TOKENS, product->n_tokens - first);
        for (int t = 0; t < n_tokens; t++) {
            EACH_VECTOR (v) {
                __builtin_prefetch(output + (size_t)t * product->output_stride + v * LANES, 1);
            }
        }
        tile_sums sums, gates;
        run_band(main, &main_pass, n_tokens, n_bands, sums);
        if (gate) {
            run_band(gate, &gate_pass, n_tokens, n_bands, gates);
        }
        for (int t = 0; t < n_tokens; t++, output += product->output_stride) {
            float row[TILE_ROWS];
            EACH_VECTOR (v) {
                vec_store(row + v * LANES, gate ? silu(gates[t][v]) * sums[t][v] : sums[t][v]);
            }
            if (n_rows == TILE_ROWS) {
                write_row(product, first_row, TILE_ROWS, row, output);
            } else {
                write_row(product, first_row, n_rows, row, output);
            }
        }
    }
}
