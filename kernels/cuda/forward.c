#include "kernels/cuda/forward.h"

#include <sys/param.h>

#include "kernels/cuda/routes.h"
#include "kernels/host.h"

enum {
    MAX_MATRIX_COLUMNS = 1 << 20, /* offsets within a strip and a staged input then fit an int */
    MAX_MATMUL_OUTPUTS = MAX_GRID_SIDE * TILE_ROWS,
    MAX_SEATS = MAX_GRID_SIDE / 2, /* the rest of attention's grid is for splits */
};

struct pass {
    const struct device *device;
    const struct launch_target *target;
    const struct device_memory *memory;
    const struct plan *plan;
    const struct step_shape *shape;
    struct step_tables tables;
    struct error *error;
};

static bool launched(const struct pass *pass, cudaError_t status) {
    return device_check(status, "starting a step", pass->error);
}

static const float *vector_of(const struct pass *pass, int weight) {
    return weight == NO_WEIGHT ? NULL : (const float *)pass->memory->weights[weight].bytes;
}

static struct device_norm norm_of(const struct pass *pass, struct rms_norm norm) {
    return (struct device_norm){vector_of(pass, norm.weight), norm.epsilon};
}

static struct cache_view cache_of(const struct pass *pass, struct cache_layer cache) {
    const struct cache_group *group = &pass->plan->cache_groups[cache.group];
    size_t page_halves = cache_page_bytes(group) / sizeof(uint16_t) / (size_t)group->n_layers;
    size_t layer_halves = (size_t)pass->memory->limits.n_pages * page_halves;
    return (struct cache_view){
        .halves = pass->memory->caches[cache.group] + (size_t)cache.layer * layer_halves,
        .pages = pass->tables.pages + cache.group,
        .n_groups = pass->plan->n_cache_groups,
        .n_kv_heads = group->n_kv_heads,
        .head_size = group->head_size,
    };
}

static struct matmul_job matmul_of(const struct pass *pass, const struct op *op,
                                   const struct product *product) {
    struct matmul_job job = {
        .n_parts = product->n_parts,
        .output_width = pass->plan->buffers[op->output].width,
        .ending = product->ending,
        .input = pass->memory->staged,
    };
    float *output = pass->memory->buffers[op->output];
    for (int i = 0; i < product->n_parts; i++) {
        const struct matmul_part *part = &product->parts[i];
        job.parts[i] = (struct device_part){pass->memory->weights[part->matrix],
                                            vector_of(pass, part->bias), output};
        output += product->ending == ENDING_GATE ? 0 : job.parts[i].matrix.rows;
    }
    return job;
}

/* The products of one slab of a part, dequantised first if need be. */
static bool multiply_slab(const struct pass *pass, const struct finish_job *slab, int part,
                          float *products) {
    const struct device_matrix *matrix = &slab->matmul.parts[part].matrix;
    const struct staged_rows *input = &slab->matmul.input;
    struct blas_product product = {
        .weights = matrix->bytes + (size_t)slab->first_strip * matrix->strip_bytes,
        .input = matrix->bits == 32 ? (const void *)input->floats : input->halves,
        .output = products,
        .type = matrix->bits == 32 ? CUDA_R_32F : CUDA_R_16F,
        .n_rows = slab->n_strips * TILE_ROWS,
        .n_columns = matrix->n_tiles * TILE_COLUMNS,
        .n_tokens = input->n_rows,
    };
    if (matrix->scaling != SCALING_NONE) {
        struct dequantize_job job = {*matrix, slab->first_strip, slab->n_strips,
                                     pass->memory->slab_weights};
        product.weights = job.halves;
        if (!launched(pass, launch_dequantize(pass->target, &job))) {
            return false;
        }
    }
    return blas_multiply(&pass->device->blas, &product, pass->error);
}

