#include "kernels/cuda/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "kernels/alloc.h"
#include "kernels/cuda/routes.h"
#include "kernels/cuda/step.h"
#include "kernels/host.h"

enum {
    WEIGHT_ALIGNMENT = 256,
    MAX_SLAB_BYTES = 128 << 20,
    SLABS_IN_DEVICE = 256, /* a small card gets smaller slabs, and keeps the memory for its cache */
    /* For graphs, for kernels that load when first used, and for the rounding of allocations. */
    DRIVER_HEADROOM_BYTES = 256 << 20,
};

/* Allocates piece after piece until one fails, or only adds up their sizes. */
struct taker {
    struct device_memory *memory;
    bool allocates;
    size_t bytes;
    cudaError_t status;
};

/* Each piece is an allocation of its own, so that a sanitizer sees an overrun. */
static void *take(struct taker *taker, size_t count, size_t size) {
    struct device_memory *memory = taker->memory;
    void *piece = NULL;
    taker->bytes += count * size;
    if (!taker->allocates || count * size == 0 || taker->status != cudaSuccess) {
        return NULL;
    }
    taker->status = cudaMalloc(&piece, count * size);
    if (taker->status != cudaSuccess) {
        return NULL;
    }
    memory->allocations = alloc_grow(memory->allocations, &memory->allocations_capacity,
                                     memory->n_allocations + 1, sizeof piece);
    memory->allocations[memory->n_allocations++] = piece;
    return piece;
}

static size_t stored_bytes(const struct weight_shape *shape) {
    struct device_matrix matrix = tiles_describe(shape);
    size_t bytes = shape->role == WEIGHT_VECTOR ? weight_bytes(shape)
                                                : (size_t)matrix.n_strips * matrix.strip_bytes;
    return roundup(bytes, (size_t)WEIGHT_ALIGNMENT);
}

/* But the weights share one: the driver rounds each large allocation up to 2 MB. */
static void take_weights(struct taker *taker, const struct plan *plan) {
    size_t bytes = 0;
    for (int i = 0; i < plan->n_weights; i++) {
        bytes += stored_bytes(&plan->weights[i]);
    }
    uint8_t *next = take(taker, bytes, 1);
    for (int i = 0; next && i < plan->n_weights; i++) {
        taker->memory->weights[i] = tiles_describe(&plan->weights[i]);
        taker->memory->weights[i].bytes = next;
        next += stored_bytes(&plan->weights[i]);
    }
}

/* The most that any matmul needs, in values. */
struct product_needs {
    size_t halves, floats, slab_weights, slab_products[2];
};

static void add_needs(const struct device_memory *memory, const struct product *product, int n_rows,
                      struct product_needs *needs) {
    const int tile_rows = product_tile_rows(memory->plan, product);
    for (int i = 0; i < product->n_parts; i++) {
        struct device_matrix matrix =
            tiles_describe(&memory->plan->weights[product->parts[i].matrix]);
        size_t columns = (size_t)matrix.n_tiles * TILE_COLUMNS;
        needs->halves = MAX(needs->halves, (size_t)roundup(n_rows, STAGED_BAND_ROWS) * columns);
        if (matrix.bits == 32) {
            needs->floats = MAX(needs->floats, (size_t)n_rows * columns);
        }
        if (n_rows > tile_rows) {
            size_t slab_rows = (size_t)slab_strips(&matrix, n_rows, memory->slab_bytes) * TILE_ROWS;
            size_t *products = &needs->slab_products[product->ending == ENDING_GATE ? i : 0];
            *products = MAX(*products, slab_rows * (size_t)n_rows);
            if (matrix.scaling != SCALING_NONE) {
                needs->slab_weights = MAX(needs->slab_weights, slab_rows * columns);
            }
        }
    }
}

static void take_product_scratch(struct taker *taker, const struct device *device) {
    struct device_memory *memory = taker->memory;
    const struct plan *plan = memory->plan;
    memory->slab_bytes = MIN(device->total_bytes / SLABS_IN_DEVICE, MAX_SLAB_BYTES);
    struct product_needs needs = {0};
    struct product product;
    for (const struct op *op = plan->ops; op < plan->ops + plan->n_ops; op++) {
        if (product_of(op, &product)) {
            add_needs(memory, &product, buffer_max_rows(&plan->buffers[op->input], &memory->limits),
                      &needs);
        }
    }
    size_t n_rows = (size_t)MAX(memory->limits.max_step_tokens, memory->limits.n_seats);
    memory->staged.halves = take(taker, needs.halves, sizeof(uint16_t));
    memory->staged.floats = take(taker, needs.floats, sizeof(float));
    memory->staged.scales = take(taker, n_rows, sizeof(float));
    memory->slab_weights = take(taker, needs.slab_weights, sizeof(uint16_t));
    memory->slab_products[0] = take(taker, needs.slab_products[0], sizeof(float));
    memory->slab_products[1] = take(taker, needs.slab_products[1], sizeof(float));
    memory->blas_workspace = take(taker, needs.slab_products[0] > 0, BLAS_WORKSPACE_BYTES);
}

