/* Cases for RoPE and attention. The cache can be seen only through attention, so they go together.
 */
#include "tests/ops/scenario.h"

#define QUERY_TOLERANCE 2e-5
#define ATTENTION_TOLERANCE 6e-3 /* room for queries and probabilities in f16 */

enum {
    PAGES_PER_STEP = SCENARIO_MAX_STEP_TOKENS / PAGE_TOKENS,
    MAX_INVENTED_PAGES = 56,
};

struct attention_settings {
    void (*script)(struct scenario *scenario);
    int head_size, n_heads, n_kv_heads;
    enum rope_pairing pairing;
    bool norm;
    bool two_groups;
    float sharpness; /* multiplies the scores, if not 0 */
};

/* Gives every layer fresh queries, keys and values. */
static void add_inputs(struct scenario *scenario, float size) {
    for (int i = 0; i < scenario->plan.n_ops; i++) {
        if (scenario->plan.ops[i].kind == OP_ROPE_STORE) {
            scenario_input(scenario, scenario->plan.ops[i].input, size);
        }
    }
}

/* `spans` lists a seat and a number of rows for each span, up to a negative seat. */
static void add_step(struct scenario *scenario, const int *spans) {
    scenario_step(scenario);
    for (; spans[0] >= 0; spans += 2) {
        scenario_span(scenario, spans[0], spans[1], false);
    }
    add_inputs(scenario, 2);
}

#define STEP(scenario, ...) add_step(scenario, (const int[]){__VA_ARGS__, -1})

/* Writes the next free pages, each as a sequence of its own, at a cost linear in their number. */
static void write_pages(struct scenario *scenario, int n_pages, float size) {
    for (int first = 0; first < n_pages; first += PAGES_PER_STEP) {
        scenario_step(scenario)->unchecked = true;
        for (int seat = 0; seat < PAGES_PER_STEP && first + seat < n_pages; seat++) {
            scenario_seat(scenario, seat, NULL);
            scenario_span(scenario, seat, PAGE_TOKENS, false);
        }
        add_inputs(scenario, size);
    }
    memset(scenario->sequences, 0, sizeof scenario->sequences);
}

/* The first `n_poisoned` pages hold NaN. The MAX_INVENTED_PAGES after them, if there are any, hold
 * keys and values for invent_past(). */
static void make_pool(struct scenario *scenario, int n_poisoned, bool with_past) {
    scenario_pool(scenario, n_poisoned + (with_past ? MAX_INVENTED_PAGES : 0));
    write_pages(scenario, scenario->n_free_pages - n_poisoned, 2);
    write_pages(scenario, n_poisoned, NAN);
    scenario->n_free_pages = n_poisoned;
}

/* Starts a sequence far from position 0, without the quadratic cost of getting there. */
static void invent_past(struct scenario *scenario, int seat, int n_pages) {
    scenario_seat(scenario, seat, NULL);
    struct sequence *sequence = &scenario->sequences[seat];
    sequence->length = n_pages * PAGE_TOKENS;
    for (int g = 0; g < scenario->plan.n_cache_groups; g++) {
        for (int i = 0; i < n_pages; i++) {
            int from_end = (i + seat + i / MAX_INVENTED_PAGES) % MAX_INVENTED_PAGES;
            sequence->pages[g][i] =
                scenario->free_pages[g][scenario->limits.n_pages - 1 - from_end];
        }
    }
}

/* Prefill, decode and both at once, with spans that start, end and cross at the edges of pages. */
static void ragged(struct scenario *scenario) {
    make_pool(scenario, 9, false);
    STEP(scenario, 0, 1);
    STEP(scenario, 1, 31, 0, 2, 2, 62);
    for (int i = 0; i < 3; i++) {
        STEP(scenario, 2, 1, 0, 1, 1, 1);
    }
    STEP(scenario, 0, 26, 2, 1, 3, 17, 1, 5);
    STEP(scenario, 0, 33);
    STEP(scenario, 3, 1);
}

