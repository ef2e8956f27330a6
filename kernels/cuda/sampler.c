#include "kernels/cuda/sampler.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>

#include "kernels/host.h"

static int by_token(const void *left, const void *right) {
    const struct logit_bias *a = left, *b = right;
    return (a->token > b->token) - (a->token < b->token);
}

static cudaError_t send_settings(const struct launch_target *target, struct device_seat *seat,
                                 const struct seat_setup *setup) {
    assert(setup->n_biases <= MAX_LOGIT_BIASES);
    struct logit_bias sorted[MAX_LOGIT_BIASES];
    for (int i = 0; i < setup->n_biases; i++) {
        sorted[i] = setup->biases[i];
    }
    qsort(sorted, (size_t)setup->n_biases, sizeof *sorted, by_token);

    struct seat_job job = {.seat = seat, .sampling = setup->sampling};
    cudaError_t status;
    do {
        job.n_biases = MIN(setup->n_biases - job.first_bias, SEAT_UPDATE_ENTRIES);
        memcpy(job.biases, sorted + job.first_bias, (size_t)job.n_biases * sizeof *sorted);
        status = launch_set_seat(target, &job);
        job.first_bias += job.n_biases;
    } while (status == cudaSuccess && job.first_bias < setup->n_biases);
    return status;
}

/* Clears the device's copy, then sends each token that occurs, once. */
static cudaError_t send_history(const struct launch_target *target, uint16_t *history,
                                int vocabulary, const struct seat_setup *setup, uint16_t *unsent) {
    seat_build_history(setup, vocabulary, unsent);
    cudaError_t status =
        cudaMemsetAsync(history, 0, (size_t)vocabulary * sizeof *history, target->stream);
    struct history_job job = {.history = history};
    for (int i = 0; status == cudaSuccess && i < setup->n_tokens; i++) {
        int32_t token = setup->tokens[i];
        if (unsent[token]) {
            job.entries[job.n_entries++] = (struct history_entry){token, unsent[token]};
            unsent[token] = 0;
        }
        if (job.n_entries == SEAT_UPDATE_ENTRIES || i == setup->n_tokens - 1) {
            status = launch_set_history(target, &job);
            job.n_entries = 0;
        }
    }
    return status;
}

cudaError_t sampler_seat(const struct launch_target *target, const struct device_memory *memory,
                         int seat, const struct seat_setup *setup, uint16_t *scratch) {
    cudaError_t status = send_settings(target, memory->seats + seat, setup);
    if (status != cudaSuccess || !sampling_has_penalties(&setup->sampling)) {
        return status;
    }
    int vocabulary = plan_vocabulary(memory->plan);
    return send_history(target, memory->histories + (size_t)seat * (size_t)vocabulary, vocabulary,
                        setup, scratch);
}

cudaError_t sampler_queue(const struct launch_target *target, const struct device_memory *memory,
                          const struct step_shape *shape, int n_outputs, struct sampled *results) {
    const struct step_tables tables = step_locate(shape, memory->step);
    const int vocabulary = plan_vocabulary(memory->plan);
    struct sample_job job = {
        .logits = memory->buffers[memory->plan->logits],
        .sources = tables.sources,
        .rows = tables.rows,
        .seats = memory->seats,
        .histories = memory->histories,
        .chunks = memory->chunks,
        .results = memory->results,
        .n_outputs = n_outputs,
        .vocabulary = vocabulary,
        .n_chunks = divide_up(vocabulary, SAMPLING_CHUNK_TOKENS),
    };
    cudaError_t status = launch_sample(target, &job);
    if (status != cudaSuccess) {
        return status;
    }
    return cudaMemcpyAsync(results, memory->results, (size_t)n_outputs * sizeof *results,
                           cudaMemcpyDeviceToHost, target->stream);
}
