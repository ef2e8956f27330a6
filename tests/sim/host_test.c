/* What the CUDA backend asks of the host and the driver, and how it takes their failures. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/synth/synth.h"
#include "engine/model/model.h"
#include "tests/sim/sim.h"
#include "tests/support/suite.h"

enum {
    N_SEATS = 3,
    PROMPT_TOKENS = 4,
    LONG_PROMPT_TOKENS = 130, /* enough for cuBLAS */
    PAGES_EACH = 6,
};

static const struct backend_limits limits = {
    .max_step_tokens = LONG_PROMPT_TOKENS,
    .n_seats = N_SEATS,
    .max_context = PAGES_EACH * PAGE_TOKENS,
    .n_pages = N_SEATS * PAGES_EACH,
};

static char model_path[] = "/tmp/sluice-host-test-XXXXXX";
static struct model *model;
static struct backend *backend;
static int lengths[N_SEATS];
static struct error error;

static void write_model(void) {
    close(mkstemp(model_path));
    ck_assert(synth_write(&(struct synth_request){"tiny", "q4_k_m", 1, 0}, model_path, &error));
}

static void remove_model(void) {
    synth_remove(model_path);
}

static bool start(void) {
    memset(lengths, 0, sizeof lengths);
    model = model_open(model_path, QUANTIZE_NONE, &error);
    ck_assert_msg(model, "%s", error.message);
    backend = cuda_backend_open(0, &error);
    return backend && backend->calls->prepare(backend, model_plan(model), &limits, &error) &&
           model_fill(model, backend, 2, &error);
}

static void stop(void) {
    if (backend) {
        backend->calls->close(backend);
    }
    model_close(model);
}

static void stop_cleanly(void) {
    stop();
    ck_assert_int_eq(sim_counters()->refusals, 0);
    ck_assert_int_eq(sim_counters()->live_objects, 0);
}

/* Gives each of the first seats `n_rows` tokens: a prompt, or the token that it last sampled. */
static bool queue_step(int n_seats, int n_rows) {
    static const struct logit_bias bias = {7, 1};
    int32_t tokens[LONG_PROMPT_TOKENS] = {0}, pages[N_SEATS][PAGES_EACH];
    struct span spans[N_SEATS];
    for (int seat = 0; seat < n_seats; seat++) {
        struct seat_setup setup = {
            {.temperature = 1, .top_p = 0.9F, .repetition_penalty = 1.1F, .logprobs = true},
            &bias,
            1,
            tokens + seat * n_rows,
            n_rows,
            n_rows};
        if (lengths[seat] > 0) {
            tokens[seat] = TOKEN_FROM_SEAT;
        } else if (!backend->calls->seat(backend, seat, &setup, &error)) {
            return false;
        }
        for (int i = 0; i < PAGES_EACH; i++) {
            pages[seat][i] = seat * PAGES_EACH + i;
        }
        spans[seat] =
            (struct span){seat, seat * n_rows, n_rows, lengths[seat], true, {pages[seat]}};
        lengths[seat] += n_rows;
    }
    struct batch batch = {tokens, spans, n_seats * n_rows, n_seats, n_seats};
    return backend->calls->forward(backend, &batch, &error) &&
           backend->calls->sample(backend, &error);
}

static bool collect(void) {
    struct sampled results[N_SEATS];
    bool collected = backend->calls->collect(backend, results, &error);
    ck_assert(!collected || (results[0].token >= 0 && !results[0].invalid));
    return collected;
}

static void expect_error(bool succeeded, const char *text) {
    ck_assert(!succeeded);
    ck_assert_msg(strstr(error.message, text), "no '%s' in: %s", text, error.message);
}

START_TEST(a_step_waits_once_and_allocates_nothing) {
    ck_assert(start());
    struct sim_counters before = *sim_counters();
    ck_assert(queue_step(1, LONG_PROMPT_TOKENS));
    for (int step = 0; step < 3; step++) {
        ck_assert(queue_step(1 + step, 1));
        ck_assert_int_eq(sim_counters()->waits, before.waits + step);
        ck_assert(collect());
    }
    ck_assert(collect());
    ck_assert_int_eq(sim_counters()->waits, before.waits + 4);
    ck_assert_int_eq(sim_counters()->allocations, before.allocations);
    ck_assert_int_eq(sim_counters()->live_objects, before.live_objects);
    ck_assert_int_gt(sim_counters()->gemms_run, before.gemms_run);
    stop_cleanly();
}
END_TEST

