#include "kernels/cuda/graphs.h"

#include <sys/param.h>

#include "kernels/cuda/routes.h"

static const int sizes[MAX_GRAPHS] = {1, 2, 4, 8, 16, 24, 32, 48, 64, 80, 96, MAX_TILE_MATMUL_ROWS};

static bool capture(struct graph *graph, const struct device *device,
                    const struct device_memory *memory, struct error *error) {
    const char *doing = "capturing a graph";
    cudaStream_t stream = device->target.stream;
    /* A kernel is loaded at its first launch, which is here. In the other modes, drivers older than
     * CUDA 12.3 forbid loading a module. */
    if (!device_check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), doing, error)) {
        return false;
    }
    bool queued = forward_queue(device, memory, &graph->shape, error);
    cudaGraph_t recorded = NULL;
    cudaError_t ended = cudaStreamEndCapture(stream, &recorded);
    bool captured =
        queued && device_check(ended, doing, error) &&
        device_check(cudaGraphInstantiate(&graph->launchable, recorded, 0), doing, error);
    if (recorded) {
        cudaGraphDestroy(recorded);
    }
    return captured;
}

bool graphs_capture(struct graphs *graphs, const struct device *device,
                    const struct device_memory *memory, struct error *error) {
    const struct backend_limits *limits = &memory->limits;
    int most = MIN(plan_tile_rows(memory->plan), MIN(limits->n_seats, limits->max_step_tokens));
    for (int size = 0; size < most; graphs->count++) {
        struct graph *graph = &graphs->by_size[graphs->count];
        size = MIN(sizes[graphs->count], most);
        graph->shape = step_decode_shape(size, &memory->attention);
        if (!capture(graph, device, memory, error)) {
            return false;
        }
    }
    return true;
}

void graphs_release(struct graphs *graphs) {
    for (int i = 0; i < graphs->count; i++) {
        cudaGraphExecDestroy(graphs->by_size[i].launchable);
    }
}

const struct graph *graphs_find(const struct graphs *graphs, const struct batch *batch) {
    /* No span has two outputs, so each is then one row that wants logits. */
    bool decodes = batch->n_outputs == batch->n_tokens;
    for (int i = 0; decodes && i < graphs->count; i++) {
        if (graphs->by_size[i].shape.n_rows >= batch->n_tokens) {
            return &graphs->by_size[i];
        }
    }
    return NULL;
}
