/* The two matmul ops on the pool: a task for each band of activations, then for each tile. */
#include <assert.h>
#include <sys/param.h>

#include "kernels/cpu/cpu.h"

enum {
    /* Every tile reads all the activations of a panel, so they should stay in a core's cache. */
    PANEL_BYTES = 512 << 10,
    MIN_PANEL_BANDS = 8,
    N_REFINED_LOGITS = MAX_TOP_LOGPROBS + 4,
};

struct part {
    const struct matrix *matrix;
    int encoding; /* the first part of the same format, whose activations it shares */
    const float *bias;
    int first_column;
};

struct job {
    const struct cpu *cpu;
    const struct op *op;
    struct rms_norm norm;
    struct part parts[MATMUL_MAX_PARTS]; /* with a gate: up, then gate */
    int n_parts, n_tiles;
    int first_row, n_rows, n_bands, panel_bands;
};

static void add_part(struct job *job, int index, int weight, int bias) {
    const struct matrix *matrix = &job->cpu->weights[weight].matrix;
    struct part part = {.matrix = matrix, .encoding = index, .bias = cpu_vector(job->cpu, bias)};
    for (const struct part *earlier = job->parts; earlier < job->parts + index; earlier++) {
        if (earlier->matrix->kind == matrix->kind &&
            earlier->matrix->code_zero == matrix->code_zero) {
            part.encoding = earlier->encoding;
        }
        part.first_column += earlier->matrix->rows;
    }
    job->parts[index] = part;
    job->n_parts = index + 1;
}

static const float *normed_row(const struct job *job, int row, struct scratch *scratch) {
    const float *input = cpu_row(job->cpu, job->op->input, job->first_row + row);
    return cpu_normalize(job->cpu, job->norm, input, job->parts[0].matrix->columns, scratch->row);
}

static void encode_band(const struct job *job, int band, struct scratch *scratch,
                        uint8_t *const *activations) {
    const struct cpu *cpu = job->cpu;
    int band_tokens = cpu->isa->tiling.tile_tokens;
    for (int row = band * band_tokens; row < MIN((band + 1) * band_tokens, job->n_rows); row++) {
        const float *normed = normed_row(job, row, scratch);
        for (int i = 0; i < job->n_parts; i++) {
            if (job->parts[i].encoding == i) {
                cpu->isa->encode(job->parts[i].matrix, normed, row, activations[i]);
            }
        }
    }
}

static void encode_task(const void *context, int band, int thread) {
    const struct job *job = context;
    encode_band(job, band, &job->cpu->scratches[thread], job->cpu->activations);
}

/* A single band costs less to encode on every thread than to hand from one to the others. */
static uint8_t *const *find_activations(const struct job *job, int thread) {
    struct scratch *scratch = &job->cpu->scratches[thread];
    if (job->n_bands > 1) {
        return job->cpu->activations;
    }
    if (scratch->product_number != job->cpu->n_products) {
        scratch->product_number = job->cpu->n_products;
        encode_band(job, 0, scratch, scratch->activations);
    }
    return scratch->activations;
}

static struct factor factor_of(const struct part *part, uint8_t *const *activations, int band) {
    size_t skipped_bytes = (size_t)band * part->matrix->band_bytes;
    return (struct factor){part->matrix, activations[part->encoding] + skipped_bytes};
}

static void tile_task(const void *context, int task, int thread) {
    const struct job *job = context;
    const struct cpu *cpu = job->cpu;
    uint8_t *const *activations = find_activations(job, thread);
    int tile = task % job->n_tiles, band = task / job->n_tiles * job->panel_bands;
    const struct part *part = job->parts;
    for (; tile >= part->matrix->n_tiles; part++) {
        tile -= part->matrix->n_tiles;
    }
    int band_tokens = cpu->isa->tiling.tile_tokens, row = band * band_tokens;
    struct product product = {
        .main = factor_of(part, activations, band),
        .bias = part->bias,
        .output = cpu_row(cpu, job->op->output, row) + part->first_column,
        .output_stride = cpu->buffers[job->op->output].stride,
        .n_tokens = MIN(job->panel_bands * band_tokens, job->n_rows - row),
    };
    if (job->op->kind == OP_GATED_MATMUL) {
        product.gate = factor_of(part + 1, activations, band);
    } else {
        product.accumulate = job->op->matmul.accumulate;
    }
    cpu->isa->multiply(&product, tile);
}

