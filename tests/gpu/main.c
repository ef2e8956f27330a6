/* sluice-gpu-check: everything that needs a real GPU, as one command with one report. */
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/arguments.h"
#include "engine/base/clock.h"
#include "kernels/alloc.h"
#include "server/version.h"
#include "tests/gpu/supervisor.h"
#include "tests/ops/cases.h"

static const char USAGE[] =
    "usage: sluice-gpu-check [OPTION]... [PREFIX]...\n"
    "Runs the checks whose names start with a PREFIX (ops, parity, speed), or all of them.\n"
    "  --report FILE       where the report goes (gpu-check.json)\n"
    "  --keep FOLDER       also keep it there, if it is of a whole run on a real card\n"
    "  --work FOLDER       for the synthetic models, of up to 16 GB (/var/tmp)\n"
    "  --device N          which GPU (0)\n"
    "  --seconds N         time limit of the run (480)\n"
    "  --check-seconds N   time limit of each check (180)\n"
    "  --small             tiny models, for a rehearsal\n"
    "Exit status: 0 all passed, 1 something failed, 2 something could not run.\n";

struct options {
    const char *report, *keep, *work;
    int device, seconds, check_seconds;
    bool small;
    char **prefixes; /* ends with NULL */
};

#define PARITY(shape, type, layers, prompt)                                                        \
    {                                                                                              \
        .run = check_parity, .model = {shape, type, .n_layers = (layers)},                         \
        .prompt_tokens = (prompt), .output_tokens = 3                                              \
    }
#define SPEED(shape, type, prompt, output, users)                                                  \
    {                                                                                              \
        .run = check_speed, .model = {shape, type, .n_layers = 0}, .prompt_tokens = (prompt),      \
        .output_tokens = (output), .n_users = (users)                                              \
    }

/* The reference is slow, so wide models get few layers. Prompts over 128 tokens go through cuBLAS.
 */
static const struct check FULL_CHECKS[] = {
    PARITY("tiny", "q4_k_m", 0, 1600),
    PARITY("smollm2-135m", "q4_k_m", 0, 40),
    PARITY("qwen3-0.6b", "q8_0", 2, 150),
    PARITY("llama-3.2-1b", "bf16", 1, 130),
    PARITY("llama-3.1-8b", "q4_k_m", 1, 20),
    SPEED("qwen3-0.6b", "q4_k_m", 2048, 256, 64),
    SPEED("llama-3.2-1b", "bf16", 2048, 256, 64),
    SPEED("llama-3.1-8b", "q4_k_m", 2048, 256, 64),
    SPEED("llama-3.1-8b", "bf16", 2048, 256, 64),
    {.run = NULL},
};

static const struct check SMALL_CHECKS[] = {
    PARITY("tiny", "q4_k_m", 0, 140),
    PARITY("tiny", "bf16", 0, 20),
    SPEED("tiny", "q4_k_m", 16, 5, 3),
    {.run = NULL},
};

struct check_list {
    struct check *checks;
    size_t count, capacity;
};

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static void add_if_chosen(struct check_list *list, const struct options *options,
                          struct check check) {
    bool is_chosen = !options->prefixes[0];
    for (char **prefix = options->prefixes; *prefix; prefix++) {
        is_chosen |= starts_with(check.name, *prefix);
    }
    if (is_chosen) {
        check.device = options->device;
        list->checks = alloc_grow(list->checks, &list->capacity, list->count + 1, sizeof check);
        list->checks[list->count++] = check;
    }
}

static bool choose_checks(const struct options *options, struct check_list *list,
                          struct error *error) {
    for (int i = 0; i < op_case_count(); i++) {
        struct check check = {.run = check_op, .op_case = i};
        snprintf(check.name, sizeof check.name, "ops/%s", op_case_name(i));
        add_if_chosen(list, options, check);
    }
    for (const struct check *row = options->small ? SMALL_CHECKS : FULL_CHECKS; row->run; row++) {
        struct check check = *row;
        snprintf(check.name, sizeof check.name, "%s/%s/%s",
                 row->run == check_parity ? "parity" : "speed", row->model.shape, row->model.type);
        add_if_chosen(list, options, check);
    }
    for (char **prefix = options->prefixes; *prefix; prefix++) {
        size_t i = 0;
        while (i < list->count && !starts_with(list->checks[i].name, *prefix)) {
            i++;
        }
        if (i == list->count) {
            return error_set(error, "no check's name starts with '%s'", *prefix);
        }
    }
    return true;
}

static int count_with(const json_t *results, enum verdict verdict) {
    int count = 0;
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *status = json_object_get(json_array_get(results, i), "status");
        count += strcmp(json_string_value(status), verdict_name(verdict)) == 0;
    }
    return count;
}

