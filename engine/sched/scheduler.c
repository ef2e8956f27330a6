#include "engine/sched/scheduler.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#include "engine/sched/cache.h"
#include "kernels/alloc.h"

struct seat {
    bool taken;
    struct page_table table;
};

struct flight {
    struct step step;
    int32_t *tokens;              /* [max_step_tokens] */
    struct span *spans;           /* [n_seats] */
    struct sequence **sequences;  /* [n_seats], beside the spans */
    struct seat_setup *newcomers; /* [n_seats] */
};

struct scheduler {
    struct scheduler_config config;
    struct cache cache;
    struct seat *seats;
    /* By state. Each list is in order of precedence: priority, then arrival. */
    struct sequence *lists[SEQUENCE_LEAVING + 1];
    int counts[SEQUENCE_LEAVING + 1];
    struct flight flights[MAX_STEPS_IN_FLIGHT]; /* by step number */
    int64_t n_completed, n_arrivals;
    struct engine_stats stats; /* `steps` counts those planned */
};

struct scheduler *scheduler_create(const struct scheduler_config *config) {
    const struct backend_limits *limits = &config->limits;
    assert(limits->n_pages >= pages_for(limits->max_context));
    assert(limits->max_step_tokens >= limits->n_seats);
    size_t n_seats = (size_t)limits->n_seats;
    struct scheduler *scheduler = alloc_zeroed(1, sizeof *scheduler);
    scheduler->config = *config;
    cache_init(&scheduler->cache, config->n_cache_groups, limits->n_pages);
    scheduler->seats = alloc_zeroed(n_seats, sizeof *scheduler->seats);
    for (size_t seat = 0; seat < n_seats; seat++) {
        for (int g = 0; g < config->n_cache_groups; g++) {
            scheduler->seats[seat].table.pages[g] =
                alloc_zeroed((size_t)pages_for(limits->max_context), sizeof(int32_t));
        }
    }
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
        scheduler->flights[i] = (struct flight){
            .tokens = alloc_zeroed((size_t)limits->max_step_tokens, sizeof(int32_t)),
            .spans = alloc_zeroed(n_seats, sizeof(struct span)),
            .sequences = alloc_zeroed(n_seats, sizeof(struct sequence *)),
            .newcomers = alloc_zeroed(n_seats, sizeof(struct seat_setup)),
        };
    }
    return scheduler;
}

void scheduler_destroy(struct scheduler *scheduler) {
    for (int state = 0; state <= SEQUENCE_LEAVING; state++) {
        struct sequence *sequence, *next;
        DL_FOREACH_SAFE (scheduler->lists[state], sequence, next) {
            sequence_destroy(sequence);
        }
    }
    for (int i = 0; i < MAX_STEPS_IN_FLIGHT; i++) {
        free(scheduler->flights[i].tokens);
        free(scheduler->flights[i].spans);
        free(scheduler->flights[i].sequences);
        free(scheduler->flights[i].newcomers);
    }
    for (int seat = 0; seat < scheduler->config.limits.n_seats; seat++) {
        for (int g = 0; g < scheduler->cache.n_groups; g++) {
            free(scheduler->seats[seat].table.pages[g]);
        }
    }
    free(scheduler->seats);
    cache_free(&scheduler->cache);
    free(scheduler);
}

/* Moving between states */

static bool precedes(const struct sequence *a, const struct sequence *b) {
    return a->priority != b->priority ? a->priority < b->priority : a->arrival < b->arrival;
}

/* Searches from the back, where a new arrival belongs. */
static void enlist(struct scheduler *scheduler, struct sequence *sequence,
                   enum sequence_state state) {
    struct sequence **list = &scheduler->lists[state];
    struct sequence *before = *list ? (*list)->prev : NULL;
    while (before && precedes(sequence, before)) {
        before = before == *list ? NULL : before->prev;
    }
    DL_APPEND_ELEM(*list, before, sequence);
    sequence->state = state;
    scheduler->counts[state]++;
}

static void delist(struct scheduler *scheduler, struct sequence *sequence) {
    DL_DELETE(scheduler->lists[sequence->state], sequence);
    scheduler->counts[sequence->state]--;
}

static struct page_table *table_of(const struct scheduler *scheduler,
                                   const struct sequence *sequence) {
    return &scheduler->seats[sequence->seat].table;
}

/* The one way out, for a sequence that finished, was cancelled or was preempted. Its seat and pages
 * are kept until no step names them; scheduler_complete() then calls this again. */
