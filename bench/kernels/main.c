/* kernels-bench: times each case, prints a line for it and writes the report. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/kernels/bench.h"
#include "engine/base/clock.h"
#include "engine/base/host.h"

enum {
    MIN_SAMPLES = 3,
    MAX_SAMPLES = 15,
    CASE_NS = 300000000,
    MAX_THREADS = 1024,
    MAX_MODELS = 8,
};

static const char usage[] =
    "usage: kernels-bench [--threads N] [--isa NAME]... [--only TEXT] [--model PATH]... [--json "
    "FILE]\n"
    "  --isa    avx512, avx2 or portable; the default is the best that the processor has\n"
    "  --only   runs the families of cases with this in their name, such as Q4_K or attention\n"
    "  --model  also times whole steps of a GGUF file or a Hugging Face folder\n";

struct options {
    const char *models[MAX_MODELS], *isas[MAX_MODELS], *json_path;
    int n_models, n_isas;
};

bool bench_wants(const struct bench *bench, const char *name) {
    return strstr(name, bench->only) != NULL;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void record(struct bench *bench, const char *name, struct work work,
                   struct ceilings ceilings, double *seconds, int n_samples) {
    json_t *samples = json_array();
    for (int i = 0; i < n_samples; i++) {
        json_array_append_new(samples, json_real(seconds[i] * 1e3));
    }
    qsort(seconds, (size_t)n_samples, sizeof *seconds, compare_doubles);
    double median = (seconds[(n_samples - 1) / 2] + seconds[n_samples / 2]) / 2;
    double read_share = work.read_bytes / ceilings.read_bytes / median;
    double peak_share =
        (work.int8_ops / ceilings.int8_ops + work.f32_ops / ceilings.f32_ops) / median;
    printf("%-46s %9.3f %9.0f %5.0f%% %5.0f%% %6.1f %6.0f %5.0f\n", name, median * 1e3,
           work.n_tokens / median, 100 * read_share, 100 * peak_share, ceilings.read_bytes / 1e9,
           ceilings.int8_ops / 1e9, ceilings.f32_ops / 1e9);
    fflush(stdout);
    json_array_append_new(bench->cases,
                          json_pack("{ss ss sf sf sf sf s{si sf sf sf} s{sf sf sf} so}", "name",
                                    name, "isa", bench->isa, "median_ms", median * 1e3, "tok_s",
                                    work.n_tokens / median, "read_share", read_share, "peak_share",
                                    peak_share, "work", "tokens", work.n_tokens, "read_bytes",
                                    work.read_bytes, "int8_ops", work.int8_ops, "f32_ops",
                                    work.f32_ops, "ceilings", "read_bytes_s", ceilings.read_bytes,
                                    "int8_ops_s", ceilings.int8_ops, "f32_ops_s", ceilings.f32_ops,
                                    "samples_ms", samples));
}

/* Ceilings drift with the machine's other load, so each case has its own: the higher of one
 * measured just before and one just after. */
bool bench_measure(struct bench *bench, const char *name, struct rig *rig, struct load load,
                   struct work work) {
    struct ceilings ceilings = {0};
    probe_raise(bench->probe, bench->isa, &ceilings);
    double seconds[MAX_SAMPLES];
    int n_samples = 0;
    int64_t end_ns = clock_now_ns() + CASE_NS;
    while (n_samples < MIN_SAMPLES || (n_samples < MAX_SAMPLES && clock_now_ns() < end_ns)) {
        int64_t start_ns = clock_now_ns();
        if (!rig_run(rig, load, &bench->error)) {
            return false;
        }
        seconds[n_samples++] = (double)(clock_now_ns() - start_ns) / 1e9;
    }
    probe_raise(bench->probe, bench->isa, &ceilings);
    record(bench, name, work, ceilings, seconds, n_samples);
    return true;
}

static json_t *processor_name(void) {
    char line[256], name[sizeof line] = "unknown processor";
    FILE *file = fopen("/proc/cpuinfo", "r");
    while (file && fgets(line, sizeof line, file) &&
           sscanf(line, "model name : %255[^\n]", name) != 1) {
    }
    if (file) {
        fclose(file);
    }
    return json_string(name);
}

static bool write_report(struct bench *bench, const char *path) {
    json_t *report =
        json_pack("{so sb ss si sO}", "device", processor_name(), "simulated", false, "compiler",
                  __VERSION__, "threads", bench->n_threads, "cases", bench->cases);
    bool written = json_dump_file(report, path, JSON_INDENT(1) | JSON_REAL_PRECISION(5)) == 0;
    json_decref(report);
    return written || error_set(&bench->error, "cannot write %s", path);
}

static bool parse(int argc, char **argv, struct bench *bench, struct options *options) {
    static const struct option flags[] = {
        {"threads", required_argument, NULL, 't'}, {"isa", required_argument, NULL, 'i'},
        {"only", required_argument, NULL, 'o'},    {"model", required_argument, NULL, 'm'},
        {"json", required_argument, NULL, 'j'},    {0},
    };
    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        if (flag == 't') {
            char *end;
            long n_threads = strtol(optarg, &end, 10);
            if (*end || n_threads < 1 || n_threads > MAX_THREADS) {
                return false;
            }
            bench->n_threads = (int)n_threads;
        } else if (flag == 'i' && options->n_isas < MAX_MODELS) {
            options->isas[options->n_isas++] = optarg;
        } else if (flag == 'm' && options->n_models < MAX_MODELS) {
            options->models[options->n_models++] = optarg;
        } else if (flag == 'o') {
            bench->only = optarg;
        } else if (flag == 'j') {
            options->json_path = optarg;
        } else {
            return false;
        }
    }
    if (options->n_isas == 0) {
        options->isas[options->n_isas++] = cpu_backend_isas()[0];
    }
    return optind == argc;
}

static bool run_cases(struct bench *bench, const struct options *options) {
    char title[64];
    snprintf(title, sizeof title, "%s, threads: %d", bench->isa, bench->n_threads);
    printf("%-46s %9s %9s %6s %6s %6s %6s %5s\n", title, "ms", "tok/s", "read", "peak", "GB/s",
           "int8", "f32");
    bool ran = bench_matmul(bench) && bench_attention(bench) && bench_sampling(bench);
    for (int i = 0; ran && i < options->n_models; i++) {
        ran = bench_model(bench, options->models[i]);
    }
    return ran;
}

int main(int argc, char **argv) {
    struct bench bench = {.n_threads = host_cpus(""), .only = ""};
    struct options options = {0};
    if (!parse(argc, argv, &bench, &options)) {
        fputs(usage, stderr);
        return 2;
    }
    bench.cases = json_array();
    bench.probe = probe_open(bench.n_threads, &bench.error);
    bool ran = bench.probe != NULL;
    for (int i = 0; ran && i < options.n_isas; i++) {
        bench.isa = options.isas[i];
        ran = run_cases(&bench, &options);
    }
    if (ran && json_array_size(bench.cases) == 0) {
        ran = error_set(&bench.error, "no family of cases has '%s' in its name", bench.only);
    }
    ran = ran && (!options.json_path || write_report(&bench, options.json_path));
    if (!ran) {
        fprintf(stderr, "kernels-bench: %s\n", bench.error.message);
    }
    if (bench.probe) {
        probe_close(bench.probe);
    }
    json_decref(bench.cases);
    return ran ? 0 : 1;
}
