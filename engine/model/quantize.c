/* Each group's scale and offset come from a small search: round the weights at several stretches
 * of the range, fit a line through each result by weighted least squares, and keep the best.
 *
 * LANES groups are searched side by side, one in each lane, so that every inner loop is a plain
 * vector operation with no sum across lanes. */
#include "engine/model/quantize.h"

#include <assert.h>
#include <math.h>

#include "kernels/formats/floats.h"

enum sensitivity quantize_layer_sensitivity(int layer, int n_layers) {
    /* As in Q4_K_M files: the first and last eighth of the layers, and every third one between. */
    int edge = n_layers / 8;
    bool high = layer < edge || layer >= 7 * n_layers / 8 || (layer - edge) % 3 == 2;
    return high ? SENSITIVITY_HIGH : SENSITIVITY_NORMAL;
}

enum format quantize_choose(enum quantize quantize, enum sensitivity sensitivity,
                            enum format stored, int columns) {
    /* A first choice, then one with smaller blocks and no fewer bits. */
    static const enum format mixes[][2][2] = {
        [QUANTIZE_Q8_0] = {{FORMAT_Q8_0, FORMAT_Q8_0}, {FORMAT_Q8_0, FORMAT_Q8_0}},
        [QUANTIZE_Q4_K_M] = {[SENSITIVITY_NORMAL] = {FORMAT_Q4_K, FORMAT_Q5_0},
                             [SENSITIVITY_HIGH] = {FORMAT_Q6_K, FORMAT_Q8_0}},
    };
    for (int i = 0; quantize != QUANTIZE_NONE && i < 2; i++) {
        enum format format = mixes[quantize][sensitivity][i];
        if (columns % format_info(format)->block_weights == 0) {
            return format;
        }
    }
    return stored;
}

enum {
    LANES = BLOCK_MAX_GROUPS,
    MAX_GROUP_WEIGHTS = 32,
    RUN = 16, /* divides every group: loops of a fixed length vectorise and unroll */
};

/* The same arithmetic, in wider registers where the processor has them. */
#ifdef __x86_64__
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

/* Becomes part of each such copy. */
#define INLINE static inline __attribute__((always_inline))

/* The stretches to try, as the levels by which the range overshoots the last one. */
static const float EXTRA_LEVELS[] = {-0.8F, -0.4F, 0, 0.4F, 0.8F};

/* Added to divisors, so that an all-zero group needs no branch. */
static const float TINY = 1e-20F;

/* Weight x stands as scale * level - offset, with level a whole number from `low` to `high`. */
struct tile {
    _Alignas(64) float weights[MAX_GROUP_WEIGHTS][LANES];
    float importance[MAX_GROUP_WEIGHTS][LANES];
    float scales[LANES], offsets[LANES];
    float least[LANES], most[LANES]; /* of the weights and zero */
    float squares[LANES];
    float low, high;
    int group_weights;
};

INLINE float smaller(float a, float b) {
    return a < b ? a : b;
}

INLINE float larger(float a, float b) {
    return a > b ? a : b;
}

/* Beside 1.5 * 2^23 a float has no fraction left, so adding it rounds. */
INLINE float round_within(float x, float low, float high) {
    return larger(smaller((x + 0x1.8p23F) - 0x1.8p23F, high), low);
}

INLINE float reciprocal(float x) {
    return x / (x * x + TINY * 1e-10F);
}

/* Returns false unless every weight is finite. */
INLINE bool tile_load(struct tile *tile, const float *weights, int n_groups) {
    int n = tile->group_weights;
    if (n_groups < LANES) {
        memset(tile->weights, 0, sizeof tile->weights);
    }
    for (int g = 0; g < n_groups; g++) {
        for (int first = 0; first < n; first += RUN) {
#pragma GCC unroll RUN
            for (int i = 0; i < RUN; i++) {
                tile->weights[first + i][g] = weights[g * n + first + i];
            }
        }
    }
    float least[LANES] = {0}, most[LANES] = {0}, squares[LANES] = {0};
    for (int i = 0; i < n; i++) {
        for (int lane = 0; lane < LANES; lane++) {
            float x = tile->weights[i][lane];
            least[lane] = smaller(x, least[lane]);
            most[lane] = larger(x, most[lane]);
            squares[lane] += x * x;
        }
    }
    memcpy(tile->least, least, sizeof least);
    memcpy(tile->most, most, sizeof most);
    memcpy(tile->squares, squares, sizeof squares);
    float total = 0;
    for (int lane = 0; lane < LANES; lane++) {
        total += squares[lane];
    }
    return isfinite(total);
}

