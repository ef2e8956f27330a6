#include "kernels/cuda/device.h"

#include <stdio.h>

enum {
    TOOLKIT_MAJOR = CUDART_VERSION / 1000,
    OLDEST_ARCHITECTURE = 75,
};

bool device_check(cudaError_t status, const char *doing, struct error *error) {
    if (status == cudaErrorMemoryAllocation) {
        return error_set(error,
                         "out of GPU memory while %s: stop other programs on the card or lower "
                         "--gpu-memory-utilization",
                         doing);
    }
    return status == cudaSuccess || error_set(error, "the GPU failed while %s: %s (CUDA error %d)",
                                              doing, cudaGetErrorString(status), (int)status);
}

static bool find_device(int index, struct error *error) {
    int driver = 0, count = 0;
    cudaError_t status = cudaDriverGetVersion(&driver);
    if (status != cudaSuccess || driver == 0) {
        return error_set(error, "no NVIDIA driver is installed, so CUDA cannot run");
    }
    status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver) {
        return error_set(error,
                         "the NVIDIA driver is too old: it supports CUDA %d.%d, and this build "
                         "needs CUDA %d",
                         driver / 1000, driver % 1000 / 10, TOOLKIT_MAJOR);
    }
    if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) {
        return error_set(error, "no CUDA device was found");
    }
    if (status != cudaSuccess) {
        return error_set(error, "the NVIDIA driver does not work: %s", cudaGetErrorString(status));
    }
    return (index >= 0 && index < count) ||
           error_set(error, "there is no CUDA device %d: this machine has %d, numbered from 0",
                     index, count);
}

static bool find_kernels(struct device *device, const struct cudaDeviceProp *card,
                         struct error *error) {
    int architecture = 10 * card->major + card->minor;
    if (architecture < OLDEST_ARCHITECTURE) {
        return error_set(error, "unsupported card: %s is sm_%d, and CUDA needs sm_%d or later",
                         card->name, architecture, OLDEST_ARCHITECTURE);
    }
    if (!device_enter(device, error)) {
        return false;
    }
    cudaError_t status = kernels_find_generation(&device->target.generation);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
        status == cudaErrorUnsupportedPtxVersion || status == cudaErrorJitCompilerNotFound) {
        return error_set(error,
                         "unsupported card: this build has no kernels for %s (%s); build with "
                         "CUDA_ARCHS=%d",
                         card->name, cudaGetErrorString(status), architecture);
    }
    snprintf(device->description, sizeof device->description,
             "cuda (%.100s, sm_%d, %d multiprocessors)", card->name, architecture,
             card->multiProcessorCount);
    device->is_integrated = card->integrated;
    device->target.n_multiprocessors = card->multiProcessorCount;
    return device_check(status, "loading the kernels", error);
}

bool device_open(struct device *device, int index, struct error *error) {
    *device = (struct device){.index = index};
    struct cudaDeviceProp card;
    return find_device(index, error) &&
           device_check(cudaGetDeviceProperties(&card, index), "reading its properties", error) &&
           find_kernels(device, &card, error) &&
           device_check(cudaStreamCreateWithFlags(&device->target.stream, cudaStreamNonBlocking),
                        "creating a stream", error) &&
           blas_open(&device->blas, device->target.stream, error) &&
           device_check(cudaMemGetInfo(&device->free_bytes, &device->total_bytes),
                        "measuring its memory", error);
}

void device_close(struct device *device) {
    blas_close(&device->blas);
    if (device->target.stream) {
        cudaStreamDestroy(device->target.stream);
    }
}

bool device_enter(const struct device *device, struct error *error) {
    return device_check(cudaSetDevice(device->index), "setting up its context", error);
}

bool device_copy(const struct device *device, void *target, const void *source, size_t bytes,
                 enum cudaMemcpyKind kind, struct error *error) {
    cudaStream_t stream = device->target.stream;
    return device_enter(device, error) &&
           device_check(cudaMemcpyAsync(target, source, bytes, kind, stream), "copying", error) &&
           device_check(cudaStreamSynchronize(stream), "copying", error);
}
