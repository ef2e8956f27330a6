/* Random shapes on random cards, against the reference. The CUDA backend chooses kernels, grids,
 * splits, slabs and graphs from both, in more combinations than a table can list. */
#include "kernels/cuda/launchers.h"
#include "tests/ops/cases.h"
#include "tests/ops/scenario.h"
#include "tests/sim/sim.h"
#include "tests/support/suite.h"

enum {
    N_SEEDS = 24,
    SMALL_CARD_BYTES = 48 << 20, /* on which a few hundred rows already make several slabs */
};

static int between(struct scenario *scenario, int low, int high) {
    return random_between(&scenario->random, low, high);
}

/* As likely to be small as large. */
static int up_to(struct scenario *scenario, int most) {
    return (int)powf((float)most + 0.99F, scenario_uniform(scenario, 0, 1));
}

static void choose_card(struct scenario *scenario) {
    struct sim_settings *card = sim_settings();
    card->capability = between(scenario, 0, 2) ? 90 : 75;
    card->n_multiprocessors = up_to(scenario, 132);
    card->memory_bytes = SMALL_CARD_BYTES;
    card->eager = between(scenario, 0, 1);
}

/* Rows of very different sizes, some far outside the range of f16. */
static void add_product_step(struct scenario *scenario, const struct op *op, int n_rows) {
    static const float sizes[] = {1, 1e-12F, 3e5F, 1, 1e-4F, 1e9F, 20};
    const int columns = scenario->plan.buffers[op->input].width;
    scenario_step(scenario);
    scenario_span(scenario, 0, n_rows, false);
    float *input = scenario_input(scenario, op->input, 1);
    for (int i = 0; i < n_rows * columns; i++) {
        input[i] *= sizes[i / columns % COUNT_OF(sizes)];
    }
    scenario_input(scenario, op->output, 1);
}

static void build_product(struct scenario *scenario, bool gated) {
    choose_card(scenario);
    const int columns =
        between(scenario, 0, 1) ? 256 * up_to(scenario, 3) : 32 * up_to(scenario, 14);
    const int gated_rows = between(scenario, 16, 400);
    struct op_matmul matmul = {
        .norm = gated || between(scenario, 0, 1) ? scenario_norm(scenario, columns) : NO_NORM,
        .n_parts = gated ? 2 : between(scenario, 1, MATMUL_MAX_PARTS),
        .accumulate = between(scenario, 0, 1),
    };
    int width = 0;
    for (int p = 0; p < matmul.n_parts; p++) {
        enum format format = (enum format)between(scenario, 0, FORMAT_COUNT - 1);
        format = columns % format_info(format)->block_weights ? FORMAT_Q5_0 : format;
        int rows = gated ? gated_rows : 15 + up_to(scenario, 500);
        matmul.parts[p].matrix = scenario_matrix(scenario, format, rows, columns);
        matmul.parts[p].bias = p == 1 ? scenario_vector(scenario, rows, -1, 1) : NO_WEIGHT;
        width = gated ? rows : width + rows;
    }
    struct op op = {.kind = OP_MATMUL, .matmul = matmul};
    if (gated) {
        op.kind = OP_GATED_MATMUL;
        op.gated_matmul =
            (struct op_gated_matmul){matmul.norm, matmul.parts[0].matrix, matmul.parts[1].matrix};
    }
    op.input = scenario_buffer(scenario, ROWS_TOKENS, columns);
    op.output = scenario_buffer(scenario, ROWS_TOKENS, width);
    scenario_op(scenario, op);
    scenario->tolerances[op.output] = gated ? 1.2e-2 : 4e-3;
    add_product_step(scenario, &op, up_to(scenario, 32));
    add_product_step(scenario, &op, between(scenario, 33, SCENARIO_MAX_STEP_TOKENS));
}

static void build_matmul(struct scenario *scenario) {
    build_product(scenario, false);
}

static void build_gated(struct scenario *scenario) {
    build_product(scenario, true);
}

/* So wide that one call of fill makes several copies. */
static void build_wide_product(struct scenario *scenario) {
    const int rows = 100, columns = 12296;
    struct op op = {
        .kind = OP_MATMUL,
        .input = scenario_buffer(scenario, ROWS_TOKENS, columns),
        .output = scenario_buffer(scenario, ROWS_TOKENS, rows),
        .matmul = {NO_NORM,
                   1,
                   {{scenario_matrix(scenario, FORMAT_BF16, rows, columns), NO_WEIGHT}}},
    };
    scenario_op(scenario, op);
    scenario->tolerances[op.output] = 2e-3;
    add_product_step(scenario, &op, 3);
}

