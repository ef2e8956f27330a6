/* One line to standard error for each call, from any thread. Control characters in the message are
 * escaped, so that no text can forge a line. */
#ifndef SLUICE_ENGINE_BASE_LOG_H
#define SLUICE_ENGINE_BASE_LOG_H

enum log_level {
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_ERROR,
};

void log_line(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)

#endif
