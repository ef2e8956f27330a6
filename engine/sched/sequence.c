#include "engine/sched/sequence.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "kernels/alloc.h"

static int compare_tokens(const void *left, const void *right) {
    return *(const int32_t *)left - *(const int32_t *)right;
}

static void add_stop_tokens(struct token_list *stops, const struct token_list *more) {
    for (size_t i = 0; i < more->count; i++) {
        token_list_push(stops, more->ids[i]);
    }
    if (more->count) {
        qsort(stops->ids, stops->count, sizeof *stops->ids, compare_tokens);
    }
}

struct sequence *sequence_create(const struct engine_request *request,
                                 const struct token_list *model_stop_tokens, int max_context) {
    int n_prompt_tokens = (int)request->prompt.count;
    assert(n_prompt_tokens > 0 && n_prompt_tokens < max_context && request->max_tokens > 0);
    struct sequence *sequence = alloc_zeroed(1, sizeof *sequence);
    *sequence = (struct sequence){
        .n_tokens = n_prompt_tokens,
        .n_prompt_tokens = n_prompt_tokens,
        .max_length = n_prompt_tokens + MIN(request->max_tokens, max_context - n_prompt_tokens),
        .sampling = request->sampling,
        .biases = alloc_copy(request->biases, (size_t)request->n_biases, sizeof *request->biases),
        .n_biases = request->n_biases,
        .cache_salt = request->cache_salt,
        .priority = request->priority,
        .owner = request->owner,
        .credit = ENGINE_CREDIT_TOKENS,
    };
    /* Not zeroed, so that room for an output that never comes is never committed. */
    sequence->tokens =
        alloc_grow(NULL, &(size_t){0}, (size_t)sequence->max_length, sizeof(int32_t));
    memcpy(sequence->tokens, request->prompt.ids, request->prompt.count * sizeof(int32_t));
    add_stop_tokens(&sequence->stop_tokens, &request->stop_tokens);
    if (!request->ignore_eos) {
        add_stop_tokens(&sequence->stop_tokens, model_stop_tokens);
    }
    return sequence;
}

void sequence_destroy(struct sequence *sequence) {
    token_list_free(&sequence->stop_tokens);
    free(sequence->biases);
    free(sequence->tokens);
    free(sequence);
}

enum finish sequence_append(struct sequence *sequence, int32_t token) {
    const struct token_list *stops = &sequence->stop_tokens;
    sequence->tokens[sequence->n_tokens++] = token;
    if (stops->count && bsearch(&token, stops->ids, stops->count, sizeof token, compare_tokens)) {
        return FINISH_STOP;
    }
    return sequence->n_tokens == sequence->max_length ? FINISH_LENGTH : FINISH_NONE;
}

struct seat_setup sequence_seat_setup(const struct sequence *sequence) {
    return (struct seat_setup){
        .sampling = sequence->sampling,
        .biases = sequence->biases,
        .n_biases = sequence->n_biases,
        .tokens = sequence->tokens,
        .n_prompt_tokens = sequence->n_prompt_tokens,
        .n_tokens = sequence->n_tokens,
    };
}
