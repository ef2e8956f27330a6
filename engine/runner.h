/* A model on a backend: it runs the scheduler's steps and paces them. One thread makes every call.
 */
#ifndef SLUICE_ENGINE_RUNNER_H
#define SLUICE_ENGINE_RUNNER_H

#include "engine/engine.h"
#include "engine/sched/scheduler.h"
#include "engine/sizing.h"

struct runner {
    struct model *model;
    struct backend *backend;
    struct sizing sizing;
    int n_threads;
    struct sampled *results; /* [n_seats] */

    int64_t n_launched, n_collected;
    int prompt_tokens[MAX_STEPS_IN_FLIGHT]; /* by step number */
    int64_t busy_since_ns;                  /* when the oldest step in flight began to run */
    int prompt_budget;
};

/* Opens the model and the backend, and logs the memory plan. Close the runner even if it fails. */
bool runner_open(struct runner *runner, const struct engine_config *config, struct error *error);

/* Reserves the memory and reads the weights. */
bool runner_load(struct runner *runner, struct error *error);
void runner_close(struct runner *runner);

/* Queues steps until the backend has enough, then completes the oldest. *busy is false if there was
 * nothing to do. */
bool runner_advance(struct runner *runner, struct scheduler *scheduler, bool *busy,
                    struct error *error);

#endif
