/* The one way to launch a kernel. Every kernel takes a single struct, by value. */
#ifndef SLUICE_KERNELS_CUDA_LAUNCH_CUH
#define SLUICE_KERNELS_CUDA_LAUNCH_CUH

#include <cuda_runtime.h>

template <typename Shared> constexpr size_t SHARED_BYTES = sizeof(Shared);
template <> inline constexpr size_t SHARED_BYTES<void> = 0;

static inline dim3 grid_of(int x, int y = 1, int z = 1) {
    return {(unsigned)x, (unsigned)y, (unsigned)z};
}

/* `Shared` is the layout of the block's shared memory, if it has any. */
template <typename Shared = void, typename Arguments>
static cudaError_t launch(void (*kernel)(Arguments), dim3 grid, int n_threads, cudaStream_t stream,
                          const Arguments &arguments) {
    static_assert(SHARED_BYTES<Shared> <= 48 * 1024, "more needs an opt-in, and not all cards can");
    static_assert(sizeof(Arguments) <= 4096, "the limit on a kernel's parameters");
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = dim3((unsigned)n_threads);
    config.dynamicSmemBytes = SHARED_BYTES<Shared>;
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, arguments);
}

#endif
