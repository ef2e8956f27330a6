#include "server/hub/progress.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/base/log.h"

#define BAR_INTERVAL_NS 100000000
#define LINE_INTERVAL_NS 10000000000

enum {
    NAME_COLUMNS = 24,
    DEFAULT_COLUMNS = 80,
    MAX_BAR_COLUMNS = 40,
};

struct size_text size_text(int64_t bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double amount = (double)bytes;
    int unit = 0;
    while (amount >= 999.95) {
        amount /= 1000;
        unit++;
    }
    struct size_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0, amount, units[unit]);
    return size;
}

static double fraction_done(const struct progress *progress) {
    return progress->total_bytes ? (double)progress->bytes / (double)progress->total_bytes : 1;
}

static void describe(const struct progress *progress, char *text, size_t size) {
    double seconds = (double)(progress->shown_ns - progress->start_ns + 1) * 1e-9;
    double rate = (double)(progress->bytes - progress->first_bytes) / seconds;
    int length = snprintf(text, size, "%3d%% of %s, %s/s", (int)(100 * fraction_done(progress)),
                          size_text(progress->total_bytes).text, size_text((int64_t)rate).text);
    if (rate >= 1 && progress->bytes < progress->total_bytes) {
        long left_s = (long)((double)(progress->total_bytes - progress->bytes) / rate);
        snprintf(text + length, size - (size_t)length, ", %ld:%02ld left", left_s / 60,
                 left_s % 60);
    }
}

/* The line must not wrap, or the carriage return would no longer find its start. */
static void draw_bar(const struct progress *progress, const char *figures) {
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    int columns = window.ws_col ? window.ws_col : DEFAULT_COLUMNS;
    int width = columns - NAME_COLUMNS - (int)sizeof " [] 100% of 999.9 MB, 999.9 MB/s, 9:59 left";
    char bar[MAX_BAR_COLUMNS + 1] = {0}, line[256];
    for (int i = 0; i < width && i < MAX_BAR_COLUMNS; i++) {
        int cells = width < MAX_BAR_COLUMNS ? width : MAX_BAR_COLUMNS;
        bar[i] = i + 1 <= fraction_done(progress) * cells ? '#' : '-';
    }
    size_t length = strlen(progress->name);
    const char *tail = progress->name + (length > NAME_COLUMNS ? length - NAME_COLUMNS : 0);
    snprintf(line, sizeof line, "%-*s [%s] %s", NAME_COLUMNS, tail, bar, figures);
    fprintf(stderr, "\r%.*s\033[K", columns - 1, line);
}

static void show(struct progress *progress) {
    char figures[128];
    progress->shown_ns = clock_now_ns();
    describe(progress, figures, sizeof figures);
    if (progress->terminal) {
        draw_bar(progress, figures);
    } else {
        log_info("downloading %s: %s", progress->name, figures + strspn(figures, " "));
    }
}

struct progress progress_start(const char *name, int64_t bytes, int64_t total_bytes) {
    struct progress progress = {.name = name,
                                .total_bytes = total_bytes,
                                .first_bytes = bytes,
                                .bytes = bytes,
                                .terminal = isatty(STDERR_FILENO)};
    progress.start_ns = progress.shown_ns = clock_now_ns();
    if (progress.terminal) {
        show(&progress);
    } else if (bytes > 0) {
        log_info("resuming %s at %s of %s", name, size_text(bytes).text,
                 size_text(total_bytes).text);
    } else {
        log_info("downloading %s (%s)", name, size_text(total_bytes).text);
    }
    return progress;
}

void progress_update(struct progress *progress, int64_t bytes) {
    progress->bytes = bytes;
    progress->first_bytes = bytes < progress->first_bytes ? bytes : progress->first_bytes;
    int64_t interval_ns = progress->terminal ? BAR_INTERVAL_NS : LINE_INTERVAL_NS;
    if (clock_now_ns() - progress->shown_ns >= interval_ns) {
        show(progress);
    }
}

void progress_finish(struct progress *progress) {
    if (progress->terminal) {
        show(progress);
        fputc('\n', stderr);
    }
}
