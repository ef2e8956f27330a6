/* Which way a matrix product goes: through our tile kernel, or through cuBLAS in slabs of rows.
 * Sizing memory and queueing work both follow from these answers. */
#ifndef SLUICE_KERNELS_CUDA_ROUTES_H
#define SLUICE_KERNELS_CUDA_ROUTES_H

#include "kernels/cuda/launchers.h"

enum {
    MAX_TILE_MATMUL_ROWS = 128,
};

/* Both kinds of matmul op, as one. */
struct product {
    struct rms_norm norm;
    struct matmul_part parts[MATMUL_MAX_PARTS];
    int n_parts;
    enum matmul_ending ending;
};

/* Returns false for an op of another kind. */
bool product_of(const struct op *op, struct product *product);

/* The most rows of input for which the tile kernel is used. Zero means that a part is F32. */
int product_tile_rows(const struct plan *plan, const struct product *product);

/* The most rows for which no op of the plan needs cuBLAS. */
int plan_tile_rows(const struct plan *plan);

/* How many strips of a matrix go to cuBLAS at once, so that neither their dequantised weights nor
 * their products outgrow `slab_bytes`, unless a single strip does. */
int slab_strips(const struct device_matrix *matrix, int n_rows, size_t slab_bytes);

#endif
