/* Q8_0: 32 signed bytes and a scale. */
#ifndef SLUICE_KERNELS_FORMATS_Q8_0_H
#define SLUICE_KERNELS_FORMATS_Q8_0_H

#include "kernels/formats/block.h"

struct q8_0 {
    uint16_t scale;
    uint8_t values[32]; /* two's complement */
};

PORTABLE_FN void q8_0_unpack(const void *__restrict bytes, struct block *__restrict block) {
    const struct q8_0 *packed = (const struct q8_0 *)bytes;
    block->scale = packed->scale;
    for (int i = 0; i < 32; i++) {
        block->codes[i] = packed->values[i] ^ 0x80;
    }
}

PORTABLE_FN void q8_0_pack(const struct block *__restrict block, void *__restrict bytes) {
    struct q8_0 *packed = (struct q8_0 *)bytes;
    packed->scale = block->scale;
    for (int i = 0; i < 32; i++) {
        packed->values[i] = block->codes[i] ^ 0x80;
    }
}

#endif
