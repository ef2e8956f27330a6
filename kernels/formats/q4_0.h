/* Q4_0: 32 four-bit codes and a scale. */
#ifndef SLUICE_KERNELS_FORMATS_Q4_0_H
#define SLUICE_KERNELS_FORMATS_Q4_0_H

#include "kernels/formats/block.h"

struct q4_0 {
    uint16_t scale;
    uint8_t nibbles[16];
};

PORTABLE_FN void q4_0_unpack(const void *__restrict bytes, struct block *__restrict block) {
    const struct q4_0 *packed = (const struct q4_0 *)bytes;
    block->scale = packed->scale;
    nibbles_unpack(packed->nibbles, 16, block->codes);
}

PORTABLE_FN void q4_0_pack(const struct block *__restrict block, void *__restrict bytes) {
    struct q4_0 *packed = (struct q4_0 *)bytes;
    packed->scale = block->scale;
    nibbles_pack(block->codes, 16, packed->nibbles);
}

#endif