/* One span reads pages that another writes in the same step, and then a seat is used again. */
static void shared_prefix(struct scenario *scenario) {
    make_pool(scenario, 7, false);
    scenario_step(scenario);
    scenario_span(scenario, 1, 70, false);
    for (int seat = 0; seat < 3; seat += 2) {
        scenario_seat(scenario, seat, NULL);
        scenario->sequences[seat].length = 2 * PAGE_TOKENS;
        memcpy(scenario->sequences[seat].pages[0], scenario->sequences[1].pages[0],
               2 * sizeof(int32_t));
        scenario_span(scenario, seat, seat ? 1 : 9, false);
    }
    add_inputs(scenario, 2);
    STEP(scenario, 0, 1, 1, 1, 2, 1);
    scenario_step(scenario);
    scenario_seat(scenario, 1, NULL);
    scenario_span(scenario, 1, 1, false);
    add_inputs(scenario, 2);
    STEP(scenario, 0, 1, 1, 1, 2, 1);
}

static void crowd(struct scenario *scenario) {
    enum {
        N_SEATS = 35
    };
    make_pool(scenario, N_SEATS, false);
    for (int i = 0; i < 4; i++) {
        scenario_step(scenario);
        for (int seat = 0; seat < N_SEATS; seat++) {
            scenario_span(scenario, (seat + i) % N_SEATS, i == 0 ? 1 + seat % 11 : 1, false);
        }
        add_inputs(scenario, 2);
    }
}

static void long_prompt(struct scenario *scenario) {
    make_pool(scenario, 50, false);
    static const int chunks[] = {256, 1, 200, 130, 256, 181, 1, 255, 250, 1, 1, 33};
    for (int i = 0; i < COUNT_OF(chunks); i++) {
        STEP(scenario, 0, chunks[i]);
    }
}

/* Steps of one shape whose contexts differ widely: a replayed graph must not remember a length. */
static void long_contexts(struct scenario *scenario) {
    static const int past_pages[] = {0, 3, 7, 15, 31, 47, 66, 130};
    make_pool(scenario, 2 * COUNT_OF(past_pages), true);
    for (int seat = 0; seat < COUNT_OF(past_pages); seat++) {
        scenario_step(scenario);
        invent_past(scenario, seat, past_pages[seat]);
        scenario_span(scenario, seat, seat < 6 ? 30 : 3, false);
        add_inputs(scenario, 2);
    }
    for (int seat = 0; seat < COUNT_OF(past_pages); seat++) {
        STEP(scenario, seat, 1);
    }
    STEP(scenario, 0, 1, 1, 1, 2, 1, 3, 1, 4, 1, 5, 1, 6, 1, 7, 1);
    STEP(scenario, 7, 1, 6, 1, 5, 1, 4, 1, 3, 1, 2, 1, 1, 1, 0, 1);
    STEP(scenario, 7, 1, 5, 9, 0, 1, 4, 2);
}

static void far_positions(struct scenario *scenario) {
    make_pool(scenario, 2, true);
    scenario_step(scenario);
    invent_past(scenario, 0, SCENARIO_MAX_PAGES - 1);
    invent_past(scenario, 1, 1025);
    scenario_span(scenario, 0, 1, false);
    scenario_span(scenario, 1, 5, false);
    add_inputs(scenario, 2);
    STEP(scenario, 1, 1);
}

/* Values beyond the range of f16 must reach the cache as its largest number. */
static void saturating(struct scenario *scenario) {
    make_pool(scenario, 2, false);
    int input = scenario->plan.ops[0].input, width = scenario->plan.buffers[input].width;
    STEP(scenario, 0, 40);
    float *values = scenario->steps[scenario->n_steps - 1].inputs[input];
    for (int row = 0; row < 40; row++) {
        for (int i = width - scenario->plan.cache_groups[0].head_size; i < width; i++) {
            values[row * width + i] *= 5e4F;
        }
    }
    STEP(scenario, 0, 1);
}

