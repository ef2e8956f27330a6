/* Rotary embedding, the cache and attention over it.
 *
 * Keys have positions across lanes and values have elements across lanes, so both products are the
 * same loop and neither needs a horizontal sum. */
#include "kernels/cpu/simd/kernels.h"

static const float F16_MAX = 65504;

VECTOR_FN void rotate_pairs(const float *restrict head, const struct turn *turn, int n_pairs,
                            int stride, int gap, float *restrict output) {
    for (int i = 0; i < n_pairs; i++) {
        float first = head[i * stride], second = head[i * stride + gap];
        output[i * stride] = first * turn->cosines[i] - second * turn->sines[i];
        output[i * stride + gap] = first * turn->sines[i] + second * turn->cosines[i];
    }
}

void ISA_NAME(rotate)(const float *head, const struct turn *turn, enum rope_pairing pairing,
                      int head_size, float *output) {
    if (pairing == ROPE_HALVES) {
        rotate_pairs(head, turn, head_size / 2, 1, head_size / 2, output);
    } else {
        rotate_pairs(head, turn, head_size / 2, 2, 1, output);
    }
}

static void narrow_head(const float *floats, int head_size, uint16_t *halves) {
    for (int i = 0; i < head_size; i += LANES) {
        vfloat below = vec_min(vec_splat(F16_MAX), vec_load(floats + i));
        vec_store_f16(halves + i, vec_max(vec_splat(-F16_MAX), below));
    }
}

void ISA_NAME(store)(uint16_t *sheets, int head_size, int slot, const float *key,
                     const float *value) {
    uint16_t halves[MAX_HEAD_SIZE];
    narrow_head(value, head_size, halves);
    memcpy(sheets + (PAGE_TOKENS + slot) * head_size, halves, (size_t)head_size * sizeof *halves);
    narrow_head(key, head_size, halves);
    for (int i = 0; i < head_size; i++) {
        sheets[i * PAGE_TOKENS + slot] = halves[i];
    }
}

/* The keys or the values of one page. */
struct sheet {
    const uint16_t *halves; /* [depth][width] */
    int depth, width;
    const uint16_t *ahead; /* a later sheet, to be fetched meanwhile */
};

/* Sheets lie apart, so the processor cannot guess the next. Fetching about 8 kB ahead hides the
 * latency, and touching a sheet earlier still has its address translated in time. */
VECTOR_FN struct sheet start_sheet(const struct segment *segment, int index, int depth, int width) {
    const uint16_t *const *sheets = segment->sheets + index;
    __builtin_prefetch(sheets[SHEETS_AHEAD]);
    __builtin_prefetch(sheets[SHEETS_AHEAD] + PAGE_TOKENS / 2 * segment->head_size);
    return (struct sheet){sheets[0], depth, width, sheets[segment->head_size < 128 ? 2 : 1]};
}

/* output[q][0 .. width) (+)= factors[q][0 .. depth) * sheet, in whole tiles. */
VECTOR_FN void multiply_sheet(struct sheet sheet, int n_queries, const float *factors,
                              int factor_stride, bool accumulate, float *output,
                              int output_stride) {
    for (int first = 0; first < sheet.width; first += TILE_ROWS) {
        vfloat sums[TILE_TOKENS][TILE_VECTORS];
        EACH_TOKEN (q, n_queries) {
            EACH_VECTOR (v) {
                const float *before = output + q * output_stride + first + v * LANES;
                sums[q][v] = accumulate ? vec_load(before) : vec_splat(0);
            }
        }
        const uint16_t *halves = sheet.halves + first;
        for (int i = 0; i < sheet.depth; i++, halves += sheet.width, sheet.ahead += TILE_ROWS) {
            __builtin_prefetch(sheet.ahead);
            vfloat weights[TILE_VECTORS];
            EACH_VECTOR (v) {
                weights[v] = vec_load_f16(halves + v * LANES);
            }
            add_outer_product(sums, weights, factors + i, factor_stride, n_queries);
        }
        EACH_TOKEN (q, n_queries) {
            EACH_VECTOR (v) {
                vec_store(output + q * output_stride + first + v * LANES, sums[q][v]);
            }
        }
    }
}

