#include "kernels/cuda/routes.h"

#include <sys/param.h>

enum {
    /* With nothing to dequantise first, cuBLAS pays sooner. */
    MAX_F16_TILE_MATMUL_ROWS = 64,
    CUBLAS_TILE_STRIPS = 16, /* its kernels take up to 256 rows at a time */
};

bool product_of(const struct op *op, struct product *product) {
    if (op->kind == OP_GATED_MATMUL) {
        const struct op_gated_matmul *gated = &op->gated_matmul;
        *product = (struct product){
            .norm = gated->norm,
            .parts = {{gated->gate, NO_WEIGHT}, {gated->up, NO_WEIGHT}},
            .n_parts = 2,
            .ending = ENDING_GATE,
        };
    } else if (op->kind == OP_MATMUL) {
        *product = (struct product){
            .norm = op->matmul.norm,
            .n_parts = op->matmul.n_parts,
            .ending = op->matmul.accumulate ? ENDING_ACCUMULATE : ENDING_STORE,
        };
        memcpy(product->parts, op->matmul.parts, sizeof product->parts);
    }
    return op->kind == OP_GATED_MATMUL || op->kind == OP_MATMUL;
}

int product_tile_rows(const struct plan *plan, const struct product *product) {
    int n_rows = MAX_TILE_MATMUL_ROWS;
    for (int i = 0; i < product->n_parts; i++) {
        enum format format = plan->weights[product->parts[i].matrix].format;
        if (format == FORMAT_F32) {
            return 0;
        }
        n_rows = format_is_quantized(format) ? n_rows : MAX_F16_TILE_MATMUL_ROWS;
    }
    return n_rows;
}

int plan_tile_rows(const struct plan *plan) {
    int n_rows = MAX_TILE_MATMUL_ROWS;
    struct product product;
    for (int i = 0; i < plan->n_ops; i++) {
        if (product_of(&plan->ops[i], &product)) {
            n_rows = MIN(n_rows, product_tile_rows(plan, &product));
        }
    }
    return n_rows;
}

int slab_strips(const struct device_matrix *matrix, int n_rows, size_t slab_bytes) {
    size_t weights = (size_t)matrix->n_tiles * (size_t)tile_bytes(16, SCALING_NONE);
    size_t products = (size_t)n_rows * TILE_ROWS * sizeof(float);
    size_t n_strips = slab_bytes / MAX(weights, products);
    n_strips -= n_strips > CUBLAS_TILE_STRIPS ? n_strips % CUBLAS_TILE_STRIPS : 0;
    return (int)MIN(MAX(n_strips, 1), (size_t)matrix->n_strips);
}
