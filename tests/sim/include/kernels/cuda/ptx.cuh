/* Found ahead of the product's header of this name, whose wrappers it restates without PTX. */
#ifndef SLUICE_KERNELS_CUDA_PTX_CUH
#define SLUICE_KERNELS_CUDA_PTX_CUH

#include "tests/sim/device/language.h"

/* Every variant gets a body; an instruction that the simulated device lacks is a fault. */
constexpr bool TARGET_RUNS_TURING = true, TARGET_RUNS_AMPERE = true;

inline void *ptx_shared_memory() {
    return sim::dynamic_shared_memory();
}

inline void ptx_trap() {
    __trap();
}

inline uint32_t ptx_and_or(uint32_t value, uint32_t mask, uint32_t bits) {
    return (value & mask) | bits;
}

inline float ptx_exp2(float x) {
    return x < -126 ? 0 : exp2f(x);
}

inline uint32_t ptx_f16x2_pack(float first, float second) {
    return f16_from_float(first) | (uint32_t)f16_from_float(second) << 16;
}

inline uint32_t ptx_f16x2_first(uint32_t pair) {
    return (pair & 0xFFFF) * 0x10001;
}

inline uint32_t ptx_f16x2_second(uint32_t pair) {
    return (pair >> 16) * 0x10001;
}

inline uint32_t ptx_f16x2_fma(uint32_t a, uint32_t b, uint32_t c) {
    return sim::f16x2_fma(a, b, c);
}

inline uint32_t ptx_f16x2_sub(uint32_t a, uint32_t b) {
    return sim::f16x2_fma(b, ptx_f16x2_pack(-1, -1), a);
}

inline uint32_t ptx_f16x2_mul(uint32_t a, uint32_t b) {
    return sim::f16x2_fma(a, b, ptx_f16x2_pack(-0.0F, -0.0F));
}

inline uint4 ptx_load_streaming(const void *global) {
    sim::require_alignment(global, sizeof(uint4));
    return *(const uint4 *)global;
}

inline void ptx_mma_k8(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b0) {
    const uint32_t a[] = {a0, a1};
    sim::mma({16, 8, sim::Element::F16, sim::Element::F16}, c, a, &b0);
}

inline void ptx_mma_k16(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                        uint32_t b0, uint32_t b1) {
    const uint32_t a[] = {a0, a1, a2, a3}, b[] = {b0, b1};
    sim::mma({16, 16, sim::Element::F16, sim::Element::F16}, c, a, b);
}

inline void ptx_load_matrices(uint32_t (&m)[4], const void *row) {
    sim::ldmatrix(4, false, m, row);
}

inline void ptx_load_matrices_transposed(uint32_t (&m)[4], const void *row) {
    sim::ldmatrix(4, true, m, row);
}

inline void ptx_copy_async(void *shared, const void *global, bool wanted) {
    sim::copy_async(shared, global, 16, wanted ? 16 : 0);
}

inline void ptx_copy_wait() {
    sim::copy_async_commit();
    sim::copy_async_wait(0);
}

#endif
