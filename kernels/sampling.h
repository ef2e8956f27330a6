/* What sampling means, and the arithmetic that every backend shares.
 *
 * From one row of logits:
 *   1. Log-probabilities are the log-softmax of the raw logits.
 *   2. score = sampling_penalize(logit + bias).
 *   3. At temperature 0 the best score wins. Otherwise x = (score - best score) / temperature, and
 *   4. min_p drops tokens with exp(x) < min_p; top_k keeps the k best; top_p keeps the fewest best
 *      tokens that hold top_p of the mass still left. Tokens tied with a kept one are kept too.
 *   5. The kept token with the largest x + sampling_gumbel() wins.
 * Ties for a winner, and among top log-probabilities, go to the lower id. The noise depends on the
 * seed, position and token alone, so the rest of the batch cannot change a draw. */
#ifndef SLUICE_KERNELS_SAMPLING_H
#define SLUICE_KERNELS_SAMPLING_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "kernels/portable.h"

enum {
    MAX_TOP_LOGPROBS = 20,
    MAX_LOGIT_BIASES = 1024,
    /* A token's history is 16 bits: this flag, and below it a saturating count of generations. */
    HISTORY_IN_PROMPT = 0x8000,
};

struct sampling {
    uint64_t seed;
    float temperature;        /* 0, or at least 1e-5 */
    float top_p;              /* in (0, 1]; 1 is off */
    float min_p;              /* in [0, 1]; 0 is off */
    int top_k;                /* 0 is off; it may exceed the vocabulary */
    float repetition_penalty; /* 1 is off; counts the prompt and the output */
    float frequency_penalty;  /* these two count the output only */
    float presence_penalty;
    bool logprobs;
    int top_logprobs; /* at most MAX_TOP_LOGPROBS; 0 without `logprobs` */
};

struct logit_bias {
    int32_t token;
    float bias;
};

struct token_logprob {
    int32_t token;
    float logprob;
};

struct sampled {
    int32_t token; /* always inside the vocabulary */
    bool invalid;  /* the logits held NaN or +infinity, so the token means nothing */
    float logprob; /* this and the rest are set only with `logprobs` */
    int n_top;
    struct token_logprob top[MAX_TOP_LOGPROBS]; /* best first */
};

PORTABLE_FN bool sampling_has_penalties(const struct sampling *sampling) {
    return sampling->repetition_penalty != 1 || sampling->frequency_penalty != 0 ||
           sampling->presence_penalty != 0;
}

PORTABLE_FN uint16_t sampling_count_generated(uint16_t history) {
    return (uint16_t)(history + ((history | HISTORY_IN_PROMPT) != UINT16_MAX));
}

PORTABLE_FN float sampling_penalize(const struct sampling *sampling, float logit,
                                    uint16_t history) {
    if (history == 0) {
        return logit;
    }
    float penalty = sampling->repetition_penalty;
    float score = logit > 0 ? logit / penalty : logit * penalty;
    int count = history & ~HISTORY_IN_PROMPT;
    return count ? score - sampling->frequency_penalty * (float)count - sampling->presence_penalty
                 : score;
}

PORTABLE_FN uint64_t sampling_mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9U;
    x = (x ^ x >> 27) * 0x94D049BB133111EBU;
    return x ^ x >> 31;
}

/* `position` is that of the token whose logits are being sampled. */
PORTABLE_FN uint64_t sampling_key(uint64_t seed, int position) {
    return sampling_mix(sampling_mix(seed) + ((uint64_t)position + 1) * 0x9E3779B97F4A7C15U);
}

/* 32-bit arithmetic only, so that it vectorises. */
PORTABLE_FN uint32_t sampling_hash(uint64_t key, int32_t token) {
    uint32_t x = (uint32_t)token ^ (uint32_t)key;
    x = (x ^ x >> 16) * 0x7FEB352DU;
    x = (x ^ x >> 15) * 0x846CA68BU + (uint32_t)(key >> 32);
    x = (x ^ x >> 16) * 0x7FEB352DU;
    x = (x ^ x >> 15) * 0x846CA68BU;
    return x ^ x >> 16;
}

/* Gumbel noise, between -3 and 23. It falls as the hash rises, so the large values that let a rare
 * token win come from the range in which a float is finest. */
PORTABLE_FN float sampling_gumbel(uint32_t hash) {
    float uniform = fminf(((float)hash + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
    return -logf(-log1pf(-uniform));
}

#endif
