/* What goes into the engine and its scheduler, and what comes out. */
#ifndef SLUICE_ENGINE_REQUEST_H
#define SLUICE_ENGINE_REQUEST_H

#include "engine/text/tokenizer.h"
#include "kernels/sampling.h"

enum {
    /* A job pauses, alone, once this many of its tokens are unacknowledged. */
    ENGINE_CREDIT_TOKENS = 256,
};

/* Copied by engine_submit(). Every token id is below the model's vocabulary_size. */
struct engine_request {
    struct token_list prompt; /* not empty */
    int max_tokens;           /* at least 1; clamped to the room left in the context */
    struct sampling sampling;
    const struct logit_bias *biases; /* distinct tokens, at most MAX_LOGIT_BIASES */
    int n_biases;
    struct token_list stop_tokens; /* besides the model's */
    bool ignore_eos;               /* the model's stop tokens do not end it */
    uint64_t cache_salt;           /* only requests with equal salts share cached pages */
    int priority;                  /* lower runs first */
    void *owner;                   /* comes back in each event */
};

enum finish {
    FINISH_NONE,
    FINISH_STOP,   /* the event's token is a stop token */
    FINISH_LENGTH, /* the event's token is the last that fits */
    FINISH_CANCELLED,
    FINISH_INVALID_LOGITS, /* the model overflowed on this request; others carry on */
    FINISH_ENGINE_FAILED,
};

struct engine_event {
    void *owner;
    struct sampled sampled; /* its token is NO_TOKEN in a cancellation or a failure */
    enum finish finish;     /* anything but FINISH_NONE is terminal */
    int64_t time_ns;        /* when the token was ready, by clock_now_ns() */
    int64_t admitted_ns;    /* when the request first left the queue; 0 if it never did */
    int cached_tokens;      /* prompt tokens that came from the prefix cache */
};

struct engine_stats {
    int running, waiting;
    double kv_cache_usage; /* 0 to 1; cached pages that no request holds count as free */
    int64_t steps, computed_tokens, cached_tokens, generated_tokens, preemptions;
};

#endif
