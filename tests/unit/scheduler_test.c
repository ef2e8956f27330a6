/* The real scheduler on a fake runner. Every test runs with one and with two steps in flight. */
#include <stdlib.h>

#include "kernels/alloc.h"
#include "tests/support/fake_runner.h"
#include "tests/support/random.h"
#include "tests/support/suite.h"

enum {
    MAX_CLIENTS = 80,
    MAX_TOKENS = 2048,
};

/* Checks each token as it arrives against what the request would give alone. */
struct client {
    struct sequence *sequence;
    int32_t tokens[MAX_TOKENS];
    int n_tokens, n_prompt_tokens;
    uint64_t seed;
    int unacknowledged;
    bool stalled;
    enum finish finish;
    int cached_tokens;
    int64_t finished_at;
};

struct world {
    struct scheduler *scheduler;
    struct fake_runner *runner;
    int depth, prompt_budget;
    int64_t now;
    struct client clients[MAX_CLIENTS];
    int n_clients;
};

static void on_event(void *context, const struct engine_event *event) {
    (void)context;
    struct client *client = event->owner;
    require(client->finish == FINISH_NONE);
    if (event->sampled.token != NO_TOKEN) {
        require(event->sampled.token == fake_next_token(client->tokens, client->n_tokens,
                                                        client->n_prompt_tokens, client->seed));
        require(++client->unacknowledged <= ENGINE_CREDIT_TOKENS);
        client->tokens[client->n_tokens++] = event->sampled.token;
    }
    client->finish = event->finish;
    client->cached_tokens = event->cached_tokens;
    client->finished_at = event->time_ns;
}

static struct world *world_create(int depth, int n_seats, int pool_tokens, int step_tokens,
                                  int n_groups) {
    struct scheduler_config config = {
        .limits = {.max_step_tokens = step_tokens,
                   .n_seats = n_seats,
                   .n_pages = pool_tokens / PAGE_TOKENS,
                   .max_context = pool_tokens < MAX_TOKENS ? pool_tokens : MAX_TOKENS},
        .n_cache_groups = n_groups,
        .emit = on_event,
    };
    struct world *world = alloc_zeroed(1, sizeof *world);
    world->scheduler = scheduler_create(&config);
    world->runner = fake_runner_create(&config);
    world->depth = depth;
    world->prompt_budget = step_tokens;
    return world;
}

static void world_destroy(struct world *world) {
    fake_runner_destroy(world->runner);
    scheduler_destroy(world->scheduler);
    free(world);
}

/* Prompts with the same topic share their first n_shared tokens. */
struct ask {
    int n_prompt_tokens, max_tokens;
    int topic, n_shared;
    int priority;
    uint64_t salt;
    int max_context;
    bool may_stop, poisoned;
    const struct client *after; /* the prompt starts with all of this client's tokens */
};

static struct client *submit(struct world *world, struct ask ask) {
    struct client *client = &world->clients[world->n_clients++];
    client->n_tokens = client->n_prompt_tokens = ask.n_prompt_tokens;
    client->seed = (uint64_t)world->n_clients;
    uint64_t shared = (uint64_t)ask.topic, own = client->seed << 32;
    for (int i = 0; i < ask.n_prompt_tokens; i++) {
        client->tokens[i] =
            ask.after && i < ask.after->n_tokens
                ? ask.after->tokens[i]
                : random_between(i < ask.n_shared ? &shared : &own, 0, FAKE_VOCABULARY - 1);
    }
    if (ask.poisoned) {
        client->tokens[ask.n_prompt_tokens - 1] = FAKE_POISON;
    }
    struct engine_request request = {
        .prompt = {.ids = client->tokens, .count = (size_t)ask.n_prompt_tokens},
        .max_tokens = ask.max_tokens,
        .sampling = {.seed = client->seed},
        .ignore_eos = !ask.may_stop,
        .cache_salt = ask.salt,
        .priority = ask.priority,
        .owner = client,
    };
    struct token_list stops = {.ids = (int32_t[]){7}, .count = 1};
    client->sequence =
        sequence_create(&request, &stops, ask.max_context ? ask.max_context : MAX_TOKENS);
    scheduler_add(world->scheduler, client->sequence);
    return client;
}

static int n_generated(const struct client *client) {
    return client->n_tokens - client->n_prompt_tokens;
}

