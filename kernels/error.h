/* The one error type. It lives in the lowest layer so that every layer can fill it.
 *
 * A function that can fail takes `struct error *` last and returns false or NULL. The message is
 * one line for a user: it names the cause and has no final full stop. */
#ifndef SLUICE_KERNELS_ERROR_H
#define SLUICE_KERNELS_ERROR_H

#include <stdbool.h>

struct error {
    char message[512];
};

/* Both return false, so that `return error_set(...)` ends a failing function. */
bool error_set(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Turns the message into "context: message". */
bool error_wrap(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
