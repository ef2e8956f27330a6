/* A worker sends one line of JSON for each check. It goes on only while they pass, since starting
 * CUDA is slow but a fault can spoil it for the whole process. */
#include "tests/gpu/supervisor.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/text/utf8.h"

static volatile sig_atomic_t worker, timed_out, interrupted;

static void on_signal(int number) {
    timed_out |= number == SIGALRM;
    interrupted |= number != SIGALRM;
    if (worker > 0) {
        kill(worker, SIGKILL);
    }
}

static void handle_signals(void (*handler)(int)) {
    signal(SIGALRM, handler);
    signal(SIGINT, handler);
    signal(SIGTERM, handler);
}

const char *verdict_name(enum verdict verdict) {
    static const char *const names[] = {"passed", "failed", "not run"};
    return names[verdict];
}

static json_t *conclude(json_t *figures, const struct check *check, enum verdict verdict,
                        const char *message) {
    json_t *result = json_pack("{ss, ss}", "name", check->name, "status", verdict_name(verdict));
    if (verdict != VERDICT_PASSED) {
        struct buffer text = {0};
        utf8_append_valid(&text, message, strlen(message));
        json_object_set_new(result, "message", json_string(text.data));
        buffer_free(&text);
    }
    json_object_update_new(result, figures);
    return result;
}

static void work(const struct check *check, const struct check *end, FILE *pipe) {
    for (enum verdict verdict = VERDICT_PASSED; verdict == VERDICT_PASSED && check < end; check++) {
        struct error error;
        json_t *figures = json_object();
        int64_t start_ns = clock_now_ns();
        bool has_model =
            !check->model.shape || synth_write(&check->model, check->model_path, &error);
        verdict = has_model ? check->run(check, figures, &error) : VERDICT_NOT_RUN;
        unlink(check->model_path);
        json_object_set_new(figures, "seconds",
                            json_real((double)(clock_now_ns() - start_ns) / 1e9));
        json_t *result = conclude(figures, check, verdict, error.message);
        json_dumpf(result, pipe, JSON_COMPACT);
        fputc('\n', pipe);
        fflush(pipe);
        json_decref(result);
    }
}

static FILE *start_worker(const struct check *first, const struct check *end) {
    int ends[2];
    if (pipe(ends) != 0) {
        return NULL;
    }
    fflush(stdout);
    worker = fork();
    if (worker == 0) {
        handle_signals(SIG_DFL);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        work(first, end, fdopen(ends[1], "w"));
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    if (worker < 0) {
        close(ends[0]);
        return NULL;
    }
    return fdopen(ends[0], "r");
}

static int reap_worker(FILE **pipe) {
    int status = 0;
    fclose(*pipe);
    *pipe = NULL;
    waitpid(worker, &status, 0);
    worker = 0;
    return status;
}

static json_t *await_result(const struct check *check, FILE **pipe, int seconds,
                            bool is_last_time) {
    char *line = NULL;
    size_t capacity = 0;
    timed_out = false;
    alarm((unsigned)seconds);
    json_t *result = getline(&line, &capacity, *pipe) > 0 ? json_loads(line, 0, NULL) : NULL;
    free(line);
    const char *status = json_string_value(json_object_get(result, "status"));
    bool goes_on = status && !timed_out && strcmp(status, verdict_name(VERDICT_PASSED)) == 0;
    int ending = goes_on ? 0 : reap_worker(pipe);
    alarm(0);
    if (result) {
        return result;
    }
    struct error error;
    if (interrupted || (timed_out && is_last_time)) {
        return conclude(json_object(), check, VERDICT_NOT_RUN, "stopped before its end");
    }
    if (timed_out) {
        error_set(&error, "no result after %d s", seconds);
    } else if (WIFSIGNALED(ending)) {
        error_set(&error, "crashed: %s", strsignal(WTERMSIG(ending)));
    } else {
        error_set(&error, "crashed with exit status %d", WEXITSTATUS(ending));
    }
    return conclude(json_object(), check, VERDICT_FAILED, error.message);
}

static void print_result(json_t *result) {
    printf("%-7s %s", json_string_value(json_object_get(result, "status")),
           json_string_value(json_object_get(result, "name")));
    const char *key;
    json_t *value;
    json_object_foreach (result, key, value) {
        if (json_object_get(value, "tok_s")) {
            printf(", %s %.0f tok/s", key, json_number_value(json_object_get(value, "tok_s")));
        } else if (strcmp(key, "message") == 0 || strcmp(key, "backend") == 0) {
            printf(": %s", json_string_value(value));
        }
    }
    putchar('\n');
    fflush(stdout);
}

void supervise(const struct check *checks, size_t n_checks, const struct time_limits *limits,
               json_t *results) {
    handle_signals(on_signal);
    FILE *pipe = NULL;
    for (const struct check *check = checks; check < checks + n_checks; check++) {
        int64_t left = (limits->deadline_ns - clock_now_ns()) / 1000000000;
        json_t *result;
        if (interrupted || left < 1) {
            on_signal(SIGALRM);
            result = conclude(json_object(), check, VERDICT_NOT_RUN,
                              interrupted ? "interrupted" : "out of time");
        } else if (pipe || (pipe = start_worker(check, checks + n_checks))) {
            result = await_result(check, &pipe, (int)MIN(left, limits->check_seconds),
                                  left < limits->check_seconds);
        } else {
            result = conclude(json_object(), check, VERDICT_NOT_RUN, strerror(errno));
        }
        print_result(result);
        json_array_append_new(results, result);
    }
    if (pipe) {
        reap_worker(&pipe);
    }
}
