#include "engine/model/fill.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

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

/* Rows of padding are zero bytes, which every format decodes to zeros. */
static bool read_chunk(const struct checkpoint *checkpoint, const struct weight_source *source,
                       struct chunk chunk, char *rows, struct error *error) {
    size_t row_bytes = format_bytes(source->tensor->format, (size_t)extent_stored(source->columns));
    struct extent runs = source->rows;
    for (int done = 0, count; done < chunk.n_rows; done += count) {
        int run = (chunk.first_row + done) / runs.padded,
            at = (chunk.first_row + done) % runs.padded;
        int left_in_part = (at < runs.stored ? runs.stored : runs.padded) - at;
        count = left_in_part < chunk.n_rows - done ? left_in_part : chunk.n_rows - done;
        char *part = rows + (size_t)done * row_bytes;
        if (at >= runs.stored) {
            memset(part, 0, (size_t)count * row_bytes);
        } else if (!checkpoint_read_rows(checkpoint, source->tensor, run * runs.stored + at, count,
                                         part, error)) {
            return false;
        }
    }
    return true;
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
    size_t n_weights = (size_t)chunk.n_rows * (size_t)shape->columns;
    size_t n_stored = (size_t)chunk.n_rows * (size_t)tensor->columns;
    enum format format = tensor->format;
    bool is_quantized = format_is_quantized(format), is_padded = n_weights != n_stored;
    void *rows =
        reserve(&worker->stored, format_bytes(format, is_quantized ? n_stored : n_weights));
    if (!read_chunk(filling->checkpoint, source, chunk, rows, &worker->error)) {
        return NULL;
    }
    if (format != shape->format || (is_quantized && is_padded)) {
        float *floats = reserve(&worker->floats, n_weights * sizeof *floats);
        format_decode(format, rows, n_stored, floats);
        rows = floats;
        format = FORMAT_F32;
    }
    if (is_padded) {
        extent_spread(source->columns, chunk.n_rows, format_bytes(format, 1), rows);
    }
    if (format == shape->format) {
        return rows;
    }
    void *encoded = reserve(&worker->encoded, format_bytes(shape->format, n_weights));
    if (!quantize_encode(shape->format, rows, n_weights, encoded)) {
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
