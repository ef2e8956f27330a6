#include "engine/model/quantize.h"

#include <math.h>

#include "tests/support/random.h"
#include "tests/support/suite.h"

enum {
    N_WEIGHTS = 37 * BLOCK_MAX_WEIGHTS, /* ends inside a tile */
};

struct sample {
    float weights[N_WEIGHTS], decoded[N_WEIGHTS];
    _Alignas(4) uint8_t bytes[2 * N_WEIGHTS];
};

/* Close to normal, with a standard deviation of `spread`. */
static void draw(struct sample *sample, float centre, float spread) {
    uint64_t state = 1;
    for (int i = 0; i < N_WEIGHTS; i++) {
        float sum = 0;
        for (int term = 0; term < 12; term++) {
            sum += random_signed(&state);
        }
        sample->weights[i] = centre + spread * sum / 2;
    }
}

static double relative_error(enum format format, struct sample *sample) {
    ck_assert(quantize_encode(format, sample->weights, N_WEIGHTS, sample->bytes));
    format_decode(format, sample->bytes, N_WEIGHTS, sample->decoded);
    double error = 0, size = 1e-300;
    for (int i = 0; i < N_WEIGHTS; i++) {
        error += pow(sample->decoded[i] - sample->weights[i], 2);
        size += pow(sample->weights[i], 2);
    }
    return sqrt(error / size);
}

/* Below eight bits, rounding without the search exceeds these. */
static const double ERROR_LIMITS[FORMAT_COUNT] = {
    [FORMAT_Q8_0] = 0.0055, [FORMAT_Q4_0] = 0.084,  [FORMAT_Q5_0] = 0.0415,
    [FORMAT_Q4_K] = 0.075,  [FORMAT_Q5_K] = 0.0372, [FORMAT_Q6_K] = 0.018,
};

START_TEST(error_is_small_at_every_scale) {
    struct sample sample;
    const float spreads[] = {0.005F, 1, 3000};
    for (size_t i = 0; i < sizeof spreads / sizeof *spreads; i++) {
        draw(&sample, 0, spreads[i]);
        ck_assert_double_lt(relative_error((enum format)_i, &sample), ERROR_LIMITS[_i]);
    }
}

START_TEST(constant_and_one_sided_groups_survive) {
    struct sample sample;
    const float shapes[][2] = {{0, 0}, {0.25F, 0}, {-0.25F, 0}, {1, 0.1F}, {-1, 0.1F}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        draw(&sample, shapes[i][0], shapes[i][1]);
        ck_assert_double_lt(relative_error((enum format)_i, &sample), ERROR_LIMITS[_i]);
    }
}

START_TEST(an_outlier_is_kept) {
    struct sample sample;
    draw(&sample, 0, 0.02F);
    sample.weights[100] = 5;
    sample.weights[700] = -5;
    relative_error((enum format)_i, &sample);
    ck_assert_float_eq_tol(sample.decoded[100], 5, 0.1F);
    ck_assert_float_eq_tol(sample.decoded[700], -5, 0.1F);
}

START_TEST(vanishing_weights_become_zero) {
    struct sample sample;
    const float spreads[] = {1e-12F, 1e-20F, 1e-40F};
    for (size_t i = 0; i < sizeof spreads / sizeof *spreads; i++) {
        draw(&sample, 0, spreads[i]);
        ck_assert_double_le(relative_error((enum format)_i, &sample), 1);
    }
}

START_TEST(a_block_does_not_depend_on_its_neighbours) {
    enum format format = (enum format)_i;
    struct sample sample;
    draw(&sample, 0, 0.05F);
    ck_assert(quantize_encode(format, sample.weights, N_WEIGHTS, sample.bytes));
    size_t step = (size_t)format_info(format)->block_weights;
    for (size_t first = 0; first < N_WEIGHTS; first += step) {
        _Alignas(4) uint8_t alone[2 * BLOCK_MAX_WEIGHTS];
        ck_assert(quantize_encode(format, sample.weights + first, step, alone));
        ck_assert_mem_eq(alone, sample.bytes + format_bytes(format, first),
                         format_bytes(format, step));
    }
}

START_TEST(what_cannot_be_held_is_refused) {
    struct sample sample;
    const float values[] = {NAN, INFINITY, -INFINITY, 1e10F, -1e15F, 1e19F, 3e38F};
    for (size_t i = 0; i < sizeof values / sizeof *values; i++) {
        draw(&sample, 0, 1);
        sample.weights[N_WEIGHTS - 3] = values[i];
        ck_assert_msg(!quantize_encode((enum format)_i, sample.weights, N_WEIGHTS, sample.bytes),
                      "%g was accepted", (double)values[i]);
    }
}

Suite *test_suite(void) {
    Suite *suite = suite_create("quantize");
    TCase *formats = suite_case(suite, "formats");
    const TTest *tests[] = {error_is_small_at_every_scale,
                            constant_and_one_sided_groups_survive,
                            an_outlier_is_kept,
                            vanishing_weights_become_zero,
                            a_block_does_not_depend_on_its_neighbours,
                            what_cannot_be_held_is_refused};
    for (size_t i = 0; i < sizeof tests / sizeof *tests; i++) {
        tcase_add_loop_test(formats, tests[i], FORMAT_Q8_0, FORMAT_COUNT);
    }
    return suite;
}