/* Rounding the last activations causes about a tenth of the error in a quantised model's logits,
 * and few logits matter. So the tiles of the best are multiplied again, by what was rounded off. */
static void refine_task(const void *context, int row, int thread) {
    const struct job *job = context;
    const struct cpu *cpu = job->cpu;
    const struct isa *isa = cpu->isa;
    const struct matrix *matrix = job->parts[0].matrix;
    struct scratch *scratch = &cpu->scratches[thread];
    float *logits = cpu_row(cpu, job->op->output, row), *rest = scratch->row;
    struct draw draw = {isa, logits, matrix->rows, .scratch = scratch->row};
    float bar = draw_bar(&draw, N_REFINED_LOGITS);

    memmove(rest, normed_row(job, row, scratch), (size_t)matrix->columns * sizeof *rest);
    uint8_t *band = scratch->activations[0];
    isa->encode(matrix, rest, 0, band);
    matrix_subtract_encoded(matrix, band, rest);
    isa->encode(matrix, rest, 0, band);

    struct product product = {{matrix, band}, .accumulate = true, .output = logits, .n_tokens = 1};
    int tile_rows = isa->tiling.tile_rows, count = roundup(matrix->rows, MAX_LANES);
    for (int token = 0; (token = isa->find(logits, count, token, bar)) < matrix->rows;) {
        isa->multiply(&product, token / tile_rows);
        token = (token / tile_rows + 1) * tile_rows;
    }
}

static int count_tiles(const struct job *job) {
    int n_tiles = 0;
    for (int i = 0; i < (job->op->kind == OP_GATED_MATMUL ? 1 : job->n_parts); i++) {
        n_tiles += job->parts[i].matrix->n_tiles;
    }
    return n_tiles;
}

/* Each panel reads the weights again, so there are only as many as the caches and threads need. */
static int count_panels(const struct job *job) {
    int n_fitting = MAX((int)(PANEL_BYTES / job->parts[0].matrix->band_bytes), 1);
    int for_caches = divide_up(job->n_bands, n_fitting);
    int for_threads = divide_up(MIN_TASKS_PER_THREAD * job->cpu->n_threads, job->n_tiles);
    return MIN(MAX(for_caches, for_threads), divide_up(job->n_bands, MIN_PANEL_BANDS));
}

void cpu_run_product(struct cpu *cpu, const struct op *op, int first_row, int n_rows) {
    struct job job = {.cpu = cpu, .op = op, .first_row = first_row, .n_rows = n_rows};
    if (op->kind == OP_GATED_MATMUL) {
        job.norm = op->gated_matmul.norm;
        add_part(&job, 0, op->gated_matmul.up, NO_WEIGHT);
        add_part(&job, 1, op->gated_matmul.gate, NO_WEIGHT);
    } else {
        assert(op->matmul.n_parts > 0);
        job.norm = op->matmul.norm;
        for (int i = 0; i < op->matmul.n_parts; i++) {
            add_part(&job, i, op->matmul.parts[i].matrix, op->matmul.parts[i].bias);
        }
    }
    job.n_tiles = count_tiles(&job);
    job.n_bands = divide_up(n_rows, cpu->isa->tiling.tile_tokens);
    job.panel_bands = divide_up(job.n_bands, count_panels(&job));
    cpu->n_products++;
    if (job.n_bands > 1) {
        pool_run(cpu->pool, job.n_bands, encode_task, &job);
    }
    pool_run(cpu->pool, divide_up(job.n_bands, job.panel_bands) * job.n_tiles, tile_task, &job);
    if (op->kind == OP_MATMUL && op->output == cpu->plan->logits && job.n_parts == 1 &&
        !layout_is_float(layouts[job.parts[0].matrix->kind])) {
        pool_run(cpu->pool, n_rows, refine_task, &job);
    }
}
