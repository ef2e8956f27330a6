/* Converts standard input to standard output.
 *
 *   format_convert decode TYPE   weights of a GGUF type number to f32
 *   format_convert repack TYPE   quantised blocks, unpacked and packed again
 *   format_convert narrow TYPE   f32 to F16 or BF16 */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/formats/floats.h"
#include "kernels/formats/format.h"

static void narrow(enum format format) {
    float value;
    while (fread(&value, sizeof value, 1, stdin) == 1) {
        uint16_t half = format == FORMAT_F16 ? f16_from_float(value) : bf16_from_float(value);
        fwrite(&half, sizeof half, 1, stdout);
    }
}

static void convert_blocks(enum format format, bool decode) {
    const struct format_info *info = format_info(format);
    size_t n_bytes = (size_t)info->block_bytes, n_weights = (size_t)info->block_weights;
    _Alignas(float) uint8_t bytes[BLOCK_MAX_WEIGHTS];
    while (fread(bytes, n_bytes, 1, stdin) == 1) {
        if (decode) {
            float weights[BLOCK_MAX_WEIGHTS];
            format_decode(format, bytes, n_weights, weights);
            fwrite(weights, sizeof *weights, n_weights, stdout);
        } else {
            struct block block;
            info->unpack(bytes, &block);
            memset(bytes, 0xA5, sizeof bytes);
            info->pack(&block, bytes);
            fwrite(bytes, n_bytes, 1, stdout);
        }
    }
}

int main(int argc, char **argv) {
    for (enum format format = 0; argc == 3 && format < FORMAT_COUNT; format++) {
        if (format_info(format)->gguf_type != strtol(argv[2], NULL, 10)) {
            continue;
        }
        if (strcmp(argv[1], "narrow") == 0) {
            narrow(format);
        } else {
            convert_blocks(format, strcmp(argv[1], "decode") == 0);
        }
        return EXIT_SUCCESS;
    }
    return EXIT_FAILURE;
}
