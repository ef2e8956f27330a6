/* The forward pass of a decode step as a CUDA graph, one for each of a few batch sizes.
 *
 * They go only as far as our own kernels do. A larger step keeps the device busy for longer than
 * the host takes to queue the next, and cuBLAS is never captured. */
#ifndef SLUICE_KERNELS_CUDA_GRAPHS_H
#define SLUICE_KERNELS_CUDA_GRAPHS_H

#include "kernels/cuda/forward.h"

enum {
    MAX_GRAPHS = 12,
};

struct graphs {
    struct graph {
        struct step_shape shape;
        cudaGraphExec_t launchable;
    } by_size[MAX_GRAPHS];
    int count;
};

/* `graphs` starts zeroed. Call graphs_release() either way. */
bool graphs_capture(struct graphs *graphs, const struct device *device,
                    const struct device_memory *memory, struct error *error);
void graphs_release(struct graphs *graphs);

/* The smallest that can run the batch, or NULL. */
const struct graph *graphs_find(const struct graphs *graphs, const struct batch *batch);

#endif
