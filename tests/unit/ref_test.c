/* The reference sampler against probabilities worked out by hand, and the checks of a plan. The
 * reference ops meet their oracle, transformers, in tests/models. */
#include <stdlib.h>

#include "kernels/host.h"
#include "kernels/ref/ref.h"
#include "tests/support/suite.h"

enum {
    VOCABULARY = 6,
    N_DRAWS = 40000,
};

/* The logits are the logarithms of these. */
static const float odds[VOCABULARY] = {4, 1, 16, 2, 8, 2};

static const struct {
    struct sampling sampling;
    double odds[VOCABULARY];
} distributions[] = {
    {{.temperature = 1, .top_p = 1}, {4, 1, 16, 2, 8, 2}},
    {{.temperature = 0.5F, .top_p = 1}, {16, 1, 256, 4, 64, 4}},
    {{.temperature = 2, .top_p = 1}, {2, 1, 4, M_SQRT2, 2 * M_SQRT2, M_SQRT2}},
    {{.temperature = 0, .top_p = 1}, {0, 0, 1, 0, 0, 0}},
    {{.temperature = 1, .top_p = 1, .top_k = 3}, {4, 0, 16, 0, 8, 0}},
    {{.temperature = 1, .top_p = 1, .top_k = 4}, {4, 0, 16, 2, 8, 2}},
    {{.temperature = 1, .top_p = 0.72F}, {0, 0, 16, 0, 8, 0}},
    {{.temperature = 1, .top_p = 0.73F}, {4, 0, 16, 0, 8, 0}},
    {{.temperature = 1, .top_p = 0.85F, .top_k = 3}, {0, 0, 16, 0, 8, 0}},
    {{.temperature = 1, .top_p = 1, .min_p = 0.2F}, {4, 0, 16, 0, 8, 0}},
    {{.temperature = 0.5F, .top_p = 1, .min_p = 0.2F}, {0, 0, 256, 0, 64, 0}},
};

static struct sampled draw(const struct seat_setup *setup, int position) {
    float logits[VOCABULARY];
    for (int i = 0; i < VOCABULARY; i++) {
        logits[i] = logf(odds[i]);
    }
    static struct ref_seat seat;
    static uint16_t history[VOCABULARY];
    seat_build_history(setup, VOCABULARY, history);
    seat.sampling = setup->sampling;
    seat.history = history;
    for (seat.n_biases = 0; seat.n_biases < setup->n_biases; seat.n_biases++) {
        seat.biases[seat.n_biases] = setup->biases[seat.n_biases];
    }
    struct ref_candidate candidates[VOCABULARY];
    return ref_sample(&seat, logits, VOCABULARY, position, candidates);
}

/* Half the draws differ in position alone and half in seed alone, both by the smallest step. */
static void assert_distribution(struct seat_setup setup, const double *expected_odds) {
    int counts[VOCABULARY] = {0};
    for (int i = 0; i < N_DRAWS; i++) {
        setup.sampling.seed = i < N_DRAWS / 2 ? 0 : (uint64_t)i;
        counts[draw(&setup, i < N_DRAWS / 2 ? i : 0).token]++;
    }
    double total = 0, chi_squared = 0;
    for (int i = 0; i < VOCABULARY; i++) {
        total += expected_odds[i];
    }
    for (int i = 0; i < VOCABULARY; i++) {
        double expected = N_DRAWS * expected_odds[i] / total;
        ck_assert_int_eq(counts[i] == 0, expected == 0);
        chi_squared += expected > 0 ? pow(counts[i] - expected, 2) / expected : 0;
    }
    ck_assert_double_lt(chi_squared, 20.5); /* p = 0.001 at five degrees of freedom */
}

START_TEST(draws_follow_the_filtered_softmax) {
    assert_distribution((struct seat_setup){.sampling = distributions[_i].sampling},
                        distributions[_i].odds);
}
END_TEST

/* Token 2 is in the prompt only, 4 was generated twice, and 0 is biased below zero first. */
START_TEST(draws_follow_bias_and_penalties) {
    struct seat_setup setup = {
        .sampling = {.temperature = 1,
                     .top_p = 1,
                     .repetition_penalty = 2,
                     .frequency_penalty = logf(2),
                     .presence_penalty = -logf(3)},
        .biases = &(struct logit_bias){0, -logf(8)},
        .n_biases = 1,
        .tokens = (int32_t[]){2, 0, 2, 4, 4, 4},
        .n_prompt_tokens = 4,
        .n_tokens = 6,
    };
    assert_distribution(setup, (double[]){0.25, 1, 4, 2, sqrt(8) / 4 * 3, 2});
}
END_TEST

