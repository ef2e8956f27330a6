/* Each unit test program defines test_suite(), and shares the main() in main.c. */
#ifndef SLUICE_TESTS_SUPPORT_SUITE_H
#define SLUICE_TESTS_SUPPORT_SUITE_H

#include <check.h>

/* For hot loops: ck_assert() records every pass, at the cost of a system call. */
#define require(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            ck_abort_msg("not true: %s", #condition);                                              \
        }                                                                                          \
    } while (0)

Suite *test_suite(void);

/* Adds a case whose time limit allows for sanitizers and a busy machine. */
TCase *suite_case(Suite *suite, const char *name);

#endif