/* One turn of the engine's loop. Returns whether a step ran. */
static bool advance(struct world *world) {
    for (struct client *client = world->clients; client < world->clients + world->n_clients;
         client++) {
        if (client->finish == FINISH_NONE && !client->stalled) {
            scheduler_credit(client->sequence, client->unacknowledged);
            client->unacknowledged = 0;
        }
    }
    const struct step *step;
    while (fake_runner_in_flight(world->runner) < world->depth &&
           (step = scheduler_plan(world->scheduler, world->prompt_budget, ++world->now))) {
        fake_runner_launch(world->runner, step);
    }
    bool busy = fake_runner_in_flight(world->runner) > 0;
    if (busy) {
        scheduler_complete(world->scheduler, fake_runner_collect(world->runner), ++world->now);
    }
    require(scheduler_audit(world->scheduler));
    return busy;
}

static struct engine_stats settle(struct world *world) {
    for (int turn = 0; advance(world); turn++) {
        require(turn < 100000);
    }
    return scheduler_stats(world->scheduler);
}

static struct engine_stats drain(struct world *world) {
    struct engine_stats stats = settle(world);
    for (int i = 0; i < world->n_clients; i++) {
        ck_assert_int_ne(world->clients[i].finish, FINISH_NONE);
    }
    ck_assert_int_eq(stats.running, 0);
    ck_assert_int_eq(stats.waiting, 0);
    ck_assert_double_eq(stats.kv_cache_usage, 0);
    return stats;
}

START_TEST(sixteen_streams_share_each_step) {
    struct world *world = world_create(_i, 16, 4096, 512, 1);
    for (int i = 0; i < 16; i++) {
        submit(world, (struct ask){.n_prompt_tokens = 20, .max_tokens = 50});
    }
    struct engine_stats stats = drain(world);
    ck_assert_int_eq(stats.steps, 50);
    ck_assert_int_eq(stats.generated_tokens, 16 * 50);
    ck_assert_int_eq(stats.computed_tokens, 16 * (20 + 49));
    world_destroy(world);
}

START_TEST(a_stream_flows_while_a_long_prompt_is_read) {
    struct world *world = world_create(_i, 4, 4096, 512, 1);
    world->prompt_budget = 40;
    struct client *stream = submit(world, (struct ask){.n_prompt_tokens = 5, .max_tokens = 200});
    advance(world);
    struct client *reader = submit(world, (struct ask){.n_prompt_tokens = 2000, .max_tokens = 1});
    int n_turns = 0;
    for (; reader->finish == FINISH_NONE; n_turns++) {
        advance(world);
    }
    ck_assert_int_eq(n_turns, 2000 / 40 + _i - 1);
    ck_assert_int_eq(n_generated(stream), 1 + n_turns);
    world_destroy(world);
}

START_TEST(the_next_turn_reuses_prompt_and_reply) {
    struct world *world = world_create(_i, 4, 4096, 64, 2);
    struct client *first = submit(world, (struct ask){.n_prompt_tokens = 100, .max_tokens = 61});
    drain(world);
    struct client *next =
        submit(world, (struct ask){.n_prompt_tokens = 200, .max_tokens = 5, .after = first});
    struct client *exact =
        submit(world, (struct ask){.n_prompt_tokens = 96, .max_tokens = 5, .after = first});
    struct client *salted = submit(
        world, (struct ask){.n_prompt_tokens = 200, .max_tokens = 5, .after = first, .salt = 1});
    drain(world);
    ck_assert_int_eq(first->cached_tokens, 0);
    ck_assert_int_eq(next->cached_tokens, 160);
    ck_assert_int_eq(exact->cached_tokens, 64);
    ck_assert_int_eq(salted->cached_tokens, 0);
    world_destroy(world);
}

START_TEST(a_prompt_that_many_send_at_once_is_computed_once) {
    struct world *world = world_create(_i, 8, 4096, 200, 1);
    for (int i = 0; i < 8; i++) {
        submit(world, (struct ask){.n_prompt_tokens = 1034, .max_tokens = 1, .n_shared = 1024});
    }
    ck_assert_int_eq(drain(world).computed_tokens, 1024 + 8 * 10);
    world_destroy(world);
}

