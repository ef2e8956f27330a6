/* Plays a scenario on one backend and records what it computes. */
#ifndef SLUICE_TESTS_OPS_PLAY_H
#define SLUICE_TESTS_OPS_PLAY_H

#include "tests/ops/scenario.h"

struct step_record {
    float *buffers[SCENARIO_MAX_BUFFERS]; /* [rows of the step][width], or NULL if not compared */
    struct sampled samples[SCENARIO_MAX_SEATS];
};

enum play_mode {
    PLAY_WHOLE,
    PLAY_IN_PIECES, /* each span alone, cut into steps of several sizes */
};

/* Closes the backend. Returns [n_steps] records, which the scenario owns. */
struct step_record *scenario_play(struct scenario *scenario, struct backend *backend,
                                  enum play_mode mode, struct error *error);

#endif
