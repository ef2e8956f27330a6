#include "engine/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "engine/base/buffer.h"

void log_line(enum log_level level, const char *format, ...) {
    static const char *const labels[] = {"info", "warning", "error"};
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char stamp[32];
    struct tm utc;
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &utc));

    struct buffer line = {0};
    buffer_printf(&line, "%s %s: ", stamp, labels[level]);
    for (const char *c = message; *c; c++) {
        if ((unsigned char)*c < ' ' || *c == '\x7f') {
            buffer_printf(&line, "\\x%02x", (unsigned)*c);
        } else {
            buffer_append(&line, c, 1);
        }
    }
    buffer_append(&line, "\n", 1);
    fwrite(line.data, 1, line.length, stderr);
    buffer_free(&line);
}