/* In the last layer of a second cache group. Returns the input buffer. */
static int add_attention_layer(struct scenario *scenario, struct cache_group group, int n_heads) {
    struct plan *plan = &scenario->plan;
    plan->cache_groups[plan->n_cache_groups++] = (struct cache_group){1, 1, 8};
    plan->cache_groups[plan->n_cache_groups++] = group;
    const struct cache_layer cache = {1, group.n_layers - 1};
    const int head_size = group.head_size;
    int input =
        scenario_buffer(scenario, ROWS_TOKENS, (n_heads + 2 * group.n_kv_heads) * head_size);
    int queries = scenario_buffer(scenario, ROWS_TOKENS, n_heads * head_size);
    int output = scenario_buffer(scenario, ROWS_TOKENS, n_heads * head_size);
    struct op_rope_store rope = {
        cache, n_heads, NO_NORM, NO_NORM, scenario_frequencies(scenario, head_size), ROPE_HALVES};
    struct op_attention attention = {cache, n_heads, 1 / sqrtf((float)head_size)};
    scenario_op(scenario, (struct op){OP_ROPE_STORE, input, queries, .rope_store = rope});
    scenario_op(scenario, (struct op){OP_ATTENTION, queries, output, .attention = attention});
    plan->logits = scenario_buffer(scenario, ROWS_OUTPUTS, n_heads * head_size);
    scenario_op(scenario, (struct op){.kind = OP_GATHER, .input = output, .output = plan->logits});
    scenario->tolerances[output] = scenario->tolerances[plan->logits] = 6e-3;
    return input;
}

/* Steps of prompts alternate with steps that only decode, and so run as graphs with padding. */
static void build_attention(struct scenario *scenario) {
    choose_card(scenario);
    const int head_size = HEAD_SIZE_MULTIPLE * up_to(scenario, MAX_HEAD_SIZE / HEAD_SIZE_MULTIPLE);
    const int n_kv_heads = up_to(scenario, 3), n_seats = up_to(scenario, 20), n_steps = 6;
    const int n_heads = n_kv_heads * up_to(scenario, head_size <= 32 ? 19 : 3);
    int input =
        add_attention_layer(scenario, (struct cache_group){2, n_kv_heads, head_size}, n_heads);
    scenario_pool(scenario, n_seats + n_steps * SCENARIO_MAX_STEP_TOKENS / PAGE_TOKENS);

    for (int i = 0; i < n_steps; i++) {
        scenario_step(scenario);
        for (int seat = 0, n_spans = between(scenario, 1, n_seats); seat < n_spans; seat++) {
            int n_rows = i % 2 ? 1 : up_to(scenario, seat == 0 ? 140 : 6);
            scenario_span(scenario, seat, n_rows, i % 2 || between(scenario, 0, 1));
        }
        scenario_input(scenario, input, 2);
    }
}

/* Pages all over a cache of 70 GB, whose offsets need more than 32 bits even within a layer. */
static void build_huge_cache(struct scenario *scenario) {
    const struct cache_group group = {.n_layers = 2, .n_kv_heads = 8, .head_size = 128};
    const int n_seats = 8;
    sim_settings()->memory_bytes = 80000000000;
    int input = add_attention_layer(scenario, group, group.n_kv_heads);
    scenario_pool(scenario, (int)(70000000000 / cache_page_bytes(&group)));
    for (int i = 0; i < 2; i++) {
        scenario_step(scenario);
        for (int seat = 0; seat < n_seats; seat++) {
            scenario_span(scenario, seat, i == 0 ? 2 : 1, true);
        }
        scenario_input(scenario, input, 2);
    }
}

