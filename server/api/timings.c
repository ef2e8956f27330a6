#include "server/api/timings.h"

void timings_add_token(struct timings *timings, const struct engine_event *event) {
    if (timings->generated_tokens++ == 0) {
        timings->admitted_ns = event->admitted_ns;
        timings->cached_tokens = event->cached_tokens;
        timings->first_token_ns = event->time_ns;
    } else if (event->time_ns - timings->last_token_ns > timings->max_pause_ns) {
        timings->max_pause_ns = event->time_ns - timings->last_token_ns;
    }
    timings->last_token_ns = event->time_ns;
}

static double ms_between(int64_t start_ns, int64_t end_ns) {
    return end_ns > start_ns ? (double)(end_ns - start_ns) / 1e6 : 0;
}

static double per_second(int count, double ms) {
    return ms > 0 ? count * 1e3 / ms : 0;
}

struct figures {
    double ttft_ms, queue_ms, prompt_ms, predicted_ms, max_pause_ms, sustained_tok_s;
};

static struct figures figures_of(const struct timings *timings) {
    double predicted_ms = ms_between(timings->first_token_ns, timings->last_token_ns);
    return (struct figures){
        .ttft_ms = ms_between(timings->received_ns, timings->first_token_ns),
        .queue_ms = ms_between(timings->submitted_ns, timings->admitted_ns),
        .prompt_ms = ms_between(timings->admitted_ns, timings->first_token_ns),
        .predicted_ms = predicted_ms,
        .max_pause_ms = ms_between(0, timings->max_pause_ns),
        .sustained_tok_s = per_second(timings->generated_tokens - 1, predicted_ms),
    };
}

void timings_write(const struct timings *timings, struct buffer *json) {
    struct figures figures = figures_of(timings);
    int computed = timings->prompt_tokens - timings->cached_tokens;
    buffer_printf(json, "{\"ttft_ms\":%.3f,\"queue_ms\":%.3f,\"max_pause_ms\":%.3f",
                  figures.ttft_ms, figures.queue_ms, figures.max_pause_ms);
    if (timings->generated_tokens < 2) {
        buffer_append_string(json, ",\"sustained_tok_s\":null");
    } else {
        buffer_printf(json, ",\"sustained_tok_s\":%.3f", figures.sustained_tok_s);
    }
    buffer_printf(json,
                  ",\"cache_n\":%d,\"prompt_n\":%d,\"prompt_ms\":%.3f,\"prompt_per_second\":%.3f",
                  timings->cached_tokens, computed, figures.prompt_ms,
                  per_second(computed, figures.prompt_ms));
    buffer_printf(json,
                  ",\"predicted_n\":%d,\"predicted_ms\":%.3f,\"predicted_per_second\":%.3f,"
                  "\"draft_n\":0,\"draft_n_accepted\":0}",
                  timings->generated_tokens, figures.predicted_ms,
                  per_second(timings->generated_tokens, figures.predicted_ms));
}

void timings_describe(const struct timings *timings, struct buffer *line) {
    struct figures figures = figures_of(timings);
    buffer_printf(line, " prompt_tokens=%d cached_tokens=%d completion_tokens=%d",
                  timings->prompt_tokens, timings->cached_tokens, timings->generated_tokens);
    if (timings->generated_tokens > 0) {
        buffer_printf(line, " queue_ms=%.1f ttft_ms=%.1f", figures.queue_ms, figures.ttft_ms);
    }
    if (timings->generated_tokens > 1) {
        buffer_printf(line, " sustained_tok_s=%.1f max_pause_ms=%.1f", figures.sustained_tok_s,
                      figures.max_pause_ms);
    }
}
