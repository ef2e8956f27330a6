/* Copies a seat's state from a kernel's parameters to where sampling reads it. */
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/warp.cuh"

namespace {

__global__ void set_seat(const __grid_constant__ seat_job job) {
    if (threadIdx.x == 0) {
        job.seat->sampling = job.sampling;
        job.seat->n_biases = job.first_bias + job.n_biases;
    }
    for (int i = lane_index(); i < job.n_biases; i += WARP_LANES) {
        job.seat->biases[job.first_bias + i] = job.biases[i];
    }
}

__global__ void set_history(const __grid_constant__ history_job job) {
    for (int i = lane_index(); i < job.n_entries; i += WARP_LANES) {
        job.history[job.entries[i].token] = job.entries[i].history;
    }
}

} // namespace

cudaError_t launch_set_seat(const launch_target *target, const seat_job *job) {
    return launch(set_seat, grid_of(1), WARP_LANES, target->stream, *job);
}

cudaError_t launch_set_history(const launch_target *target, const history_job *job) {
    return launch(set_history, grid_of(1), WARP_LANES, target->stream, *job);
}
