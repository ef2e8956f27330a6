/* One GPU: finding it, the stream on which all work goes, and what its failures mean to a user. */
#ifndef SLUICE_KERNELS_CUDA_DEVICE_H
#define SLUICE_KERNELS_CUDA_DEVICE_H

#include "kernels/cuda/blas.h"
#include "kernels/cuda/launchers.h"

struct device {
    int index;
    struct launch_target target;
    struct blas blas;
    char description[160];
    size_t total_bytes, free_bytes; /* once the context and cuBLAS have taken theirs */
    bool is_integrated;
};

/* The error names what is missing. Call device_close() either way. */
bool device_open(struct device *device, int index, struct error *error);
void device_close(struct device *device);

/* Makes the device the calling thread's. */
bool device_enter(const struct device *device, struct error *error);

/* Returns whether `status` is a success. `doing` continues "while ...". */
bool device_check(cudaError_t status, const char *doing, struct error *error);

/* Copies between any host memory and the device, after all earlier work, and waits for it. */
bool device_copy(const struct device *device, void *target, const void *source, size_t bytes,
                 enum cudaMemcpyKind kind, struct error *error);

#endif
