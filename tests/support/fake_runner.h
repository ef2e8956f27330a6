/* Stands in for a backend under the scheduler. Its "KV cache" holds the tokens themselves, and it
 * samples a hash of the whole context as read back through the page tables, so any wrong, stale or
 * shared-too-early page changes the output. A step runs only when collected, as late as a device
 * may. */
#ifndef SLUICE_TESTS_SUPPORT_FAKE_RUNNER_H
#define SLUICE_TESTS_SUPPORT_FAKE_RUNNER_H

#include "engine/sched/scheduler.h"

enum {
    FAKE_VOCABULARY = 50,
    FAKE_POISON = FAKE_VOCABULARY, /* a context that holds this token gives invalid logits */
};

struct fake_runner;

struct fake_runner *fake_runner_create(const struct scheduler_config *config);
void fake_runner_destroy(struct fake_runner *runner);

/* Fails the test if the step breaks the contract of backend.h. */
void fake_runner_launch(struct fake_runner *runner, const struct step *step);
const struct sampled *fake_runner_collect(struct fake_runner *runner);
int fake_runner_in_flight(const struct fake_runner *runner);

/* What the runner samples after `tokens`, when all is well. */
int32_t fake_next_token(const int32_t *tokens, int n_tokens, int n_prompt_tokens, uint64_t seed);

#endif
