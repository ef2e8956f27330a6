/* Any little-endian processor. vector.h includes this and says what it must define. */
#ifndef SLUICE_KERNELS_CPU_SIMD_VECTOR_PORTABLE_H
#define SLUICE_KERNELS_CPU_SIMD_VECTOR_PORTABLE_H

#define ISA_NAME(name) portable_##name
#define ISA_TITLE "portable"

enum {
    TILE_TOKENS = 4,
    NARROW_SUMS = true,
    SIGNED_BYTES = true,
};

typedef int16_t vshort __attribute__((vector_size(4 * LANES)));
typedef uint16_t vhalf __attribute__((vector_size(4 * LANES)));

VECTOR_FN vfloat vec_fma(vfloat a, vfloat b, vfloat addend) {
    return a * b + addend;
}

VECTOR_FN vfloat vec_max(vfloat a, vfloat b) {
    return (vfloat)vec_choose(a > b, (vword)a, (vword)b);
}

VECTOR_FN vfloat vec_min(vfloat a, vfloat b) {
    return (vfloat)vec_choose(a < b, (vword)a, (vword)b);
}

VECTOR_FN vword vec_max_words(vword a, vword b) {
    return vec_choose(a > b, a, b);
}

VECTOR_FN unsigned vec_at_least(vfloat a, vfloat b) {
    vword bits = (vword)(a >= b) & (vword){1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
}

VECTOR_FN vfloat vec_load_f16(const void *halves) {
    uint16_t bits __attribute__((vector_size(2 * LANES)));
    memcpy(&bits, halves, sizeof bits);
    vword words = __builtin_convertvector(bits, vword);
    vword rest = (words & 0x7FFFU) << 13;
    vword finite = (vword)((vfloat)rest * 0x1p112F); /* moves the exponent bias from 15 to 127 */
    vword special = (vword)((vint)rest >= 0x0F800000) & 0x7F800000U;
    return (vfloat)((words & 0x8000U) << 16 | finite | special);
}

VECTOR_FN void vec_store_f16(void *halves, vfloat vector) {
    for (int lane = 0; lane < LANES; lane++) {
        ((uint16_t *)halves)[lane] = f16_from_float(vector[lane]);
    }
}

VECTOR_FN vword vec_load_i8(const void *bytes) {
    const int8_t *values = bytes;
    return (vword)(vint){values[0], values[1], values[2], values[3]};
}

VECTOR_FN void vec_store_i8(void *bytes, vword vector) {
    for (int lane = 0; lane < LANES; lane++) {
        ((uint8_t *)bytes)[lane] = (uint8_t)vector[lane];
    }
}

VECTOR_FN vhalf vec_even_bytes(vword words) {
    return (vhalf)((vshort)((vhalf)words << 8) >> 8);
}

VECTOR_FN vhalf vec_odd_bytes(vword words) {
    return (vhalf)((vshort)words >> 8);
}

VECTOR_FN vword vec_even_halves(vword words) {
    return (vword)((vint)(words << 16) >> 16);
}

VECTOR_FN vword vec_odd_halves(vword words) {
    return (vword)((vint)words >> 16);
}

VECTOR_FN vword vec_dot_narrow(vword sum, vword codes, vword bytes) {
    return (vword)((vhalf)sum + vec_even_bytes(codes) * vec_even_bytes(bytes) +
                   vec_odd_bytes(codes) * vec_odd_bytes(bytes));
}

VECTOR_FN vword vec_widen(vword sum) {
    return vec_even_halves(sum) + vec_odd_halves(sum);
}

VECTOR_FN vword vec_dot_bytes(vword sum, vword codes, vword bytes) {
    return sum + vec_widen(vec_dot_narrow((vword){0}, codes, bytes));
}

VECTOR_FN vword vec_widen_times(vword sum, vword factor) {
    return vec_widen(sum) * factor;
}

VECTOR_FN vword vec_dot_halves(vword sum, vword a, vword b) {
    return sum + vec_even_halves(a) * vec_even_halves(b) + vec_odd_halves(a) * vec_odd_halves(b);
}

#endif
