/* The CUDA backend: its life, and the steps in flight.
 *
 * All work goes on one stream, so the device needs only one copy of everything. The host runs ahead
 * of it, and keeps for each step in flight the memory that the device may still read or write. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "kernels/alloc.h"
#include "kernels/cuda/graphs.h"
#include "kernels/cuda/sampler.h"
#include "kernels/host.h"

enum {
    USEFUL_STEP_TOKENS = 2048,
    FILL_COPY_BYTES = 2 << 20, /* repacked at a time: large for a copy, small for a CPU's cache */
};

struct flight {
    void *tables;            /* pinned */
    struct sampled *results; /* pinned, [n_seats] */
    cudaEvent_t done;
    struct step_shape shape;
    int n_outputs;
};

struct cuda {
    struct backend backend;
    struct device device;
    struct device_memory memory;
    struct graphs graphs;
    struct flight flights[MAX_STEPS_IN_FLIGHT];
    uint64_t n_started, n_collected;
    uint16_t *history_scratch; /* [vocabulary] */
    pthread_mutex_t filling;   /* threads repack side by side, and take turns to copy */
};

static size_t cuda_footprint(const struct backend *backend, const struct plan *plan,
                             const struct backend_limits *limits) {
    return memory_footprint(&((const struct cuda *)backend)->device, plan, limits);
}

static bool pin(void **memory, size_t bytes, struct error *error) {
    cudaError_t status = cudaMallocHost(memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
        return error_set(error, "out of host memory while pinning %zu bytes for the GPU", bytes);
    }
    return device_check(status, "pinning host memory", error);
}

static bool flight_open(struct flight *flight, const struct device_memory *memory,
                        struct error *error) {
    size_t table_bytes =
        step_max_bytes(&memory->limits, memory->plan->n_cache_groups, &memory->attention);
    size_t result_bytes = (size_t)memory->limits.n_seats * sizeof *flight->results;
    /* The next step is already queued when the host waits, so it can afford to sleep. */
    unsigned flags = cudaEventBlockingSync | cudaEventDisableTiming;
    return pin(&flight->tables, table_bytes, error) &&
           pin((void **)&flight->results, result_bytes, error) &&
           device_check(cudaEventCreateWithFlags(&flight->done, flags), "creating an event", error);
}

static void flight_close(struct flight *flight) {
    if (flight->done) {
        cudaEventDestroy(flight->done);
    }
    if (flight->results) {
        cudaFreeHost(flight->results);
    }
    if (flight->tables) {
        cudaFreeHost(flight->tables);
    }
}

static bool cuda_prepare(struct backend *backend, const struct plan *plan,
                         const struct backend_limits *limits, struct error *error) {
    struct cuda *cuda = (struct cuda *)backend;
    if (!forward_check(plan, limits, error) || !device_enter(&cuda->device, error) ||
        !memory_reserve(&cuda->memory, &cuda->device, plan, limits, error)) {
        return false;
    }
    cuda->history_scratch = alloc_zeroed((size_t)plan_vocabulary(plan), sizeof(uint16_t));
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
        if (!flight_open(&cuda->flights[i], &cuda->memory, error)) {
            return false;
        }
    }
    return graphs_capture(&cuda->graphs, &cuda->device, &cuda->memory, error);
}

static bool upload(struct cuda *cuda, void *target, const void *source, size_t bytes,
                   struct error *error) {
    pthread_mutex_lock(&cuda->filling);
    bool copied = device_copy(&cuda->device, target, source, bytes, cudaMemcpyHostToDevice, error);
    pthread_mutex_unlock(&cuda->filling);
    return copied;
}

static bool cuda_fill(struct backend *backend, int weight, int first_row, int n_rows,
                      const void *rows, struct error *error) {
    struct cuda *cuda = (struct cuda *)backend;
    const struct weight_shape *shape = &cuda->memory.plan->weights[weight];
    const struct device_matrix *matrix = &cuda->memory.weights[weight];
    if (shape->role == WEIGHT_VECTOR) {
        return upload(cuda, matrix->bytes, rows, weight_bytes(shape), error);
    }
    assert(first_row % TILE_ROWS == 0 && first_row + n_rows <= shape->rows);
    const size_t row_bytes = format_bytes(shape->format, (size_t)shape->columns);
    const size_t most_strips =
        MIN(MAX(FILL_COPY_BYTES / matrix->strip_bytes, 1), (size_t)divide_up(n_rows, TILE_ROWS));
    uint8_t *strips = alloc_zeroed(most_strips, matrix->strip_bytes);
    uint8_t *target = matrix->bytes + (size_t)(first_row / TILE_ROWS) * matrix->strip_bytes;
    size_t held_bytes = 0;
    bool filled = true;
    for (int row = 0; filled && row < n_rows; row += TILE_ROWS) {
        filled = tiles_repack(shape, (const uint8_t *)rows + (size_t)row * row_bytes,
                              MIN(TILE_ROWS, n_rows - row), strips + held_bytes, error);
        held_bytes += matrix->strip_bytes;
        if (filled &&
            (held_bytes == most_strips * matrix->strip_bytes || row + TILE_ROWS >= n_rows)) {
            filled = upload(cuda, target, strips, held_bytes, error);
            target += held_bytes;
            held_bytes = 0;
        }
    }
    free(strips);
    return filled;
}

static bool cuda_seat(struct backend *backend, int seat, const struct seat_setup *setup,
                      struct error *error) {
    struct cuda *cuda = (struct cuda *)backend;
    assert(seat >= 0 && seat < cuda->memory.limits.n_seats);
    return device_enter(&cuda->device, error) &&
           device_check(sampler_seat(&cuda->device.target, &cuda->memory, seat, setup,
                                     cuda->history_scratch),
                        "seating a request", error);
}