static bool queue_slabs(const struct pass *pass, const struct matmul_job *job, int max_rows) {
    float *const *products = pass->memory->slab_products;
    const bool gated = job->ending == ENDING_GATE;
    struct finish_job slab = {.matmul = *job, .products = {products[0], products[1]}};
    for (slab.part = 0; slab.part < (gated ? 1 : job->n_parts); slab.part++) {
        const struct device_matrix *matrix = &job->parts[slab.part].matrix;
        const int step = slab_strips(matrix, max_rows, pass->memory->slab_bytes);
        for (slab.first_strip = 0; slab.first_strip < matrix->n_strips; slab.first_strip += step) {
            slab.n_strips = MIN(step, matrix->n_strips - slab.first_strip);
            if (!multiply_slab(pass, &slab, slab.part, products[0]) ||
                (gated && !multiply_slab(pass, &slab, 1, products[1])) ||
                !launched(pass, launch_finish(pass->target, &slab))) {
                return false;
            }
        }
    }
    return true;
}

static bool queue_product(const struct pass *pass, const struct op *op, int n_rows) {
    struct product product;
    product_of(op, &product);
    const struct buffer_shape *input = &pass->plan->buffers[op->input];
    const int tile_rows = product_tile_rows(pass->plan, &product);
    const bool by_tiles = n_rows <= tile_rows;

    struct matmul_job job = matmul_of(pass, op, &product);
    job.input.n_rows = n_rows;
    job.input.floats = tile_rows == 0 ? job.input.floats : NULL;
    const int row_pieces = job.parts[0].matrix.n_tiles * TILE_PIECES;
    job.input.band_step = STAGED_BAND_ROWS * row_pieces;
    job.input.row_step = by_tiles ? RUN_PIECES : row_pieces;
    job.input.run_step = by_tiles ? STAGED_BAND_ROWS * RUN_PIECES : RUN_PIECES;
    struct stage_job stage = {pass->memory->buffers[op->input], input->width,
                              norm_of(pass, product.norm), job.input};
    return launched(pass, launch_stage(pass->target, &stage)) &&
           (by_tiles ? launched(pass, launch_tile_matmul(pass->target, &job))
                     : queue_slabs(pass, &job, buffer_max_rows(input, &pass->memory->limits)));
}

static bool queue_embed(const struct pass *pass, const struct op *op, int n_rows) {
    struct embed_job job = {
        .table = pass->memory->weights[op->embed.table],
        .rows = pass->tables.rows,
        .seats = pass->memory->seats,
        .output = pass->memory->buffers[op->output],
        .n_rows = n_rows,
    };
    return launched(pass, launch_embed(pass->target, &job));
}

static bool queue_gather(const struct pass *pass, const struct op *op, int n_rows) {
    struct gather_job job = {
        .input = pass->memory->buffers[op->input],
        .sources = pass->tables.sources,
        .output = pass->memory->buffers[op->output],
        .n_rows = n_rows,
        .width = pass->plan->buffers[op->output].width,
    };
    return launched(pass, launch_gather(pass->target, &job));
}

static bool queue_rope_store(const struct pass *pass, const struct op *op, int n_rows) {
    const struct op_rope_store *rope = &op->rope_store;
    struct rope_job job = {
        .input = pass->memory->buffers[op->input],
        .queries = pass->memory->buffers[op->output],
        .rows = pass->tables.rows,
        .n_rows = n_rows,
        .n_heads = rope->n_heads,
        .cache = cache_of(pass, rope->cache),
        .query_norm = norm_of(pass, rope->query_norm),
        .key_norm = norm_of(pass, rope->key_norm),
        .frequencies = vector_of(pass, rope->frequencies),
        .pairing = rope->pairing,
    };
    return launched(pass, launch_rope_store(pass->target, &job));
}

