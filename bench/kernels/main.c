/* kernels-bench: times each case, prints a line for it and writes the report. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/kernels/bench.h"
#include "engine/base/clock.h"
#include "engine/base/host.h"

enum {
    MIN_SAMPLES = 3,
    MAX_SAMPLES = 9,
    SAMPLE_NS = 20000000, /* a shorter load is repeated */
    CASE_NS = 400000000,
    MAX_THREADS = 1024,
    MAX_REPEATS = 8, /* of a flag */
};

static const char usage[] =
    "usage: kernels-bench [--threads N] [--isa NAME]... [--only TEXT] [--model PATH]... [--json "
    "FILE]\n"
    "  --isa    avx512, avx2 or portable; the default is the best that the processor has\n"
    "  --only   runs the families of cases with this in their name, such as Q4_K or step\n"
    "  --model  also times whole steps of a GGUF file or a Hugging Face folder\n";

struct options {
    const char *models[MAX_REPEATS], *isas[MAX_REPEATS], *json_path;
    int n_models, n_isas;
};

bool bench_wants(const struct bench *bench, const char *name) {
    return strstr(name, bench->only) != NULL;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* One number from each sample of a case. */
struct series {
    double values[MAX_SAMPLES];
};

static double median(struct series series, int count) {
    qsort(series.values, (size_t)count, sizeof *series.values, compare_doubles);
    return (series.values[(count - 1) / 2] + series.values[count / 2]) / 2;
}

/* Ceilings drift with the machine's other load, so each sample has its own, measured just before.
 */
struct sample {
    struct ceilings ceilings;
    double seconds;
};

static void record(struct bench *bench, const char *name, struct work work,
                   const struct sample *samples, int count) {
    struct series seconds, read_shares, peak_shares, bandwidths;
    json_t *rows = json_array();
    for (int i = 0; i < count; i++) {
        struct ceilings ceilings = samples[i].ceilings;
        double least_seconds = work.int8_ops / ceilings.int8_ops + work.f32_ops / ceilings.f32_ops;
        seconds.values[i] = samples[i].seconds;
        bandwidths.values[i] = ceilings.read_bytes;
        read_shares.values[i] = work.read_bytes / ceilings.read_bytes / samples[i].seconds;
        peak_shares.values[i] = least_seconds / samples[i].seconds;
        json_array_append_new(rows, json_pack("[ffff]", samples[i].seconds * 1e3,
                                              ceilings.read_bytes / 1e9, ceilings.int8_ops / 1e9,
                                              ceilings.f32_ops / 1e9));
    }
    double ms = 1e3 * median(seconds, count), tok_s = work.n_tokens * 1e3 / ms;
    double read_share = median(read_shares, count), peak_share = median(peak_shares, count);
    printf("%-56s %9.3f %8.0f %5.0f%% %5.0f%% %6.1f\n", name, ms, tok_s, 100 * read_share,
           100 * peak_share, median(bandwidths, count) / 1e9);
    fflush(stdout);
    json_array_append_new(bench->cases,
                          json_pack("{ss ss sf sf sf sf s{si sf sf sf} so}", "name", name, "isa",
                                    bench->isa, "ms", ms, "tok_s", tok_s, "read_share", read_share,
                                    "peak_share", peak_share, "work", "tokens", work.n_tokens,
                                    "read_bytes", work.read_bytes, "int8_ops", work.int8_ops,
                                    "f32_ops", work.f32_ops, "samples", rows));
}

bool bench_measure(struct bench *bench, const char *name, struct rig *rig, struct load load,
                   struct work work) {
    struct sample samples[MAX_SAMPLES];
    int count = 0;
    int64_t end_ns = clock_now_ns() + CASE_NS;
    while (count < MIN_SAMPLES || (count < MAX_SAMPLES && clock_now_ns() < end_ns)) {
        struct ceilings ceilings = probe_measure(bench->probe, bench->isa);
        int64_t start_ns = clock_now_ns(), elapsed_ns = 0;
        int n_runs = 0;
        for (; elapsed_ns < SAMPLE_NS; n_runs++, elapsed_ns = clock_now_ns() - start_ns) {
            if (!rig_run(rig, load, &bench->error)) {
                return false;
            }
        }
        samples[count++] = (struct sample){ceilings, (double)elapsed_ns / 1e9 / n_runs};
    }
    record(bench, name, work, samples, count);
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
        json_pack("{so sb ss si s[ssss] sO}", "device", processor_name(), "simulated", false,
                  "compiler", __VERSION__, "threads", bench->n_threads, "sample_columns", "ms",
                  "read_gb_s", "int8_gop_s", "f32_gop_s", "cases", bench->cases);
    bool written = json_dump_file(report, path, JSON_COMPACT | JSON_REAL_PRECISION(5)) == 0;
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
        } else if (flag == 'i' && options->n_isas < MAX_REPEATS) {
            options->isas[options->n_isas++] = optarg;
        } else if (flag == 'm' && options->n_models < MAX_REPEATS) {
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
    printf("%-56s %9s %8s %6s %6s %6s\n", title, "ms", "tok/s", "read", "peak", "GB/s");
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
