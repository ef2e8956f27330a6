#include "tests/ops/play.h"

struct player {
    struct scenario *scenario;
    struct backend *backend;
    struct error *error;
    float *nans;             /* enough for any buffer */
    bool in_flight;          /* an overlapped step is still to be collected */
    struct sampled *results; /* of the latest step */
    int n_pieces;
};

/* The part of a step that one forward call runs, and where its rows lie in the whole. */
struct piece {
    struct batch batch;
    int first_row, first_output;
};

/* From the last range to the first, since a loader's threads keep no order. */
static bool fill_weights(const struct player *player) {
    const struct plan *plan = &player->scenario->plan;
    const int range = 2 * FILL_ROW_MULTIPLE;
    for (int w = 0; w < plan->n_weights; w++) {
        const struct weight_shape *shape = &plan->weights[w];
        size_t row_bytes = format_bytes(shape->format, (size_t)shape->columns);
        const uint8_t *bytes = player->scenario->weights[w];
        for (int first = (shape->rows - 1) / range * range; first >= 0; first -= range) {
            int n_rows = shape->rows - first < range ? shape->rows - first : range;
            if (!player->backend->calls->fill(player->backend, w, first, n_rows,
                                              bytes + (size_t)first * row_bytes, player->error)) {
                return false;
            }
        }
    }
    return true;
}

static float *make_nans(struct scenario *scenario) {
    int count = 0;
    for (int b = 0; b < scenario->plan.n_buffers; b++) {
        const struct buffer_shape *shape = &scenario->plan.buffers[b];
        int size = buffer_max_rows(shape, &scenario->limits) * shape->width;
        count = size > count ? size : count;
    }
    float *nans = scenario_alloc(scenario, count, sizeof *nans);
    for (int i = 0; i < count; i++) {
        nans[i] = NAN;
    }
    return nans;
}

static bool poison_buffers(const struct player *player) {
    const struct scenario *scenario = player->scenario;
    for (int b = 0; b < scenario->plan.n_buffers; b++) {
        int n_rows = buffer_max_rows(&scenario->plan.buffers[b], &scenario->limits);
        if (!player->backend->calls->write(player->backend, b, n_rows, player->nans,
                                           player->error)) {
            return false;
        }
    }
    return true;
}

static bool write_inputs(const struct player *player, const struct step *step,
                         const struct piece *piece) {
    const struct plan *plan = &player->scenario->plan;
    for (int b = 0; b < plan->n_buffers; b++) {
        int offset = piece->first_row * plan->buffers[b].width;
        if (step->inputs[b] &&
            !player->backend->calls->write(player->backend, b, piece->batch.n_tokens,
                                           step->inputs[b] + offset, player->error)) {
            return false;
        }
    }
    return true;
}

static bool read_buffers(const struct player *player, const struct piece *piece,
                         struct step_record *record) {
    const struct plan *plan = &player->scenario->plan;
    for (int b = 0; b < plan->n_buffers; b++) {
        const struct buffer_shape *shape = &plan->buffers[b];
        int n_rows = buffer_step_rows(shape, &piece->batch);
        int first = shape->rows == ROWS_TOKENS ? piece->first_row : piece->first_output;
        if (record->buffers[b] && n_rows > 0 &&
            !player->backend->calls->read(player->backend, b, n_rows,
                                          record->buffers[b] + first * shape->width,
                                          player->error)) {
            return false;
        }
    }
    return true;
}

static bool play_piece(struct player *player, const struct step *step, const struct piece *piece,
                       struct step_record *record) {
    struct backend *backend = player->backend;
    const struct backend_calls *calls = backend->calls;
    struct error *error = player->error;
    if (!write_inputs(player, step, piece) || !calls->forward(backend, &piece->batch, error) ||
        !calls->sample(backend, error) ||
        (player->in_flight && !calls->collect(backend, player->results, error))) {
        return false;
    }
    player->results = record->samples + piece->first_output;
    player->in_flight = step->overlapped;
    return step->overlapped ||
           (calls->collect(backend, player->results, error) && read_buffers(player, piece, record));
}

static bool play_in_pieces(struct player *player, const struct step *step,
                           struct step_record *record) {
    static const int sizes[] = {1, 4, 19, 1, 2, 45, 7, 100};
    int n_outputs = 0;
    for (const struct span *span = step->spans; span < step->spans + step->batch.n_spans; span++) {
        for (int done = 0; done < span->n_rows;) {
            int size = sizes[player->n_pieces++ % COUNT_OF(sizes)], left = span->n_rows - done;
            struct span part = *span;
            part.first_row = 0;
            part.first_position += done;
            part.n_rows = size < left ? size : left;
            part.wants_output = span->wants_output && part.n_rows == left;
            int first_row = span->first_row + done;
            struct piece piece = {
                .batch = {step->tokens + first_row, &part, part.n_rows, 1, part.wants_output},
                .first_row = first_row,
                .first_output = n_outputs,
            };
            if (!play_piece(player, step, &piece, record)) {
                return false;
            }
            done += part.n_rows;
        }
        n_outputs += span->wants_output;
    }
    return true;
}

static bool play_step(struct player *player, const struct step *step, enum play_mode mode,
                      struct step_record *record) {
    struct scenario *scenario = player->scenario;
    for (int b = 0; b < scenario->plan.n_buffers; b++) {
        const struct buffer_shape *shape = &scenario->plan.buffers[b];
        if (scenario->tolerances[b] > 0 && !step->unchecked && !step->overlapped) {
            int count = buffer_step_rows(shape, &step->batch) * shape->width;
            record->buffers[b] = scenario_alloc(scenario, count, sizeof(float));
        }
    }
    for (int seat = 0; seat < SCENARIO_MAX_SEATS; seat++) {
        if (step->setups[seat] && !player->backend->calls->seat(
                                      player->backend, seat, step->setups[seat], player->error)) {
            return false;
        }
    }
    /* A write might wait for the step in flight, and so hide a race with it. */
    if (!player->in_flight && !poison_buffers(player)) {
        return false;
    }
    if (mode == PLAY_IN_PIECES && !step->unchecked) {
        return play_in_pieces(player, step, record);
    }
    return play_piece(player, step, &(struct piece){.batch = step->batch}, record);
}

struct step_record *scenario_play(struct scenario *scenario, struct backend *backend,
                                  enum play_mode mode, struct error *error) {
    struct player player = {
        .scenario = scenario, .backend = backend, .error = error, .nans = make_nans(scenario)};
    struct step_record *records = scenario_alloc(scenario, scenario->n_steps, sizeof *records);
    bool ok = backend->calls->prepare(backend, &scenario->plan, &scenario->limits, error) &&
              fill_weights(&player);
    for (int i = 0; ok && i < scenario->n_steps; i++) {
        ok = play_step(&player, &scenario->steps[i], mode, &records[i]) ||
             error_wrap(error, "step %d", i);
    }
    backend->calls->close(backend);
    return ok ? records : NULL;
}