START_TEST(collecting_a_step_does_not_wait_for_the_next) {
    sim_settings()->eager = false;
    ck_assert(start() && queue_step(N_SEATS, PROMPT_TOKENS) && collect());
    int64_t before = sim_counters()->kernels_run;
    ck_assert(queue_step(N_SEATS, 1) && queue_step(N_SEATS, 1) && collect());
    int64_t per_step = sim_counters()->kernels_run - before;
    ck_assert(collect());
    ck_assert_int_eq(sim_counters()->kernels_run, before + 2 * per_step);
    stop_cleanly();
}
END_TEST

START_TEST(decode_replays_a_graph) {
    ck_assert(start() && queue_step(N_SEATS, PROMPT_TOKENS) && collect());
    ck_assert_int_eq(sim_counters()->graph_launches, 0);
    for (int n_seats = 1; n_seats <= N_SEATS; n_seats++) {
        struct sim_counters before = *sim_counters();
        ck_assert(queue_step(n_seats, 1) && collect());
        ck_assert_int_eq(sim_counters()->graph_launches, before.graph_launches + 1);
        /* Whatever sampling launches, every op but the gather is at least a kernel in the graph. */
        int64_t in_graph = sim_counters()->kernels_run - before.kernels_run -
                           (sim_counters()->launches - before.launches);
        ck_assert_int_ge(in_graph, model_plan(model)->n_ops - 1);
        ck_assert_int_le(sim_counters()->copies_run - before.copies_run, 2);
    }
    stop_cleanly();
}
END_TEST

START_TEST(the_footprint_covers_what_is_taken) {
    ck_assert(start());
    const struct plan *plan = model_plan(model);
    size_t cache_bytes = (size_t)limits.n_pages * cache_page_bytes(&plan->cache_groups[0]);
    ck_assert_uint_le(sim_counters()->device_bytes,
                      backend->calls->footprint(backend, plan, &limits) + cache_bytes);
    stop_cleanly();
}
END_TEST

START_TEST(any_allocation_may_fail) {
    ck_assert(start());
    int64_t n_allocations = sim_counters()->allocations;
    stop_cleanly();
    ck_assert_int_gt(n_allocations, 0);
    for (int64_t failing = 1; failing <= n_allocations; failing++) {
        sim_settings()->allocations_until_failure = failing;
        expect_error(start(), "out of "); /* GPU or host memory */
        stop_cleanly();
    }
}
END_TEST

/* In a prompt's first kernel, in a later one, and in a graph. */
START_TEST(a_lost_device_fails_the_step) {
    ck_assert(start());
    if (_i == 2) {
        ck_assert(queue_step(1, PROMPT_TOKENS) && collect());
    }
    sim_settings()->kernels_until_loss = _i == 0 ? 1 : 5;
    expect_error(queue_step(1, _i == 2 ? 1 : LONG_PROMPT_TOKENS) && collect(), "the GPU failed");
    stop();
}
END_TEST

static const struct {
    enum sim_missing missing;
    int capability, device;
    const char *message;
} absences[] = {
    {SIM_NO_DRIVER, 90, 0, "no NVIDIA driver"},
    {SIM_NO_DEVICE, 90, 0, "no CUDA device"},
    {SIM_NO_CUBLAS, 90, 0, "cuBLAS is missing"},
    {SIM_NOTHING_MISSING, 90, 1, "no CUDA device 1"},
    {SIM_NOTHING_MISSING, 61, 0, "unsupported card"},
};

START_TEST(what_is_missing_is_named) {
    sim_settings()->missing = absences[_i].missing;
    sim_settings()->capability = absences[_i].capability;
    expect_error(cuda_backend_open(absences[_i].device, &error), absences[_i].message);
    ck_assert_int_eq(sim_counters()->live_objects, 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("host side on simulated CUDA");
    TCase *tests = suite_case(suite, "host");
    tcase_add_unchecked_fixture(tests, write_model, remove_model);
    tcase_add_test(tests, a_step_waits_once_and_allocates_nothing);
    tcase_add_test(tests, collecting_a_step_does_not_wait_for_the_next);
    tcase_add_test(tests, decode_replays_a_graph);
    tcase_add_test(tests, the_footprint_covers_what_is_taken);
    tcase_add_test(tests, any_allocation_may_fail);
    tcase_add_loop_test(tests, a_lost_device_fails_the_step, 0, 3);
    tcase_add_loop_test(tests, what_is_missing_is_named, 0, sizeof absences / sizeof *absences);
    return suite;
}
