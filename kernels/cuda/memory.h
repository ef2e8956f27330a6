/* All the device memory of a backend. It is sized and allocated by one walk over the plan. */
#ifndef SLUICE_KERNELS_CUDA_MEMORY_H
#define SLUICE_KERNELS_CUDA_MEMORY_H

#include "kernels/cuda/device.h"

struct device_memory {
    const struct plan *plan;
    struct backend_limits limits;

    /* The arrays themselves are on the host. Of a vector's entry only `bytes` counts. */
    struct device_matrix *weights; /* [n_weights] */
    float **buffers;               /* [n_buffers] */

    uint16_t *caches[MAX_CACHE_GROUPS]; /* [layer], each as in cache_view */
    void *step;                         /* the tables of the running step */
    struct attention_scratch attention;

    struct staged_rows staged; /* only the pointers count */
    size_t slab_bytes;
    uint16_t *slab_weights;
    float *slab_products[2];
    void *blas_workspace;

    struct device_seat *seats;    /* [n_seats] */
    uint16_t *histories;          /* [n_seats][vocabulary] */
    struct chunk_summary *chunks; /* [n_seats][n_chunks] */
    struct sampled *results;      /* [n_seats] */

    void **allocations;
    size_t n_allocations, allocations_capacity;
};

/* What memory_reserve() takes, with room for the driver's own needs but without the cache. */
size_t memory_footprint(const struct device *device, const struct plan *plan,
                        const struct backend_limits *limits);

/* Call memory_release() either way. */
bool memory_reserve(struct device_memory *memory, const struct device *device,
                    const struct plan *plan, const struct backend_limits *limits,
                    struct error *error);
void memory_release(struct device_memory *memory);

#endif
