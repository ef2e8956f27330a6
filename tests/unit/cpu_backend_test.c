/* What the shared op cases do not reach: the paths that only large steps take, and memory. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/alloc.h"
#include "kernels/cpu/matrix.h"
#include "kernels/formats/floats.h"
#include "kernels/host.h"
#include "tests/support/random.h"
#include "tests/support/suite.h"

enum {
    N_USERS = 256
};

/* One product, from a row for each user to the logits. */
struct head {
    struct weight_shape weight;
    struct buffer_shape buffers[2];
    struct op op;
    struct plan plan;
    struct backend *backend;
    uint8_t *weights;
    float *inputs; /* [N_USERS][columns] */
};

static float *random_floats(uint64_t seed, size_t count) {
    float *values = alloc_zeroed(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        values[i] = random_signed(&seed);
    }
    return values;
}

static uint8_t *random_weights(const struct weight_shape *shape) {
    if (!format_is_quantized(shape->format)) {
        return (uint8_t *)random_floats(2, weight_bytes(shape) / sizeof(float));
    }
    const struct format_info *info = format_info(shape->format);
    uint8_t *bytes = alloc_zeroed(weight_bytes(shape), 1);
    uint64_t random = 2;
    for (size_t at = 0; at < weight_bytes(shape); at += (size_t)info->block_bytes) {
        struct block block = {.scale = f16_from_float(0.01F)};
        for (int i = 0; i < info->block_weights; i++) {
            block.codes[i] = (uint8_t)(random_next(&random) >> (64 - info->code_bits));
        }
        info->pack(&block, bytes + at);
    }
    return bytes;
}

static void open_head(struct head *head, enum format format, int vocabulary, int columns,
                      int n_threads, const char *isa) {
    struct error error;
    *head = (struct head){
        .weight = {WEIGHT_MATRIX, format, vocabulary, columns},
        .buffers = {{ROWS_OUTPUTS, vocabulary}, {ROWS_OUTPUTS, columns}},
        .op = {OP_MATMUL, 1, 0, .matmul = {{NO_WEIGHT, 0}, 1, {{0, NO_WEIGHT}}, false}},
        .plan = {&head->weight, head->buffers, &head->op, 1, 2, 1, .logits = 0},
        .backend = cpu_backend_open(n_threads, isa, &error),
        .inputs = random_floats(1, (size_t)N_USERS * (size_t)columns),
    };
    const struct backend_calls *calls = head->backend->calls;
    struct backend_limits limits = {N_USERS, N_USERS, .max_context = 32768, .n_pages = 1};
    head->weights = random_weights(&head->weight);
    ck_assert(calls->prepare(head->backend, &head->plan, &limits, &error));
    ck_assert(calls->fill(head->backend, 0, 0, vocabulary, head->weights, &error));
}

static void close_head(struct head *head) {
    head->backend->calls->close(head->backend);
    free(head->inputs);
    free(head->weights);
}

static void run_users(struct head *head, int first_user, int n_users, struct sampled *results) {
    const struct backend_calls *calls = head->backend->calls;
    struct error error;
    struct span spans[N_USERS];
    int32_t tokens[N_USERS] = {0};
    for (int i = 0; i < n_users; i++) {
        struct sampling sampling = {.seed = (uint64_t)(first_user + i),
                                    .temperature = 1,
                                    .top_p = 0.9F,
                                    .repetition_penalty = 1.2F,
                                    .logprobs = true};
        struct seat_setup setup = {sampling, NULL, 0, tokens, 1, 1};
        require(calls->seat(head->backend, i, &setup, &error));
        spans[i] = (struct span){.seat = i, .first_row = i, .n_rows = 1, .wants_output = true};
    }
    struct batch batch = {tokens, spans, n_users, n_users, n_users};
    const float *inputs = head->inputs + first_user * head->weight.columns;
    require(calls->write(head->backend, 1, n_users, inputs, &error));
    require(calls->forward(head->backend, &batch, &error));
    require(calls->sample(head->backend, &error));
    require(calls->collect(head->backend, results, &error));
}

/* The rows are wide enough to be cut into panels, and many enough to be sampled in turns. */
START_TEST(a_full_step_gives_each_user_the_bits_of_a_step_alone) {
    enum {
        VOCABULARY = 1077
    };
    static struct sampled together[N_USERS];
    static float logits[N_USERS][VOCABULARY];
    struct head crowd, solo;
    struct error error;
    open_head(&crowd, _i ? FORMAT_Q8_0 : FORMAT_F32, VOCABULARY, 2048, 3, NULL);
    open_head(&solo, crowd.weight.format, VOCABULARY, 2048, 1, NULL);
    run_users(&crowd, 0, N_USERS, together);
    ck_assert(crowd.backend->calls->read(crowd.backend, 0, N_USERS, logits[0], &error));
    for (int user = 0; user < N_USERS; user++) {
        struct sampled alone;
        float row[VOCABULARY];
        run_users(&solo, user, 1, &alone);
        require(solo.backend->calls->read(solo.backend, 0, 1, row, &error));
        require(!alone.invalid && alone.token == together[user].token);
        require(alone.logprob == together[user].logprob);
        for (int token = 0; token < VOCABULARY; token++) {
            require(row[token] == logits[user][token]);
        }
    }
    close_head(&crowd);
    close_head(&solo);
}
END_TEST

static double exact_logit(const struct head *head, int token) {
    size_t columns = (size_t)head->weight.columns;
    float *row = alloc_zeroed(columns, sizeof *row);
    size_t row_bytes = format_bytes(head->weight.format, columns);
    format_decode(head->weight.format, head->weights + (size_t)token * row_bytes, columns, row);
    double sum = 0;
    for (size_t i = 0; i < columns; i++) {
        sum += (double)row[i] * head->inputs[i];
    }
    free(row);
    return sum;
}

