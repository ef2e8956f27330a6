/* Cuts a growing text at its first stop string, holding back only what may still become one.
 *
 * The stop that is completed first wins, and the longest of those completed by the same byte, so
 * the result does not depend on how the text was split. If the stops and each piece fed are valid
 * UTF-8, so is each piece released. Time is linear in the text for each stop. */
#ifndef SLUICE_ENGINE_TEXT_STOP_H
#define SLUICE_ENGINE_TEXT_STOP_H

#include "engine/base/buffer.h"

struct stop_pattern;

/* Starts as {0}, which lets all text through, and is owned by whoever declares it. */
struct stop_matcher {
    struct stop_pattern *patterns;
    size_t n_patterns, capacity;
    const char *held; /* read-only for callers: fed but not yet released */
    size_t n_held;
    bool stopped;
};

/* Copies the stop. An empty one is ignored. */
void stop_matcher_add(struct stop_matcher *matcher, const char *stop, size_t length);

/* Appends to `released` what is now known to precede any stop. Returns true once a stop has been
 * seen; neither it nor anything after it is ever released. */
bool stop_matcher_feed(struct stop_matcher *matcher, const char *text, size_t length,
                       struct buffer *released);

/* Ends the text, releasing a near miss. */
void stop_matcher_flush(struct stop_matcher *matcher, struct buffer *released);

void stop_matcher_free(struct stop_matcher *matcher);

#endif