static void add_layer(struct scenario *scenario, const struct attention_settings *settings,
                      struct cache_layer cache, int n_heads) {
    const struct cache_group *group = &scenario->plan.cache_groups[cache.group];
    int size = group->head_size;
    int input = scenario_buffer(scenario, ROWS_TOKENS, (n_heads + 2 * group->n_kv_heads) * size);
    int queries = scenario_buffer(scenario, ROWS_TOKENS, n_heads * size);
    int output = scenario_buffer(scenario, ROWS_TOKENS, n_heads * size);
    struct op_rope_store rope = {
        cache, n_heads, NO_NORM, NO_NORM, scenario_frequencies(scenario, size), settings->pairing};
    if (settings->norm) {
        rope.query_norm = scenario_norm(scenario, size);
        rope.key_norm = scenario_norm(scenario, size);
        rope.query_norm.epsilon = 0.05F;
        rope.key_norm.epsilon = 0.2F;
    }
    float sharpness = settings->sharpness > 0 ? settings->sharpness : 0.9F;
    scenario_op(scenario, (struct op){OP_ROPE_STORE, input, queries, .rope_store = rope});
    scenario_op(scenario,
                (struct op){OP_ATTENTION, queries, output,
                            .attention = {cache, n_heads, sharpness / sqrtf((float)size)}});
    scenario->tolerances[queries] = QUERY_TOLERANCE;
    scenario->tolerances[output] = ATTENTION_TOLERANCE * fmaxf(1, sharpness / 2);
}

static void build(struct scenario *scenario, const void *opaque) {
    const struct attention_settings *settings = opaque;
    struct plan *plan = &scenario->plan;
    plan->n_cache_groups = settings->two_groups ? 2 : 1;
    plan->cache_groups[0] = (struct cache_group){2, settings->n_kv_heads, settings->head_size};
    add_layer(scenario, settings, (struct cache_layer){0, 1}, settings->n_heads);
    if (settings->two_groups) {
        plan->cache_groups[1] = (struct cache_group){1, 3, 32};
        add_layer(scenario, settings, (struct cache_layer){1, 0}, 6);
        add_layer(scenario, settings, (struct cache_layer){0, 0}, settings->n_heads);
    }
    settings->script(scenario);
}

#define CASE(prefix, script, head_size, n_heads, n_kv_heads, ...)                                  \
    {                                                                                              \
        prefix "/" #script "/" #n_heads ":" #n_kv_heads "x" #head_size, build,                     \
            &(const struct attention_settings) {                                                   \
            script, head_size, n_heads, n_kv_heads, .pairing = __VA_ARGS__                         \
        }                                                                                          \
    }

static const struct op_case cases[] = {
    CASE("rope/halves", ragged, 8, 2, 2, ROPE_HALVES),
    CASE("rope/adjacent", ragged, 24, 2, 1, ROPE_ADJACENT),
    CASE("rope/halves/norm", ragged, 40, 3, 3, ROPE_HALVES, .norm = true),
    CASE("rope/adjacent/norm", ragged, 64, 4, 2, ROPE_ADJACENT, .norm = true),
    CASE("rope/halves", far_positions, 32, 1, 1, ROPE_HALVES),
    CASE("rope/adjacent", far_positions, 16, 2, 1, ROPE_ADJACENT),
    CASE("rope", saturating, 64, 2, 1, ROPE_HALVES),
    CASE("attention", ragged, 16, 16, 1, ROPE_HALVES),
    CASE("attention", ragged, 16, 40, 2, ROPE_HALVES),
    CASE("attention", ragged, 40, 4, 1, ROPE_ADJACENT),
    CASE("attention", ragged, 64, 9, 3, ROPE_HALVES),
    CASE("attention", ragged, 64, 14, 2, ROPE_HALVES),
    CASE("attention", ragged, 80, 2, 2, ROPE_HALVES),
    CASE("attention", ragged, 96, 3, 1, ROPE_ADJACENT),
    CASE("attention", ragged, 128, 8, 1, ROPE_HALVES, .norm = true),
    CASE("attention", ragged, 128, 4, 2, ROPE_HALVES),
    CASE("attention", ragged, 256, 2, 1, ROPE_HALVES, .norm = true),
    CASE("attention/sharp", ragged, 64, 2, 1, ROPE_HALVES, .sharpness = 30),
    CASE("attention/two_groups", ragged, 64, 2, 1, ROPE_HALVES, .two_groups = true),
    CASE("attention", shared_prefix, 64, 4, 2, ROPE_HALVES),
    CASE("attention", crowd, 64, 3, 1, ROPE_HALVES),
    CASE("attention", long_prompt, 32, 1, 1, ROPE_HALVES),
    CASE("attention", long_contexts, 64, 3, 1, ROPE_HALVES),
    CASE("attention", long_contexts, 128, 2, 2, ROPE_ADJACENT),
    CASE("attention/sharp", long_contexts, 40, 2, 1, ROPE_HALVES, .sharpness = 20),
};

const struct op_family attention_family = {cases, COUNT_OF(cases)};
