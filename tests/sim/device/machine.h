/* What simulated device code asks of the machine that runs it.
 *
 * Each CUDA thread is a fiber that runs until it has to wait, and blocks run one at a time. */
#ifndef SLUICE_TESTS_SIM_DEVICE_MACHINE_H
#define SLUICE_TESTS_SIM_DEVICE_MACHINE_H

#include <cuda_runtime_api.h>
#include <stddef.h>
#include <stdint.h>

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace sim {

constexpr int WARP_LANES = 32;
constexpr int MAX_BLOCK_THREADS = 1024;
constexpr uint32_t ALL_LANES = UINT32_MAX;
constexpr int POISON = 0xFF; /* NaN in every float format, and -1 as an index */

/* Prints the message, with the kernel, block and thread if one is running, and aborts. */
[[noreturn]] void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Faults on a device older than `capability`. */
void require_capability(int capability, const char *instruction);

inline void require_alignment(const void *address, size_t n_bytes) {
    if ((uintptr_t)address % n_bytes) {
        fault("an access of %zu bytes at a misaligned address", n_bytes);
    }
}

/* A kernel bound to its arguments: `call` runs one thread of it on the bytes of `closure`. */
struct Kernel {
    const void *function;
    void (*call)(const void *closure);
    const void *closure;
    size_t closure_bytes;
};

cudaError_t launch(const cudaLaunchConfig_t &config, const Kernel &kernel);

struct Vote {
    int n_true, n_threads;
};

/* Waits for every thread of the block that has not exited. They must come from the same line. */
Vote block_barrier(int line, bool predicate);

/* Waits for the lanes of `mask`; then `resolve` runs once, on the operands of all that came. */
using Resolve = void (*)(void *const operands[WARP_LANES], uint32_t lanes);
void warp_collective(uint32_t mask, Resolve resolve, void *operands);

enum class Shuffle {
    INDEX,
    UP,
    DOWN,
    XOR
};
uint64_t warp_shuffle(uint32_t mask, uint64_t value, Shuffle kind, int argument, int width);

/* Gives each lane the values of all, and returns which lanes took part. */
uint32_t warp_gather(uint32_t mask, uint64_t value, uint64_t values[WARP_LANES]);
uint32_t warp_ballot(uint32_t mask, bool predicate);
void warp_barrier(uint32_t mask);

void *dynamic_shared_memory();

/* Tells the race build of an access that the compiler's instrumentation does not see. */
enum class Access {
    READ,
    WRITE,
    ATOMIC
};
void record_access(const void *address, size_t n_bytes, Access access);

/* a * b + c on both halves of a word, rounded once. */
uint32_t f16x2_fma(uint32_t a, uint32_t b, uint32_t c);

enum class Element {
    F16,
    BF16,
    S8,
    U8
};

/* mma.sync.aligned.mMn8kK.row.col, accumulating in place in f32, or in s32 for integers. */
struct MmaShape {
    int m, k;
    Element a, b;
};

void mma(const MmaShape &shape, void *accumulators, const uint32_t *a, const uint32_t *b);
void ldmatrix(int n_matrices, bool transposed, uint32_t *registers, const void *row);

/* cp.async: `n_bytes` arrive at the matching wait, those past `source_bytes` as zeros. */
void copy_async(void *shared, const void *global, int n_bytes, int source_bytes);
void copy_async_commit();
void copy_async_wait(int n_groups_left);

} // namespace sim

#endif
