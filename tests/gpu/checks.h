/* The checks of sluice-gpu-check. docs/gpu-check.md describes them, and the report. */
#ifndef SLUICE_TESTS_GPU_CHECKS_H
#define SLUICE_TESTS_GPU_CHECKS_H

#include <jansson.h>

#include "bench/synth/synth.h"

enum verdict {
    VERDICT_PASSED,
    VERDICT_FAILED,
    VERDICT_NOT_RUN, /* for want of something that is no fault of the backend's */
};

struct check {
    char name[96];
    /* Adds its figures to `result`, and sets the error unless it passes. */
    enum verdict (*run)(const struct check *check, json_t *result, struct error *error);
    int device;

    int op_case;
    struct synth_request model; /* if it has a shape, the file is there when the check runs */
    const char *model_path;
    int prompt_tokens, output_tokens, n_users;
};

enum verdict check_device(const struct check *check, json_t *result, struct error *error);
enum verdict check_op(const struct check *check, json_t *result, struct error *error);
enum verdict check_parity(const struct check *check, json_t *result, struct error *error);
enum verdict check_speed(const struct check *check, json_t *result, struct error *error);

#endif
