#include "kernels/cpu/sampler.h"

#include <assert.h>
#include <float.h>

#include "kernels/host.h"

enum {
    SPARE_CANDIDATES = 64
};

static struct adjustment *add_adjustment(struct seat *seat, struct adjustment adjustment) {
    assert(seat->n_adjustments < seat->capacity);
    seat->adjustments[seat->n_adjustments] = adjustment;
    return &seat->adjustments[seat->n_adjustments++];
}

void seat_fill(struct seat *seat, const struct seat_setup *setup, int vocabulary,
               uint16_t *scratch) {
    seat->sampling = setup->sampling;
    seat->n_adjustments = 0;
    for (const struct logit_bias *bias = setup->biases; seat->n_adjustments < setup->n_biases;
         bias++) {
        add_adjustment(seat, (struct adjustment){.token = bias->token, .bias = bias->bias});
    }
    if (!sampling_has_penalties(&seat->sampling)) {
        return;
    }
    uint16_t *history = scratch;
    seat_build_history(setup, vocabulary, history);
    for (int i = 0; i < seat->n_adjustments; i++) {
        seat->adjustments[i].history = history[seat->adjustments[i].token];
        history[seat->adjustments[i].token] = 0;
    }
    for (int32_t token = 0; token < vocabulary; token++) {
        if (history[token]) {
            add_adjustment(seat, (struct adjustment){.token = token, .history = history[token]});
        }
    }
}

static void count_generated(struct seat *seat, int32_t token) {
    struct adjustment *found = seat->adjustments, *end = found + seat->n_adjustments;
    while (found < end && found->token != token) {
        found++;
    }
    if (found == end) {
        found = add_adjustment(seat, (struct adjustment){.token = token});
    }
    found->history = sampling_count_generated(found->history);
}

static float just_above(float value) {
    return nextafterf(value, INFINITY);
}

/* Hoare's selection: moves the k greatest to the front, and returns the least of them. The pivots
 * are hashed, so that no order of the values is a slow one. */
static float select_greatest(float *values, int count, int k) {
    for (int low = 0, high = count - 1; low < high;) {
        uint32_t choice = sampling_hash((uint64_t)low, high) % (uint32_t)(high - low + 1);
        float pivot = values[low + (int)choice];
        int i = low, j = high;
        while (i <= j) {
            while (values[i] > pivot) {
                i++;
            }
            while (values[j] < pivot) {
                j--;
            }
            if (i <= j) {
                float swapped = values[i];
                values[i++] = values[j];
                values[j--] = swapped;
            }
        }
        low = k - 1 > j ? i : low;
        high = k - 1 < i ? j : high;
    }
    return values[k - 1];
}

/* The k-th greatest score from `floor` up, or `floor` if there are fewer. One pass collects
 * candidates; whenever they have doubled, the worse half goes and the bar rises. */
static float kth_greatest(const struct draw *draw, const struct scores *scores, int k,
                          float floor) {
    float *candidates = draw->scratch, bar = floor;
    int n_candidates = 0;
    for (int token = 0;
         (token = draw->isa->find(scores->values, scores->count, token, bar)) < draw->vocabulary;
         token++) {
        candidates[n_candidates++] = scores->values[token];
        if (n_candidates - k == k + SPARE_CANDIDATES) {
            bar = just_above(select_greatest(candidates, n_candidates, k));
            n_candidates = k;
        }
    }
    return n_candidates < k ? floor : select_greatest(candidates, n_candidates, k);
}

