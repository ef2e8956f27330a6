/* AVX2 with FMA and F16C. vector.h includes this and says what it must define. */
#ifndef SLUICE_KERNELS_CPU_SIMD_VECTOR_AVX2_H
#define SLUICE_KERNELS_CPU_SIMD_VECTOR_AVX2_H

#include <immintrin.h>

#define ISA_NAME(name) avx2_##name
#define ISA_TITLE "AVX2"

enum {
    TILE_TOKENS = 6,
    NARROW_SUMS = true,
    SIGNED_BYTES = true,
};

VECTOR_FN vfloat vec_fma(vfloat a, vfloat b, vfloat addend) {
    return _mm256_fmadd_ps(a, b, addend);
}

VECTOR_FN vfloat vec_max(vfloat a, vfloat b) {
    return _mm256_max_ps(a, b);
}

VECTOR_FN vfloat vec_min(vfloat a, vfloat b) {
    return _mm256_min_ps(a, b);
}

VECTOR_FN vword vec_max_words(vword a, vword b) {
    return (vword)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

VECTOR_FN unsigned vec_at_least(vfloat a, vfloat b) {
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
}

VECTOR_FN vfloat vec_load_f16(const void *halves) {
    return _mm256_cvtph_ps(_mm_loadu_si128(halves));
}

VECTOR_FN void vec_store_f16(void *halves, vfloat vector) {
    _mm_storeu_si128(halves, _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}

VECTOR_FN vword vec_load_i8(const void *bytes) {
    return (vword)_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes));
}

VECTOR_FN void vec_store_i8(void *bytes, vword vector) {
    __m256i words = (__m256i)vector;
    __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    _mm_storel_epi64(bytes, _mm_packs_epi16(halves, halves));
}

/* Keeps the compiler from putting off a chain of additions, which spills all their terms. */
VECTOR_FN vword vec_settled(__m256i sum) {
    __asm__("" : "+x"(sum));
    return (vword)sum;
}

VECTOR_FN vword vec_dot_narrow(vword sum, vword codes, vword bytes) {
    __m256i products = _mm256_maddubs_epi16((__m256i)codes, (__m256i)bytes);
    return vec_settled(_mm256_add_epi16((__m256i)sum, products));
}

VECTOR_FN vword vec_widen(vword sum) {
    return (vword)_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1));
}

/* Unsigned codes would saturate the sum of two products. Magnitudes of up to 128 do not, so the
 * signs move to the activations, which are never -128. */
VECTOR_FN vword vec_dot_bytes(vword sum, vword codes, vword bytes) {
    __m256i products = _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)codes),
                                            _mm256_sign_epi8((__m256i)bytes, (__m256i)codes));
    return vec_settled((__m256i)(sum + vec_widen((vword)products)));
}

VECTOR_FN vword vec_widen_times(vword sum, vword factor) {
    __m256i twice = _mm256_blend_epi16((__m256i)factor, (__m256i)(factor << 16), 0xAA);
    return (vword)_mm256_madd_epi16((__m256i)sum, twice);
}

VECTOR_FN vword vec_dot_halves(vword sum, vword a, vword b) {
    return sum + (vword)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

#endif
