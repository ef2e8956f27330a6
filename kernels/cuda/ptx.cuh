/* All inline PTX, and all that depends on the compilation target. The simulator replaces this one
 * header, so it holds single instructions and no logic.
 *
 * An f16x2 is two f16 in a word, the first in the low half. In the fragment layouts, which are
 * those of the PTX manual, g = lane / 4 and t = lane % 4. */
#ifndef SLUICE_KERNELS_CUDA_PTX_CUH
#define SLUICE_KERNELS_CUDA_PTX_CUH

#include <cuda_runtime.h>
#include <stdint.h>

#define PTX_FN static __device__ __forceinline__

/* Which kernel variants this target gets a body for. The host never launches the others. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool TARGET_RUNS_TURING = true, TARGET_RUNS_AMPERE = false;
#else
constexpr bool TARGET_RUNS_TURING = false, TARGET_RUNS_AMPERE = true;
#endif

/* The block's dynamic shared memory. Kernels declare no other. */
PTX_FN void *ptx_shared_memory() {
    extern __shared__ uint4 dynamic_shared[];
    return dynamic_shared;
}

PTX_FN void ptx_trap() {
    asm volatile("trap;");
}

/* (value & mask) | bits. With two constants the compiler would spend two instructions on it. */
PTX_FN uint32_t ptx_and_or(uint32_t value, uint32_t mask, uint32_t bits) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(value), "r"(mask), "r"(bits));
    return result;
}

/* 2^x within 2 ulp; subnormal results are zero. */
PTX_FN float ptx_exp2(float x) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* Rounds to nearest even, and overflows to infinity. */
PTX_FN uint32_t ptx_f16x2_pack(float first, float second) {
    uint32_t result;
    asm("{ .reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
        : "=r"(result)
        : "f"(first), "f"(second));
    return result;
}

/* The first value in both halves. */
PTX_FN uint32_t ptx_f16x2_first(uint32_t pair) {
    uint32_t result;
    asm("{ .reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {l, l}; }" : "=r"(result) : "r"(pair));
    return result;
}

PTX_FN uint32_t ptx_f16x2_second(uint32_t pair) {
    uint32_t result;
    asm("{ .reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, h}; }" : "=r"(result) : "r"(pair));
    return result;
}

/* These three round once, to nearest even, and keep subnormals. */
PTX_FN uint32_t ptx_f16x2_sub(uint32_t a, uint32_t b) {
    uint32_t result;
    asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    return result;
}

PTX_FN uint32_t ptx_f16x2_mul(uint32_t a, uint32_t b) {
    uint32_t result;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    return result;
}

PTX_FN uint32_t ptx_f16x2_fma(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

/* Sixteen aligned bytes of global memory that are read only once, and so are not kept in L1. */
PTX_FN uint4 ptx_load_streaming(const void *global) {
    uint4 result;
    asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(result.x), "=r"(result.y), "=r"(result.z), "=r"(result.w)
                 : "l"(__cvta_generic_to_global(global))
                 : "memory");
    return result;
}

/* c[16][8] += a[16][8] * b[8][8], by the whole warp.
 *   a0 = a[g][2t, 2t+1]   a1 = a[g+8][2t, 2t+1]   b0 = b[2t, 2t+1][g]
 *   c = {c[g][2t], c[g][2t+1], c[g+8][2t], c[g+8][2t+1]} */
PTX_FN void ptx_mma_k8(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b0) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a0), "r"(a1), "r"(b0));
}

/* sm_80. The same with a[16][16] and b[16][8]: a2, a3 and b1 hold the inner indices 8 to 15. */
PTX_FN void ptx_mma_k16(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                        uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

/* The whole warp loads four 8x8 f16 matrices from shared memory. Lane 8i + r gives the address of
 * row r of matrix i (16 aligned bytes), and every lane gets m[i] = matrix i [g][2t, 2t+1]. */
PTX_FN void ptx_load_matrices(uint32_t (&m)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"((uint32_t)__cvta_generic_to_shared(row))
                 : "memory");
}

/* The same, but m[i] = matrix i [2t, 2t+1][g]. */
PTX_FN void ptx_load_matrices_transposed(uint32_t (&m)[4], const void *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"((uint32_t)__cvta_generic_to_shared(row))
                 : "memory");
}

/* sm_80. Starts a copy of 16 aligned bytes; if not `wanted`, it reads nothing and writes zeros. */
PTX_FN void ptx_copy_async(void *shared, const void *global, bool wanted) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"((uint32_t)__cvta_generic_to_shared(shared)),
                   "l"(__cvta_generic_to_global(global)), "r"(wanted ? 16 : 0)
                 : "memory");
}

/* sm_80. Waits for all the copies that this thread has started. */
PTX_FN void ptx_copy_wait() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

#endif