/* Turns the scores that each query sees into softmax weights, and the rest into zeros. */
VECTOR_FN void weigh(int n_queries, float scores[][SEGMENT_TOKENS], const int *positions, int start,
                     int n_scores, struct partial *partials) {
    vfloat greatest[TILE_TOKENS], sums[TILE_TOKENS];
    EACH_TOKEN (q, n_queries) {
        int last_seen = positions[q] - start;
        for (int i = last_seen < 0 ? 0 : last_seen / LANES * LANES; i < n_scores; i += LANES) {
            vint unseen = (vint)vec_lane_numbers() > last_seen - i;
            vec_store(scores[q] + i, (vfloat)vec_choose(unseen, (vword)vec_splat(-INFINITY),
                                                        vec_load_words(scores[q] + i)));
        }
        greatest[q] = vec_splat(-INFINITY);
    }
    for (int i = 0; i < n_scores; i += LANES) {
        EACH_TOKEN (q, n_queries) {
            greatest[q] = vec_max(greatest[q], vec_load(scores[q] + i));
        }
    }
    EACH_TOKEN (q, n_queries) {
        partials[q].greatest = vec_greatest(greatest[q]);
        greatest[q] = vec_splat(partials[q].greatest);
        sums[q] = vec_splat(0);
    }
    for (int i = 0; i < n_scores; i += LANES) {
        EACH_TOKEN (q, n_queries) {
            vfloat weights = vec_exp2(vec_load(scores[q] + i) - greatest[q]);
            vec_store(scores[q] + i, weights);
            sums[q] += weights;
        }
    }
    EACH_TOKEN (q, n_queries) {
        partials[q].sum = vec_sum(sums[q]);
    }
}

/* A query weighs the later positions of its band by zero, which leaves its sums as they are.
 * Values past the band's last position are never read, since they may be NaN. */
VECTOR_FN void attend_band(int n_queries, const struct segment *segment,
                           const struct queries *queries, int first, struct partial *partials) {
    alignas(CACHE_LINE_BYTES) float scores[TILE_TOKENS][SEGMENT_TOKENS];
    int start = segment->first_position, head_size = segment->head_size;
    int n_scores = smaller(queries->positions[first + n_queries - 1] + 1 - start, SEGMENT_TOKENS);
    for (int at = 0; at < n_scores; at += PAGE_TOKENS) {
        struct sheet keys = start_sheet(segment, at / PAGE_TOKENS, head_size, PAGE_TOKENS);
        multiply_sheet(keys, n_queries, queries->values[first], MAX_HEAD_SIZE, false,
                       &scores[0][at], SEGMENT_TOKENS);
    }
    weigh(n_queries, scores, queries->positions + first, start, n_scores, partials);
    for (int at = 0; at < n_scores; at += PAGE_TOKENS) {
        struct sheet values = start_sheet(segment, segment->n_pages + at / PAGE_TOKENS,
                                          smaller(PAGE_TOKENS, n_scores - at), head_size);
        multiply_sheet(values, n_queries, &scores[0][at], SEGMENT_TOKENS, at > 0, (float *)partials,
                       sizeof *partials / sizeof(float));
    }
}

void ISA_NAME(attend)(const struct segment *segment, const struct queries *queries,
                      struct partial *partials) {
    for (int first = 0; first < queries->count; first += TILE_TOKENS) {
        int n_queries = smaller(TILE_TOKENS, queries->count - first);
        if (queries->positions[first + n_queries - 1] >= segment->first_position) {
            CALL_WITH_COUNT(attend_band, n_queries, segment, queries, first, partials + first);
        }
    }
}

void ISA_NAME(merge)(struct partial *total, const struct partial *next, int head_size) {
    float rise = next->greatest - total->greatest;
    float shrink = vec_exp2(vec_splat(-fabsf(rise)))[0];
    float total_factor = rise > 0 ? shrink : 1, next_factor = rise > 0 ? 1 : shrink;
    for (int i = 0; i < head_size; i += LANES) {
        vfloat kept = vec_load(total->values + i) * total_factor;
        vec_store(total->values + i,
                  vec_fma(vec_load(next->values + i), vec_splat(next_factor), kept));
    }
    total->sum = total->sum * total_factor + next->sum * next_factor;
    total->greatest = rise > 0 ? next->greatest : total->greatest;
}
