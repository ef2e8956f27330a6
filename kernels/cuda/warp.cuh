/* What the threads of a warp or of a block do together. Reductions have a fixed order, and give
 * every thread the same bits. */
#ifndef SLUICE_KERNELS_CUDA_WARP_CUH
#define SLUICE_KERNELS_CUDA_WARP_CUH

#include <math.h>

#include "kernels/cuda/launchers.h"
#include "kernels/cuda/ptx.cuh"

#define DEVICE_FN __device__ __forceinline__

constexpr int WARP_LANES = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFFU;

template <generation GENERATION>
constexpr bool TARGET_RUNS =
    GENERATION == GENERATION_TURING ? TARGET_RUNS_TURING : TARGET_RUNS_AMPERE;

static DEVICE_FN int lane_index() {
    return (int)(threadIdx.x % WARP_LANES);
}

static DEVICE_FN int warp_index() {
    return (int)(threadIdx.x / WARP_LANES);
}

template <typename Shared> static DEVICE_FN Shared &block_shared() {
    return *static_cast<Shared *>(ptx_shared_memory());
}

struct sum_of {
    DEVICE_FN float operator()(float a, float b) const {
        return a + b;
    }
};

struct larger_of {
    DEVICE_FN float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
    DEVICE_FN unsigned long long operator()(unsigned long long a, unsigned long long b) const {
        return a > b ? a : b;
    }
};

/* Over each aligned run of LANES lanes. */
template <int LANES = WARP_LANES, typename Value, typename Combine>
static DEVICE_FN Value warp_reduce(Value value, Combine combine) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

/* `scratch` is shared memory, and free again on return. */
template <int WARPS, typename Value, typename Combine>
static DEVICE_FN Value block_reduce(Value value, Combine combine, Value (&scratch)[WARPS]) {
    value = warp_reduce(value, combine);
    if (lane_index() == 0) {
        scratch[warp_index()] = value;
    }
    __syncthreads();
    value = scratch[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; warp++) {
        value = combine(value, scratch[warp]);
    }
    __syncthreads();
    return value;
}

/* c[16][8] += a[16][16] * b[16][8], in the fragments of ptx_mma_k16. */
template <generation GENERATION>
static DEVICE_FN void warp_multiply(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2,
                                    uint32_t a3, uint32_t b0, uint32_t b1) {
    if constexpr (GENERATION == GENERATION_TURING) {
        ptx_mma_k8(c, a0, a1, b0);
        ptx_mma_k8(c, a2, a3, b1);
    } else {
        ptx_mma_k16(c, a0, a1, a2, a3, b0, b1);
    }
}

/* Rounds to f16, where a value out of range becomes the largest there is. NaN stays NaN. */
static DEVICE_FN uint32_t pack_saturating(float first, float second) {
    constexpr float LARGEST = 65504;
    return ptx_f16x2_pack(fabsf(first) > LARGEST ? copysignf(LARGEST, first) : first,
                          fabsf(second) > LARGEST ? copysignf(LARGEST, second) : second);
}

#endif
