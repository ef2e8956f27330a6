/* The vectors that kernel bodies are written over. Arithmetic and bit operators come from the
 * compiler's vector extension; the header of each instruction set adds what that cannot say:
 *
 *   ISA_NAME(name), ISA_TITLE    what its symbols are called, and what users call it
 *   TILE_TOKENS                  how many tokens' sums fit in registers
 *   vec_fma, vec_max, vec_min    the last two give their second operand if either is NaN
 *   vec_max_words                of unsigned words
 *   vec_at_least                 a bit for each lane in which a >= b
 *   vec_load_f16, vec_store_f16, vec_load_i8, vec_store_i8    one item for each lane
 *   vec_dot_narrow, vec_widen    add, in each lane, four codes of under 8 bits times four signed
 *                                bytes. With NARROW_SUMS the running sum is two 16-bit halves,
 *                                which vec_widen joins
 *   vec_widen_times              vec_widen, times a signed factor of 16 bits
 *   vec_dot_bytes                a 32-bit sum of 8-bit codes, which are signed with SIGNED_BYTES
 *   vec_dot_halves               the same for two signed 16-bit numbers in each lane */
#ifndef SLUICE_KERNELS_CPU_SIMD_VECTOR_H
#define SLUICE_KERNELS_CPU_SIMD_VECTOR_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "kernels/formats/floats.h"

#define VECTOR_FN static inline __attribute__((always_inline))

/* Loops over registers must be unrolled, or the registers become an array in memory. */
#ifdef __SANITIZE_ADDRESS__
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

#if defined(ISA_AVX512)
enum {
    LANES = 16
};
#elif defined(ISA_AVX2)
enum {
    LANES = 8
};
#else
enum {
    LANES = 4
};
#endif

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef uint32_t vword __attribute__((vector_size(4 * LANES))); /* sums wrap, as two's complement */
typedef int32_t vint __attribute__((vector_size(4 * LANES)));

/* `condition` is the result of a comparison. */
VECTOR_FN vword vec_choose(vint condition, vword chosen, vword otherwise) {
    return ((vword)condition & chosen) | (~(vword)condition & otherwise);
}

#if defined(ISA_AVX512)
#include "kernels/cpu/simd/vector_avx512.h"
#elif defined(ISA_AVX2)
#include "kernels/cpu/simd/vector_avx2.h"
#else
#include "kernels/cpu/simd/vector_portable.h"
#endif

enum {
    TILE_VECTORS = 2,
    TILE_ROWS = TILE_VECTORS * LANES,
};

VECTOR_FN vfloat vec_load(const void *floats) {
    vfloat vector;
    memcpy(&vector, floats, sizeof vector);
    return vector;
}

VECTOR_FN vword vec_load_words(const void *words) {
    vword vector;
    memcpy(&vector, words, sizeof vector);
    return vector;
}

VECTOR_FN void vec_store(float *floats, vfloat vector) {
    memcpy(floats, &vector, sizeof vector);
}

VECTOR_FN vfloat vec_splat(float value) {
    return value - (vfloat){0}; /* unlike adding zero, this changes no value, so it is free */
}

VECTOR_FN vword vec_splat_word(const void *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word + (vword){0};
}

VECTOR_FN vword vec_lane_numbers(void) {
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vec_load_words(numbers);
}

VECTOR_FN vfloat vec_to_float(vword signed_words) {
    return __builtin_convertvector((vint)signed_words, vfloat);
}

VECTOR_FN vfloat vec_zero_where(vint condition, vfloat vector) {
    return (vfloat)(~condition & (vint)vector);
}

/* Gives each lane the value of lane ^ distance. */
VECTOR_FN vword vec_swap(vword vector, uint32_t distance) {
#ifdef __clang__
    vword swapped = vector;
    for (uint32_t lane = 0; lane < LANES; lane++) {
        swapped[lane] = vector[lane ^ distance];
    }
    return swapped;
#else
    return __builtin_shuffle(vector, vec_lane_numbers() ^ distance);
#endif
}

#define DEFINE_REDUCTION(name, type, vector_type, combined)                                        \
    VECTOR_FN type name(vector_type a) {                                                           \
        UNROLLED                                                                                   \
        for (uint32_t distance = LANES / 2; distance > 0; distance >>= 1) {                        \
            vector_type b = (vector_type)vec_swap((vword)a, distance);                             \
            a = (combined);                                                                        \
        }                                                                                          \
        return a[0];                                                                               \
    }

DEFINE_REDUCTION(vec_sum, float, vfloat, a + b)
DEFINE_REDUCTION(vec_sum_words, uint32_t, vword, a + b)
DEFINE_REDUCTION(vec_greatest, float, vfloat, vec_max(a, b))
DEFINE_REDUCTION(vec_greatest_word, uint32_t, vword, vec_max_words(a, b))

/* Adding this to a small float rounds it to an integer, which then is the sum's low bits. */
static const float ROUNDER = 0x1.8p23F;

/* 2^x for x up to 127, within three parts in ten million. NaN stays NaN. Below -100 it is zero,
 * which keeps subnormals, slow on some processors, out of what follows. */
VECTOR_FN vfloat vec_exp2(vfloat x) {
    vfloat rounded = x + (ROUNDER + 127); /* its low bits are those of the result's exponent */
    vfloat fraction = x - (rounded - (ROUNDER + 127));
    vfloat series = vec_fma(vec_splat(0.00132647272F), fraction, vec_splat(0.00967151281F));
    series = vec_fma(series, fraction, vec_splat(0.0555073374F));
    series = vec_fma(series, fraction, vec_splat(0.240222421F));
    series = vec_fma(series, fraction, vec_splat(0.693146978F));
    series = vec_fma(series, fraction, vec_splat(1));
    return vec_zero_where(x < -100, series * (vfloat)((vword)rounded << 23));
}

#endif
