/* The line between the host code, which is C, and the kernels. A launcher picks the variant and the
 * grid, and queues the work on the stream. Every pointer in a job is to device memory.
 *
 * Whatever differs between two decode steps of one size is read from the step's tables, so a graph
 * of these launches can be replayed. Such a step may end in rows that are only padding: they hold
 * anything, and reach neither the cache nor another row. */
#ifndef SLUICE_KERNELS_CUDA_LAUNCHERS_H
#define SLUICE_KERNELS_CUDA_LAUNCHERS_H

#include <cuda_runtime_api.h>

#include "kernels/cuda/tiles.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/backend.h"

enum {
    MAX_GRID_SIDE = 65535,       /* of a grid's y and z */
    MAX_ATTENTION_HEADS = 4096,  /* keeps struct divider exact */
    PADDING_POSITION = -1,       /* in a step_row */
    PROMPT_TILE_ROWS = 64,       /* the most rows of an attention_tile */
    MAX_TILE_SPLITS = 128,       /* as many as the threads that merge them */
    STAGED_BAND_ROWS = 64,       /* the most rows that one block of a tile matmul takes */
    SAMPLING_CHUNK_TOKENS = 256, /* of the vocabulary, for each chunk_summary */
    SEAT_UPDATE_ENTRIES = 480,   /* what fits in a kernel's parameters */
};

enum generation {
    GENERATION_TURING, /* sm_75 */
    GENERATION_AMPERE, /* sm_80 and later: asynchronous copies, and mma twice as deep */
};

struct launch_target {
    cudaStream_t stream;
    enum generation generation;
    int n_multiprocessors;
};

/* Fails if this build has no code that the current device can run. */
cudaError_t kernels_find_generation(enum generation *generation);

/* The tables of a step. */

struct step_row {
    int32_t token; /* or TOKEN_FROM_SEAT */
    int32_t seat;
    int32_t position;
    int32_t page_table; /* where its sequence's table starts in cache_view.pages */
};

/* Consecutive rows of one span. Padding has none. Its keys are split among n_splits tasks. */
struct attention_tile {
    int32_t first_row, n_rows;
    int32_t first_position;
    int32_t page_table;
    int32_t first_task, n_splits;
};

/* The tiles that share one launch of attention. Those that are split come first. */
struct tile_run {
    int n_tiles;
    int max_rows;   /* in a tile; 1 selects the decode kernel */
    int max_splits; /* of the split tiles together */
};

/* Enough for any lengths. The spare ones name the last tile, and so lie past its splits. */
PORTABLE_FN int tile_run_tasks(const struct tile_run *run) {
    return run->n_tiles + run->max_splits;
}

struct device_seat {
    struct sampling sampling;
    int32_t last_token;
    int32_t n_biases;
    struct logit_bias biases[MAX_LOGIT_BIASES]; /* by rising token */
};

/* rows.cu */

struct embed_job {
    struct device_matrix table;
    const struct step_row *rows; /* [n_rows] */
    const struct device_seat *seats;
    float *output; /* [n_rows][table.columns] */
    int n_rows;
};

struct gather_job {
    const float *input;     /* [][width] */
    const int32_t *sources; /* [n_rows] */
    float *output;          /* [n_rows][width] */
    int n_rows, width;
};

struct device_norm {
    const float *weight; /* NULL for no norm */
    float epsilon;
};

/* A matmul's input: normed, padded to whole tiles, in their column order, and with each row divided
 * by what brings its largest value near the top of f16's range. Outliers then cannot overflow. */
struct staged_rows {
    uint16_t *halves; /* in runs of RUN_PIECES */
    float *floats;    /* the same before rounding, or NULL */
    float *scales;    /* [n_rows], by which products are to be multiplied */
    /* In pieces: to the next band of STAGED_BAND_ROWS, the next row in it, and a row's next run. */
    int band_step, row_step, run_step;
    int n_rows;
};

/* Where a row starts, in pieces. */
PORTABLE_FN ptrdiff_t staged_row_start(const struct staged_rows *staged, int row) {
    return (ptrdiff_t)(row / STAGED_BAND_ROWS) * staged->band_step +
           row % STAGED_BAND_ROWS * staged->row_step;
}

struct stage_job {
    const float *input; /* [n_rows][width] */
    int width;
    struct device_norm norm;
    struct staged_rows staged;
};

cudaError_t launch_embed(const struct launch_target *target, const struct embed_job *job);
cudaError_t launch_gather(const struct launch_target *target, const struct gather_job *job);
cudaError_t launch_stage(const struct launch_target *target, const struct stage_job *job);

/* matmul.cu */

enum matmul_ending {
    ENDING_STORE,
    ENDING_ACCUMULATE,
    ENDING_GATE, /* silu(first part) * second part */
};

struct matmul_job {
    struct device_part {
        struct device_matrix matrix;
        const float *bias; /* [matrix.rows] or NULL */
        float *output;     /* its first column in [n_rows][output_width] */
    } parts[MATMUL_MAX_PARTS];
    int n_parts;
    int output_width;
    enum matmul_ending ending;
    struct staged_rows input;
};

