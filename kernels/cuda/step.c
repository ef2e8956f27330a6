#include "kernels/cuda/step.h"

#include <stdlib.h>
#include <sys/param.h>

#include "kernels/host.h"

static void make_room_for_splits(struct tile_run *run, const struct attention_scratch *scratch) {
    if (run->n_tiles > 0) {
        run->max_splits =
            MIN(attention_max_splits(scratch, run->max_rows), run->n_tiles * MAX_TILE_SPLITS);
    }
}

struct step_shape step_measure(const struct batch *batch, const struct attention_scratch *scratch) {
    struct step_shape shape = {.n_rows = batch->n_tokens, .n_outputs = batch->n_outputs};
    for (const struct span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        struct tile_run *run = span->n_rows == 1 ? &shape.decode : &shape.prompt;
        run->n_tiles += divide_up(span->n_rows, PROMPT_TILE_ROWS);
        run->max_rows = MAX(run->max_rows, MIN(span->n_rows, PROMPT_TILE_ROWS));
    }
    make_room_for_splits(&shape.decode, scratch);
    make_room_for_splits(&shape.prompt, scratch);
    return shape;
}

struct step_shape step_decode_shape(int n_spans, const struct attention_scratch *scratch) {
    struct step_shape shape = {
        .n_rows = n_spans,
        .n_outputs = n_spans,
        .decode = {.n_tiles = n_spans, .max_rows = 1},
    };
    make_room_for_splits(&shape.decode, scratch);
    return shape;
}

size_t step_max_bytes(const struct backend_limits *limits, int n_cache_groups,
                      const struct attention_scratch *scratch) {
    size_t n_rows = (size_t)limits->max_step_tokens, n_seats = (size_t)limits->n_seats;
    size_t n_tiles = n_seats + n_rows / PROMPT_TILE_ROWS;
    size_t n_tasks = n_tiles + 2 * (size_t)attention_max_splits(scratch, 1);
    size_t n_pages = n_seats * (size_t)pages_for(limits->max_context) * (size_t)n_cache_groups;
    return n_rows * sizeof(struct step_row) + n_tiles * sizeof(struct attention_tile) +
           (n_tasks + n_seats + n_pages) * sizeof(int32_t);
}

struct step_tables step_locate(const struct step_shape *shape, void *block) {
    struct step_tables tables = {.rows = block};
    tables.decode.tiles = (struct attention_tile *)(tables.rows + shape->n_rows);
    tables.prompt.tiles = tables.decode.tiles + shape->decode.n_tiles;
    tables.decode.tasks = (int32_t *)(tables.prompt.tiles + shape->prompt.n_tiles);
    tables.prompt.tasks = tables.decode.tasks + tile_run_tasks(&shape->decode);
    tables.sources = tables.prompt.tasks + tile_run_tasks(&shape->prompt);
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
    struct run_tables *run = span->n_rows == 1 ? &next->decode : &next->prompt;
    for (int end = span->n_rows; end > 0; end -= PROMPT_TILE_ROWS) {
        int start = MAX(end - PROMPT_TILE_ROWS, 0);
        *run->tiles++ = (struct attention_tile){
            .first_row = span->first_row + start,
            .n_rows = end - start,
            .first_position = span->first_position + start,
            .page_table = page_table,
        };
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

static int tile_keys(const struct attention_tile *tile) {
    return tile->first_position + tile->n_rows;
}

static int most_keys_first(const void *left, const void *right) {
    return tile_keys(right) - tile_keys(left);
}

/* A launch lasts as long as its longest task. So a tile is split by its share of all the keys, and
 * the long ones start first, which leaves the short ones to fill in. */
static void write_tasks(const struct tile_run *run, const struct run_tables *tables) {
    qsort(tables->tiles, (size_t)run->n_tiles, sizeof *tables->tiles, most_keys_first);
    int64_t all_keys = 0;
    for (int i = 0; i < run->n_tiles; i++) {
        all_keys += tile_keys(&tables->tiles[i]);
    }
    int task = 0;
    for (int i = 0; i < run->n_tiles; i++) {
        struct attention_tile *tile = &tables->tiles[i];
        int share = (int)((int64_t)run->max_splits * tile_keys(tile) / all_keys);
        int useful = MIN(divide_up(tile_keys(tile), PAGE_TOKENS), MAX_TILE_SPLITS);
        tile->first_task = task;
        tile->n_splits = MAX(MIN(share, useful), 1);
        while (task < tile->first_task + tile->n_splits) {
            tables->tasks[task++] = i;
        }
    }
    while (task < tile_run_tasks(run)) {
        tables->tasks[task++] = run->n_tiles - 1;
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
        *next.decode.tiles++ = (struct attention_tile){0};
        *next.sources++ = row;
    }
    write_tasks(&shape->decode, &tables.decode);
    write_tasks(&shape->prompt, &tables.prompt);
    return (size_t)((uint8_t *)next.pages - (uint8_t *)block);
}
