/* Takes the place of the CUDA backend, for tests that need a slow or a failing device.
 *
 * It is the CPU backend, with each step taking `--device` milliseconds longer. A prompt that starts
 * with token 1 makes it fail, as when a GPU falls off the bus. */
#include <unistd.h>

#include "kernels/backend.h"

enum {
    FATAL_TOKEN = 1,
};

static const struct backend_calls *cpu_calls;
static struct backend_calls paced_calls;
static useconds_t step_us;

static bool forward(struct backend *backend, const struct batch *batch, struct error *error) {
    usleep(step_us);
    for (int i = 0; i < batch->n_spans; i++) {
        const struct span *span = &batch->spans[i];
        if (span->first_position == 0 && batch->tokens[span->first_row] == FATAL_TOKEN) {
            return error_set(error, "the device is lost");
        }
    }
    return cpu_calls->forward(backend, batch, error);
}

struct backend *cuda_backend_open(int device, struct error *error) {
    struct backend *backend = cpu_backend_open(1, NULL, error);
    if (backend) {
        step_us = (useconds_t)device * 1000;
        cpu_calls = backend->calls;
        paced_calls = *cpu_calls;
        paced_calls.forward = forward;
        backend->calls = &paced_calls;
    }
    return backend;
}
