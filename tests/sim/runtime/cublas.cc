/* cuBLAS, reached through dlopen() as the real one is: the linker's --wrap sends the calls here. */
#include <cublas_v2.h>
#include <deque>
#include <dlfcn.h>
#include <map>
#include <string.h>
#include <utility>

#include "kernels/formats/floats.h"
#include "tests/sim/runtime/runtime.h"

struct cublasContext {
    cudaStream_t stream;
    bool has_workspace;
};

namespace sim {
namespace {

constexpr size_t WORKSPACE_ALIGNMENT = 256;

/* Column-major, as seen through its transposition. */
struct Matrix {
    const void *values;
    cudaDataType type;
    int rows, columns, stride;
    bool is_transposed;

    size_t element_bytes() const {
        return type == CUDA_R_32F ? 4 : 2;
    }

    size_t index(int row, int column) const {
        return is_transposed ? (size_t)row * (size_t)stride + (size_t)column
                             : (size_t)column * (size_t)stride + (size_t)row;
    }

    bool has_valid_stride() const {
        return stride >= std::max(1, is_transposed ? columns : rows);
    }

    Range extent() const {
        size_t n_elements = rows && columns ? index(rows - 1, columns - 1) + 1 : 0;
        return {(char *)values, n_elements * element_bytes()};
    }

    float get(int row, int column) const {
        if (type == CUDA_R_32F) {
            return ((const float *)values)[index(row, column)];
        }
        uint16_t bits = ((const uint16_t *)values)[index(row, column)];
        return type == CUDA_R_16F ? f16_to_float(bits) : bf16_to_float(bits);
    }

    void set(int row, int column, float value) const {
        if (type == CUDA_R_32F) {
            ((float *)values)[index(row, column)] = value;
        } else {
            ((uint16_t *)values)[index(row, column)] =
                type == CUDA_R_16F ? f16_from_float(value) : bf16_from_float(value);
        }
    }
};

void multiply(float alpha, const Matrix &a, const Matrix &b, float beta, const Matrix &c) {
    auto m = (size_t)c.rows;
    std::vector<float> decoded(m * (size_t)a.columns), sums(m); /* [k][m] and [m] */
    for (int row = 0; row < a.rows; row++) {
        for (int k = 0; k < a.columns; k++) {
            decoded[(size_t)k * m + (size_t)row] = a.get(row, k);
        }
    }
    for (int column = 0; column < c.columns; column++) {
        sums.assign(m, 0);
        for (int k = 0; k < b.rows; k++) {
            float factor = b.get(k, column);
            for (size_t row = 0; row < m; row++) {
                sums[row] += decoded[(size_t)k * m + row] * factor;
            }
        }
        for (int row = 0; row < c.rows; row++) {
            float kept = beta == 0 ? 0 : beta * c.get(row, column);
            c.set(row, column, alpha * sums[(size_t)row] + kept);
        }
    }
}

cudaError_t check_gemm(const Matrix &a, const Matrix &b, const Matrix &c) {
    if (c.rows < 0 || c.columns < 0 || a.columns < 0 || !a.has_valid_stride() ||
        !b.has_valid_stride() || !c.has_valid_stride()) {
        return refuse(cudaErrorInvalidValue, "a negative size, or a short leading dimension");
    }
    bool has_bf16 = sim_settings()->capability >= 80;
    if (a.type != b.type || (c.type != a.type && c.type != CUDA_R_32F) ||
        !(a.type == CUDA_R_32F || a.type == CUDA_R_16F || (a.type == CUDA_R_16BF && has_bf16))) {
        return refuse(cudaErrorNotSupported, "this mix of types, on this device");
    }
    Range result = c.extent();
    for (const Matrix *matrix : {&a, &b, &c}) {
        Range extent = matrix->extent();
        require_alignment(extent.start, matrix->element_bytes());
        if (extent.n_bytes && !is_device_memory(extent.start, extent.n_bytes)) {
            fault("a matrix of a GEMM is not within one allocation on the device");
        }
        if (matrix != &c && (result.holds(extent.start, 1) || extent.holds(result.start, 1))) {
            fault("the result of a GEMM overlaps an operand");
        }
    }
    return cudaSuccess;
}

cublasStatus_t status_of(cudaError_t error) {
    switch (error) {
    case cudaSuccess:
        return CUBLAS_STATUS_SUCCESS;
    case cudaErrorMemoryAllocation:
        return CUBLAS_STATUS_ALLOC_FAILED;
    case cudaErrorInvalidValue:
        return CUBLAS_STATUS_INVALID_VALUE;
    case cudaErrorNotSupported:
        return CUBLAS_STATUS_NOT_SUPPORTED;
    case cudaErrorInvalidResourceHandle:
        return CUBLAS_STATUS_NOT_INITIALIZED;
    default:
        return CUBLAS_STATUS_EXECUTION_FAILED;
    }
}

cublasStatus_t call_on(cublasHandle_t handle, const char *name,
                       const std::function<cudaError_t()> &body) {
    return status_of(call(name, [&] {
        return handle_is_open(Handle::CUBLAS, handle)
                   ? body()
                   : refuse(cudaErrorInvalidResourceHandle, "no such handle");
    }));
}

std::deque<cublasContext> contexts;
const std::string LIBRARY = "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR);
thread_local const char *load_error;

} // namespace
} // namespace sim