/* Its history and its biases may each take several launches to reach the device. */
static struct seat_setup *random_setup(struct scenario *scenario, int vocabulary) {
    struct seat_setup *setup = scenario_alloc(scenario, 1, sizeof *setup);
    setup->sampling = (struct sampling){
        .seed = random_next(&scenario->random),
        .temperature = between(scenario, 0, 4) ? scenario_uniform(scenario, 0.1F, 2) : 0,
        .top_p = between(scenario, 0, 1) ? scenario_uniform(scenario, 0.01F, 1) : 1,
        .min_p = between(scenario, 0, 3) ? 0 : scenario_uniform(scenario, 0, 1),
        .top_k = between(scenario, 0, 1) ? up_to(scenario, vocabulary) : 0,
        .repetition_penalty = between(scenario, 0, 1) ? scenario_uniform(scenario, 0.3F, 2) : 1,
        .frequency_penalty = between(scenario, 0, 1) ? scenario_uniform(scenario, -2, 2) : 0,
        .logprobs = true,
        .top_logprobs = up_to(scenario, MAX_TOP_LOGPROBS + 1) - 1,
    };
    setup->n_tokens = between(scenario, 1, 4 * SEAT_UPDATE_ENTRIES);
    setup->n_prompt_tokens = between(scenario, 1, setup->n_tokens);
    int32_t *tokens = scenario_alloc(scenario, setup->n_tokens, sizeof *tokens);
    for (int i = 0; i < setup->n_tokens; i++) {
        tokens[i] = between(scenario, 0, vocabulary - 1);
    }
    setup->n_biases = between(scenario, 0, 1) * between(scenario, 1, MAX_LOGIT_BIASES);
    struct logit_bias *biases = scenario_alloc(scenario, setup->n_biases, sizeof *biases);
    for (int i = 0; i < setup->n_biases; i++) {
        biases[i] = (struct logit_bias){vocabulary - 1 - i, scenario_uniform(scenario, -3, 3)};
    }
    setup->tokens = tokens;
    setup->biases = biases;
    return setup;
}

static void build_sampling(struct scenario *scenario) {
    choose_card(scenario);
    const int vocabulary = MAX_LOGIT_BIASES + up_to(scenario, 20000);
    int input = scenario_buffer(scenario, ROWS_TOKENS, vocabulary);
    int logits = scenario->plan.logits = scenario_buffer(scenario, ROWS_OUTPUTS, vocabulary);
    scenario_op(scenario, (struct op){.kind = OP_GATHER, .input = input, .output = logits});
    scenario->exact_logits = true;
    for (int i = 0; i < 2; i++) {
        scenario_step(scenario)->overlapped = i == 0;
        for (int seat = 0; seat < 3; seat++) {
            if (i == 0 || seat == 0) {
                scenario_seat(scenario, seat, random_setup(scenario, vocabulary));
            }
            scenario_span(scenario, seat, 1, true);
        }
        scenario_input(scenario, input, (float)up_to(scenario, 30));
    }
}

static struct backend *open_cuda(const void *context, struct error *error) {
    (void)context;
    return cuda_backend_open(0, error);
}

static void (*const sweeps[])(struct scenario *) = {build_matmul, build_gated, build_attention,
                                                    build_sampling};

static void check_scenario(void (*build)(struct scenario *), int seed) {
    struct scenario *scenario = scenario_new((uint64_t)seed);
    struct error error;
    double worst = 0;
    build(scenario);
    bool passed = scenario_judge(scenario, &(struct op_subject){.open = open_cuda}, &worst, &error);
    scenario_free(scenario);
    ck_assert_msg(passed, "%s", error.message);
    ck_assert_int_eq(sim_counters()->refusals, 0);
}

START_TEST(random_shape_matches_the_reference) {
    check_scenario(sweeps[_i % COUNT_OF(sweeps)], _i);
}
END_TEST

START_TEST(wide_matrix_is_filled_in_several_copies) {
    check_scenario(build_wide_product, 0);
}
END_TEST

START_TEST(cache_larger_than_32_bits_is_addressed) {
    check_scenario(build_huge_cache, 0);
}
END_TEST

START_TEST(limit_beyond_a_grid_is_refused_by_name) {
    struct scenario *scenario = scenario_new(1);
    struct error error;
    struct backend *backend = cuda_backend_open(0, &error);
    const struct backend_limits limits = {MAX_GRID_SIDE + 1, 1, PAGE_TOKENS, 1};
    ck_assert(!backend->calls->prepare(backend, &scenario->plan, &limits, &error));
    ck_assert_str_eq(error.message,
                     "the CUDA backend takes at most 65535 tokens in a step, not 65536");
    backend->calls->close(backend);
    scenario_free(scenario);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("shapes on simulated CUDA");
    TCase *test_case = suite_case(suite, "shapes");
    tcase_add_loop_test(test_case, random_shape_matches_the_reference, 0,
                        N_SEEDS * COUNT_OF(sweeps));
    tcase_add_test(test_case, wide_matrix_is_filled_in_several_copies);
    tcase_add_test(test_case, cache_larger_than_32_bits_is_addressed);
    tcase_add_test(test_case, limit_beyond_a_grid_is_refused_by_name);
    return suite;
}