static void leave(struct scheduler *scheduler, struct sequence *sequence) {
    delist(scheduler, sequence);
    if (sequence->n_steps > 0) {
        enlist(scheduler, sequence, SEQUENCE_LEAVING);
        return;
    }
    if (sequence->state != SEQUENCE_WAITING) {
        cache_release(&scheduler->cache, table_of(scheduler, sequence));
        scheduler->seats[sequence->seat].taken = false;
    }
    if (sequence->finish == FINISH_NONE) {
        enlist(scheduler, sequence, SEQUENCE_WAITING);
    } else {
        sequence_destroy(sequence);
    }
}

static void emit(struct scheduler *scheduler, const struct sequence *sequence,
                 const struct sampled *sampled, int64_t now_ns) {
    struct engine_event event = {
        .owner = sequence->owner,
        .sampled = sampled ? *sampled : (struct sampled){.token = NO_TOKEN},
        .finish = sequence->finish,
        .time_ns = now_ns,
        .admitted_ns = sequence->admitted_ns,
        .cached_tokens = sequence->cached_tokens,
    };
    scheduler->config.emit(scheduler->config.emit_context, &event);
}

void scheduler_add(struct scheduler *scheduler, struct sequence *sequence) {
    sequence->arrival = scheduler->n_arrivals++;
    enlist(scheduler, sequence, SEQUENCE_WAITING);
}

void scheduler_cancel(struct scheduler *scheduler, struct sequence *sequence, int64_t now_ns) {
    sequence->finish = FINISH_CANCELLED;
    emit(scheduler, sequence, NULL, now_ns);
    leave(scheduler, sequence);
}

void scheduler_credit(struct sequence *sequence, int n_tokens) {
    sequence->credit += n_tokens;
}

void scheduler_fail(struct scheduler *scheduler, int64_t now_ns) {
    for (int state = 0; state <= SEQUENCE_LEAVING; state++) {
        struct sequence *sequence;
        DL_FOREACH (scheduler->lists[state], sequence) {
            if (sequence->finish == FINISH_NONE) {
                sequence->finish = FINISH_ENGINE_FAILED;
                emit(scheduler, sequence, NULL, now_ns);
            }
        }
    }
}

/* Planning a step */

/* Preempts a sequence whose reader has stalled, or else the last of those that `needy` precedes.
 * Returns whether room was made at once. It does nothing while room is already on its way. */
static bool preempt(struct scheduler *scheduler, const struct sequence *needy) {
    struct sequence *stalled = NULL, *last = NULL, *sequence;
    DL_FOREACH (scheduler->lists[SEQUENCE_RUNNING], sequence) {
        stalled = sequence->credit == 0 ? sequence : stalled;
        last = needy && precedes(needy, sequence) ? sequence : last;
    }
    struct sequence *victim = stalled ? stalled : last;
    if (!victim || scheduler->lists[SEQUENCE_LEAVING]) {
        return false;
    }
    scheduler->stats.preemptions++;
    leave(scheduler, victim);
    return !scheduler->lists[SEQUENCE_LEAVING];
}

static int n_unscheduled(const struct sequence *sequence) {
    return sequence->n_tokens + sequence->n_pending - sequence->n_scheduled;
}

/* Whether its next token is wanted, and needs only the one before it computed. */
static bool is_streaming(const struct sequence *sequence) {
    return n_unscheduled(sequence) == 1 && sequence->credit > 0 &&
           sequence->n_tokens + sequence->n_pending < sequence->max_length;
}

static void add_span(struct scheduler *scheduler, struct flight *flight, struct sequence *sequence,
                     int n_rows) {
    struct batch *batch = &flight->step.batch;
    struct span *span = &flight->spans[batch->n_spans];
    *span = (struct span){
        .seat = sequence->seat,
        .first_row = batch->n_tokens,
        .n_rows = n_rows,
        .first_position = sequence->n_scheduled,
        .wants_output = n_rows == n_unscheduled(sequence),
    };
    memcpy(span->pages, table_of(scheduler, sequence)->pages, sizeof span->pages);
    for (int position = span->first_position; position < span->first_position + n_rows;
         position++) {
        flight->tokens[batch->n_tokens++] =
            position < sequence->n_tokens ? sequence->tokens[position] : TOKEN_FROM_SEAT;
    }
    flight->sequences[batch->n_spans++] = sequence;
    batch->n_outputs += span->wants_output;
    sequence->n_scheduled += n_rows;
    sequence->n_pending += span->wants_output;
    sequence->credit -= span->wants_output;
    sequence->n_steps++;
}