using namespace sim;

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    return status_of(call(__func__, [&] {
        if (cudaError_t error = forbid_during_capture()) {
            return error;
        }
        if (allocation_fails()) {
            return cudaErrorMemoryAllocation;
        }
        *handle = &contexts.emplace_back();
        handle_open(Handle::CUBLAS, *handle);
        return cudaSuccess;
    }));
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    return call_on(handle, __func__, [&] {
        handle_close(Handle::CUBLAS, handle);
        return wait_for_device();
    });
}

/* The real one also goes back to its own workspace here. */
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
    return call_on(handle, __func__, [&] {
        *handle = {stream, false};
        return cudaSuccess;
    });
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t n_bytes) {
    return call_on(handle, __func__, [&] {
        if ((uintptr_t)workspace % WORKSPACE_ALIGNMENT || !is_device_memory(workspace, n_bytes)) {
            return refuse(cudaErrorInvalidValue, "not aligned to 256 bytes, or not on the device");
        }
        handle->has_workspace = true;
        return cudaSuccess;
    });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_operation,
                            cublasOperation_t b_operation, int m, int n, int k, const void *alpha,
                            const void *a_values, cudaDataType a_type, int a_stride,
                            const void *b_values, cudaDataType b_type, int b_stride,
                            const void *beta, void *c_values, cudaDataType c_type, int c_stride,
                            cublasComputeType_t compute_type, cublasGemmAlgo_t) {
    return call_on(handle, __func__, [&] {
        if (compute_type != CUBLAS_COMPUTE_32F) {
            fault("only CUBLAS_COMPUTE_32F is simulated");
        }
        Matrix a = {a_values, a_type, m, k, a_stride, a_operation != CUBLAS_OP_N};
        Matrix b = {b_values, b_type, k, n, b_stride, b_operation != CUBLAS_OP_N};
        Matrix c = {c_values, c_type, m, n, c_stride, false};
        if (cudaError_t error = check_gemm(a, b, c)) {
            return error;
        }
        bool is_captured = is_capturing(handle->stream);
        if (is_captured && !handle->has_workspace) {
            return refuse(cudaErrorNotSupported, "with no workspace, the graph would allocate");
        }
        sim_counters()->launches += !is_captured;
        return enqueue(handle->stream,
                       [=, alpha = *(const float *)alpha, beta = *(const float *)beta] {
                           if (kernel_runs()) {
                               multiply(alpha, a, b, beta, c);
                               sim_counters()->gemms_run++;
                           }
                       });
    });
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_ALLOC_FAILED ? "the resource allocation failed"
                                                : "the simulated call failed";
}

extern "C" {

void *__real_dlopen(const char *name, int flags);
void *__real_dlsym(void *library, const char *name);
char *__real_dlerror(void);

void *__wrap_dlopen(const char *name, int flags) {
    if (!name || !strstr(name, "libcublas")) {
        return __real_dlopen(name, flags);
    }
    if (name != LIBRARY || sim_settings()->missing == SIM_NO_CUBLAS) {
        load_error = "libcublas: cannot open shared object file: No such file or directory";
        return nullptr;
    }
    return (void *)&LIBRARY;
}

void *__wrap_dlsym(void *library, const char *name) {
    /* The header overloads this one name for C++. */
    using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                const void *, const void *, cudaDataType, int, const void *,
                                cudaDataType, int, const void *, void *, cudaDataType, int,
                                cublasComputeType_t, cublasGemmAlgo_t);
    static const std::map<std::string, void *> functions = {
        {"cublasCreate_v2", (void *)cublasCreate_v2},
        {"cublasDestroy_v2", (void *)cublasDestroy_v2},
        {"cublasSetStream_v2", (void *)cublasSetStream_v2},
        {"cublasSetWorkspace_v2", (void *)cublasSetWorkspace_v2},
        {"cublasGemmEx", (void *)(Gemm *)cublasGemmEx},
        {"cublasGetStatusString", (void *)cublasGetStatusString},
    };
    if (library != &LIBRARY) {
        return __real_dlsym(library, name);
    }
    auto found = functions.find(name);
    if (found == functions.end()) {
        fault("%s is not simulated", name);
    }
    return found->second;
}

char *__wrap_dlerror(void) {
    return load_error ? (char *)std::exchange(load_error, nullptr) : __real_dlerror();
}
}