/* With an offset the levels span the group's range. Without, the lowest level, which lies furthest
 * from zero, goes to the weight that does. */
INLINE void tile_fit_extremes(struct tile *tile, bool has_offsets) {
    for (int lane = 0; lane < LANES; lane++) {
        float least = tile->least[lane], most = tile->most[lane];
        float range = has_offsets ? most - least : most > -least ? -most : -least;
        tile->offsets[lane] = has_offsets ? -least : 0;
        tile->scales[lane] = range / larger(tile->high, -tile->low);
    }
}

/* Weighted sums over a group, of its weights x and their levels q. */
struct sums {
    float one[LANES], x[LANES], q[LANES], qq[LANES], qx[LANES];
};

INLINE void sum_levels(const struct tile *tile, const float *steps, const float *offsets,
                       struct sums *sums) {
    float q[LANES] = {0}, qq[LANES] = {0}, qx[LANES] = {0};
    for (int first = 0; first < tile->group_weights; first += RUN) {
        for (int lane = 0; lane < LANES; lane++) {
#pragma GCC unroll RUN
            for (int i = 0; i < RUN; i++) {
                float x = tile->weights[first + i][lane];
                float level =
                    round_within((x + offsets[lane]) * steps[lane], tile->low, tile->high);
                float weighted = tile->importance[first + i][lane] * level;
                q[lane] += weighted;
                qq[lane] += weighted * level;
                qx[lane] += weighted * x;
            }
        }
    }
    memcpy(sums->q, q, sizeof q);
    memcpy(sums->qq, qq, sizeof qq);
    memcpy(sums->qx, qx, sizeof qx);
}

/* Takes the least-squares line through the levels in each lane where it beats the best so far. */
INLINE void keep_better_fits(struct tile *restrict tile, const struct sums *restrict sums,
                             float has_offsets, float *restrict best_gains) {
    for (int lane = 0; lane < LANES; lane++) {
        float spread = sums->one[lane] * sums->qq[lane] - sums->q[lane] * sums->q[lane];
        float offset =
            (sums->q[lane] * sums->qx[lane] - sums->qq[lane] * sums->x[lane]) / larger(spread, 1);
        offset = larger(offset, 0) * has_offsets;
        float scale = (sums->qx[lane] + offset * sums->q[lane]) / (sums->qq[lane] + TINY);
        /* How far the fit lowers the squared error, from that of leaving the group at zero. */
        float gain = scale * scale * sums->qq[lane] -
                     offset * (2 * sums->x[lane] + offset * sums->one[lane]);
        bool better = gain > best_gains[lane];
        best_gains[lane] = better ? gain : best_gains[lane];
        tile->scales[lane] = better ? scale : tile->scales[lane];
        tile->offsets[lane] = better ? offset : tile->offsets[lane];
    }
}

/* Improves on tile_fit_extremes(). */
INLINE void tile_search(struct tile *tile, bool has_offsets) {
    float per_square[LANES], first_steps[LANES], first_offsets[LANES], gains[LANES] = {0};
    for (int lane = 0; lane < LANES; lane++) {
        per_square[lane] = (float)tile->group_weights / (tile->squares[lane] + TINY);
        first_steps[lane] = reciprocal(tile->scales[lane]);
        first_offsets[lane] = tile->offsets[lane];
    }
    /* Models depend most on their largest weights, so an error there counts for more. */
    struct sums sums = {0};
    for (int i = 0; i < tile->group_weights; i++) {
        for (int lane = 0; lane < LANES; lane++) {
            float x = tile->weights[i][lane], importance = 1 + x * x * per_square[lane];
            tile->importance[i][lane] = importance;
            sums.one[lane] += importance;
            sums.x[lane] += importance * x;
        }
    }
    for (size_t try = 0; try < sizeof EXTRA_LEVELS / sizeof *EXTRA_LEVELS; try++) {
        float stretch = 1 + EXTRA_LEVELS[try] / larger(tile->high, -tile->low), steps[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            steps[lane] = first_steps[lane] * stretch;
        }
        sum_levels(tile, steps, first_offsets, &sums);
        keep_better_fits(tile, &sums, has_offsets, gains);
    }
}

