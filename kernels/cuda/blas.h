/* cuBLAS, which is large and so is loaded only once a device has been found. */
#ifndef SLUICE_KERNELS_CUDA_BLAS_H
#define SLUICE_KERNELS_CUDA_BLAS_H

#include <cublas_v2.h>

#include "kernels/error.h"

enum {
    BLAS_WORKSPACE_BYTES = 32 << 20, /* what its manual recommends for Hopper, and ample before */
};

struct blas {
    cublasHandle_t handle;
    __typeof__(cublasDestroy_v2) *destroy;
    __typeof__(cublasSetWorkspace_v2) *set_workspace;
    __typeof__(cublasGemmEx) *gemm;
    __typeof__(cublasGetStatusString) *describe;
};

/* output = input * weights^T, summed in f32. All are dense rows on the device. */
struct blas_product {
    const void *weights; /* [n_rows][n_columns] */
    const void *input;   /* [n_tokens][n_columns] */
    float *output;       /* [n_tokens][n_rows] */
    cudaDataType type;   /* of the weights and the input */
    int n_rows, n_columns, n_tokens;
};

/* `blas` starts zeroed. Call blas_close() either way. */
bool blas_open(struct blas *blas, cudaStream_t stream, struct error *error);
void blas_close(struct blas *blas);

/* Gives it BLAS_WORKSPACE_BYTES of device memory, so that it allocates none in a step. */
bool blas_set_workspace(const struct blas *blas, void *workspace, struct error *error);

bool blas_multiply(const struct blas *blas, const struct blas_product *product,
                   struct error *error);

#endif
