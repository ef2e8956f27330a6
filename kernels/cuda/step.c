#include "kernels/cuda/step.h"

#include <sys/param.h>

#include "kernels/host.h"

struct step_shape step_measure(const struct batch *batch) {
    struct step_shape shape = {.n_rows = batch->n_tokens, .n_outputs = batch->n_outputs};
    for (const struct span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        struct tile_run *run = span->n_rows == 1 ? &shape.decode : &shape.prompt;
        run->n_tiles += divide_up(span->n_rows, PROMPT_TILE_ROWS);
        run->max_rows = MAX(run->max_rows, MIN(span->n_rows, PROMPT_TILE_ROWS));
        run->max_keys = MAX(run->max_keys, span->first_position + span->n_rows);
    }
    return shape;
}

struct step_shape step_decode_shape(int n_spans, const struct backend_limits *limits) {
    return (struct step_shape){
        .n_rows = n_spans,
        .n_outputs = n_spans,
        .decode = {.n_tiles = n_spans, .max_rows = 1, .max_keys = limits->max_context},
    };
}

size_t step_max_bytes(const struct backend_limits *limits, int n_cache_groups) {
    size_t n_rows = (size_t)limits->max_step_tokens, n_seats = (size_t)limits->n_seats;
    size_t span_pages = (size_t)divide_up(limits->max_context, PAGE_TOKENS);
    return n_rows * sizeof(struct step_row) +
           (n_seats + n_rows / PROMPT_TILE_ROWS) * sizeof(struct attention_tile) +
           n_seats * (1 + span_pages * (size_t)n_cache_groups) * sizeof(int32_t);
}

struct step_tables step_locate(const struct step_shape *shape, void *block) {
    struct step_tables tables = {.rows = block};
    tables.decode_tiles = (struct attention_tile *)(tables.rows + shape->n_rows);
    tables.prompt_tiles = tables.decode_tiles + shape->decode.n_tiles;
    tables.sources = (int32_t *)(tables.prompt_tiles + shape->prompt.n_tiles);
    tables.pages = tables.sources + shape->n_outputs;
    return tables;
}

/* Advances each of `next` past what it writes there. */
static void write_span(const struct span *span, const int32_t *tokens, int n_cache_groups,
                       int32_t page_table, struct step_tables *next) {
    for (int i = 0; i < span->n_rows; i++) {
        *next->rows++ = (struct step_row){tokens[span->first_row + i], span->seat,
                                          span->first_position + i, page_table};
    }
    /* Last first: the tiles with the most keys then start first, and the short ones fill in. */
    struct attention_tile **tiles = span->n_rows == 1 ? &next->decode_tiles : &next->prompt_tiles;
    for (int end = span->n_rows; end > 0; end -= PROMPT_TILE_ROWS) {
        int start = MAX(end - PROMPT_TILE_ROWS, 0);
        *(*tiles)++ = (struct attention_tile){span->first_row + start, end - start,
                                              span->first_position + start, page_table};
    }
    if (span->wants_output) {
        *next->sources++ = span->first_row + span->n_rows - 1;
    }
    for (int page = 0; page < span_page_count(span); page++) {
        for (int group = 0; group < n_cache_groups; group++) {
            *next->pages++ = span->pages[group][page];
        }
    }
}

size_t step_write(const struct step_shape *shape, const struct batch *batch, int n_cache_groups,
                  void *block) {
    const struct step_tables tables = step_locate(shape, block);
    struct step_tables next = tables;
    for (int i = 0; i < batch->n_spans; i++) {
        write_span(&batch->spans[i], batch->tokens, n_cache_groups,
                   (int32_t)(next.pages - tables.pages), &next);
    }
    for (int row = batch->n_tokens; row < shape->n_rows; row++) {
        *next.rows++ = (struct step_row){.position = PADDING_POSITION};
        *next.decode_tiles++ = (struct attention_tile){0};
        *next.sources++ = row;
    }
    return (size_t)((uint8_t *)next.pages - (uint8_t *)block);
}