/* Rounds values to whole multiples of an f16 unit, chosen so that the one furthest from zero
 * becomes `furthest` units. Returns the unit. */
INLINE uint16_t share_unit(float *values, int count, int furthest, int low, int high,
                           int *multiples) {
    float extreme = 0;
    for (int g = 0; g < count; g++) {
        extreme = fabsf(values[g]) > fabsf(extreme) ? values[g] : extreme;
    }
    uint16_t half = f16_from_float(extreme / (float)furthest);
    float unit = f16_to_float(half), per_unit = reciprocal(unit);
    for (int g = 0; g < count; g++) {
        multiples[g] = (int)round_within(values[g] * per_unit, (float)low, (float)high);
        values[g] = unit * (float)multiples[g];
    }
    return half;
}

/* Rounds the scales and offsets of one block to what its format can hold. */
INLINE bool store_scales(const struct format_info *info, int n_groups, float *scales,
                         float *offsets, struct block *block) {
    if (n_groups == 1) {
        block->scale = f16_from_float(scales[0]);
        scales[0] = f16_to_float(block->scale);
        return isfinite(scales[0]);
    }
    int low = info->group_scale_min, high = info->group_scale_max, multiples[BLOCK_MAX_GROUPS];
    block->scale = share_unit(scales, n_groups, -low > high ? low : high, low, high, multiples);
    for (int g = 0; g < n_groups; g++) {
        block->group_scales[g] = (int8_t)multiples[g];
    }
    block->offset_scale = share_unit(offsets, n_groups, high, 0, high, multiples);
    for (int g = 0; g < n_groups; g++) {
        block->group_offsets[g] = (uint8_t)multiples[g];
    }
    return isfinite(f16_to_float(block->scale) + f16_to_float(block->offset_scale));
}

INLINE void round_group(const struct tile *restrict tile, int group, const float *restrict weights,
                        int code_zero, uint8_t *restrict codes) {
    float step = reciprocal(tile->scales[group]), offset = tile->offsets[group];
    for (int first = 0; first < tile->group_weights; first += RUN) {
        /* Two loops, or the width of a byte would decide that of the float vectors. */
        int32_t wide[RUN];
        for (int i = 0; i < RUN; i++) {
            float x = weights[first + i];
            wide[i] = (int32_t)round_within((x + offset) * step, tile->low, tile->high);
        }
        for (int i = 0; i < RUN; i++) {
            codes[first + i] = (uint8_t)(wide[i] + code_zero);
        }
    }
}

WIDEST_VECTORS
static bool encode_tile(const struct format_info *info, const float *weights, int n_blocks,
                        uint8_t *bytes) {
    struct tile tile;
    tile.group_weights = info->group_weights;
    /* Other writers never use level -128, so readers may rely on negating a level. */
    tile.low = larger((float)-info->code_zero, -127);
    tile.high = (float)((1 << info->code_bits) - 1 - info->code_zero);
    int n_groups = info->block_weights / info->group_weights;
    if (!tile_load(&tile, weights, n_blocks * n_groups)) {
        return false;
    }
    tile_fit_extremes(&tile, info->has_offsets);
    /* At eight bits, rounding is already too fine for a search to pay. */
    if (info->code_bits < 8) {
        tile_search(&tile, info->has_offsets);
    }
    for (int b = 0; b < n_blocks; b++) {
        struct block block;
        int first = b * n_groups;
        if (!store_scales(info, n_groups, tile.scales + first, tile.offsets + first, &block)) {
            return false;
        }
        for (int g = 0; g < n_groups; g++) {
            round_group(&tile, first + g, weights + (first + g) * info->group_weights,
                        info->code_zero, block.codes + g * info->group_weights);
        }
        info->pack(&block, bytes + b * info->block_bytes);
    }
    return true;
}

bool quantize_encode(enum format format, const float *weights, size_t n_weights, void *bytes) {
    const struct format_info *info = format_info(format);
    assert(info->group_weights <= MAX_GROUP_WEIGHTS && info->group_weights % LANES == 0);
    size_t tile_weights = (size_t)LANES * (size_t)info->group_weights;
    for (size_t done = 0; done < n_weights; done += tile_weights) {
        size_t count = n_weights - done < tile_weights ? n_weights - done : tile_weights;
        if (!encode_tile(info, weights + done, (int)count / info->block_weights,
                         (uint8_t *)bytes + format_bytes(format, done))) {
            return false;
        }
    }
    return true;
}