START_TEST(the_oldest_pages_are_evicted_from_their_end) {
    struct world *world = world_create(_i, 2, 10 * PAGE_TOKENS, 512, 1);
    const int topics[] = {1, 2, 3, 2, 1}, n_pages[] = {4, 4, 3, 4, 4}, n_cached[] = {0, 0, 0, 4, 2};
    for (int i = 0; i < 5; i++) {
        int length = n_pages[i] * PAGE_TOKENS + 1;
        struct client *client = submit(world, (struct ask){.n_prompt_tokens = length,
                                                           .max_tokens = 1,
                                                           .topic = topics[i],
                                                           .n_shared = length});
        drain(world);
        ck_assert_int_eq(client->cached_tokens, n_cached[i] * PAGE_TOKENS);
    }
    world_destroy(world);
}

START_TEST(four_requests_that_outgrow_the_pool_all_finish) {
    struct world *world = world_create(_i, 4, 2048, 256, 1);
    for (int i = 0; i < 4; i++) {
        submit(world, (struct ask){.n_prompt_tokens = 100, .max_tokens = 1100});
    }
    struct engine_stats stats = drain(world);
    for (int i = 0; i < 4; i++) {
        ck_assert_int_eq(world->clients[i].n_tokens, 1200);
        ck_assert_int_eq(world->clients[i].finish, FINISH_LENGTH);
    }
    ck_assert_int_gt(stats.preemptions, 0);
    ck_assert_int_lt(stats.computed_tokens, 2 * 4 * 1200);
    world_destroy(world);
}

START_TEST(max_tokens_is_clamped_to_the_context) {
    struct world *world = world_create(_i, 1, 64, 16, 1);
    struct client *client = submit(
        world, (struct ask){.n_prompt_tokens = 10, .max_tokens = INT32_MAX, .max_context = 64});
    drain(world);
    ck_assert_int_eq(client->n_tokens, 64);
    ck_assert_int_eq(client->finish, FINISH_LENGTH);
    world_destroy(world);
}

START_TEST(a_stalled_reader_holds_up_only_itself) {
    struct world *world = world_create(_i, 1, 2048, 64, 1);
    struct client *slow = submit(world, (struct ask){.n_prompt_tokens = 10, .max_tokens = 600});
    struct client *other = submit(world, (struct ask){.n_prompt_tokens = 10, .max_tokens = 600});
    slow->stalled = true;
    settle(world);
    ck_assert_int_eq(n_generated(slow), ENGINE_CREDIT_TOKENS);
    ck_assert_int_eq(n_generated(other), 600);
    slow->stalled = false;
    drain(world);
    ck_assert_int_eq(n_generated(slow), 600);
    world_destroy(world);
}

START_TEST(cancelling_stops_work_queued_reading_or_streaming) {
    struct world *world = world_create(_i, 2, 4096, 32, 1);
    submit(world, (struct ask){.n_prompt_tokens = 5, .max_tokens = 500});
    submit(world, (struct ask){.n_prompt_tokens = 1000, .max_tokens = 500});
    submit(world, (struct ask){.n_prompt_tokens = 5, .max_tokens = 500});
    advance(world);
    advance(world);
    int64_t computed = scheduler_stats(world->scheduler).computed_tokens;
    for (int i = 0; i < 3; i++) {
        scheduler_cancel(world->scheduler, world->clients[i].sequence, 1);
        ck_assert_int_eq(world->clients[i].finish, FINISH_CANCELLED);
    }
    ck_assert_int_eq(drain(world).computed_tokens, computed);
    world_destroy(world);
}

START_TEST(a_lower_priority_number_runs_first) {
    struct world *world = world_create(_i, 1, 2048, 64, 1);
    const int priorities[] = {5, 0, 5, -1}, order[] = {3, 1, 0, 2};
    for (int i = 0; i < 4; i++) {
        submit(world,
               (struct ask){.n_prompt_tokens = 5, .max_tokens = 5, .priority = priorities[i]});
    }
    drain(world);
    for (int i = 1; i < 4; i++) {
        ck_assert_int_lt(world->clients[order[i - 1]].finished_at,
                         world->clients[order[i]].finished_at);
    }
    world_destroy(world);
}

START_TEST(invalid_logits_end_only_their_request) {
    struct world *world = world_create(_i, 2, 2048, 64, 1);
    struct client *bad =
        submit(world, (struct ask){.n_prompt_tokens = 5, .max_tokens = 9, .poisoned = true});
    struct client *good = submit(world, (struct ask){.n_prompt_tokens = 5, .max_tokens = 9});
    drain(world);
    ck_assert_int_eq(bad->finish, FINISH_INVALID_LOGITS);
    ck_assert_int_eq(n_generated(bad), 0);
    ck_assert_int_eq(n_generated(good), 9);
    world_destroy(world);
}

