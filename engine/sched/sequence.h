/* One request inside the scheduler: its tokens so far, and the rules that end it. */
#ifndef SLUICE_ENGINE_SCHED_SEQUENCE_H
#define SLUICE_ENGINE_SCHED_SEQUENCE_H

#include "engine/request.h"
#include "kernels/backend.h"

enum sequence_state {
    SEQUENCE_WAITING,
    SEQUENCE_RUNNING,
    SEQUENCE_LEAVING, /* finished or preempted, but still named by a step in flight */
};

struct sequence {
    int32_t *tokens; /* [max_length]: the prompt, then the output */
    int n_tokens, n_prompt_tokens, max_length;
    struct sampling sampling;
    struct logit_bias *biases;
    int n_biases;
    struct token_list stop_tokens; /* sorted */
    uint64_t cache_salt;
    int priority;
    void *owner;

    /* The rest is the scheduler's. */
    enum sequence_state state;
    enum finish finish;
    struct sequence *prev, *next; /* in the list of its state */
    int64_t arrival;
    int seat;
    int n_scheduled; /* positions that are cached or in a step; the next one to compute */
    int n_pending;   /* tokens that steps in flight are sampling */
    int n_steps;     /* steps in flight that name it */
    int credit;      /* tokens that it may still sample */
    int64_t admitted_ns;
    int cached_tokens;
};

/* The prompt is shorter than max_context. Touches no scheduler, so any thread may call it. */
struct sequence *sequence_create(const struct engine_request *request,
                                 const struct token_list *model_stop_tokens, int max_context);
void sequence_destroy(struct sequence *sequence);

/* Appends a sampled token and says whether it ends the sequence. */
enum finish sequence_append(struct sequence *sequence, int32_t token);

struct seat_setup sequence_seat_setup(const struct sequence *sequence);

#endif
