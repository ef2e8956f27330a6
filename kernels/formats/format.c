#include "kernels/formats/format.h"

#include "kernels/formats/floats.h"
#include "kernels/formats/q4_0.h"
#include "kernels/formats/q4_k.h"
#include "kernels/formats/q5_0.h"
#include "kernels/formats/q5_k.h"
#include "kernels/formats/q6_k.h"
#include "kernels/formats/q8_0.h"

#define PACKED_AS(type)                                                                            \
    .block_bytes = sizeof(struct type), .unpack = type##_unpack, .pack = type##_pack

static const struct format_info formats[FORMAT_COUNT] = {
    [FORMAT_F32] = {.name = "F32", .gguf_type = 0, .block_weights = 1, .block_bytes = 4},
    [FORMAT_F16] = {.name = "F16", .gguf_type = 1, .block_weights = 1, .block_bytes = 2},
    [FORMAT_BF16] = {.name = "BF16", .gguf_type = 30, .block_weights = 1, .block_bytes = 2},
    [FORMAT_Q8_0] = {.name = "Q8_0",
                     .gguf_type = 8,
                     .block_weights = 32,
                     .group_weights = 32,
                     .code_bits = 8,
                     .code_zero = 128,
                     PACKED_AS(q8_0)},
    [FORMAT_Q4_0] = {.name = "Q4_0",
                     .gguf_type = 2,
                     .block_weights = 32,
                     .group_weights = 32,
                     .code_bits = 4,
                     .code_zero = 8,
                     PACKED_AS(q4_0)},
    [FORMAT_Q5_0] = {.name = "Q5_0",
                     .gguf_type = 6,
                     .block_weights = 32,
                     .group_weights = 32,
                     .code_bits = 5,
                     .code_zero = 16,
                     PACKED_AS(q5_0)},
    [FORMAT_Q4_K] = {.name = "Q4_K",
                     .gguf_type = 12,
                     .block_weights = 256,
                     .group_weights = 32,
                     .code_bits = 4,
                     .group_scale_max = 63,
                     .has_offsets = true,
                     PACKED_AS(q4_k)},
    [FORMAT_Q5_K] = {.name = "Q5_K",
                     .gguf_type = 13,
                     .block_weights = 256,
                     .group_weights = 32,
                     .code_bits = 5,
                     .group_scale_max = 63,
                     .has_offsets = true,
                     PACKED_AS(q5_k)},
    [FORMAT_Q6_K] = {.name = "Q6_K",
                     .gguf_type = 14,
                     .block_weights = 256,
                     .group_weights = 16,
                     .code_bits = 6,
                     .code_zero = 32,
                     .group_scale_min = -128,
                     .group_scale_max = 127,
                     PACKED_AS(q6_k)},
};

const struct format_info *format_info(enum format format) {
    return &formats[format];
}

bool format_is_quantized(enum format format) {
    return formats[format].code_bits > 0;
}

size_t format_bytes(enum format format, size_t n_weights) {
    return n_weights / (size_t)formats[format].block_weights * (size_t)formats[format].block_bytes;
}

static void decode_block(const struct format_info *info, const void *bytes, float *weights) {
    struct block block;
    info->unpack(bytes, &block);
    int n_groups = info->block_weights / info->group_weights;
    for (int g = 0; g < n_groups; g++) {
        float scale = f16_to_float(block.scale) * (n_groups > 1 ? (float)block.group_scales[g] : 1);
        float offset = info->has_offsets
                           ? f16_to_float(block.offset_scale) * (float)block.group_offsets[g]
                           : 0;
        for (int i = g * info->group_weights; i < (g + 1) * info->group_weights; i++) {
            weights[i] = scale * (float)(block.codes[i] - info->code_zero) - offset;
        }
    }
}

void format_decode(enum format format, const void *bytes, size_t n_weights, float *weights) {
    const struct format_info *info = &formats[format];
    const uint16_t *halves = bytes;
    if (format == FORMAT_F32) {
        memcpy(weights, bytes, n_weights * sizeof *weights);
    } else if (format == FORMAT_F16) {
        for (size_t i = 0; i < n_weights; i++) {
            weights[i] = f16_to_float(halves[i]);
        }
    } else if (format == FORMAT_BF16) {
        for (size_t i = 0; i < n_weights; i++) {
            weights[i] = bf16_to_float(halves[i]);
        }
    } else {
        const uint8_t *block = bytes;
        for (size_t i = 0; i < n_weights; i += (size_t)info->block_weights) {
            decode_block(info, block, weights + i);
            block += info->block_bytes;
        }
    }
}
