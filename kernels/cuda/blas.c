#include "kernels/cuda/blas.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static bool check(const struct blas *blas, cublasStatus_t status, const char *doing,
                  struct error *error) {
    if (status == CUBLAS_STATUS_ALLOC_FAILED) {
        return error_set(error, "out of GPU memory while cuBLAS was %s", doing);
    }
    return status == CUBLAS_STATUS_SUCCESS ||
           error_set(error, "the GPU failed while cuBLAS was %s: %s", doing,
                     blas->describe(status));
}

static bool find_function(void *library, const char *name, void *pointer, struct error *error) {
    void *function = dlsym(library, name);
    memcpy(pointer, &function, sizeof function);
    return function || error_set(error, "cuBLAS is damaged: it has no %s", name);
}

bool blas_open(struct blas *blas, cudaStream_t stream, struct error *error) {
    char name[32];
    snprintf(name, sizeof name, "libcublas.so.%d", CUBLAS_VER_MAJOR);
    /* It stays loaded: it has registered its kernels with the driver. */
    void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        const char *cause = dlerror();
        return error_set(error,
                         "cuBLAS is missing: install it for CUDA %d, or put its folder in "
                         "LD_LIBRARY_PATH (%s)",
                         CUBLAS_VER_MAJOR, cause ? cause : name);
    }
    __typeof__(cublasCreate_v2) *create;
    __typeof__(cublasSetStream_v2) *set_stream;
    return find_function(library, "cublasCreate_v2", (void *)&create, error) &&
           find_function(library, "cublasSetStream_v2", (void *)&set_stream, error) &&
           find_function(library, "cublasDestroy_v2", (void *)&blas->destroy, error) &&
           find_function(library, "cublasSetWorkspace_v2", (void *)&blas->set_workspace, error) &&
           find_function(library, "cublasGemmEx", (void *)&blas->gemm, error) &&
           find_function(library, "cublasGetStatusString", (void *)&blas->describe, error) &&
           check(blas, create(&blas->handle), "starting", error) &&
           check(blas, set_stream(blas->handle, stream), "starting", error);
}

void blas_close(struct blas *blas) {
    if (blas->handle) {
        blas->destroy(blas->handle);
    }
}

bool blas_set_workspace(const struct blas *blas, void *workspace, struct error *error) {
    return check(blas, blas->set_workspace(blas->handle, workspace, BLAS_WORKSPACE_BYTES),
                 "starting", error);
}

/* cuBLAS reads our rows as columns, so this is output^T = (weights^T)^T * input^T. In the default
 * math mode, CUBLAS_COMPUTE_32F never rounds F32 operands to TF32. */
bool blas_multiply(const struct blas *blas, const struct blas_product *product,
                   struct error *error) {
    const float one = 1, zero = 0;
    cublasStatus_t status =
        blas->gemm(blas->handle, CUBLAS_OP_T, CUBLAS_OP_N, product->n_rows, product->n_tokens,
                   product->n_columns, &one, product->weights, product->type, product->n_columns,
                   product->input, product->type, product->n_columns, &zero, product->output,
                   CUDA_R_32F, product->n_rows, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    return check(blas, status, "multiplying", error);
}