/* The noise of one token must not predict that of another, or rare tokens would be miscounted. */
START_TEST(noise_is_fair_across_a_vocabulary) {
    enum {
        N_TOKENS = 1024,
        N_KEYS = 20 * N_TOKENS
    };
    int wins[N_TOKENS] = {0};
    for (int position = 0; position < N_KEYS; position++) {
        uint64_t key = sampling_key(7, position);
        int winner = 0;
        for (int token = 1; token < N_TOKENS; token++) {
            winner = sampling_hash(key, token) < sampling_hash(key, winner) ? token : winner;
        }
        wins[winner]++;
    }
    double chi_squared = 0;
    for (int token = 0; token < N_TOKENS; token++) {
        chi_squared += pow(wins[token] - 20, 2) / 20;
    }
    ck_assert_double_eq_tol(chi_squared, N_TOKENS - 1, 4 * sqrt(2 * N_TOKENS));
    ck_assert(sampling_gumbel(0) < 23 && sampling_gumbel(UINT32_MAX) > -3);
}
END_TEST

START_TEST(logprobs_are_of_the_raw_logits) {
    struct seat_setup setup = {
        .sampling = {.temperature = 0.5F, .top_p = 1, .logprobs = true, .top_logprobs = 20},
        .biases = &(struct logit_bias){1, 100},
        .n_biases = 1,
    };
    struct sampled result = draw(&setup, 0);
    ck_assert_int_eq(result.token, 1);
    ck_assert_float_eq_tol(result.logprob, logf(1.0F / 33), 1e-6F);
    ck_assert_int_eq(result.n_top, VOCABULARY);
    static const int32_t order[VOCABULARY] = {2, 4, 0, 3, 5, 1};
    for (int i = 0; i < VOCABULARY; i++) {
        ck_assert_int_eq(result.top[i].token, order[i]);
        ck_assert_float_eq_tol(result.top[i].logprob, logf(odds[order[i]] / 33), 1e-6F);
    }
}
END_TEST

START_TEST(history_saturates) {
    enum {
        N_TOKENS = 70000
    };
    static int32_t tokens[N_TOKENS];
    uint16_t history[2] = {9, 9};
    for (int n_prompt = 0; n_prompt < 2; n_prompt++) {
        struct seat_setup setup = {
            .tokens = tokens, .n_prompt_tokens = n_prompt, .n_tokens = N_TOKENS};
        seat_build_history(&setup, 2, history);
        ck_assert_int_eq(history[0], n_prompt ? UINT16_MAX : HISTORY_IN_PROMPT - 1);
        ck_assert_int_eq(history[1], 0);
    }
}
END_TEST

START_TEST(a_plan_that_does_not_fit_is_refused) {
    struct weight_shape weights[] = {{WEIGHT_MATRIX, FORMAT_Q8_0, 64, 32},
                                     {WEIGHT_VECTOR, FORMAT_F32, 1, 8}};
    struct buffer_shape buffers[] = {{ROWS_TOKENS, 32}, {ROWS_TOKENS, 64}, {ROWS_OUTPUTS, 32}};
    const struct rms_norm none = {.weight = NO_WEIGHT};
    struct op ops[] = {
        {OP_EMBED, .output = 0, .embed = {0}},
        {OP_MATMUL, 0, 1, .matmul = {none, 1, {{0, NO_WEIGHT}}, false}},
        {OP_GATED_MATMUL, 0, 1, .gated_matmul = {none, 0, 0}},
        {OP_ROPE_STORE, 1, 0, .rope_store = {{0, 0}, 2, none, none, 1, ROPE_HALVES}},
        {.kind = OP_GATHER, .input = 0, .output = 2},
    };
    struct plan plan = {weights, buffers, ops, 2, 3, 5, {{1, 1, 16}}, 1, 2};
    const struct {
        int *field, value;
    } faults[] = {
        {&weights[0].columns, 40},
        {&weights[0].rows, 63},
        {&weights[1].columns, 16},
        {&buffers[2].width, 33},
        {&ops[0].embed.table, 1},
        {&ops[1].output, 3},
        {&ops[1].matmul.n_parts, 4},
        {&ops[1].matmul.norm.weight, 1},
        {&ops[1].matmul.parts[0].bias, 1},
        {&ops[2].gated_matmul.up, 2},
        {&ops[3].rope_store.n_heads, 3},
        {&ops[3].rope_store.cache.layer, 1},
        {&plan.cache_groups[0].head_size, 12},
        {&plan.cache_groups[0].n_kv_heads, 0},
        {&plan.logits, 0},
    };
    struct error error;
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        ck_assert_msg(plan_check(&plan, &error), "%s", error.message);
        int right = *faults[i].field;
        *faults[i].field = faults[i].value;
        ck_assert_msg(!plan_check(&plan, &error), "fault %zu was accepted", i);
        *faults[i].field = right;
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("ref");
    TCase *test_case = suite_case(suite, "ref");
    tcase_add_loop_test(test_case, draws_follow_the_filtered_softmax, 0,
                        sizeof distributions / sizeof *distributions);
    tcase_add_test(test_case, draws_follow_bias_and_penalties);
    tcase_add_test(test_case, noise_is_fair_across_a_vocabulary);
    tcase_add_test(test_case, logprobs_are_of_the_raw_logits);
    tcase_add_test(test_case, history_saturates);
    tcase_add_test(test_case, a_plan_that_does_not_fit_is_refused);
    return suite;
}
