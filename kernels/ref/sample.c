/* The rules of sampling.h, followed one by one on a sorted vocabulary. */
#include <stdlib.h>

#include "kernels/ref/ref.h"

static int best_first(const void *left, const void *right) {
    const struct ref_candidate *a = left, *b = right;
    if (a->score != b->score) {
        return a->score > b->score ? -1 : 1;
    }
    return a->token < b->token ? -1 : 1;
}

static void list_logits(const float *logits, int vocabulary, struct ref_candidate *candidates) {
    for (int32_t token = 0; token < vocabulary; token++) {
        candidates[token] = (struct ref_candidate){token, logits[token]};
    }
}

static void sort(struct ref_candidate *candidates, int count) {
    qsort(candidates, (size_t)count, sizeof *candidates, best_first);
}

/* The x of sampling.h for the candidate of a given rank. */
static float tempered(const struct sampling *sampling, const struct ref_candidate *sorted,
                      int rank) {
    return (sorted[rank].score - sorted[0].score) / sampling->temperature;
}

static double mass(const struct sampling *sampling, const struct ref_candidate *sorted, int rank) {
    return exp((double)tempered(sampling, sorted, rank));
}

static int with_ties(const struct ref_candidate *sorted, int n_kept, int count) {
    while (n_kept < count && sorted[n_kept].score == sorted[n_kept - 1].score) {
        n_kept++;
    }
    return n_kept;
}

static int count_kept(const struct sampling *sampling, const struct ref_candidate *sorted,
                      int count) {
    while (count > 1 && mass(sampling, sorted, count - 1) < sampling->min_p) {
        count--;
    }
    if (sampling->top_k > 0 && sampling->top_k < count) {
        count = with_ties(sorted, sampling->top_k, count);
    }
    if (sampling->top_p == 1) {
        return count;
    }
    double total = 0, held = 0;
    for (int rank = 0; rank < count; rank++) {
        total += mass(sampling, sorted, rank);
    }
    int n_kept = 0;
    do {
        held += mass(sampling, sorted, n_kept++);
    } while (n_kept < count && held < sampling->top_p * total);
    return with_ties(sorted, n_kept, count);
}

static int32_t choose(const struct ref_seat *seat, const float *logits, int vocabulary,
                      int position, struct ref_candidate *candidates) {
    const struct sampling *sampling = &seat->sampling;
    list_logits(logits, vocabulary, candidates);
    for (int i = 0; i < seat->n_biases; i++) {
        candidates[seat->biases[i].token].score += seat->biases[i].bias;
    }
    for (int token = 0; token < vocabulary; token++) {
        candidates[token].score =
            sampling_penalize(sampling, candidates[token].score, seat->history[token]);
    }
    sort(candidates, vocabulary);
    if (sampling->temperature == 0) {
        return candidates[0].token;
    }
    uint64_t key = sampling_key(sampling->seed, position);
    struct ref_candidate winner = {candidates[0].token, -INFINITY};
    int n_kept = count_kept(sampling, candidates, vocabulary);
    for (int rank = 0; rank < n_kept; rank++) {
        int32_t token = candidates[rank].token;
        float draw =
            tempered(sampling, candidates, rank) + sampling_gumbel(sampling_hash(key, token));
        if (draw > winner.score || (draw == winner.score && token < winner.token)) {
            winner = (struct ref_candidate){token, draw};
        }
    }
    return winner.token;
}

static void add_logprobs(const float *logits, int vocabulary, int n_top,
                         struct ref_candidate *candidates, struct sampled *result) {
    list_logits(logits, vocabulary, candidates);
    sort(candidates, vocabulary);
    double best = candidates[0].score, total = 0;
    for (int token = 0; token < vocabulary; token++) {
        total += exp(logits[token] - best);
    }
    result->logprob = (float)(logits[result->token] - best - log(total));
    result->n_top = n_top < vocabulary ? n_top : vocabulary;
    for (int rank = 0; rank < result->n_top; rank++) {
        result->top[rank].token = candidates[rank].token;
        result->top[rank].logprob = (float)(candidates[rank].score - best - log(total));
    }
}

struct sampled ref_sample(struct ref_seat *seat, const float *logits, int vocabulary, int position,
                          struct ref_candidate *candidates) {
    struct sampled result = {0};
    for (int token = 0; token < vocabulary; token++) {
        result.invalid |= isnan(logits[token]) || logits[token] == INFINITY;
    }
    if (!result.invalid) {
        result.token = choose(seat, logits, vocabulary, position, candidates);
    }
    if (!result.invalid && seat->sampling.logprobs) {
        add_logprobs(logits, vocabulary, seat->sampling.top_logprobs, candidates, &result);
    }
    seat->last_token = result.token;
    seat->history[result.token] = sampling_count_generated(seat->history[result.token]);
    return result;
}
