/* Every op in one plan, shaped like a real model, with buffers used again from layer to layer. */
#include "tests/ops/scenario.h"

enum {
    N_LAYERS = 2,
    N_HEADS = 4,
    N_KV_HEADS = 2,
    VOCABULARY = 101,
    N_SEATS = 5,
};

struct model_settings {
    enum format format, fine_format; /* the second for values and the embedding, as in a GGUF */
    int width;
    double tolerance;
};

struct model {
    struct scenario *scenario;
    const struct model_settings *settings;
    int hidden, projected, queries, attended, expanded;
};

static struct matmul_part square_part(const struct model *model) {
    int width = model->settings->width;
    return (struct matmul_part){
        scenario_matrix(model->scenario, model->settings->format, width, width), NO_WEIGHT};
}

static void add_residual(const struct model *model, int input) {
    struct op_matmul matmul = {NO_NORM, 1, {square_part(model)}, .accumulate = true};
    scenario_op(model->scenario, (struct op){OP_MATMUL, input, model->hidden, .matmul = matmul});
}

static void add_layer(const struct model *model, int layer) {
    struct scenario *scenario = model->scenario;
    const struct model_settings *settings = model->settings;
    int width = settings->width, head_size = width / N_HEADS, kv_width = N_KV_HEADS * head_size;

    struct op_matmul project = {.norm = scenario_norm(scenario, width), .n_parts = 3};
    project.parts[0] = square_part(model);
    for (int p = 1; p < 3; p++) {
        enum format format = p == 1 ? settings->format : settings->fine_format;
        project.parts[p].matrix = scenario_matrix(scenario, format, kv_width, width);
        project.parts[p].bias = scenario_vector(scenario, kv_width, -0.5F, 0.5F);
    }
    struct cache_layer cache = {0, layer};
    struct op_rope_store rope = {
        cache, N_HEADS, NO_NORM, NO_NORM, scenario_frequencies(scenario, head_size), ROPE_HALVES};
    struct op_attention attention = {cache, N_HEADS, 1 / sqrtf((float)head_size)};
    struct op_gated_matmul gated = {.norm = scenario_norm(scenario, width)};
    gated.gate = square_part(model).matrix;
    gated.up = square_part(model).matrix;

    scenario_op(scenario,
                (struct op){OP_MATMUL, model->hidden, model->projected, .matmul = project});
    scenario_op(scenario,
                (struct op){OP_ROPE_STORE, model->projected, model->queries, .rope_store = rope});
    scenario_op(scenario,
                (struct op){OP_ATTENTION, model->queries, model->attended, .attention = attention});
    add_residual(model, model->attended);
    scenario_op(scenario, (struct op){OP_GATED_MATMUL, model->hidden, model->expanded,
                                      .gated_matmul = gated});
    add_residual(model, model->expanded);
}

static void add_steps(struct scenario *scenario) {
    /* The rows of each seat. A negative count wants no output. */
    static const struct {
        int rows[N_SEATS];
        bool overlapped;
    } steps[] = {
        {{-20}, false},        {{11, 3}, true},         {{1, 1, 0, -9, 2}, false},
        {{1, 1, 0, 1}, false}, {{1, 0, 0, 1, 1}, true}, {{0, 1, 0, 1, 1}, true},
        {{1, 1, 1}, false},    {{1, -1, 1}, false},     {{0, 0, 0, 0, 1}, false},
        {{1}, false},
    };
    for (int i = 0; i < COUNT_OF(steps); i++) {
        scenario_step(scenario)->overlapped = steps[i].overlapped;
        for (int seat = 0; seat < N_SEATS; seat++) {
            int count = steps[i].rows[seat], n_rows = count < 0 ? -count : count;
            int32_t *tokens = n_rows ? scenario_span(scenario, seat, n_rows, count > 0) : NULL;
            for (int row = 0; row < n_rows; row++) {
                tokens[row] = random_between(&scenario->random, 0, VOCABULARY - 1);
            }
        }
    }
}

static void build(struct scenario *scenario, const void *opaque) {
    const struct model_settings *settings = opaque;
    int width = settings->width;
    struct plan *plan = &scenario->plan;
    plan->cache_groups[plan->n_cache_groups++] =
        (struct cache_group){N_LAYERS, N_KV_HEADS, width / N_HEADS};
    struct model model = {.scenario = scenario, .settings = settings};
    model.hidden = scenario_buffer(scenario, ROWS_TOKENS, width);
    model.projected = scenario_buffer(scenario, ROWS_TOKENS, 2 * width);
    model.queries = scenario_buffer(scenario, ROWS_TOKENS, width);
    model.attended = scenario_buffer(scenario, ROWS_TOKENS, width);
    model.expanded = scenario_buffer(scenario, ROWS_TOKENS, width);
    int last = scenario_buffer(scenario, ROWS_OUTPUTS, width);
    plan->logits = scenario_buffer(scenario, ROWS_OUTPUTS, VOCABULARY);

    int table = scenario_matrix(scenario, settings->fine_format, VOCABULARY, width);
    scenario_op(scenario, (struct op){OP_EMBED, .output = model.hidden, .embed = {table}});
    for (int layer = 0; layer < N_LAYERS; layer++) {
        add_layer(&model, layer);
    }
    struct op_matmul head = {scenario_norm(scenario, width), 1, {{table, NO_WEIGHT}}, false};
    scenario_op(scenario, (struct op){.kind = OP_GATHER, .input = model.hidden, .output = last});
    scenario_op(scenario, (struct op){OP_MATMUL, last, plan->logits, .matmul = head});
    scenario->tolerances[model.hidden] = scenario->tolerances[plan->logits] = settings->tolerance;
    scenario_pool(scenario, N_SEATS + 1);
    add_steps(scenario);
}

#define CASE(format, fine_format, width, tolerance)                                                \
    {                                                                                              \
        "model/" #format, build, &(const struct model_settings) {                                  \
            FORMAT_##format, FORMAT_##fine_format, width, tolerance                                \
        }                                                                                          \
    }

static const struct op_case cases[] = {
    CASE(F32, F32, 96, 1e-2),
    CASE(BF16, BF16, 64, 6e-2),
    CASE(Q5_0, Q8_0, 128, 0.2),
    CASE(Q4_K, Q6_K, 256, 0.25),
};

const struct op_family model_family = {cases, COUNT_OF(cases)};
