#include "server/api/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "server/api/wire.h"

void api_fail(struct api_error *error, int status, const char *code, const char *param,
              const char *format, ...) {
    if (error->status) {
        return;
    }
    error->status = status;
    error->code = code;
    snprintf(error->param, sizeof error->param, "%s", param ? param : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->cause.message, sizeof error->cause.message, format, arguments);
    va_end(arguments);
}

void api_error_write(const struct api_error *error, struct buffer *json) {
    buffer_append_string(json, "{\"error\":{\"message\":");
    wire_string(json, error->cause.message);
    buffer_append_string(json, ",\"type\":");
    wire_string(json, error->status < API_SERVER_FAULT ? "invalid_request_error" : "server_error");
    buffer_append_string(json, ",\"param\":");
    wire_string(json, error->param[0] ? error->param : NULL);
    buffer_append_string(json, ",\"code\":");
    wire_string(json, error->code);
    buffer_append_string(json, "}}");
}