/* The device comes first, and without one there is nothing else to run. */
static bool run_checks(const struct options *options, struct check_list *list, json_t *results,
                       struct error *error) {
    char *folder = alloc_printf("%s/sluice-gpu-check-XXXXXX", options->work);
    bool has_folder = mkdtemp(folder) || error_set(error, "cannot make a folder in %s: %s",
                                                   options->work, strerror(errno));
    char *model_path = alloc_printf("%s/model.gguf", folder);
    if (has_folder) {
        struct time_limits limits = {options->check_seconds,
                                     clock_now_ns() + (int64_t)options->seconds * 1000000000};
        struct check device = {"device", check_device, options->device, .model_path = model_path};
        supervise(&device, 1, &limits, results);
        for (size_t i = 0; i < list->count; i++) {
            list->checks[i].model_path = model_path;
        }
        if (count_with(results, VERDICT_PASSED) == 1) {
            supervise(list->checks, list->count, &limits, results);
        }
        synth_remove(model_path); /* a worker that was killed leaves its model behind */
        rmdir(folder);
    }
    free(model_path);
    free(folder);
    return has_folder;
}

static bool write_report(const json_t *report, const char *path, struct error *error) {
    if (json_dump_file(report, path, JSON_INDENT(1) | JSON_REAL_PRECISION(5)) != 0) {
        return error_set(error, "cannot write %s: %s", path, strerror(errno));
    }
    return true;
}

static bool keep_report(const json_t *report, const char *folder, const char *device,
                        struct error *error) {
    char *name = alloc_printf("%s", device);
    for (char *letter = name; *letter; letter++) {
        *letter = (char)(isalnum((unsigned char)*letter) ? tolower(*letter) : '-');
    }
    char *path = alloc_printf("%s/gpu-check-%s.json", folder, name);
    bool kept = write_report(report, path, error);
    free(path);
    free(name);
    return kept;
}

static bool publish(const struct options *options, json_t *results, enum verdict *verdict,
                    struct error *error) {
    int passed = count_with(results, VERDICT_PASSED), failed = count_with(results, VERDICT_FAILED);
    int not_run = count_with(results, VERDICT_NOT_RUN);
    *verdict = failed ? VERDICT_FAILED : not_run ? VERDICT_NOT_RUN : VERDICT_PASSED;
    const char *device = json_string_value(json_object_get(json_array_get(results, 0), "device"));
    bool simulated = device && starts_with(device, "simulated");
    printf("%d passed, %d failed, %d not run on %s\n", passed, failed, not_run,
           device ? device : "no device");

    char date[32];
    strftime(date, sizeof date, "%FT%TZ", gmtime(&(time_t){time(NULL)}));
    json_t *report =
        json_pack("{ss?, sb, ss, ss, ss, si, si, si, sO}", "device", device, "simulated", simulated,
                  "version", SLUICE_VERSION, "date", date, "status", verdict_name(*verdict),
                  "passed", passed, "failed", failed, "not_run", not_run, "checks", results);
    bool keeps = options->keep && device && !simulated && !options->small && !options->prefixes[0];
    bool written = write_report(report, options->report, error) &&
                   (!keeps || keep_report(report, options->keep, device, error));
    json_decref(report);
    return written;
}

/* Returns the option that ended the parse: -1 if all is well. */
static int parse_options(int argc, char **argv, struct options *options) {
    static const struct option known[] = {
        {"report", required_argument, NULL, 'r'},
        {"keep", required_argument, NULL, 'k'},
        {"work", required_argument, NULL, 'w'},
        {"device", required_argument, NULL, 'd'},
        {"seconds", required_argument, NULL, 't'},
        {"check-seconds", required_argument, NULL, 'c'},
        {"small", no_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    for (;;) {
        int option = getopt_long(argc, argv, "", known, NULL);
        bool valid = true;
        switch (option) {
        case 'r':
            options->report = optarg;
            break;
        case 'k':
            options->keep = optarg;
            break;
        case 'w':
            options->work = optarg;
            break;
        case 'd':
            valid = parse_count(optarg, &options->device);
            break;
        case 't':
            valid = parse_count(optarg, &options->seconds);
            break;
        case 'c':
            valid = parse_count(optarg, &options->check_seconds) && options->check_seconds > 0;
            break;
        case 's':
            options->small = true;
            break;
        default:
            options->prefixes = argv + optind;
            return option;
        }
        if (!valid) {
            fprintf(stderr, "sluice-gpu-check: '%s' is no valid count\n", optarg);
            return '?';
        }
    }
}

/* The exit status is the verdict. */
int main(int argc, char **argv) {
    struct options options = {"gpu-check.json", NULL, "/var/tmp", .seconds = 480,
                              .check_seconds = 180};
    int ending = parse_options(argc, argv, &options);
    if (ending != -1) {
        fputs(USAGE, ending == 'h' ? stdout : stderr);
        return ending == 'h' ? EXIT_SUCCESS : VERDICT_NOT_RUN;
    }
    struct check_list list = {0};
    json_t *results = json_array();
    enum verdict verdict = VERDICT_NOT_RUN;
    struct error error;
    /* The first write replaces any older report, and finds a bad path before time is spent. */
    if (!choose_checks(&options, &list, &error) || !write_report(results, options.report, &error) ||
        !run_checks(&options, &list, results, &error) ||
        !publish(&options, results, &verdict, &error)) {
        fprintf(stderr, "sluice-gpu-check: %s\n", error.message);
        verdict = verdict == VERDICT_FAILED ? VERDICT_FAILED : VERDICT_NOT_RUN;
    }
    json_decref(results);
    free(list.checks);
    return (int)verdict;
}
