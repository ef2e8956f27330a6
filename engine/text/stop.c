/* One Knuth-Morris-Pratt automaton for each stop. Held text is always the start of some stop, so
 * it is pointed at and never copied. */
#include "engine/text/stop.h"

#include <stdlib.h>

#include "kernels/alloc.h"

struct stop_pattern {
    char *text;
    size_t length;
    size_t *border;   /* [length + 1]: the longest proper prefix that also ends text[0..i) */
    size_t n_matched; /* the longest prefix that ends the text fed so far */
};

static size_t advance(const struct stop_pattern *pattern, size_t n_matched, char byte) {
    while (n_matched && pattern->text[n_matched] != byte) {
        n_matched = pattern->border[n_matched];
    }
    return n_matched + (pattern->text[n_matched] == byte);
}

void stop_matcher_add(struct stop_matcher *matcher, const char *stop, size_t length) {
    if (!length) {
        return;
    }
    struct stop_pattern pattern = {
        .text = alloc_copy(stop, length, 1),
        .length = length,
        .border = alloc_zeroed(length + 1, sizeof *pattern.border),
    };
    for (size_t i = 1; i < length; i++) {
        pattern.border[i + 1] = advance(&pattern, pattern.border[i], stop[i]);
    }
    matcher->patterns =
        alloc_grow(matcher->patterns, &matcher->capacity, matcher->n_patterns + 1, sizeof pattern);
    matcher->patterns[matcher->n_patterns++] = pattern;
}

/* Holds the longest whole stop that `byte` completes or, failing that, the longest partial one. */
static void feed_byte(struct stop_matcher *matcher, char byte) {
    matcher->n_held = 0;
    for (size_t i = 0; i < matcher->n_patterns; i++) {
        struct stop_pattern *pattern = &matcher->patterns[i];
        pattern->n_matched = advance(pattern, pattern->n_matched, byte);
        bool whole = pattern->n_matched == pattern->length;
        if (whole == matcher->stopped ? pattern->n_matched > matcher->n_held : whole) {
            matcher->held = pattern->text;
            matcher->n_held = pattern->n_matched;
            matcher->stopped = whole;
        }
    }
}

bool stop_matcher_feed(struct stop_matcher *matcher, const char *text, size_t length,
                       struct buffer *released) {
    const char *earlier = matcher->held;
    size_t n_earlier = matcher->n_held, n_fed = 0;
    while (n_fed < length && !matcher->stopped) {
        feed_byte(matcher, text[n_fed++]);
    }
    size_t n_released = n_earlier + n_fed - matcher->n_held;
    size_t n_from_earlier = n_released < n_earlier ? n_released : n_earlier;
    buffer_append(released, earlier, n_from_earlier);
    buffer_append(released, text, n_released - n_from_earlier);
    if (matcher->stopped) {
        matcher->n_held = 0;
    }
    return matcher->stopped;
}

void stop_matcher_flush(struct stop_matcher *matcher, struct buffer *released) {
    buffer_append(released, matcher->held, matcher->n_held);
    matcher->n_held = 0;
    for (size_t i = 0; i < matcher->n_patterns; i++) {
        matcher->patterns[i].n_matched = 0;
    }
}

void stop_matcher_free(struct stop_matcher *matcher) {
    for (size_t i = 0; i < matcher->n_patterns; i++) {
        free(matcher->patterns[i].text);
        free(matcher->patterns[i].border);
    }
    free(matcher->patterns);
    *matcher = (struct stop_matcher){0};
}
