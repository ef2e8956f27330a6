/* Cases for sampling. Every backend gets the same logits, so it must draw the same tokens. */
#include "tests/ops/scenario.h"

enum logits {
    SPREAD,   /* all different, and a few ahead of the rest */
    FLAT,     /* nearly equal, so that a filter keeps very many */
    TIED,     /* few different values, with zeros of both signs */
    MASKED,   /* mostly minus infinity */
    FAR,      /* so far from zero that exp() of one overflows or vanishes */
    INVALID,  /* some rows hold NaN or infinity */
    FEEDBACK, /* looked up from the token that the seat sampled last */
};

struct sample_settings {
    int vocabulary, n_seats, n_steps;
    enum logits logits;
    const struct sampling *samplings; /* dealt to the seats in turn; 0 stands for "off" */
    int n_samplings;
    int n_biases;
};

static const struct sampling greedy[] = {{.temperature = 0}, {.top_k = 5, .top_p = 0.5F}};
static const struct sampling plain[] = {
    {.temperature = 1}, {.temperature = 0.7F}, {.temperature = 2}};
static const struct sampling top_k[] = {
    {.temperature = 2, .top_k = 1},  {.temperature = 2, .top_k = 2},
    {.temperature = 2, .top_k = 3},  {.temperature = 2, .top_k = 7},
    {.temperature = 2, .top_k = 40}, {.temperature = 2, .top_k = INT32_MAX}};
static const struct sampling top_p[] = {{.temperature = 1, .top_p = 0.2F},
                                        {.temperature = 0.5F, .top_p = 0.5F},
                                        {.temperature = 2, .top_p = 0.9F}};
static const struct sampling min_p[] = {{.temperature = 1, .min_p = 0.3F},
                                        {.temperature = 2, .min_p = 0.6F},
                                        {.temperature = 0.5F, .min_p = 0.05F}};
static const struct sampling filters[] = {
    {.temperature = 1.5F, .top_k = 6, .top_p = 0.6F},
    {.temperature = 1, .min_p = 0.2F, .top_p = 0.7F},
    {.temperature = 0.8F, .top_k = 40, .top_p = 0.95F, .min_p = 0.05F},
    {.temperature = 2, .top_k = 3000, .top_p = 0.4F}};
static const struct sampling penalties[] = {
    {.repetition_penalty = 1.5F},
    {.frequency_penalty = 0.7F},
    {.presence_penalty = 2},
    {.frequency_penalty = -0.4F, .presence_penalty = 1.5F},
    {.temperature = 0.5F, .repetition_penalty = 0.8F, .frequency_penalty = 2, .top_k = 4},
    {.temperature = 1, .presence_penalty = -2, .top_p = 0.8F, .logprobs = true}};
static const struct sampling logprobs[] = {
    {.logprobs = true},
    {.logprobs = true, .top_logprobs = 1, .temperature = 2},
    {.temperature = 1},
    {.logprobs = true, .top_logprobs = 5, .temperature = 0.5F, .top_k = 2, .presence_penalty = 2},
    {.logprobs = true, .top_logprobs = MAX_TOP_LOGPROBS, .temperature = 1}};
static const struct sampling extremes[] = {
    {.temperature = 1e-5F},
    {.temperature = 2, .top_p = 1e-9F},
    {.temperature = 2, .min_p = 1},
    {.temperature = 1, .min_p = 1e-30F, .top_p = 0.999999F},
    {.temperature = 1e-5F, .repetition_penalty = 0.01F, .top_p = 0.5F, .top_k = 3},
    {.temperature = 2, .repetition_penalty = 100, .top_p = 0.9F},
    {.temperature = 1e-5F, .repetition_penalty = 100, .min_p = 0.5F}};
static const struct sampling mixed[] = {
    {.logprobs = true, .top_logprobs = MAX_TOP_LOGPROBS},
    {.temperature = 1},
    {.temperature = 1, .top_p = 0.5F, .logprobs = true},
    {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F, .repetition_penalty = 1.1F},
    {.temperature = 2, .top_k = 5000, .frequency_penalty = 1},
    {.temperature = 1, .min_p = 0.4F, .presence_penalty = 1}};

