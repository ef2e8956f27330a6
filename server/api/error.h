/* Why a request was refused or failed, in the shape that OpenAI's clients read. */
#ifndef SLUICE_SERVER_API_ERROR_H
#define SLUICE_SERVER_API_ERROR_H

#include "engine/base/buffer.h"

enum api_status {
    API_OK = 200,
    API_BAD_REQUEST = 400,
    API_NOT_FOUND = 404,
    API_WRONG_METHOD = 405,
    API_SERVER_FAULT = 500,
    API_UNAVAILABLE = 503,
};

enum {
    API_MAX_PARAM_BYTES = 128,
};

/* Starts as {0}, which is no error. */
struct api_error {
    int status;
    const char *code;                /* a literal, or NULL */
    char param[API_MAX_PARAM_BYTES]; /* the field at fault, never text from the request */
    struct error cause;
};

/* The first error sticks, so that an endpoint can read straight through. `param` may be NULL. */
void api_fail(struct api_error *error, int status, const char *code, const char *param,
              const char *format, ...) __attribute__((format(printf, 5, 6)));

void api_error_write(const struct api_error *error, struct buffer *json);

#endif
