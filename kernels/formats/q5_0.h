/* Q5_0: Q4_0 with a fifth bit for each code. */
#ifndef SLUICE_KERNELS_FORMATS_Q5_0_H
#define SLUICE_KERNELS_FORMATS_Q5_0_H

#include "kernels/formats/block.h"

struct q5_0 {
    uint16_t scale;
    uint8_t high_bits[4]; /* bit i belongs to code i */
    uint8_t nibbles[16];
};

PORTABLE_FN void q5_0_unpack(const void *__restrict bytes, struct block *__restrict block) {
    const struct q5_0 *packed = (const struct q5_0 *)bytes;
    block->scale = packed->scale;
    nibbles_unpack(packed->nibbles, 16, block->codes);
    for (int i = 0; i < 32; i++) {
        block->codes[i] |= (uint8_t)((packed->high_bits[i / 8] >> (i % 8) & 1) << 4);
    }
}

PORTABLE_FN void q5_0_pack(const struct block *block, void *bytes) {
    struct q5_0 *packed = (struct q5_0 *)bytes;
    packed->scale = block->scale;
    nibbles_pack(block->codes, 16, packed->nibbles);
    memset(packed->high_bits, 0, sizeof packed->high_bits);
    for (int i = 0; i < 32; i++) {
        packed->high_bits[i / 8] |= (uint8_t)((block->codes[i] >> 4) << (i % 8));
    }
}

#endif
