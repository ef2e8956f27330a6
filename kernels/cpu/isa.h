/* The kernels of one instruction set. Each runs on one thread and owns nothing.
 *
 * What a kernel computes for one token is the same to the bit whichever tokens come with it. */
#ifndef SLUICE_KERNELS_CPU_ISA_H
#define SLUICE_KERNELS_CPU_ISA_H

#include <stdalign.h>

#include "kernels/cpu/matrix.h"
#include "kernels/cpu/pool.h"
#include "kernels/sampling.h"

enum {
    MAX_LANES = 16,
    /* Attention is computed for each segment of the positions, and the results merged in order. */
    SEGMENT_TOKENS = 256,
    SEGMENT_PAGES = SEGMENT_TOKENS / PAGE_TOKENS,
    SHEETS_AHEAD = 4,
    MAX_QUERIES = 48, /* that go through a segment together */
};

static const float LOG2_E = 1.44269504F;

struct factor {
    const struct matrix *matrix;
    const uint8_t *activations; /* [bands][matrix->band_bytes], from encode */
};

/* output = main + bias, or output += that, or with a gate, output = silu(gate) * main. */
struct product {
    struct factor main, gate; /* gate.matrix may be NULL */
    const float *bias;        /* [rows], or NULL */
    bool accumulate;
    float *output; /* [n_tokens][output_stride] */
    size_t output_stride;
    int n_tokens;
};

/* How one position turns a head: pair i has element i of each. */
struct turn {
    float cosines[MAX_HEAD_SIZE / 2], sines[MAX_HEAD_SIZE / 2];
};

/* One head's part of a page is two sheets of f16: keys [head_size][PAGE_TOKENS], then values
 * [PAGE_TOKENS][head_size]. Kernels read up to a tile's width past them. */
struct segment {
    int head_size;
    int first_position, n_pages;
    /* In the order of reading: the keys of each page, the values of each, and then what the thread
     * is likely to read next. */
    const uint16_t *sheets[2 * SEGMENT_PAGES + SHEETS_AHEAD];
};

/* Queries of one sequence that share a cached head. */
struct queries {
    alignas(CACHE_LINE_BYTES) float values[MAX_QUERIES][MAX_HEAD_SIZE]; /* scaled, by LOG2_E too */
    int positions[MAX_QUERIES];                                         /* never falling */
    int count;
};

/* Attention of one query over some positions, before the division by `sum`. */
struct partial {
    alignas(CACHE_LINE_BYTES) float values[MAX_HEAD_SIZE];
    float greatest, sum; /* of the scores, and of 2^(score - greatest) */
};

/* A row of scores and its softmax weights, exp((score - best) / temperature). */
struct scores {
    const float *values; /* [count]: a multiple of MAX_LANES, padded with -infinity */
    int count;
    float best, temperature;
};

struct isa {
    const char *title;
    struct tiling tiling;

    /* `output` may be `input`. */
    void (*normalize)(const float *input, const float *weight, float epsilon, int count,
                      float *output);
    void (*scale)(const float *input, float factor, int count, float *output);
    /* Stores one token's row among the activations for any matrix of this format. */
    void (*encode)(const struct matrix *matrix, const float *row, int token, uint8_t *activations);
    void (*multiply)(const struct product *product, int tile);

    void (*rotate)(const float *head, const struct turn *turn, enum rope_pairing pairing,
                   int head_size, float *output);
    /* Both inputs are read up to the next multiple of MAX_LANES. */
    void (*store)(uint16_t *sheets, int head_size, int slot, const float *key, const float *value);
    /* A query that comes before the segment gets no meaningful partial. */
    void (*attend)(const struct segment *segment, const struct queries *queries,
                   struct partial *partials /* [queries->count] */);
    void (*merge)(struct partial *total, const struct partial *next, int head_size);

    /* The greatest value, or NaN if any is NaN. */
    float (*greatest)(const float *values, int count);
    /* The first index from `start` on whose value is at least `floor`, or else `count`. */
    int (*find)(const float *values, int count, int start, float floor);
    /* The total weight of the scores from `floor` up. */
    double (*mass)(const struct scores *scores, float floor);
    /* The winner of the Gumbel race among the scores from `floor` up; `favorite` is one of them. */
    int (*race)(const struct scores *scores, float floor, uint64_t key, int favorite);
};

/* `name` is NULL for the best that the processor has. */
const struct isa *isa_find(const char *name, struct error *error);

#endif
