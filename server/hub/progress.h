/* The progress of one download on standard error: a bar on a terminal, a few log lines elsewhere.
 */
#ifndef SLUICE_SERVER_HUB_PROGRESS_H
#define SLUICE_SERVER_HUB_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    const char *name;
    int64_t total_bytes, first_bytes, bytes;
    int64_t start_ns, shown_ns;
    bool terminal;
};

struct progress progress_start(const char *name, int64_t bytes, int64_t total_bytes);
void progress_update(struct progress *progress, int64_t bytes);
void progress_finish(struct progress *progress);

struct size_text {
    char text[24];
};

/* Such as "269.1 MB". */
struct size_text size_text(int64_t bytes);

#endif