static bool cuda_forward(struct backend *backend, const struct batch *batch, struct error *error) {
    struct cuda *cuda = (struct cuda *)backend;
    const struct device_memory *memory = &cuda->memory;
    assert(cuda->n_started - cuda->n_collected < MAX_STEPS_IN_FLIGHT);
    assert(batch->n_tokens <= memory->limits.max_step_tokens);
    assert(batch->n_spans <= memory->limits.n_seats);
    struct flight *flight = &cuda->flights[cuda->n_started++ % MAX_STEPS_IN_FLIGHT];
    const struct graph *graph = graphs_find(&cuda->graphs, batch);
    flight->shape = graph ? graph->shape : step_measure(batch, &memory->attention);
    flight->n_outputs = batch->n_outputs;
    size_t bytes = step_write(&flight->shape, batch, memory->plan->n_cache_groups, flight->tables);

    const char *doing = "starting a step";
    cudaStream_t stream = cuda->device.target.stream;
    return device_enter(&cuda->device, error) &&
           device_check(
               cudaMemcpyAsync(memory->step, flight->tables, bytes, cudaMemcpyHostToDevice, stream),
               doing, error) &&
           (graph ? device_check(cudaGraphLaunch(graph->launchable, stream), doing, error)
                  : forward_queue(&cuda->device, memory, &flight->shape, error));
}

static bool cuda_sample(struct backend *backend, struct error *error) {
    struct cuda *cuda = (struct cuda *)backend;
    assert(cuda->n_collected < cuda->n_started);
    struct flight *flight = &cuda->flights[(cuda->n_started - 1) % MAX_STEPS_IN_FLIGHT];
    const struct launch_target *target = &cuda->device.target;
    return device_enter(&cuda->device, error) &&
           (flight->n_outputs == 0 ||
            device_check(sampler_queue(target, &cuda->memory, &flight->shape, flight->n_outputs,
                                       flight->results),
                         "sampling", error)) &&
           device_check(cudaEventRecord(flight->done, target->stream), "sampling", error);
}

static bool cuda_collect(struct backend *backend, struct sampled *results, struct error *error) {
    struct cuda *cuda = (struct cuda *)backend;
    assert(cuda->n_collected < cuda->n_started);
    const struct flight *flight = &cuda->flights[cuda->n_collected++ % MAX_STEPS_IN_FLIGHT];
    if (!device_check(cudaEventSynchronize(flight->done), "running a step", error)) {
        return false;
    }
    for (int i = 0; i < flight->n_outputs; i++) {
        results[i] = flight->results[i];
    }
    return true;
}

static size_t rows_bytes(const struct device_memory *memory, int buffer, int n_rows) {
    const struct buffer_shape *shape = &memory->plan->buffers[buffer];
    assert(n_rows <= buffer_max_rows(shape, &memory->limits));
    return (size_t)n_rows * (size_t)shape->width * sizeof(float);
}

static bool cuda_write(struct backend *backend, int buffer, int n_rows, const float *values,
                       struct error *error) {
    struct cuda *cuda = (struct cuda *)backend;
    return device_copy(&cuda->device, cuda->memory.buffers[buffer], values,
                       rows_bytes(&cuda->memory, buffer, n_rows), cudaMemcpyHostToDevice, error);
}

static bool cuda_read(struct backend *backend, int buffer, int n_rows, float *values,
                      struct error *error) {
    struct cuda *cuda = (struct cuda *)backend;
    return device_copy(&cuda->device, values, cuda->memory.buffers[buffer],
                       rows_bytes(&cuda->memory, buffer, n_rows), cudaMemcpyDeviceToHost, error);
}

/* After a fault every call below fails, and the driver frees everything when the process ends. */
static void cuda_close(struct backend *backend) {
    struct cuda *cuda = (struct cuda *)backend;
    if (cuda->device.target.stream) {
        cudaSetDevice(cuda->device.index);
        cudaStreamSynchronize(cuda->device.target.stream);
    }
    graphs_release(&cuda->graphs);
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
        flight_close(&cuda->flights[i]);
    }
    device_close(&cuda->device);
    memory_release(&cuda->memory);
    pthread_mutex_destroy(&cuda->filling);
    free(cuda->history_scratch);
    free(cuda);
}

struct backend *cuda_backend_open(int device, struct error *error) {
    static const struct backend_calls calls = {
        .footprint = cuda_footprint,
        .prepare = cuda_prepare,
        .fill = cuda_fill,
        .seat = cuda_seat,
        .forward = cuda_forward,
        .sample = cuda_sample,
        .collect = cuda_collect,
        .write = cuda_write,
        .read = cuda_read,
        .close = cuda_close,
    };
    struct cuda *cuda = alloc_zeroed(1, sizeof *cuda);
    pthread_mutex_init(&cuda->filling, NULL);
    if (!device_open(&cuda->device, device, error)) {
        cuda_close(&cuda->backend);
        return NULL;
    }
    cuda->backend = (struct backend){
        .calls = &calls,
        .steps_in_flight = MAX_STEPS_IN_FLIGHT,
        .max_step_tokens = USEFUL_STEP_TOKENS,
        .device_total_bytes = cuda->device.total_bytes,
        .device_free_bytes = cuda->device.free_bytes,
        .device_is_integrated = cuda->device.is_integrated,
    };
    snprintf(cuda->backend.description, sizeof cuda->backend.description, "%s",
             cuda->device.description);
    return &cuda->backend;
}
