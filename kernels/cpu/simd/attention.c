/* Rotary embedding, the cache and attention over it.
 *
 * Keys have positions across lanes and values have elements across lanes, so both products are the
 * same loop and neither needs a horizontal sum. */
#include "kernels/cpu/simd/kernels.h"

enum {
    SEGMENT_PAGES = SEGMENT_TOKENS / PAGE_TOKENS
};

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

VECTOR_FN uint16_t *find_keys(const struct cached_head *head, int page) {
    return head->first_page + (size_t)head->pages[page] * head->page_stride;
}

VECTOR_FN uint16_t *find_values(const struct cached_head *head, int page) {
    return find_keys(head, page) + PAGE_TOKENS * head->head_size;
}

static void narrow_head(const float *floats, int head_size, uint16_t *halves) {
    for (int i = 0; i < head_size; i += LANES) {
        vfloat below = vec_min(vec_splat(F16_MAX), vec_load(floats + i));
        vec_store_f16(halves + i, vec_max(vec_splat(-F16_MAX), below));
    }
}

void ISA_NAME(store)(const struct cached_head *head, int position, const float *key,
                     const float *value) {
    int page = position / PAGE_TOKENS, slot = position % PAGE_TOKENS, head_size = head->head_size;
    uint16_t halves[MAX_HEAD_SIZE];
    narrow_head(value, head_size, halves);
    memcpy(find_values(head, page) + slot * head_size, halves, (size_t)head_size * sizeof *halves);
    narrow_head(key, head_size, halves);
    uint16_t *keys = find_keys(head, page) + slot;
    for (int i = 0; i < head_size; i++) {
        keys[i * PAGE_TOKENS] = halves[i];
    }
}

/* The keys or the values of one page. */
struct sheet {
    const uint16_t *halves; /* [depth][width] */
    int depth, width;
    const uint16_t *ahead; /* the next sheet, to be fetched meanwhile */
};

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

/* Turns the first `n_seen` scores into softmax weights, and the rest into zeros. */
static void weigh(float *scores, int n_seen, int n_scores, struct partial *partial) {
    int n_padded = (n_scores + LANES - 1) / LANES * LANES;
    for (int i = n_seen; i < n_padded; i++) {
        scores[i] = -INFINITY;
    }
    vfloat greatest = vec_splat(-INFINITY), sum = {0};
    for (int i = 0; i < n_padded; i += LANES) {
        greatest = vec_max(greatest, vec_load(scores + i));
    }
    float shift = vec_greatest(greatest);
    for (int i = 0; i < n_padded; i += LANES) {
        vfloat weights = vec_exp(vec_load(scores + i) - shift);
        vec_store(scores + i, weights);
        sum += weights;
    }
    partial->greatest = shift;
    partial->sum = vec_sum(sum);
}

/* A query weighs the later positions of its band by zero, which leaves its sums as they are.
 * Values past the band's last position are never read, since they may be NaN. */
VECTOR_FN void attend_band(int n_queries, const struct cached_head *head,
                           const struct queries *queries, int first, int segment,
                           struct partial *partials) {
    alignas(CACHE_LINE_BYTES) float scores[TILE_TOKENS][SEGMENT_TOKENS];
    int start = segment * SEGMENT_TOKENS, first_page = segment * SEGMENT_PAGES;
    int n_left = queries->positions[first + n_queries - 1] + 1 - start;
    int n_scores = smaller(n_left, SEGMENT_TOKENS);
    int n_pages = (n_scores + PAGE_TOKENS - 1) / PAGE_TOKENS;
    for (int p = 0; p < n_pages; p++) {
        int page = first_page + p;
        struct sheet keys = {find_keys(head, page), head->head_size, PAGE_TOKENS,
                             p + 1 < n_pages ? find_keys(head, page + 1)
                                             : find_values(head, first_page)};
        multiply_sheet(keys, n_queries, queries->values[first], MAX_HEAD_SIZE, false,
                       &scores[0][p * PAGE_TOKENS], SEGMENT_TOKENS);
    }
    for (int q = 0; q < n_queries; q++) {
        int n_seen = queries->positions[first + q] + 1 - start;
        weigh(scores[q], n_seen > 0 ? n_seen : 0, n_scores, &partials[q]);
    }
    for (int p = 0; p < n_pages; p++) {
        int page = first_page + p;
        struct sheet values = {find_values(head, page),
                               smaller(PAGE_TOKENS, n_scores - p * PAGE_TOKENS), head->head_size,
                               p + 1 < n_pages ? find_values(head, page + 1)
                                               : find_keys(head, page + (n_left > n_scores))};
        multiply_sheet(values, n_queries, &scores[0][p * PAGE_TOKENS], SEGMENT_TOKENS, p > 0,
                       (float *)partials, sizeof *partials / sizeof(float));
    }
}

void ISA_NAME(attend)(const struct cached_head *head, const struct queries *queries, int segment,
                      struct partial *partials) {
    for (int first = 0; first < queries->count; first += TILE_TOKENS) {
        int n_queries = smaller(TILE_TOKENS, queries->count - first);
        if (queries->positions[first + n_queries - 1] >= segment * SEGMENT_TOKENS) {
            CALL_WITH_COUNT(attend_band, n_queries, head, queries, first, segment,
                            partials + first);
        }
    }
}

void ISA_NAME(merge)(struct partial *total, const struct partial *next, int head_size) {
    float rise = next->greatest - total->greatest;
    float shrink = vec_exp(vec_splat(-fabsf(rise)))[0];
    float total_factor = rise > 0 ? shrink : 1, next_factor = rise > 0 ? 1 : shrink;
    for (int i = 0; i < head_size; i += LANES) {
        vfloat kept = vec_load(total->values + i) * total_factor;
        vec_store(total->values + i,
                  vec_fma(vec_load(next->values + i), vec_splat(next_factor), kept));
    }
    total->sum = total->sum * total_factor + next->sum * next_factor;
    total->greatest = rise > 0 ? next->greatest : total->greatest;
}
