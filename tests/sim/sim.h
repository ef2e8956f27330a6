/* The controls of the CUDA simulator, for tests. docs/simulator.md says what it checks.
 *
 * A process has one simulated device. A misuse for which CUDA has an error code gets that code and
 * a line on stderr. One that a real card would let pass, or punish at random, aborts the process.
 */
#ifndef SLUICE_TESTS_SIM_SIM_H
#define SLUICE_TESTS_SIM_SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In which blocks, warps and lanes take their turns. */
enum sim_order {
    SIM_RANDOM,
    SIM_FORWARD,
    SIM_REVERSED,
};

enum sim_missing {
    SIM_NOTHING_MISSING,
    SIM_NO_DRIVER,
    SIM_NO_DEVICE,
    SIM_NO_CUBLAS,
};

struct sim_settings {
    int capability; /* 75 for sm_75 */
    int n_multiprocessors;
    size_t memory_bytes;
    enum sim_order order;
    uint64_t seed;
    bool eager; /* work runs as it is queued, and not only once it is waited for */
    enum sim_missing missing;

    /* Countdowns, off at zero: the event that takes one to zero fails. */
    int64_t allocations_until_failure; /* of device or pinned memory, graphs and cuBLAS handles */
    int64_t kernels_until_loss;        /* every later call fails too */
    int64_t kernels_until_skip;        /* it does nothing, and no call fails */
};

struct sim_counters {
    int64_t launches; /* kernels and GEMMs queued one by one, outside any graph */
    int64_t graph_launches;
    int64_t kernels_run, gemms_run, copies_run; /* in graphs too */
    int64_t waits;                              /* calls that block the host */
    int64_t allocations;                        /* as in allocations_until_failure */
    int64_t refusals;                           /* calls that were a misuse */
    int64_t live_objects; /* allocations, streams, events, graphs and handles not yet released */
    size_t device_bytes;  /* in use now */
};

/* Both may be changed between CUDA calls. The settings start from the CUDA_SIM_* variables. */
struct sim_settings *sim_settings(void);
struct sim_counters *sim_counters(void);

#ifdef __cplusplus
}
#endif

#endif
