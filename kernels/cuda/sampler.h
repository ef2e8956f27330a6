/* The host's side of sampling: sending a seat's state to the device, and queueing the draws.
 * Neither waits. */
#ifndef SLUICE_KERNELS_CUDA_SAMPLER_H
#define SLUICE_KERNELS_CUDA_SAMPLER_H

#include "kernels/cuda/memory.h"
#include "kernels/cuda/step.h"

/* `scratch` is host memory, [vocabulary]. */
cudaError_t sampler_seat(const struct launch_target *target, const struct device_memory *memory,
                         int seat, const struct seat_setup *setup, uint16_t *scratch);

/* Samples the first outputs of the step whose tables are on the device, into pinned `results`. */
cudaError_t sampler_queue(const struct launch_target *target, const struct device_memory *memory,
                          const struct step_shape *shape, int n_outputs, struct sampled *results);

#endif