/* Gives each stream its token. Returns false if one had to wait for a page. */
static bool plan_streams(struct scheduler *scheduler, struct flight *flight) {
    bool all_fit = true;
    struct sequence *sequence;
    DL_FOREACH (scheduler->lists[SEQUENCE_RUNNING], sequence) {
        if (!is_streaming(sequence)) {
            continue;
        }
        bool fits;
        do {
            fits = cache_extend(&scheduler->cache, table_of(scheduler, sequence),
                                sequence->n_scheduled + 1);
        } while (!fits && preempt(scheduler, sequence));
        if (fits) {
            add_span(scheduler, flight, sequence, 1);
        }
        all_fit &= fits;
    }
    return all_fit;
}

/* Whether a running sequence is about to publish the next page that `sequence` needs. Waiting for
 * it means that a prompt which many send at once is computed once. */
static bool is_being_computed(const struct scheduler *scheduler, const struct sequence *sequence,
                              int n_cached_pages) {
    int length = (n_cached_pages + 1) * PAGE_TOKENS;
    const struct sequence *other;
    DL_FOREACH (scheduler->lists[SEQUENCE_RUNNING], other) {
        if (MIN(sequence->n_tokens, other->n_tokens) > length &&
            table_of(scheduler, other)->n_published <= n_cached_pages &&
            other->cache_salt == sequence->cache_salt &&
            memcmp(other->tokens, sequence->tokens, (size_t)length * sizeof(int32_t)) == 0) {
            return true;
        }
    }
    return false;
}

static int free_seat(const struct scheduler *scheduler) {
    int seat = 0;
    while (seat < scheduler->config.limits.n_seats && scheduler->seats[seat].taken) {
        seat++;
    }
    return seat;
}

enum admission {
    ADMITTED,
    NO_ROOM,
    DEFERRED
};

/* Takes a seat, and pages for the tokens known so far. A spare page for each running sequence keeps
 * a newcomer from being preempted as soon as it is seated. */
static enum admission admit(struct scheduler *scheduler, struct sequence *sequence,
                            int64_t now_ns) {
    sequence->seat = free_seat(scheduler);
    if (sequence->seat == scheduler->config.limits.n_seats) {
        return NO_ROOM;
    }
    /* The last token is always computed, since its logits are needed. */
    struct page_table *table = table_of(scheduler, sequence);
    int n_needed = cache_find(&scheduler->cache, table, sequence->cache_salt, sequence->tokens,
                              sequence->n_tokens - 1);
    if (is_being_computed(scheduler, sequence, table->n_pages)) {
        return DEFERRED;
    }
    n_needed += pages_for(sequence->n_tokens) - table->n_pages;
    if (n_needed + scheduler->counts[SEQUENCE_RUNNING] > cache_n_free(&scheduler->cache)) {
        return NO_ROOM;
    }
    sequence->n_scheduled = table->n_pages * PAGE_TOKENS;
    cache_hold(&scheduler->cache, table);
    cache_extend(&scheduler->cache, table, sequence->n_tokens);
    scheduler->seats[sequence->seat].taken = true;
    if (!sequence->admitted_ns) {
        sequence->admitted_ns = now_ns;
        sequence->cached_tokens = sequence->n_scheduled;
        scheduler->stats.cached_tokens += sequence->cached_tokens;
    }
    delist(scheduler, sequence);
    enlist(scheduler, sequence, SEQUENCE_RUNNING);
    return ADMITTED;
}

/* Seats the first waiting sequence that has credit. Nothing overtakes it, so none can starve. */
static struct sequence *admit_next(struct scheduler *scheduler, int64_t now_ns) {
    struct sequence *sequence = scheduler->lists[SEQUENCE_WAITING];
    while (sequence && sequence->credit == 0) {
        sequence = sequence->next;
    }
    if (!sequence) {
        return NULL;
    }
    enum admission admission;
    do {
        admission = admit(scheduler, sequence, now_ns);
    } while (admission == NO_ROOM && preempt(scheduler, NULL));
    return admission == ADMITTED ? sequence : NULL;
}

