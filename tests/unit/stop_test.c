#include <stdlib.h>
#include <string.h>

#include "engine/text/stop.h"
#include "kernels/alloc.h"
#include "tests/support/random.h"
#include "tests/support/suite.h"

static const struct script {
    const char *stops[3], *pieces[6];
    const char *released; /* with a slash after what each piece releases */
    bool stopped;
} SCRIPTS[] = {
    {{"-END-"}, {"ok", "-E", "ND", "-", "more"}, "ok/////", true},
    {{"-END-"}, {"ok", "-E"}, "ok//-E", false},
    {{"lam"}, {"a", " flame"}, "a/ f/", true},
    {{"aab"}, {"aa", "a", "b"}, "/a//", true},
    {{"late", "soon"}, {"a soon late"}, "a /", true},
    {{"c", "abc"}, {"xabc"}, "x/", true},
    {{"abcd", "bc"}, {"abcd"}, "a/", true},
    {{"é!"}, {"è", "é", "?"}, "è//é?/", false},
    {{""}, {"ok"}, "ok/", false},
};

START_TEST(scripted_pieces) {
    const struct script *script = &SCRIPTS[_i];
    struct stop_matcher matcher = {0};
    struct buffer released = {0};
    for (const char *const *stop = script->stops; *stop; stop++) {
        stop_matcher_add(&matcher, *stop, strlen(*stop));
    }
    bool stopped = false;
    for (const char *const *piece = script->pieces; *piece; piece++) {
        stopped = stop_matcher_feed(&matcher, *piece, strlen(*piece), &released);
        buffer_append_string(&released, "/");
    }
    stop_matcher_flush(&matcher, &released);
    ck_assert_str_eq(released.data, script->released);
    ck_assert(stopped == script->stopped);
    stop_matcher_free(&matcher);
    buffer_free(&released);
}
END_TEST

enum {
    N_STOPS = 3,
    MAX_STOP = 6,
    TEXT_LENGTH = 24,
};

/* By brute force, how much of text[0..length) may be released. */
static size_t releasable(char stops[N_STOPS][MAX_STOP + 1], const char *text, size_t length,
                         bool *stopped) {
    size_t first_end = SIZE_MAX, whole_start = 0, partial_start = length;
    for (size_t start = 0; start < length; start++) {
        for (int i = 0; i < N_STOPS; i++) {
            size_t end = start + strlen(stops[i]);
            if (memcmp(text + start, stops[i], (end < length ? end : length) - start) != 0) {
                continue;
            }
            if (end <= length && end < first_end) {
                first_end = end;
                whole_start = start;
            }
            partial_start = start < partial_start ? start : partial_start;
        }
    }
    *stopped = first_end != SIZE_MAX;
    return *stopped ? whole_start : partial_start;
}

static void fill(uint64_t *seed, char *text, int length) {
    for (int i = 0; i < length; i++) {
        text[i] = "aabc"[random_between(seed, 0, 3)];
    }
}

START_TEST(releases_exactly_what_cannot_be_a_stop) {
    uint64_t seed = 2;
    for (int round = 0; round < 2000; round++) {
        char stops[N_STOPS][MAX_STOP + 1] = {0}, text[TEXT_LENGTH];
        struct stop_matcher matcher = {0};
        struct buffer released = {0};
        for (int i = 0; i < N_STOPS; i++) {
            fill(&seed, stops[i], random_between(&seed, 2, MAX_STOP));
            stop_matcher_add(&matcher, stops[i], strlen(stops[i]));
        }
        fill(&seed, text, TEXT_LENGTH);
        for (size_t at = 0; at + 4 <= TEXT_LENGTH;) {
            size_t length = (size_t)random_between(&seed, 0, 4);
            bool stopped = stop_matcher_feed(&matcher, text + at, length, &released), expected;
            at += length;
            size_t n_expected = releasable(stops, text, at, &expected);
            ck_assert(stopped == expected && released.length == n_expected &&
                      memcmp(released.data, text, n_expected) == 0);
        }
        stop_matcher_free(&matcher);
        buffer_free(&released);
    }
}
END_TEST

/* Rescanning the held text for each byte would take hours. */
START_TEST(long_near_miss_takes_linear_time) {
    size_t length = 1 << 20;
    char *stop = memset(alloc_zeroed(length + 1, 1), 'a', length);
    struct stop_matcher matcher = {0};
    struct buffer released = {0};
    stop_matcher_add(&matcher, stop, length + 1);
    for (size_t i = 0; i < 3 * length; i++) {
        stop_matcher_feed(&matcher, "a", 1, &released);
    }
    ck_assert(stop_matcher_feed(&matcher, "", 1, &released));
    ck_assert_uint_eq(released.length, 2 * length);
    stop_matcher_free(&matcher);
    buffer_free(&released);
    free(stop);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("stop");
    TCase *test_case = suite_case(suite, "matcher");
    tcase_add_loop_test(test_case, scripted_pieces, 0, sizeof SCRIPTS / sizeof *SCRIPTS);
    tcase_add_test(test_case, releases_exactly_what_cannot_be_a_stop);
    tcase_add_test(test_case, long_near_miss_takes_linear_time);
    return suite;
}
