/* Decides what each step computes. It has no thread, clock or device: times are passed in.
 *
 * The scheduler owns every sequence added to it, the seats and the page numbers. A sequence may be
 * named to it until its terminal event. Steps are completed in the order they were planned. */
#ifndef SLUICE_ENGINE_SCHED_SCHEDULER_H
#define SLUICE_ENGINE_SCHED_SCHEDULER_H

#include "engine/sched/sequence.h"

struct scheduler_config {
    /* The pages hold max_context tokens, and max_step_tokens is at least n_seats. */
    struct backend_limits limits;
    int n_cache_groups;
    void (*emit)(void *context, const struct engine_event *event);
    void *emit_context;
};

/* Valid until the scheduler is next changed. */
struct step {
    struct batch batch;
    int n_prompt_tokens; /* rows beyond the one that each running stream gets */
    /* The last n_newcomers spans belong to sequences whose seats must first be set up. */
    const struct seat_setup *newcomers;
    int n_newcomers;
};

struct scheduler;

struct scheduler *scheduler_create(const struct scheduler_config *config);
void scheduler_destroy(struct scheduler *scheduler);

void scheduler_add(struct scheduler *scheduler, struct sequence *sequence);
void scheduler_cancel(struct scheduler *scheduler, struct sequence *sequence, int64_t now_ns);
void scheduler_credit(struct sequence *sequence, int n_tokens);

/* Ends every sequence with FINISH_ENGINE_FAILED. */
void scheduler_fail(struct scheduler *scheduler, int64_t now_ns);

/* The next step, or NULL if nothing can run until a step completes or a call above is made. While
 * any stream is running, prompts add at most `prompt_budget` tokens to it. */
const struct step *scheduler_plan(struct scheduler *scheduler, int prompt_budget, int64_t now_ns);

/* Takes the results of the oldest step in flight, one for each of its outputs. */
void scheduler_complete(struct scheduler *scheduler, const struct sampled *results, int64_t now_ns);

struct engine_stats scheduler_stats(const struct scheduler *scheduler);

/* Whether every page is held by exactly the sequences whose tables name it. Slow. */
bool scheduler_audit(const struct scheduler *scheduler);

#endif
