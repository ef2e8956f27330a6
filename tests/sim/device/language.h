/* CUDA C++ for g++, which is made to include this ahead of every .cu file.
 *
 * Types, half-precision arithmetic and the runtime's declarations are the toolkit's own. The names
 * defined here are CUDA's, and so reserved ones. */
#ifndef SLUICE_TESTS_SIM_DEVICE_LANGUAGE_H
#define SLUICE_TESTS_SIM_DEVICE_LANGUAGE_H

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <string.h>
#include <type_traits>

#include "tests/sim/device/intrinsics.h"
#include "tests/sim/device/machine.h"

/* symbols.cc relies on the first two. */
#undef __global__
#define __global__ __attribute__((flatten, noipa))
#undef __shared__
#define __shared__ static __attribute__((used, abi_tag("sim_shared")))
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __forceinline__
#define __forceinline__ inline

constexpr int warpSize = sim::WARP_LANES;

namespace sim {

/* Keeps an argument out of template deduction, so that it converts as with CUDA's overloads. */
template <typename T> using Same = std::common_type_t<T>;

/* The arguments are converted and copied now, as the driver does. */
template <typename... Parameters>
cudaError_t launch_kernel(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                          Same<Parameters>... arguments) {
    static_assert((std::is_trivially_copy_constructible_v<Parameters> && ...));
    auto closure = [=] { kernel(arguments...); };
    auto call = [](const void *bytes) { (*(const decltype(closure) *)bytes)(); };
    return launch(*config, {(const void *)kernel, call, &closure, sizeof closure});
}

template <typename T> T shuffle(uint32_t mask, T value, Shuffle kind, int argument, int width) {
    static_assert(sizeof(T) <= sizeof(uint64_t));
    uint64_t bits = 0;
    memcpy(&bits, (const void *)&value, sizeof value);
    bits = warp_shuffle(mask, bits, kind, argument, width);
    memcpy((void *)&value, &bits, sizeof value);
    return value;
}

template <typename T, typename Combine> T reduce(uint32_t mask, T value, Combine combine) {
    static_assert(std::is_integral_v<T> && sizeof(T) == 4);
    require_capability(80, "redux.sync");
    uint64_t values[WARP_LANES];
    uint32_t lanes = warp_gather(mask, (uint64_t)value, values);
    T result = (T)values[__builtin_ctz(lanes)];
    while (lanes &= lanes - 1) {
        result = (T)combine(result, (T)values[__builtin_ctz(lanes)]);
    }
    return result;
}

/* No fiber is ever interrupted, so plain accesses do, if the race build does not see them. */
template <typename T, typename Update>
__attribute__((noinline, no_sanitize("thread"))) T atomic(T *address, Update update) {
    record_access(address, sizeof(T), Access::ATOMIC);
    T old = *address;
    *address = update(old);
    return old;
}

} // namespace sim

#define cudaLaunchKernelEx sim::launch_kernel

/* The toolkit shows these overloads to nvcc alone. */
template <typename T>
cudaError_t cudaFuncSetAttribute(T *kernel, cudaFuncAttribute name, int value) {
    return cudaFuncSetAttribute((const void *)kernel, name, value);
}

template <typename T> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, T *kernel) {
    return cudaFuncGetAttributes(attributes, (const void *)kernel);
}

inline void __syncthreads(int line = __builtin_LINE()) {
    sim::block_barrier(line, false);
}

inline int __syncthreads_count(int predicate, int line = __builtin_LINE()) {
    return sim::block_barrier(line, predicate).n_true;
}

inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
    return __syncthreads_count(predicate, line) > 0;
}

inline int __syncthreads_and(int predicate, int line = __builtin_LINE()) {
    return !__syncthreads_or(!predicate, line);
}

inline void __syncwarp(unsigned mask = sim::ALL_LANES) {
    sim::warp_barrier(mask);
}

inline void __threadfence() {
}
inline void __threadfence_block() {
}
inline void __threadfence_system() {
}

[[noreturn]] inline void __trap() {
    sim::fault("the kernel trapped");
}

#define SIM_SHUFFLE(name, kind)                                                                    \
    template <typename T> T name(unsigned mask, T value, int argument, int width = warpSize) {     \
        return sim::shuffle(mask, value, sim::Shuffle::kind, argument, width);                     \
    }
SIM_SHUFFLE(__shfl_sync, INDEX)
SIM_SHUFFLE(__shfl_up_sync, UP)
SIM_SHUFFLE(__shfl_down_sync, DOWN)
SIM_SHUFFLE(__shfl_xor_sync, XOR)

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    return sim::warp_ballot(mask, predicate);
}

inline int __any_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, predicate) != 0;
}

inline int __all_sync(unsigned mask, int predicate) {
    return !__any_sync(mask, !predicate);
}

#define SIM_REDUCTION(name, result)                                                                \
    template <typename T> T name(unsigned mask, T value) {                                         \
        return sim::reduce(mask, value, [](T a, T b) { return result; });                          \
    }
SIM_REDUCTION(__reduce_add_sync, (unsigned)a + (unsigned)b)
SIM_REDUCTION(__reduce_min_sync, min(a, b))
SIM_REDUCTION(__reduce_max_sync, max(a, b))
SIM_REDUCTION(__reduce_or_sync, a | b)

#define SIM_ATOMIC(name, result)                                                                   \
    template <typename T> T name(T *address, sim::Same<T> value) {                                 \
        return sim::atomic(address, [value]([[maybe_unused]] T old) { return result; });           \
    }
SIM_ATOMIC(atomicAdd, old + value)
SIM_ATOMIC(atomicSub, old - value)
SIM_ATOMIC(atomicMin, min(old, value))
SIM_ATOMIC(atomicMax, max(old, value))
SIM_ATOMIC(atomicAnd, (old & value))
SIM_ATOMIC(atomicOr, old | value)
SIM_ATOMIC(atomicExch, value)
SIM_ATOMIC(atomicInc, old >= value ? 0 : old + 1)

template <typename T> T atomicCAS(T *address, sim::Same<T> expected, sim::Same<T> value) {
    return sim::atomic(address, [=](T old) { return old == expected ? value : old; });
}

#endif
