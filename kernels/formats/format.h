/* The weight formats. A row of a matrix is a whole number of blocks, stored one after another. */
#ifndef SLUICE_KERNELS_FORMATS_FORMAT_H
#define SLUICE_KERNELS_FORMATS_FORMAT_H

#include <stdbool.h>
#include <stddef.h>

#include "kernels/formats/block.h"

enum format {
    FORMAT_F32,
    FORMAT_F16,
    FORMAT_BF16,
    FORMAT_Q8_0,
    FORMAT_Q4_0,
    FORMAT_Q5_0,
    FORMAT_Q4_K,
    FORMAT_Q5_K,
    FORMAT_Q6_K,
    FORMAT_COUNT,
};

struct format_info {
    const char *name;
    int gguf_type;
    int block_weights; /* 1 for floats */
    int block_bytes;

    /* Zero for floats. block.h says how these give a weight. */
    int code_bits;
    int code_zero;
    int group_weights;
    int group_scale_min, group_scale_max; /* offsets run from 0 to the same maximum */
    bool has_offsets;
    void (*unpack)(const void *bytes, struct block *block);
    void (*pack)(const struct block *block, void *bytes);
};

const struct format_info *format_info(enum format format);
bool format_is_quantized(enum format format);

/* Both counts are multiples of the format's block_weights. */
size_t format_bytes(enum format format, size_t n_weights);
void format_decode(enum format format, const void *bytes, size_t n_weights, float *weights);

#endif
