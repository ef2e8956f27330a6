/* The checks that need no model: whether there is a device, and the op cases on it. */
#include <stdio.h>

#include "tests/gpu/checks.h"
#include "tests/ops/cases.h"

static struct backend *open_cuda(const void *context, struct error *error) {
    const struct check *check = context;
    return cuda_backend_open(check->device, error);
}

enum verdict check_device(const struct check *check, json_t *result, struct error *error) {
    struct backend *backend = open_cuda(check, error);
    if (!backend) {
        return VERDICT_NOT_RUN;
    }
    char name[sizeof backend->description] = "";
    sscanf(backend->description, "cuda (%159[^,]", name);
    json_object_set_new(result, "device", json_string(name));
    json_object_set_new(result, "backend", json_string(backend->description));
    json_object_set_new(result, "memory_bytes",
                        json_integer((json_int_t)backend->device_total_bytes));
    backend->calls->close(backend);
    return VERDICT_PASSED;
}

enum verdict check_op(const struct check *check, json_t *result, struct error *error) {
    struct op_subject subject = {.open = open_cuda, .context = check};
    double worst = 0;
    bool passed = op_case_run(check->op_case, &subject, &worst, error);
    if (isfinite(worst)) {
        json_object_set_new(result, "share_of_tolerance", json_real(worst));
    }
    return passed ? VERDICT_PASSED : VERDICT_FAILED;
}