/* The whole op, for parts of any layouts but F32. It wants the input as whole bands, each
 * [run][STAGED_BAND_ROWS][RUN_PIECES], so that a warp loads a run of eight rows in one sweep. */
cudaError_t launch_tile_matmul(const struct launch_target *target, const struct matmul_job *job);

/* The two ends of a product that cuBLAS makes, a slab of strips at a time. */

struct dequantize_job {
    struct device_matrix matrix;
    int first_strip, n_strips;
    uint16_t *halves; /* [n_strips * TILE_ROWS][matrix.n_tiles * TILE_COLUMNS] */
};

struct finish_job {
    struct matmul_job matmul;
    int part;
    int first_strip, n_strips;
    const float *products[2]; /* [n_rows][n_strips * TILE_ROWS]; the second for ENDING_GATE */
};

cudaError_t launch_dequantize(const struct launch_target *target, const struct dequantize_job *job);
cudaError_t launch_finish(const struct launch_target *target, const struct finish_job *job);

/* rope.cu and attention.cu */

/* One layer of a cache group. */
struct cache_view {
    uint16_t *halves;     /* [page][n_kv_heads][keys, values][PAGE_TOKENS][head_size] */
    const int32_t *pages; /* [page_table + position / PAGE_TOKENS * n_groups] */
    int n_groups;
    int n_kv_heads, head_size;
};

struct rope_job {
    const float *input; /* [n_rows][n_heads + 2 * n_kv_heads][head_size] */
    float *queries;     /* [n_rows][n_heads][head_size] */
    const struct step_row *rows;
    int n_rows, n_heads;
    struct cache_view cache;
    struct device_norm query_norm, key_norm;
    const float *frequencies; /* [head_size / 2] */
    enum rope_pairing pairing;
};

/* A softmax over some of the keys, in base 2: the largest score, and the sum of 2^(score - best).
 */
struct softmax_state {
    float best, mass;
};

/* Room for the partial results of a context that is split among blocks. */
struct attention_scratch {
    struct softmax_state *states; /* [n_queries] */
    float *values;                /* [n_queries][head_size] */
    int n_queries;
    int n_kv_heads, group; /* the most in any op; a group is the query heads of one cached head */
};

struct attention_job {
    const float *queries; /* [][n_heads][head_size] */
    float *output;        /* the same */
    struct tile_run run;
    const struct attention_tile *tiles; /* [run.n_tiles] */
    const int32_t *tasks;               /* [tile_run_tasks()]: the tile of each */
    int n_heads;
    float scale;
    struct cache_view cache;
    struct attention_scratch scratch;
};

cudaError_t launch_rope_store(const struct launch_target *target, const struct rope_job *job);
cudaError_t launch_attention(const struct launch_target *target, const struct attention_job *job);

/* The n_queries of a scratch with which splitting can fill the device. */
int attention_scratch_queries(const struct launch_target *target);

/* How many splits the scratch holds, of tiles with up to `tile_rows` rows. */
int attention_max_splits(const struct attention_scratch *scratch, int tile_rows);

/* sampling.cu and seats.cu */

struct chunk_summary {
    float best_logit; /* +infinity if there is one, or a NaN */
    float logit_mass; /* the sum of exp(logit - best_logit); only with `logprobs` */
    float best_score;
    float score_mass; /* this and `drawn` only where no filter but top_p is on */
    int32_t drawn;    /* the token that would win if the chunk were the whole vocabulary */
};

struct sample_job {
    const float *logits;         /* [n_outputs][vocabulary] */
    const int32_t *sources;      /* [n_outputs], indices into rows */
    const struct step_row *rows; /* for the seat and the position */
    struct device_seat *seats;
    uint16_t *histories;          /* [seat][vocabulary], kept only for seats with penalties */
    struct chunk_summary *chunks; /* [n_outputs][n_chunks] */
    struct sampled *results;      /* [n_outputs] */
    int n_outputs, vocabulary, n_chunks;
};

/* Seats are set up through kernel parameters, which a launch copies at once. So there is no buffer
 * to keep, and no wait for the steps in flight. */
struct seat_job {
    struct device_seat *seat;
    struct sampling sampling;
    int first_bias, n_biases; /* the seat's list ends with these */
    struct logit_bias biases[SEAT_UPDATE_ENTRIES];
};

struct history_job {
    uint16_t *history; /* [vocabulary] */
    int n_entries;
    struct history_entry {
        int32_t token;
        uint16_t history;
    } entries[SEAT_UPDATE_ENTRIES];
};

cudaError_t launch_sample(const struct launch_target *target, const struct sample_job *job);
cudaError_t launch_set_seat(const struct launch_target *target, const struct seat_job *job);
cudaError_t launch_set_history(const struct launch_target *target, const struct history_job *job);

#ifdef __cplusplus
}
#endif

#endif
