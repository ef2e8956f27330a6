#include "engine/model/fill.h"

#include <pthread.h>
#include <stdlib.h>

#include "kernels/alloc.h"

enum {
    /* Small enough to stay in a core's cache from the read to the repacking. */
    CHUNK_BYTES = 256 << 10,
    /* More would add scratch memory, but no bandwidth. */
    MAX_THREADS = 16,
};

struct chunk {
    int weight, first_row, n_rows;
};

struct filling {
    const struct blueprint *blueprint;
    const struct checkpoint *checkpoint;
    struct backend *backend;

    pthread_mutex_t lock; /* guards the rest */
    int next_weight, next_row;
    bool failed;
    struct error *error;
};

struct scratch {
    void *data;
    size_t capacity;
};

struct worker {
    struct scratch stored, floats, encoded;
    struct error error;
};

static void *reserve(struct scratch *scratch, size_t bytes) {
    scratch->data = alloc_grow(scratch->data, &scratch->capacity, bytes, 1);
    return scratch->data;
}

static bool take_chunk(struct filling *filling, struct chunk *chunk) {
    const struct plan *plan = &filling->blueprint->plan;
    pthread_mutex_lock(&filling->lock);
    bool any = !filling->failed && filling->next_weight < plan->n_weights;
    if (any) {
        const struct weight_shape *shape = &plan->weights[filling->next_weight];
        size_t run_bytes = FILL_ROW_MULTIPLE * format_bytes(shape->format, (size_t)shape->columns);
        int most =
            FILL_ROW_MULTIPLE * (run_bytes < CHUNK_BYTES ? (int)(CHUNK_BYTES / run_bytes) : 1);
        int left = shape->rows - filling->next_row;
        *chunk = (struct chunk){filling->next_weight, filling->next_row, left < most ? left : most};
        filling->next_weight += left <= most;
        filling->next_row = left <= most ? 0 : filling->next_row + most;
    }
    pthread_mutex_unlock(&filling->lock);
    return any;
}

/* The chunk in the format that the plan asks for, or NULL. */
static const void *load_chunk(const struct filling *filling, struct worker *worker,
                              struct chunk chunk) {
    const struct weight_shape *shape = &filling->blueprint->plan.weights[chunk.weight];
    const struct weight_source *source = &filling->blueprint->sources[chunk.weight];
    const struct tensor *tensor = source->tensor;
    if (!tensor) {
        return source->values;
    }
    size_t columns = (size_t)shape->columns, n_weights = (size_t)chunk.n_rows * columns;
    char *stored = reserve(&worker->stored, format_bytes(tensor->format, n_weights));
    if (!checkpoint_read_rows(filling->checkpoint, tensor, chunk.first_row, chunk.n_rows, stored,
                              &worker->error)) {
        return NULL;
    }
    if (tensor->format == shape->format) {
        return stored;
    }
    float *floats = reserve(&worker->floats, n_weights * sizeof *floats);
    format_decode(tensor->format, stored, n_weights, floats);
    if (shape->format == FORMAT_F32) {
        return floats;
    }
    void *encoded = reserve(&worker->encoded, format_bytes(shape->format, n_weights));
    if (!quantize_encode(shape->format, floats, n_weights, encoded)) {
        error_set(&worker->error, "tensor %s holds NaN, or a value too large for %s", tensor->name,
                  format_info(shape->format)->name);
        return NULL;
    }
    return encoded;
}

static void *work(void *argument) {
    struct filling *filling = argument;
    struct backend *backend = filling->backend;
    struct worker worker = {0};
    struct chunk chunk;
    while (take_chunk(filling, &chunk)) {
        const void *rows = load_chunk(filling, &worker, chunk);
        if (!rows || !backend->calls->fill(backend, chunk.weight, chunk.first_row, chunk.n_rows,
                                           rows, &worker.error)) {
            pthread_mutex_lock(&filling->lock);
            if (!filling->failed) {
                *filling->error = worker.error;
            }
            filling->failed = true;
            pthread_mutex_unlock(&filling->lock);
        }
    }
    free(worker.stored.data);
    free(worker.floats.data);
    free(worker.encoded.data);
    return NULL;
}

bool fill_weights(const struct blueprint *blueprint, const struct checkpoint *checkpoint,
                  struct backend *backend, int n_threads, struct error *error) {
    struct filling filling = {.blueprint = blueprint,
                              .checkpoint = checkpoint,
                              .backend = backend,
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .error = error};
    pthread_t helpers[MAX_THREADS - 1];
    int n_helpers = 0;
    /* A thread that cannot start only leaves more work for the others. */
    while (n_helpers < n_threads - 1 && n_helpers < MAX_THREADS - 1 &&
           pthread_create(&helpers[n_helpers], NULL, work, &filling) == 0) {
        n_helpers++;
    }
    work(&filling);
    for (int i = 0; i < n_helpers; i++) {
        pthread_join(helpers[i], NULL);
    }
    return !filling.failed;
}
