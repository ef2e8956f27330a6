#include "engine/sizing.h"

#include <string.h>

#include "tests/support/suite.h"

static const size_t MB = 1000000, GB = 1000000000;

/* 1,000 MB of weights, 50 MB of working space, a context of 32,768 and pages of 2^20 bytes. */
static size_t footprint(const struct backend *backend, const struct plan *plan,
                        const struct backend_limits *limits) {
    (void)backend, (void)limits;
    return weight_bytes(plan->weights) + 50 * MB;
}

static bool integrated;
static struct sizing sizing;
static struct error error;

static bool choose(struct engine_config config, size_t host_bytes, size_t device_bytes) {
    struct plan plan = {
        .weights = &(struct weight_shape){WEIGHT_MATRIX, FORMAT_BF16, 50000, 10000},
        .n_weights = 1,
        .cache_groups = {{.n_layers = 16, .n_kv_heads = 8, .head_size = 64}},
        .n_cache_groups = 1,
    };
    struct backend backend = {
        .calls = &(struct backend_calls){.footprint = footprint},
        .max_step_tokens = 512,
        .device_total_bytes = device_bytes,
        .device_free_bytes = device_bytes / 2,
        .device_is_integrated = integrated,
    };
    return sizing_choose(&config, &plan, 32768, &backend, host_bytes, &sizing, &error);
}

static void assert_refused(struct engine_config config, size_t host_bytes, const char *words) {
    ck_assert(!choose(config, host_bytes, 0));
    ck_assert_msg(strstr(error.message, words), "%s", error.message);
}

START_TEST(the_host_pool_is_4_gb_or_a_quarter_of_memory) {
    ck_assert(choose((struct engine_config){0}, 64 * GB, 0));
    ck_assert_int_eq(sizing.limits.n_pages, 3814);
    ck_assert_int_eq(sizing.limits.max_context, 32768);
    ck_assert(!sizing.context_lowered);
    ck_assert(choose((struct engine_config){0}, 8 * GB, 0));
    ck_assert_int_eq(sizing.limits.n_pages, 1907);
}

START_TEST(a_default_context_is_lowered_to_what_is_left) {
    ck_assert(choose((struct engine_config){0}, 1150 * MB, 0));
    ck_assert_int_eq(sizing.limits.n_pages, 95);
    ck_assert_int_eq(sizing.limits.max_context, 95 * PAGE_TOKENS);
    ck_assert(sizing.context_lowered);
}

START_TEST(a_device_pool_takes_its_share_or_what_is_free) {
    ck_assert(choose((struct engine_config){.gpu_memory_utilization = 0.25}, GB, 80 * GB));
    ck_assert_int_eq(sizing.limits.n_pages, 18072);
    ck_assert(choose((struct engine_config){0}, GB, 80 * GB));
    ck_assert_uint_lt(1050 * MB + sizing.kv_cache_bytes, 39 * GB);
    ck_assert_uint_gt(1050 * MB + sizing.kv_cache_bytes, 38 * GB);
}

START_TEST(an_integrated_device_may_take_what_the_page_cache_holds) {
    integrated = true;
    ck_assert(choose((struct engine_config){0}, 64 * GB, 80 * GB));
    ck_assert_int_eq(sizing.limits.n_pages, 58126);
    integrated = false;
}

START_TEST(a_step_has_a_row_for_every_seat) {
    ck_assert(choose((struct engine_config){.max_running = 600}, 8 * GB, 0));
    ck_assert_int_eq(sizing.limits.max_step_tokens, 600);
    ck_assert(choose((struct engine_config){.max_step_tokens = 8}, 8 * GB, 0));
    ck_assert_int_eq(sizing.limits.n_seats, 8);
}

START_TEST(what_does_not_fit_is_named) {
    assert_refused((struct engine_config){0}, GB,
                   "does not fit in memory: its weights need 1000 MB");
    assert_refused((struct engine_config){.kv_cache_tokens = INT32_MAX}, 8 * GB,
                   "--kv-cache-tokens 2147483647 does not fit");
    assert_refused((struct engine_config){.max_context = 32769}, 8 * GB,
                   "model's context of 32768");
    assert_refused((struct engine_config){.max_context = 4096, .kv_cache_tokens = 2048}, 8 * GB,
                   "KV cache of 2048");
    assert_refused((struct engine_config){.max_running = 9, .max_step_tokens = 8}, 8 * GB,
                   "--max-num-seqs 9");
}

Suite *test_suite(void) {
    Suite *suite = suite_create("sizing");
    TCase *test_case = suite_case(suite, "sizing");
    tcase_add_test(test_case, the_host_pool_is_4_gb_or_a_quarter_of_memory);
    tcase_add_test(test_case, a_default_context_is_lowered_to_what_is_left);
    tcase_add_test(test_case, a_device_pool_takes_its_share_or_what_is_free);
    tcase_add_test(test_case, an_integrated_device_may_take_what_the_page_cache_holds);
    tcase_add_test(test_case, a_step_has_a_row_for_every_seat);
    tcase_add_test(test_case, what_does_not_fit_is_named);
    return suite;
}
