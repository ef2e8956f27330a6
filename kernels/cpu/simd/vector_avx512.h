/* AVX-512 with VNNI. vector.h includes this and says what it must define. */
#ifndef SLUICE_KERNELS_CPU_SIMD_VECTOR_AVX512_H
#define SLUICE_KERNELS_CPU_SIMD_VECTOR_AVX512_H

#include <immintrin.h>

#define ISA_NAME(name) avx512_##name
#define ISA_TITLE "AVX-512 VNNI"

enum {
    TILE_TOKENS = 6,
    NARROW_SUMS = false,
    SIGNED_BYTES = false,
};

VECTOR_FN vfloat vec_fma(vfloat a, vfloat b, vfloat addend) {
    return _mm512_fmadd_ps(a, b, addend);
}

VECTOR_FN vfloat vec_max(vfloat a, vfloat b) {
    return _mm512_max_ps(a, b);
}

VECTOR_FN vfloat vec_min(vfloat a, vfloat b) {
    return _mm512_min_ps(a, b);
}

VECTOR_FN vword vec_max_words(vword a, vword b) {
    return (vword)_mm512_max_epu32((__m512i)a, (__m512i)b);
}

VECTOR_FN unsigned vec_at_least(vfloat a, vfloat b) {
    return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
}

VECTOR_FN vfloat vec_load_f16(const void *halves) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(halves));
}

VECTOR_FN void vec_store_f16(void *halves, vfloat vector) {
    _mm256_storeu_si256(halves, _mm512_maskz_cvtps_ph(0xFFFF, vector, _MM_FROUND_TO_NEAREST_INT));
}

VECTOR_FN vword vec_load_i8(const void *bytes) {
    return (vword)_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes));
}

VECTOR_FN void vec_store_i8(void *bytes, vword vector) {
    _mm_storeu_si128(bytes, _mm512_cvtepi32_epi8((__m512i)vector));
}

/* Not the intrinsic, around which GCC 12 copies and spills the sums. */
VECTOR_FN vword vec_dot_bytes(vword sum, vword codes, vword bytes) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(bytes));
    return sum;
}

VECTOR_FN vword vec_dot_narrow(vword sum, vword codes, vword bytes) {
    return vec_dot_bytes(sum, codes, bytes);
}

VECTOR_FN vword vec_widen(vword sum) {
    return sum;
}

VECTOR_FN vword vec_widen_times(vword sum, vword factor) {
    return sum * factor;
}

VECTOR_FN vword vec_dot_halves(vword sum, vword a, vword b) {
    return (vword)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

#endif
