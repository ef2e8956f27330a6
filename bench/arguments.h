/* For the command lines of the measuring tools. */
#ifndef SLUICE_BENCH_ARGUMENTS_H
#define SLUICE_BENCH_ARGUMENTS_H

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>

/* A whole number from 0 up. */
static inline bool parse_count(const char *text, int *count) {
    char *end = NULL;
    long value = strtol(text, &end, 10);
    *count = (int)value;
    return end != text && *end == '\0' && value >= 0 && value <= INT_MAX;
}

#endif
