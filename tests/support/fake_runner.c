#include "tests/support/fake_runner.h"

#include <stdlib.h>

#include "kernels/alloc.h"
#include "tests/support/suite.h"

struct fake_seat {
    uint64_t seed;
    int n_prompt_tokens;
    int n_history; /* tokens that the sampler has seen, which penalties depend on */
    int32_t last_token;
};

struct fake_span {
    struct span span; /* with copies of the page tables */
    bool is_newcomer;
    struct fake_seat setup;
};

struct fake_step {
    int32_t *tokens;
    struct fake_span *spans;
    int n_spans;
};

struct fake_runner {
    struct scheduler_config config;
    int32_t *cache[MAX_CACHE_GROUPS]; /* [page][PAGE_TOKENS] */
    int32_t *context;                 /* [max_context] */
    struct fake_seat *seats;
    struct sampled *results;
    struct fake_step steps[MAX_STEPS_IN_FLIGHT];
    int n_launched, n_collected;
};

struct fake_runner *fake_runner_create(const struct scheduler_config *config) {
    const struct backend_limits *limits = &config->limits;
    struct fake_runner *runner = alloc_zeroed(1, sizeof *runner);
    runner->config = *config;
    for (int g = 0; g < config->n_cache_groups; g++) {
        runner->cache[g] = alloc_zeroed((size_t)limits->n_pages * PAGE_TOKENS, sizeof(int32_t));
    }
    runner->context = alloc_zeroed((size_t)limits->max_context, sizeof(int32_t));
    runner->seats = alloc_zeroed((size_t)limits->n_seats, sizeof *runner->seats);
    runner->results = alloc_zeroed((size_t)limits->n_seats, sizeof *runner->results);
    return runner;
}

void fake_runner_destroy(struct fake_runner *runner) {
    while (fake_runner_in_flight(runner) > 0) {
        fake_runner_collect(runner);
    }
    for (int g = 0; g < MAX_CACHE_GROUPS; g++) {
        free(runner->cache[g]);
    }
    free(runner->context);
    free(runner->seats);
    free(runner->results);
    free(runner);
}

int fake_runner_in_flight(const struct fake_runner *runner) {
    return runner->n_launched - runner->n_collected;
}

int32_t fake_next_token(const int32_t *tokens, int n_tokens, int n_prompt_tokens, uint64_t seed) {
    uint64_t hash = sampling_key(seed, n_prompt_tokens);
    for (int i = 0; i < n_tokens; i++) {
        hash = hash * 1099511628211U + (uint64_t)tokens[i];
    }
    return (int32_t)(sampling_mix(hash) % FAKE_VOCABULARY);
}

void fake_runner_launch(struct fake_runner *runner, const struct step *step) {
    const struct backend_limits *limits = &runner->config.limits;
    const struct batch *batch = &step->batch;
    require(fake_runner_in_flight(runner) < MAX_STEPS_IN_FLIGHT);
    require(batch->n_tokens <= limits->max_step_tokens && batch->n_spans <= limits->n_seats);
    struct fake_step *copy = &runner->steps[runner->n_launched++ % MAX_STEPS_IN_FLIGHT];
    copy->tokens = alloc_copy(batch->tokens, (size_t)batch->n_tokens, sizeof(int32_t));
    copy->spans = alloc_zeroed((size_t)batch->n_spans, sizeof *copy->spans);
    copy->n_spans = batch->n_spans;

    int n_rows = 0, n_outputs = 0;
    for (int i = 0; i < batch->n_spans; i++) {
        const struct span *span = &batch->spans[i];
        int length = span->first_position + span->n_rows;
        require(span->first_row == n_rows && span->n_rows > 0 && length <= limits->max_context);
        for (int other = 0; other < i; other++) {
            require(batch->spans[other].seat != span->seat);
        }
        n_rows += span->n_rows;
        n_outputs += span->wants_output;
        copy->spans[i].span = *span;
        for (int g = 0; g < runner->config.n_cache_groups; g++) {
            copy->spans[i].span.pages[g] =
                alloc_copy(span->pages[g], (size_t)pages_for(length), sizeof(int32_t));
        }
    }
    require(n_rows == batch->n_tokens && n_outputs == batch->n_outputs);

    for (int i = 0; i < step->n_newcomers; i++) {
        const struct seat_setup *setup = &step->newcomers[i];
        struct fake_span *span = &copy->spans[batch->n_spans - step->n_newcomers + i];
        span->is_newcomer = true;
        span->setup = (struct fake_seat){setup->sampling.seed, setup->n_prompt_tokens,
                                         setup->n_tokens, NO_TOKEN};
    }
}

static int32_t *slot(const struct fake_runner *runner, const struct span *span, int group,
                     int position) {
    return &runner->cache[group][span->pages[group][position / PAGE_TOKENS] * PAGE_TOKENS +
                                 position % PAGE_TOKENS];
}

static void store(struct fake_runner *runner, const struct fake_span *fake, const int32_t *tokens) {
    const struct span *span = &fake->span;
    if (fake->is_newcomer) {
        runner->seats[span->seat] = fake->setup;
    }
    for (int row = 0; row < span->n_rows; row++) {
        int32_t token = tokens[span->first_row + row];
        token = token == TOKEN_FROM_SEAT ? runner->seats[span->seat].last_token : token;
        require(token >= 0);
        for (int g = 0; g < runner->config.n_cache_groups; g++) {
            *slot(runner, span, g, span->first_position + row) = token;
        }
    }
}

static struct sampled sample(struct fake_runner *runner, const struct span *span) {
    struct fake_seat *seat = &runner->seats[span->seat];
    int length = span->first_position + span->n_rows;
    require(seat->n_history++ == length);
    bool invalid = false;
    for (int position = 0; position < length; position++) {
        runner->context[position] = *slot(runner, span, 0, position);
        invalid |= runner->context[position] == FAKE_POISON;
        for (int g = 1; g < runner->config.n_cache_groups; g++) {
            require(*slot(runner, span, g, position) == runner->context[position]);
        }
    }
    seat->last_token = fake_next_token(runner->context, length, seat->n_prompt_tokens, seat->seed);
    return (struct sampled){.token = seat->last_token, .invalid = invalid};
}

const struct sampled *fake_runner_collect(struct fake_runner *runner) {
    struct fake_step *step = &runner->steps[runner->n_collected++ % MAX_STEPS_IN_FLIGHT];
    for (int i = 0; i < step->n_spans; i++) {
        store(runner, &step->spans[i], step->tokens);
    }
    for (int i = 0, n_outputs = 0; i < step->n_spans; i++) {
        const struct span *span = &step->spans[i].span;
        if (span->wants_output) {
            runner->results[n_outputs++] = sample(runner, span);
        }
        for (int g = 0; g < runner->config.n_cache_groups; g++) {
            free((void *)span->pages[g]);
        }
    }
    free(step->tokens);
    free(step->spans);
    return runner->results;
}
