/* Q6_K: sixteen groups of 16 six-bit codes, each with a signed eight-bit scale. */
#ifndef SLUICE_KERNELS_FORMATS_Q6_K_H
#define SLUICE_KERNELS_FORMATS_Q6_K_H

#include "kernels/formats/block.h"

struct q6_k {
    uint8_t nibbles[2][64];
    uint8_t high_bits[2][32]; /* in each half, bit pair p of byte i belongs to code 32 * p + i */
    int8_t group_scales[16];
    uint16_t scale;
};

PORTABLE_FN void q6_k_unpack(const void *__restrict bytes, struct block *__restrict block) {
    const struct q6_k *packed = (const struct q6_k *)bytes;
    block->scale = packed->scale;
    memcpy(block->group_scales, packed->group_scales, sizeof packed->group_scales);
    for (int half = 0; half < 2; half++) {
        uint8_t *codes = block->codes + 128 * half;
        nibbles_unpack(packed->nibbles[half], 64, codes);
        for (int pair = 0; pair < 4; pair++) {
            for (int i = 0; i < 32; i++) {
                codes[32 * pair + i] |=
                    (uint8_t)((packed->high_bits[half][i] >> 2 * pair & 3) << 4);
            }
        }
    }
}

PORTABLE_FN void q6_k_pack(const struct block *__restrict block, void *__restrict bytes) {
    struct q6_k *packed = (struct q6_k *)bytes;
    packed->scale = block->scale;
    memcpy(packed->group_scales, block->group_scales, sizeof packed->group_scales);
    memset(packed->high_bits, 0, sizeof packed->high_bits);
    for (int half = 0; half < 2; half++) {
        const uint8_t *codes = block->codes + 128 * half;
        nibbles_pack(codes, 64, packed->nibbles[half]);
        for (int pair = 0; pair < 4; pair++) {
            for (int i = 0; i < 32; i++) {
                packed->high_bits[half][i] |= (uint8_t)((codes[32 * pair + i] >> 4) << 2 * pair);
            }
        }
    }
}

#endif