static struct seat_setup *make_setup(struct scenario *scenario,
                                     const struct sample_settings *settings, int turn) {
    uint64_t *random = &scenario->random;
    struct seat_setup *setup = scenario_alloc(scenario, 1, sizeof *setup);
    struct sampling *sampling = &setup->sampling;
    *sampling = settings->samplings[turn % settings->n_samplings];
    sampling->seed = random_next(random);
    sampling->top_p = sampling->top_p > 0 ? sampling->top_p : 1;
    sampling->repetition_penalty =
        sampling->repetition_penalty > 0 ? sampling->repetition_penalty : 1;

    setup->n_prompt_tokens = random_between(random, 1, 12);
    setup->n_tokens = setup->n_prompt_tokens + (turn % 4 == 1 ? 0 : 15);
    int32_t *tokens = scenario_alloc(scenario, setup->n_tokens, sizeof *tokens);
    for (int i = 0; i < setup->n_tokens; i++) {
        tokens[i] = random_between(random, 0, settings->vocabulary - 1);
    }
    setup->tokens = tokens;

    setup->n_biases = turn % 3 == 2 ? 0 : settings->n_biases;
    struct logit_bias *biases = scenario_alloc(scenario, setup->n_biases, sizeof *biases);
    int first = random_between(random, 0, settings->vocabulary - 1);
    for (int i = 0; i < setup->n_biases; i++) {
        biases[i].token = (first + 37 * i) % settings->vocabulary;
        biases[i].bias = i % 3 == 1 ? -100 : scenario_uniform(scenario, -1, 5);
    }
    setup->biases = biases;
    return setup;
}

static void make_logits(struct scenario *scenario, const struct sample_settings *settings, int row,
                        float *logits) {
    int vocabulary = settings->vocabulary;
    for (int i = 0; i < vocabulary; i++) {
        /* With an exponential tail, the best few stand as far apart in any vocabulary. */
        float logit = -1.2F * logf(scenario_uniform(scenario, 1e-7F, 1)) - 2;
        if (settings->logits == FLAT) {
            logit *= 0.01F;
        } else if (settings->logits == TIED) {
            logit = row % 2 ? roundf(logit)
                            : roundf(fminf(logit, scenario_uniform(scenario, -1, 0.4F)));
        } else if (settings->logits == MASKED && (i + row) % (vocabulary / 3) != 0) {
            logit = -INFINITY;
        } else if (settings->logits == FAR) {
            logit += row % 2 ? 150 : -150;
        }
        logits[i] = logit;
    }
    if (settings->logits == INVALID && row % 2 == 0) {
        int token = row % 3 ? random_between(&scenario->random, 0, vocabulary - 1) : vocabulary - 1;
        logits[token] = row % 4 ? INFINITY : row % 8 ? NAN : -NAN;
        for (int i = 0; row == 6 && i < vocabulary; i++) {
            logits[i] = NAN;
        }
    }
}

/* Halfway through, seat 0 passes to another request. Seats take turns to miss an output. */
static void add_step(struct scenario *scenario, const struct sample_settings *settings, int input,
                     int index) {
    struct step *step = scenario_step(scenario);
    bool feedback = settings->logits == FEEDBACK;
    step->overlapped = (feedback || index % 3 == 1) && index + 1 < settings->n_steps;
    for (int i = 0; i < settings->n_seats; i++) {
        int seat = (i + index) % settings->n_seats;
        /* After invalid logits a seat's history means nothing. */
        bool fresh = index == 0 || (seat == 0 && index == settings->n_steps / 2) ||
                     settings->logits == INVALID;
        if (fresh) {
            scenario_seat(scenario, seat, make_setup(scenario, settings, seat + index));
        }
        int n_rows = fresh && i % 4 == 0 ? 3 : 1;
        int32_t *tokens = scenario_span(scenario, seat, n_rows, fresh || index % 4 != 3 || i != 1);
        bool known = fresh || !feedback || (index + i) % 7 == 0;
        tokens[n_rows - 1] = known ? seat % settings->vocabulary : TOKEN_FROM_SEAT;
    }
    if (!feedback) {
        float *rows = scenario_input(scenario, input, 1);
        for (int row = 0; row < step->batch.n_tokens; row++) {
            make_logits(scenario, settings, row, rows + row * settings->vocabulary);
        }
    }
}

