/* Q4_K: eight groups of 32 four-bit codes, each with a six-bit scale and a six-bit offset. */
#ifndef SLUICE_KERNELS_FORMATS_Q4_K_H
#define SLUICE_KERNELS_FORMATS_Q4_K_H

#include "kernels/formats/block.h"

/* Groups 0 to 3 have their scales in the low six bits of bytes 0 to 3 and their offsets in bytes 4
 * to 7. Groups 4 to 7 take their low four bits from bytes 8 to 11 and the rest from the spare two.
 */
struct q4_k_header {
    uint16_t scale;
    uint16_t offset_scale;
    uint8_t groups[12];
};

struct q4_k {
    struct q4_k_header header;
    uint8_t nibbles[4][32];
};

PORTABLE_FN void q4_k_header_unpack(const struct q4_k_header *header, struct block *block) {
    block->scale = header->scale;
    block->offset_scale = header->offset_scale;
    for (int g = 0; g < 4; g++) {
        int scales = header->groups[g], offsets = header->groups[4 + g];
        int shared = header->groups[8 + g];
        block->group_scales[g] = (int8_t)(scales & 63);
        block->group_offsets[g] = (uint8_t)(offsets & 63);
        block->group_scales[4 + g] = (int8_t)((shared & 15) | (scales >> 6) << 4);
        block->group_offsets[4 + g] = (uint8_t)(shared >> 4 | (offsets >> 6) << 4);
    }
}

PORTABLE_FN void q4_k_header_pack(const struct block *block, struct q4_k_header *header) {
    header->scale = block->scale;
    header->offset_scale = block->offset_scale;
    for (int g = 0; g < 4; g++) {
        int scale = (uint8_t)block->group_scales[4 + g], offset = block->group_offsets[4 + g];
        header->groups[g] = (uint8_t)(block->group_scales[g] | (scale >> 4) << 6);
        header->groups[4 + g] = (uint8_t)(block->group_offsets[g] | (offset >> 4) << 6);
        header->groups[8 + g] = (uint8_t)((scale & 15) | (offset & 15) << 4);
    }
}

PORTABLE_FN void q4_k_unpack(const void *__restrict bytes, struct block *__restrict block) {
    const struct q4_k *packed = (const struct q4_k *)bytes;
    q4_k_header_unpack(&packed->header, block);
    for (int run = 0; run < 4; run++) {
        nibbles_unpack(packed->nibbles[run], 32, block->codes + 64 * run);
    }
}

PORTABLE_FN void q4_k_pack(const struct block *__restrict block, void *__restrict bytes) {
    struct q4_k *packed = (struct q4_k *)bytes;
    q4_k_header_pack(block, &packed->header);
    for (int run = 0; run < 4; run++) {
        nibbles_pack(block->codes + 64 * run, 32, packed->nibbles[run]);
    }
}

#endif
