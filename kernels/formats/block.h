/* One block of any quantised format, unpacked. Weight i, in group g = i / group_weights, is
 *
 *     scale * group_scales[g] * (codes[i] - code_zero) - offset_scale * group_offsets[g]
 *
 * A format whose block is a single group has no group scales (read them as 1), and only formats
 * with `has_offsets` have the second term. Fields that a format lacks are left untouched. */
#ifndef SLUICE_KERNELS_FORMATS_BLOCK_H
#define SLUICE_KERNELS_FORMATS_BLOCK_H

#include <stdint.h>
#include <string.h>

#include "kernels/portable.h"

enum {
    BLOCK_MAX_WEIGHTS = 256,
    BLOCK_MAX_GROUPS = 16,
};

struct block {
    uint8_t codes[BLOCK_MAX_WEIGHTS];
    int8_t group_scales[BLOCK_MAX_GROUPS];
    uint8_t group_offsets[BLOCK_MAX_GROUPS];
    uint16_t scale;        /* f16 */
    uint16_t offset_scale; /* f16 */
};

/* Most formats keep a run of 2 * half codes in `half` bytes: first the low nibbles, then the high.
 */
PORTABLE_FN void nibbles_unpack(const uint8_t *__restrict bytes, int half,
                                uint8_t *__restrict codes) {
    for (int i = 0; i < half; i++) {
        codes[i] = bytes[i] & 15;
        codes[half + i] = bytes[i] >> 4;
    }
}

PORTABLE_FN void nibbles_pack(const uint8_t *__restrict codes, int half,
                              uint8_t *__restrict bytes) {
    for (int i = 0; i < half; i++) {
        bytes[i] = (uint8_t)((codes[i] & 15) | (codes[half + i] & 15) << 4);
    }
}

#endif
