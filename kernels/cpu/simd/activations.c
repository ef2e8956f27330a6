/* What happens to one token's row before a product: the norm, and rounding to 8 bits. */
#include "kernels/cpu/simd/kernels.h"

void ISA_NAME(normalize)(const float *input, const float *weight, float epsilon, int count,
                         float *output) {
    vfloat squares[TILE_VECTORS] = {{0}};
    int i = 0;
    for (; i + TILE_ROWS <= count; i += TILE_ROWS) {
        EACH_VECTOR (v) {
            vfloat x = vec_load(input + i + v * LANES);
            squares[v] = vec_fma(x, x, squares[v]);
        }
    }
    float sum = vec_sum(squares[0] + squares[1]);
    for (; i < count; i++) {
        sum += input[i] * input[i];
    }
    float scale = 1 / sqrtf(sum / (float)count + epsilon);
    for (i = 0; i < count; i++) {
        output[i] = input[i] * scale * weight[i];
    }
}

void ISA_NAME(scale)(const float *input, float factor, int count, float *output) {
    for (int i = 0; i < count; i++) {
        output[i] = input[i] * factor;
    }
}

/* Compared as bits, so that a NaN is the greatest and reaches the output through the scale. */
VECTOR_FN float greatest_magnitude(const float *values, int count) {
    vword greatest = {0};
    UNROLLED
    for (int i = 0; i < count; i += LANES) {
        greatest = vec_max_words(greatest, vec_load_words(values + i) & 0x7FFFFFFFU);
    }
    return float_from_bits(vec_greatest_word(greatest));
}

/* A group's product starts from a sum that takes the zero of its codes away. In a narrow sum, each
 * half has two columns of every quad. */
VECTOR_FN uint32_t starting_sum(vword terms) {
    if (!NARROW_SUMS) {
        return vec_sum_words(terms);
    }
    vword upper = (vword)((vec_lane_numbers() & 2) != 0);
    return (vec_sum_words(terms & ~upper) & 0xFFFFU) | vec_sum_words(terms & upper) << 16;
}

VECTOR_FN void quantize_block(struct layout layout, int code_zero, const float *values,
                              uint8_t *block) {
    float magnitude = greatest_magnitude(values, layout.block_columns);
    float scale = magnitude / 127;
    vfloat inverse = vec_splat(magnitude > 1e-30F ? 127 / magnitude : 0);
    memcpy(block + layout.block_columns, &scale, sizeof scale);
    uint8_t *sums = block + layout.block_columns + sizeof scale;
    for (int g = 0; g < layout_groups(layout); g++) {
        vword total = {0};
        UNROLLED
        for (int i = 0; i < layout.group_columns; i += LANES) {
            int column = g * layout.group_columns + i;
            vfloat rounded = vec_fma(vec_load(values + column), inverse, vec_splat(ROUNDER));
            vword codes = (vword)rounded - float_to_bits(ROUNDER);
            vec_store_i8(block + column, codes);
            total += codes;
        }
        if (layout.has_offsets) {
            /* In the order in which masks take the offsets out of a word: 0, 2, 1, 3. */
            uint16_t sum = (uint16_t)vec_sum_words(total);
            memcpy(sums + 2 * (g / 4 * 4 + g % 2 * 2 + g / 2 % 2), &sum, sizeof sum);
        } else {
            uint32_t start = starting_sum(total * (uint32_t)-code_zero);
            memcpy(sums + 4 * g, &start, sizeof start);
        }
    }
}

VECTOR_FN void encode_row(enum layout_kind kind, const struct matrix *matrix, const float *row,
                          int slot, uint8_t *band) {
    const struct layout layout = layouts[kind];
    int bytes = layout_activation_bytes(layout);
    uint8_t *block = band + slot * bytes;
    for (int b = 0; b < matrix->n_blocks; b++) {
        if (layout_is_float(layout)) {
            memcpy(block, row, (size_t)bytes);
        } else {
            quantize_block(layout, matrix->code_zero, row, block);
        }
        row += layout.block_columns;
        block += TILE_TOKENS * bytes;
    }
}

void ISA_NAME(encode)(const struct matrix *matrix, const float *row, int token,
                      uint8_t *activations) {
    uint8_t *band = activations + (size_t)(token / TILE_TOKENS) * matrix->band_bytes;
    WITH_LAYOUT(matrix->kind, encode_row, matrix, row, token % TILE_TOKENS, band);
}
