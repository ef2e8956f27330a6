/* Runs checks in worker processes, so that a crash, a hang or a lost device costs only one check.
 * The caller's process never touches CUDA. */
#ifndef SLUICE_TESTS_GPU_SUPERVISOR_H
#define SLUICE_TESTS_GPU_SUPERVISOR_H

#include "tests/gpu/checks.h"

struct time_limits {
    int check_seconds;
    int64_t deadline_ns; /* by clock_now_ns(); what is left then, or at a signal, is not run */
};

const char *verdict_name(enum verdict verdict);

/* Prints a line, and appends an object to `results`, for every check. */
void supervise(const struct check *checks, size_t n_checks, const struct time_limits *limits,
               json_t *results);

#endif