START_TEST(a_failure_ends_every_open_request_once) {
    struct world *world = world_create(_i, 2, 2048, 64, 1);
    for (int i = 0; i < 4; i++) {
        submit(world, (struct ask){.n_prompt_tokens = 5, .max_tokens = 9});
    }
    advance(world);
    scheduler_cancel(world->scheduler, world->clients[0].sequence, 1);
    scheduler_fail(world->scheduler, 2);
    for (int i = 1; i < 4; i++) {
        ck_assert_int_eq(world->clients[i].finish, FINISH_ENGINE_FAILED);
    }
    world_destroy(world);
}

static void submit_random(struct world *world, uint64_t *random, int max_context) {
    const struct client *earlier = &world->clients[random_between(random, 0, world->n_clients)];
    struct ask ask = {.max_context = max_context};
    ask.n_prompt_tokens =
        random_between(random, 1, (max_context - 1) >> random_between(random, 0, 4));
    ask.max_tokens = random_between(random, 1, 600 >> random_between(random, 0, 6));
    ask.topic = random_between(random, 1, 3);
    ask.n_shared = random_between(random, 0, max_context);
    ask.priority = random_between(random, 0, 5) / 4;
    ask.salt = random_next(random) % 8 == 0;
    ask.may_stop = random_next(random) % 2;
    ask.after = earlier->n_tokens > 0 && random_next(random) % 3 == 0 ? earlier : NULL;
    submit(world, ask)->stalled = random_next(random) % 4 == 0;
}

START_TEST(random_traffic_gives_every_request_its_solo_output) {
    int64_t n_preemptions = 0, n_cached = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        uint64_t random = seed;
        int pool_tokens = random_between(&random, 2, 30) * PAGE_TOKENS;
        int n_seats = random_between(&random, 1, 9), step_tokens = random_between(&random, 9, 150);
        struct world *world =
            world_create(_i, n_seats, pool_tokens, step_tokens, (int)(1 + seed % 2));
        while (world->n_clients < MAX_CLIENTS) {
            int roll = random_between(&random, 0, 99);
            struct client *some = &world->clients[random_between(&random, 0, MAX_CLIENTS - 1)];
            if (roll < 4) {
                submit_random(world, &random, pool_tokens);
            } else if (roll < 10 && some->sequence && some->finish == FINISH_NONE) {
                scheduler_cancel(world->scheduler, some->sequence, world->now);
            } else if (roll < 12) {
                some->stalled = false;
            }
            world->prompt_budget = random_between(&random, 1, step_tokens);
            advance(world);
        }
        settle(world);
        for (int i = 0; i < MAX_CLIENTS; i++) {
            struct client *client = &world->clients[i];
            require(client->finish != FINISH_NONE ||
                    client->unacknowledged == ENGINE_CREDIT_TOKENS);
            require((client->finish == FINISH_STOP) <= (client->tokens[client->n_tokens - 1] == 7));
            client->stalled = false;
        }
        struct engine_stats stats = drain(world);
        n_preemptions += stats.preemptions;
        n_cached += stats.cached_tokens;
        world_destroy(world);
    }
    ck_assert_int_gt(n_preemptions, 100);
    ck_assert_int_gt(n_cached, 10000);
}

Suite *test_suite(void) {
    const TTest *tests[] = {
        sixteen_streams_share_each_step,
        a_stream_flows_while_a_long_prompt_is_read,
        the_next_turn_reuses_prompt_and_reply,
        a_prompt_that_many_send_at_once_is_computed_once,
        the_oldest_pages_are_evicted_from_their_end,
        four_requests_that_outgrow_the_pool_all_finish,
        max_tokens_is_clamped_to_the_context,
        a_stalled_reader_holds_up_only_itself,
        cancelling_stops_work_queued_reading_or_streaming,
        a_lower_priority_number_runs_first,
        invalid_logits_end_only_their_request,
        a_failure_ends_every_open_request_once,
        random_traffic_gives_every_request_its_solo_output,
    };
    Suite *suite = suite_create("scheduler");
    TCase *test_case = suite_case(suite, "scheduler");
    for (size_t i = 0; i < sizeof tests / sizeof *tests; i++) {
        tcase_add_loop_test(test_case, tests[i], 1, MAX_STEPS_IN_FLIGHT + 1);
    }
    return suite;
}