static void take_attention_scratch(struct taker *taker, const struct device *device) {
    const struct plan *plan = taker->memory->plan;
    struct attention_scratch *scratch = &taker->memory->attention;
    *scratch = (struct attention_scratch){
        .n_queries = attention_scratch_queries(&device->target),
        .n_kv_heads = 1,
        .group = 1,
    };
    int head_size = 0;
    for (const struct op *op = plan->ops; op < plan->ops + plan->n_ops; op++) {
        if (op->kind == OP_ATTENTION) {
            const struct cache_group *cache = &plan->cache_groups[op->attention.cache.group];
            head_size = MAX(head_size, cache->head_size);
            scratch->n_kv_heads = MAX(scratch->n_kv_heads, cache->n_kv_heads);
            scratch->group = MAX(scratch->group, op->attention.n_heads / cache->n_kv_heads);
        }
    }
    scratch->states = take(taker, (size_t)scratch->n_queries, sizeof *scratch->states);
    scratch->values = take(taker, (size_t)scratch->n_queries, (size_t)head_size * sizeof(float));
}

static void take_all_but_caches(struct taker *taker, const struct device *device) {
    struct device_memory *memory = taker->memory;
    const struct plan *plan = memory->plan;
    take_weights(taker, plan);
    for (int i = 0; i < plan->n_buffers; i++) {
        float *buffer = take(taker, buffer_max_bytes(&plan->buffers[i], &memory->limits), 1);
        if (buffer) {
            memory->buffers[i] = buffer;
        }
    }
    take_product_scratch(taker, device);
    take_attention_scratch(taker, device);
    memory->step =
        take(taker, step_max_bytes(&memory->limits, plan->n_cache_groups, &memory->attention), 1);

    size_t n_seats = (size_t)memory->limits.n_seats;
    size_t n_chunks = (size_t)divide_up(plan_vocabulary(plan), SAMPLING_CHUNK_TOKENS);
    memory->seats = take(taker, n_seats, sizeof *memory->seats);
    memory->histories = take(taker, n_seats * (size_t)plan_vocabulary(plan), sizeof(uint16_t));
    memory->chunks = take(taker, n_seats * n_chunks, sizeof *memory->chunks);
    memory->results = take(taker, n_seats, sizeof *memory->results);
}

size_t memory_footprint(const struct device *device, const struct plan *plan,
                        const struct backend_limits *limits) {
    struct device_memory memory = {.plan = plan, .limits = *limits};
    struct taker taker = {.memory = &memory};
    take_all_but_caches(&taker, device);
    return taker.bytes + DRIVER_HEADROOM_BYTES;
}

bool memory_reserve(struct device_memory *memory, const struct device *device,
                    const struct plan *plan, const struct backend_limits *limits,
                    struct error *error) {
    *memory = (struct device_memory){
        .plan = plan,
        .limits = *limits,
        .weights = alloc_zeroed((size_t)plan->n_weights, sizeof *memory->weights),
        .buffers = alloc_zeroed((size_t)plan->n_buffers, sizeof *memory->buffers),
    };
    struct taker taker = {.memory = memory, .allocates = true};
    take_all_but_caches(&taker, device);
    for (int g = 0; g < plan->n_cache_groups; g++) {
        memory->caches[g] =
            take(&taker, (size_t)limits->n_pages, cache_page_bytes(&plan->cache_groups[g]));
    }
    char doing[80];
    snprintf(doing, sizeof doing, "reserving %.0f MB for the model and its KV cache",
             (double)taker.bytes / 1e6);
    return device_check(taker.status, doing, error) &&
           (!memory->blas_workspace ||
            blas_set_workspace(&device->blas, memory->blas_workspace, error));
}

void memory_release(struct device_memory *memory) {
    for (size_t i = 0; i < memory->n_allocations; i++) {
        cudaFree(memory->allocations[i]);
    }
    free(memory->allocations);
    free(memory->buffers);
    free(memory->weights);
}