/* Every code, scale and activation at an end of its range: where a narrow sum would overflow. */
START_TEST(the_largest_products_do_not_overflow) {
    enum {
        N_CORNERS = 4
    };
    const struct format_info *info = format_info((enum format)_i);
    for (const char *const *isa = cpu_backend_isas(); *isa; isa++) {
        struct head head;
        struct sampled result;
        struct error error;
        open_head(&head, (enum format)_i, N_CORNERS, BLOCK_MAX_WEIGHTS, 1, *isa);
        int n_blocks = BLOCK_MAX_WEIGHTS / info->block_weights;
        for (int b = 0; b < N_CORNERS * n_blocks; b++) {
            int corner = b / n_blocks;
            struct block block = {.scale = f16_from_float(1), .offset_scale = f16_from_float(1)};
            memset(block.codes, corner % 2 * ((1 << info->code_bits) - 1), sizeof block.codes);
            memset(block.group_scales, corner / 2 ? info->group_scale_max : info->group_scale_min,
                   sizeof block.group_scales);
            memset(block.group_offsets, info->group_scale_max, sizeof block.group_offsets);
            info->pack(&block, head.weights + b * info->block_bytes);
        }
        require(head.backend->calls->fill(head.backend, 0, 0, N_CORNERS, head.weights, &error));
        for (int sign = -1; sign <= 1; sign += 2) {
            float logits[N_CORNERS];
            for (int i = 0; i < BLOCK_MAX_WEIGHTS; i++) {
                head.inputs[i] = (float)sign * 127;
            }
            run_users(&head, 0, 1, &result);
            require(head.backend->calls->read(head.backend, 0, 1, logits, &error));
            for (int corner = 0; corner < N_CORNERS; corner++) {
                double exact = exact_logit(&head, corner);
                ck_assert_msg(fabs(logits[corner] - exact) <= 1e-6 * fabs(exact),
                              "%s, %s: %g is not %g", *isa, info->name, logits[corner], exact);
            }
        }
        close_head(&head);
    }
}
END_TEST

START_TEST(the_best_logits_are_free_of_the_rounding_of_activations) {
    enum {
        VOCABULARY = 3000,
        COLUMNS = 64
    };
    static float logits[VOCABULARY];
    struct head head;
    struct sampled result;
    struct error error;
    open_head(&head, FORMAT_Q8_0, VOCABULARY, COLUMNS, 2, NULL);
    run_users(&head, 0, 1, &result);
    ck_assert(head.backend->calls->read(head.backend, 0, 1, logits, &error));
    double worst_of_best = 0, worst = 0;
    for (int token = 0; token < VOCABULARY; token++) {
        int n_better = 0;
        for (int other = 0; other < VOCABULARY; other++) {
            n_better += logits[other] > logits[token];
        }
        double *found = n_better < MAX_TOP_LOGPROBS ? &worst_of_best : &worst;
        *found = fmax(*found, fabs(logits[token] - exact_logit(&head, token)));
    }
    ck_assert_double_lt(worst_of_best, worst / 100);
    close_head(&head);
}
END_TEST

static long resident_bytes(void) {
    char text[128], *resident;
    FILE *file = fopen("/proc/self/statm", "r");
    ck_assert(file && fgets(text, sizeof text, file));
    fclose(file);
    (void)strtol(text, &resident, 10);
    return strtol(resident, NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* Logits for all would take 155 MB, and histories for all 78 MB. */
START_TEST(a_full_step_with_a_large_vocabulary_commits_little) {
    static struct sampled results[N_USERS];
    struct head head;
    open_head(&head, FORMAT_F32, 151936, COLUMN_MULTIPLE, 2, NULL);
    long before = resident_bytes();
    run_users(&head, 0, N_USERS, results);
    ck_assert_int_lt(resident_bytes() - before, 40 << 20);
    close_head(&head);
}
END_TEST

START_TEST(repacking_widens_a_format_by_at_most_three_percent) {
    struct weight_shape shape = {WEIGHT_MATRIX, (enum format)_i, 960, 2560};
    struct matrix matrix;
    ck_assert(matrix_describe(&matrix, &shape, (struct tiling){MAX_TILE_ROWS, 1, false}));
    ck_assert_uint_le((size_t)matrix.n_tiles * matrix.tile_bytes, weight_bytes(&shape) * 103 / 100);
}
END_TEST

START_TEST(opening_refuses_what_the_machine_lacks) {
    struct error error;
    ck_assert_ptr_null(cpu_backend_open(1, "vax", &error));
    ck_assert_ptr_nonnull(strstr(error.message, "'vax'"));
    ck_assert_ptr_nonnull(strstr(error.message, cpu_backend_isas()[0]));
    ck_assert_ptr_null(cpu_backend_open(0, NULL, &error));
    ck_assert_ptr_nonnull(strstr(error.message, "thread"));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("cpu backend");
    TCase *backend = suite_case(suite, "backend");
    tcase_add_loop_test(backend, a_full_step_gives_each_user_the_bits_of_a_step_alone, 0, 2);
    tcase_add_loop_test(backend, the_largest_products_do_not_overflow, FORMAT_Q8_0, FORMAT_COUNT);
    tcase_add_test(backend, the_best_logits_are_free_of_the_rounding_of_activations);
    tcase_add_test(backend, a_full_step_with_a_large_vocabulary_commits_little);
    tcase_add_loop_test(backend, repacking_widens_a_format_by_at_most_three_percent, 0,
                        FORMAT_COUNT);
    tcase_add_test(backend, opening_refuses_what_the_machine_lacks);
    return suite;
}
