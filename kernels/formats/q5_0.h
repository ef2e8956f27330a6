/* Q5_0: Q4_0 with a fifth bit for each code. */
#ifndef SLUICE_KERNELS_FORMATS_Q5_0_H
#define SLUICE_KERNELS_FORMATS_Q5_0_H

#include "kernels/formats/block.h"

#define Q5_0_EACH_BYTE UINT64_C(0x0101010101010101)

struct q5_0 {
    uint16_t scale;
    uint8_t high_bits[4]; /* bit i belongs to code i */
    uint8_t nibbles[16];
};

PORTABLE_FN void q5_0_unpack(const void *__restrict bytes, struct block *__restrict block) {
    const struct q5_0 *packed = (const struct q5_0 *)bytes;
    block->scale = packed->scale;
    nibbles_unpack(packed->nibbles, 16, block->codes);
    for (int i = 0; i < 4; i++) {
        uint64_t codes;
        memcpy(&codes, block->codes + 8 * i, sizeof codes);
        /* Byte j keeps bit j of its copy, and the sum carries that to bit 7. */
        uint64_t bits = packed->high_bits[i] * Q5_0_EACH_BYTE & 0x8040201008040201U;
        codes |= ((bits + 0x7F * Q5_0_EACH_BYTE) >> 7 & Q5_0_EACH_BYTE) << 4;
        memcpy(block->codes + 8 * i, &codes, sizeof codes);
    }
}

PORTABLE_FN void q5_0_pack(const struct block *__restrict block, void *__restrict bytes) {
    struct q5_0 *packed = (struct q5_0 *)bytes;
    packed->scale = block->scale;
    nibbles_pack(block->codes, 16, packed->nibbles);
    for (int i = 0; i < 4; i++) {
        uint64_t codes;
        memcpy(&codes, block->codes + 8 * i, sizeof codes);
        /* The product gathers one bit from each byte into the top byte. */
        packed->high_bits[i] = (uint8_t)((codes >> 4 & Q5_0_EACH_BYTE) * 0x0102040810204080U >> 56);
    }
}

#endif
