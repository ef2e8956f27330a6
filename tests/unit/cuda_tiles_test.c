/* What repacking for CUDA promises apart from its layout, which the op cases check. */
#include <math.h>
#include <stdlib.h>

#include "kernels/alloc.h"
#include "kernels/cuda/tiles.h"
#include "kernels/formats/floats.h"
#include "tests/support/suite.h"

START_TEST(format_has_a_layout_at_most_three_percent_wider) {
    ck_assert(tiles_support((enum format)_i));
    for (int columns = 576; columns <= 4096; columns += 64) {
        struct weight_shape shape = {WEIGHT_MATRIX, (enum format)_i, 1536, columns};
        if (columns % format_info(shape.format)->block_weights == 0) {
            struct device_matrix matrix = tiles_describe(&shape);
            size_t bytes = (size_t)matrix.n_strips * matrix.strip_bytes;
            ck_assert_uint_ge(bytes, weight_bytes(&shape));
            ck_assert_uint_le(bytes * 100, weight_bytes(&shape) * 103);
        }
    }
}
END_TEST

START_TEST(every_bf16_becomes_the_nearest_f16_or_is_refused) {
    const struct weight_shape shape = {WEIGHT_MATRIX, FORMAT_BF16, 1, PIECE_COLUMNS};
    uint16_t *strip = alloc_zeroed(1, tiles_describe(&shape).strip_bytes);
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        const uint16_t row[PIECE_COLUMNS] = {(uint16_t)bits};
        const float value = bf16_to_float(row[0]);
        struct error error;
        bool repacked = tiles_repack(&shape, row, 1, (uint8_t *)strip, &error);
        if (isfinite(value) && fabsf(value) > 65504) {
            require(!repacked && strstr(error.message, "65,504"));
        } else if (isnan(value)) {
            require(repacked && isnan(f16_to_float(strip[0])));
        } else {
            require(repacked && strip[0] == f16_from_float(value));
            require(fabsf(value) < 0x1p-17F || f16_to_float(strip[0]) == value);
        }
    }
    free(strip);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cuda tiles");
    TCase *test_case = suite_case(suite, "repacking");
    tcase_add_loop_test(test_case, format_has_a_layout_at_most_three_percent_wider, 0,
                        FORMAT_COUNT);
    tcase_add_test(test_case, every_bf16_becomes_the_nearest_f16_or_is_refused);
    return suite;
}