const struct step *scheduler_plan(struct scheduler *scheduler, int prompt_budget, int64_t now_ns) {
    assert(scheduler->stats.steps - scheduler->n_completed < MAX_STEPS_IN_FLIGHT);
    struct flight *flight = &scheduler->flights[scheduler->stats.steps % MAX_STEPS_IN_FLIGHT];
    struct step *step = &flight->step;
    *step = (struct step){.batch = {.tokens = flight->tokens, .spans = flight->spans},
                          .newcomers = flight->newcomers};
    struct batch *batch = &step->batch;

    bool may_admit = plan_streams(scheduler, flight);
    int n_streams = batch->n_tokens, budget = scheduler->config.limits.max_step_tokens;
    if (n_streams > 0) {
        budget = n_streams + MIN(prompt_budget, budget - n_streams);
    }

    struct sequence *sequence;
    DL_FOREACH (scheduler->lists[SEQUENCE_RUNNING], sequence) {
        if (n_unscheduled(sequence) > 1 && batch->n_tokens < budget) {
            add_span(scheduler, flight, sequence,
                     MIN(n_unscheduled(sequence), budget - batch->n_tokens));
        }
    }
    while (may_admit && batch->n_tokens < budget && (sequence = admit_next(scheduler, now_ns))) {
        flight->newcomers[step->n_newcomers++] = sequence_seat_setup(sequence);
        add_span(scheduler, flight, sequence,
                 MIN(n_unscheduled(sequence), budget - batch->n_tokens));
    }

    if (batch->n_tokens == 0) {
        return NULL;
    }
    step->n_prompt_tokens = batch->n_tokens - n_streams;
    scheduler->stats.steps++;
    scheduler->stats.computed_tokens += batch->n_tokens;
    return step;
}

/* Completing a step */

static void take_token(struct scheduler *scheduler, struct sequence *sequence,
                       const struct sampled *sampled, int64_t now_ns) {
    sequence->n_pending--;
    if (sequence->finish != FINISH_NONE) {
        return;
    }
    if (sampled->invalid) {
        sequence->finish = FINISH_INVALID_LOGITS;
        emit(scheduler, sequence, NULL, now_ns);
        return;
    }
    sequence->finish = sequence_append(sequence, sampled->token);
    scheduler->stats.generated_tokens++;
    emit(scheduler, sequence, sampled, now_ns);
}

void scheduler_complete(struct scheduler *scheduler, const struct sampled *results,
                        int64_t now_ns) {
    assert(scheduler->n_completed < scheduler->stats.steps);
    const struct flight *flight =
        &scheduler->flights[scheduler->n_completed++ % MAX_STEPS_IN_FLIGHT];
    for (int i = 0; i < flight->step.batch.n_spans; i++) {
        const struct span *span = &flight->spans[i];
        struct sequence *sequence = flight->sequences[i];
        /* A step that ran on past the end of its sequence computed a token that was never kept. */
        cache_publish(&scheduler->cache, table_of(scheduler, sequence), sequence->tokens,
                      MIN(span->first_position + span->n_rows, sequence->n_tokens));
        if (span->wants_output) {
            take_token(scheduler, sequence, results++, now_ns);
        }
        sequence->n_steps--;
        if (sequence->finish != FINISH_NONE || sequence->state == SEQUENCE_LEAVING) {
            leave(scheduler, sequence);
        }
    }
}

/* Looking in */

struct engine_stats scheduler_stats(const struct scheduler *scheduler) {
    struct engine_stats stats = scheduler->stats;
    stats.running = scheduler->counts[SEQUENCE_RUNNING] + scheduler->counts[SEQUENCE_LEAVING];
    stats.waiting = scheduler->counts[SEQUENCE_WAITING];
    stats.kv_cache_usage =
        1 - (double)cache_n_free(&scheduler->cache) / scheduler->config.limits.n_pages;
    return stats;
}

bool scheduler_audit(const struct scheduler *scheduler) {
    const struct backend_limits *limits = &scheduler->config.limits;
    bool sound = true;
    for (int g = 0; g < scheduler->cache.n_groups; g++) {
        int *n_holders = alloc_zeroed((size_t)limits->n_pages, sizeof *n_holders);
        for (const struct seat *seat = scheduler->seats; seat < scheduler->seats + limits->n_seats;
             seat++) {
            for (int i = 0; seat->taken && i < seat->table.n_pages; i++) {
                n_holders[seat->table.pages[g][i]]++;
            }
        }
        int n_free = 0;
        for (int32_t page = 0; page < limits->n_pages; page++) {
            sound &= n_holders[page] == page_pool_n_holders(scheduler->cache.pools[g], page);
            n_free += n_holders[page] == 0;
        }
        sound &= n_free == page_pool_n_free(scheduler->cache.pools[g]);
        free(n_holders);
    }
    return sound;
}
