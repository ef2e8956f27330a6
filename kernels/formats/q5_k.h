/* Q5_K: Q4_K with a fifth bit for each code. */
#ifndef SLUICE_KERNELS_FORMATS_Q5_K_H
#define SLUICE_KERNELS_FORMATS_Q5_K_H

#include "kernels/formats/q4_k.h"

struct q5_k {
    struct q4_k_header header;
    uint8_t high_bits[32]; /* bit g of byte i belongs to code i of group g */
    uint8_t nibbles[4][32];
};

PORTABLE_FN void q5_k_unpack(const void *__restrict bytes, struct block *__restrict block) {
    const struct q5_k *packed = (const struct q5_k *)bytes;
    q4_k_header_unpack(&packed->header, block);
    for (int run = 0; run < 4; run++) {
        nibbles_unpack(packed->nibbles[run], 32, block->codes + 64 * run);
    }
    for (int g = 0; g < 8; g++) {
        for (int i = 0; i < 32; i++) {
            block->codes[32 * g + i] |= (uint8_t)((packed->high_bits[i] >> g & 1) << 4);
        }
    }
}

PORTABLE_FN void q5_k_pack(const struct block *__restrict block, void *__restrict bytes) {
    struct q5_k *packed = (struct q5_k *)bytes;
    q4_k_header_pack(block, &packed->header);
    for (int run = 0; run < 4; run++) {
        nibbles_pack(block->codes + 64 * run, 32, packed->nibbles[run]);
    }
    memset(packed->high_bits, 0, sizeof packed->high_bits);
    for (int g = 0; g < 8; g++) {
        for (int i = 0; i < 32; i++) {
            packed->high_bits[i] |= (uint8_t)((block->codes[32 * g + i] >> 4) << g);
        }
    }
}

#endif