static void build(struct scenario *scenario, const void *opaque) {
    const struct sample_settings *settings = opaque;
    int vocabulary = settings->vocabulary;
    int input = scenario_buffer(scenario, ROWS_TOKENS, vocabulary);
    int logits = scenario->plan.logits = scenario_buffer(scenario, ROWS_OUTPUTS, vocabulary);
    if (settings->logits == FEEDBACK) {
        int table = scenario_matrix(scenario, FORMAT_F32, vocabulary, vocabulary);
        for (int row = 0; row < vocabulary; row++) {
            make_logits(scenario, settings, row,
                        (float *)scenario->weights[table] + row * vocabulary);
        }
        scenario_op(scenario, (struct op){OP_EMBED, .output = input, .embed = {table}});
    }
    scenario_op(scenario, (struct op){.kind = OP_GATHER, .input = input, .output = logits});
    scenario->exact_logits = true;
    /* Sampling must leave the logits as they are. */
    scenario->tolerances[logits] = settings->logits == INVALID ? 0 : 1e-9;
    for (int i = 0; i < settings->n_steps; i++) {
        add_step(scenario, settings, input, i);
    }
}

#define CASE(samplings, logits, vocabulary, n_seats, n_steps, n_biases)                            \
    {                                                                                              \
        "sample/" #samplings "/" #logits "/" #vocabulary, build, &(const struct sample_settings) { \
            vocabulary, n_seats, n_steps, logits, samplings, COUNT_OF(samplings), n_biases         \
        }                                                                                          \
    }

static const struct op_case cases[] = {
    CASE(greedy, SPREAD, 1001, 4, 4, 0),
    CASE(greedy, TIED, 2500, 4, 4, 0),
    CASE(plain, SPREAD, 77, 12, 8, 0),
    CASE(plain, SPREAD, 50, 9, 6, 12),
    CASE(plain, FLAT, 4099, 6, 3, MAX_LOGIT_BIASES),
    CASE(top_k, SPREAD, 61, 12, 12, 0),
    CASE(top_k, TIED, 61, 12, 8, 0),
    CASE(top_k, MASKED, 300, 6, 4, 0),
    CASE(top_p, SPREAD, 61, 12, 12, 0),
    CASE(top_p, TIED, 61, 12, 8, 0),
    CASE(top_p, FLAT, 5000, 6, 4, 0),
    CASE(min_p, SPREAD, 61, 12, 12, 0),
    CASE(filters, SPREAD, 130, 35, 5, 0),
    CASE(filters, FLAT, 9000, 4, 4, 0),
    CASE(filters, FAR, 130, 8, 4, 0),
    CASE(penalties, SPREAD, 23, 12, 16, 0),
    CASE(penalties, SPREAD, 30, 12, 8, 9),
    CASE(penalties, FAR, 23, 12, 4, 0),
    CASE(logprobs, SPREAD, 1000, 5, 4, 100),
    CASE(logprobs, SPREAD, 9, 5, 4, 0),
    CASE(logprobs, TIED, 3000, 5, 4, 0),
    CASE(logprobs, MASKED, 99, 5, 4, 0),
    CASE(logprobs, FAR, 99, 5, 4, 0),
    CASE(extremes, SPREAD, 45, 14, 6, 5),
    CASE(extremes, TIED, 45, 14, 4, 0),
    CASE(extremes, FAR, 45, 14, 4, 0),
    CASE(mixed, INVALID, 1333, 12, 3, 0),
    CASE(mixed, FEEDBACK, 72, 6, 20, 4),
    CASE(penalties, FEEDBACK, 24, 1, 20, 0),
    CASE(mixed, SPREAD, 151936, 6, 1, 300),
    CASE(top_p, FLAT, 151665, 2, 1, 0),
};

const struct op_family sample_family = {cases, COUNT_OF(cases)};
