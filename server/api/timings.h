/* When a request's tokens came, and the figures that every reply reports from that. */
#ifndef SLUICE_SERVER_API_TIMINGS_H
#define SLUICE_SERVER_API_TIMINGS_H

#include "engine/engine.h"

struct timings {
    int64_t received_ns, submitted_ns, admitted_ns, first_token_ns, last_token_ns, max_pause_ns;
    int prompt_tokens, cached_tokens, generated_tokens;
};

void timings_add_token(struct timings *timings, const struct engine_event *event);

/* The `timings` object. There has been at least one token. */
void timings_write(const struct timings *timings, struct buffer *json);

/* Appends " key=value" pairs for the log. */
void timings_describe(const struct timings *timings, struct buffer *line);

#endif
