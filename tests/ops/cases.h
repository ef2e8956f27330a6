/* One table of cases that runs any backend against the reference.
 *
 * It needs no test framework, so the unit tests and the report on a real GPU share it. Link
 * $(OP_CASES), from tests/ops/rules.mk, with $(CORE). */
#ifndef SLUICE_TESTS_OPS_CASES_H
#define SLUICE_TESTS_OPS_CASES_H

#include "kernels/backend.h"

struct op_subject {
    /* A case opens a backend, or several one after another, and closes each. */
    struct backend *(*open)(const void *context, struct error *error);
    const void *context;
    /* Also require the same bits from every row when each span is cut into smaller steps. */
    bool invariant;
};

int op_case_count(void);

/* Such as "matmul/Q4_K/40x1536". Before the first slash stands one of embed, matmul, gated, rope,
 * attention, model and sample. */
const char *op_case_name(int index);

/* Passed or not, *worst is the largest error as a fraction of its tolerance, so that up to 1 is a
 * pass. The error names the case, the step and the value. */
bool op_case_run(int index, const struct op_subject *subject, double *worst, struct error *error);

#endif