static int32_t choose(const struct draw *draw, const struct sampling *sampling,
                      const struct scores *scores) {
    const struct isa *isa = draw->isa;
    int favorite = isa->find(scores->values, scores->count, 0, scores->best);
    if (sampling->temperature == 0 || isinf(scores->best)) {
        return favorite;
    }
    float floor = -FLT_MAX;
    if (sampling->min_p > 0) {
        floor = fmaxf(floor, scores->best + sampling->temperature * logf(sampling->min_p));
    }
    if (sampling->top_k > 0 && sampling->top_k < draw->vocabulary) {
        floor = kth_greatest(draw, scores, sampling->top_k, floor);
    }
    uint64_t key = sampling_key(sampling->seed, draw->position);
    int winner = isa->race(scores, floor, key, favorite);
    if (sampling->top_p == 1 || winner == favorite) {
        return winner;
    }
    /* The edge of the top-p set is never found. A token is inside exactly if the better ones hold
     * too little mass. If the winner is outside, so is every worse token, and the better ones race
     * again with the same noise. On average each round halves the mass. */
    double wanted = sampling->top_p * isa->mass(scores, floor);
    for (;;) {
        floor = just_above(scores->values[winner]);
        if (floor > scores->best || isa->mass(scores, floor) < wanted) {
            return winner;
        }
        winner = isa->race(scores, floor, key, favorite);
    }
}

static void insert_top(struct sampled *result, int n_wanted, struct token_logprob entry) {
    int i = result->n_top < n_wanted ? result->n_top++ : n_wanted - 1;
    for (; i > 0 && result->top[i - 1].logprob < entry.logprob; i--) {
        result->top[i] = result->top[i - 1];
    }
    result->top[i] = entry;
}

static void report_logprobs(const struct draw *draw, const struct scores *logits, int n_wanted,
                            struct sampled *result) {
    const float *values = logits->values;
    float bar = -INFINITY;
    for (int token = 0; n_wanted > 0 && (token = draw->isa->find(values, logits->count, token,
                                                                 bar)) < draw->vocabulary;
         token++) {
        insert_top(result, n_wanted, (struct token_logprob){token, values[token]});
        if (result->n_top == n_wanted) {
            bar = just_above(result->top[n_wanted - 1].logprob);
        }
    }
    double log_total = logits->best + log(draw->isa->mass(logits, -INFINITY));
    result->logprob = (float)(values[result->token] - log_total);
    for (int i = 0; i < result->n_top; i++) {
        result->top[i].logprob = (float)(result->top[i].logprob - log_total);
    }
}

static int32_t choose_adjusted(struct seat *seat, const struct draw *draw, struct scores scores) {
    struct adjustment *first = seat->adjustments, *end = first + seat->n_adjustments;
    for (struct adjustment *each = first; each < end; each++) {
        each->logit = draw->logits[each->token];
        float score = sampling_penalize(&seat->sampling, each->logit + each->bias, each->history);
        draw->logits[each->token] = score;
    }
    if (first < end) {
        scores.best = draw->isa->greatest(scores.values, scores.count);
    }
    scores.temperature = seat->sampling.temperature;
    int32_t token = isnan(scores.best) ? 0 : choose(draw, &seat->sampling, &scores);
    for (const struct adjustment *each = first; each < end; each++) {
        draw->logits[each->token] = each->logit;
    }
    return token;
}

static struct scores padded_logits(const struct draw *draw) {
    struct scores logits = {.values = draw->logits, .count = draw->vocabulary, .temperature = 1};
    while (logits.count % MAX_LANES) {
        draw->logits[logits.count++] = -INFINITY;
    }
    return logits;
}

float draw_bar(const struct draw *draw, int k) {
    struct scores logits = padded_logits(draw);
    return just_above(kth_greatest(draw, &logits, k, -FLT_MAX));
}

void seat_sample(struct seat *seat, const struct draw *draw, struct sampled *result) {
    struct scores logits = padded_logits(draw);
    logits.best = draw->isa->greatest(logits.values, logits.count);
    *result = (struct sampled){.invalid = isnan(logits.best) || logits.best == INFINITY};
    if (!result->invalid) {
        result->token = choose_adjusted(seat, draw, logits);
        if (seat->sampling.logprobs) {
            report_logprobs(draw, &logits, seat->sampling.top_logprobs, result);
        }
    }
    seat->last_token = result->token;
    if (sampling_has_penalties(&seat->sampling)) {
        count_generated(seat, result->token);
    }
}
