/* Turns the ops of a plan into launches. */
#ifndef SLUICE_KERNELS_CUDA_FORWARD_H
#define SLUICE_KERNELS_CUDA_FORWARD_H

#include "kernels/cuda/memory.h"
#include "kernels/cuda/step.h"

/* Refuses what the kernels cannot run. */
bool forward_check(const struct plan *plan, const struct backend_limits *limits,
                   struct error *error);

/* Queues every op for a step whose tables will be in memory->step. It neither waits nor allocates,
 * so it may be captured. */
bool forward_queue(const struct device *device, const struct device_memory *memory,
                   const struct step_shape *shape, struct error *error);

#endif