static bool queue_tile_run(const struct pass *pass, const struct op *op, const struct tile_run *run,
                           const struct run_tables *tables) {
    struct attention_job job = {
        .queries = pass->memory->buffers[op->input],
        .output = pass->memory->buffers[op->output],
        .run = *run,
        .tiles = tables->tiles,
        .tasks = tables->tasks,
        .n_heads = op->attention.n_heads,
        .scale = op->attention.scale,
        .cache = cache_of(pass, op->attention.cache),
        .scratch = pass->memory->attention,
    };
    return run->n_tiles == 0 || launched(pass, launch_attention(pass->target, &job));
}

static bool queue_attention(const struct pass *pass, const struct op *op, int n_rows) {
    (void)n_rows;
    return queue_tile_run(pass, op, &pass->shape->decode, &pass->tables.decode) &&
           queue_tile_run(pass, op, &pass->shape->prompt, &pass->tables.prompt);
}

static bool (*const queue_op[OP_KIND_COUNT])(const struct pass *, const struct op *, int n_rows) = {
    [OP_EMBED] = queue_embed,          [OP_MATMUL] = queue_product,
    [OP_GATED_MATMUL] = queue_product, [OP_ROPE_STORE] = queue_rope_store,
    [OP_ATTENTION] = queue_attention,  [OP_GATHER] = queue_gather,
};

bool forward_queue(const struct device *device, const struct device_memory *memory,
                   const struct step_shape *shape, struct error *error) {
    const struct plan *plan = memory->plan;
    const struct pass pass = {
        device, &device->target, memory, plan, shape, step_locate(shape, memory->step), error,
    };
    for (const struct op *op = plan->ops; op < plan->ops + plan->n_ops; op++) {
        int n_rows =
            plan->buffers[op->output].rows == ROWS_TOKENS ? shape->n_rows : shape->n_outputs;
        if (n_rows > 0 && !queue_op[op->kind](&pass, op, n_rows)) {
            return false;
        }
    }
    return true;
}

static bool within(int64_t count, int64_t limit, const char *what, struct error *error) {
    return count <= limit || error_set(error, "the CUDA backend takes at most %lld %s, not %lld",
                                       (long long)limit, what, (long long)count);
}

static bool check_op(const struct plan *plan, const struct op *op, struct error *error) {
    struct product product;
    if (!queue_op[op->kind]) {
        return error_set(error, "the CUDA backend has no kernel for ops of kind %d", (int)op->kind);
    }
    if (op->kind == OP_ATTENTION || op->kind == OP_ROPE_STORE) {
        int n_heads = op->kind == OP_ATTENTION ? op->attention.n_heads : op->rope_store.n_heads;
        return within(n_heads, MAX_ATTENTION_HEADS, "attention heads", error);
    }
    return !product_of(op, &product) ||
           within(plan->buffers[op->output].width, MAX_MATMUL_OUTPUTS, "rows in a matrix", error);
}

static bool check_matrix(const struct weight_shape *matrix, struct error *error) {
    if (!tiles_support(matrix->format)) {
        return error_set(error, "the CUDA backend has no kernel for %s weights",
                         format_info(matrix->format)->name);
    }
    return within(matrix->columns, MAX_MATRIX_COLUMNS, "columns in a matrix", error);
}

bool forward_check(const struct plan *plan, const struct backend_limits *limits,
                   struct error *error) {
    int64_t page_entries =
        (int64_t)limits->n_seats * plan->n_cache_groups * pages_for(limits->max_context);
    bool fits = plan_check(plan, error) &&
                within(limits->max_step_tokens, MAX_GRID_SIDE, "tokens in a step", error) &&
                within(limits->n_seats, MAX_SEATS, "running requests", error) &&
                within(page_entries, INT32_MAX, "pages in the tables of a step", error);
    for (int i = 0; fits && i < plan->n_weights; i++) {
        fits = plan->weights[i].role == WEIGHT_VECTOR || check_matrix(&plan->weights[i], error);
    }
    for (int i = 0; fits && i < plan->n_ops; i++) {
        fits = check_op(plan, &plan->ops[i], error);
    }
    return fits;
}
