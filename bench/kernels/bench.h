/* The kernel benchmark: work done through the backend interface, timed beside the machine's limits.
 */
#ifndef SLUICE_BENCH_KERNELS_BENCH_H
#define SLUICE_BENCH_KERNELS_BENCH_H

#include <jansson.h>

#include "kernels/host.h"

/* Each is a rate for all the threads together, per second. */
struct ceilings {
    double read_bytes, int8_ops, f32_ops;
};

struct bench {
    int n_threads;
    const char *isa;
    const char *only; /* a family of cases runs if its name has this in it */
    struct probe *probe;
    json_t *cases;
    struct error error;
};

/* What one run of a case must do at the least. Zero where that ceiling does not apply. */
struct work {
    int n_tokens;
    double read_bytes, int8_ops, f32_ops;
};

/* Which of these reads fastest differs between processors. */
enum fetching {
    FETCH_BY_HARDWARE,
    FETCH_FOR_ONE_USE,
    FETCH_TO_KEEP,
    FETCHING_COUNT,
};

/* The loops that find the ceilings of one instruction set. The arithmetic ones return how many
 * operations they did. */
struct loops {
    void (*read)(const uint8_t *bytes, size_t count, enum fetching fetching);
    double (*int8)(int n_rounds);
    double (*f32)(int n_rounds);
};

struct probe *probe_open(int n_threads, struct error *error);
void probe_close(struct probe *probe);

/* What the machine does now. Takes about 30 ms, and empties the caches. */
struct ceilings probe_measure(struct probe *probe, const char *isa);

/* A prepared backend, with `n_users` sequences that each have room for `context` tokens. */
struct rig {
    struct backend *backend;
    const struct plan *plan;
    int n_users, n_pages_each;
    int32_t *pages;          /* [n_users][n_pages_each] */
    struct span *spans;      /* [n_users] */
    int32_t *tokens;         /* [the backend's max_step_tokens] */
    struct sampled *results; /* [n_users] */
    uint64_t random;
};

/* The same piece of several users' sequences, in steps as large as the backend takes. */
struct load {
    int n_users, first_position, n_tokens;
    bool wants_output;
};

bool rig_open(struct rig *rig, struct bench *bench, const struct plan *plan, int n_users,
              int context);
void rig_close(struct rig *rig);
bool rig_fill_randomly(struct rig *rig, struct error *error);
bool rig_write_randomly(struct rig *rig, int buffer, float deviation, struct error *error);
bool rig_seat(struct rig *rig, struct sampling sampling, struct error *error);
bool rig_run(struct rig *rig, struct load load, struct error *error);

bool bench_wants(const struct bench *bench, const char *name);

/* Times a load, then prints and records the result. */
bool bench_measure(struct bench *bench, const char *name, struct rig *rig, struct load load,
                   struct work work);

bool bench_matmul(struct bench *bench);
bool bench_attention(struct bench *bench);
bool bench_sampling(struct bench *bench);
bool bench_model(struct bench *bench, const char *path);

#endif
