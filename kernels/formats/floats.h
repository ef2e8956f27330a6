/* The two 16-bit float formats, held as their bits. Narrowing rounds to nearest, ties to even. */
#ifndef SLUICE_KERNELS_FORMATS_FLOATS_H
#define SLUICE_KERNELS_FORMATS_FLOATS_H

#include <stdint.h>
#include <string.h>

#include "kernels/portable.h"

PORTABLE_FN float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PORTABLE_FN uint32_t float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

PORTABLE_FN float f16_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000U) << 16;
    uint32_t rest = (uint32_t)(half & 0x7FFFU) << 13;
    /* Multiplying moves the exponent bias from 15 to 127, subnormals included. */
    uint32_t finite = float_to_bits(float_from_bits(rest) * 0x1p112F);
    return float_from_bits(sign | (rest >= 0x0F800000U ? rest | 0x7F800000U : finite));
}

PORTABLE_FN uint16_t f16_from_float(float value) {
    uint32_t sign = (float_to_bits(value) >> 16) & 0x8000U;
    uint32_t rest = float_to_bits(value) & 0x7FFFFFFFU;
    if (rest >= 0x47800000U) { /* 65,536 and above, infinity, NaN */
        return (uint16_t)(sign | (rest > 0x7F800000U ? 0x7E00U : 0x7C00U));
    }
    if (rest < 0x38800000U) { /* subnormal: beside 0.5, one unit in the last place is 2^-24 */
        return (uint16_t)(sign | (float_to_bits(float_from_bits(rest) + 0.5F) - 0x3F000000U));
    }
    return (uint16_t)(sign | ((rest - 0x38000000U + 0xFFFU + ((rest >> 13) & 1U)) >> 13));
}

PORTABLE_FN float bf16_to_float(uint16_t half) {
    return float_from_bits((uint32_t)half << 16);
}

PORTABLE_FN uint16_t bf16_from_float(float value) {
    uint32_t bits = float_to_bits(value);
    if ((bits & 0x7FFFFFFFU) > 0x7F800000U) {
        return (uint16_t)((bits >> 16) | 0x40U);
    }
    return (uint16_t)((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

#endif
