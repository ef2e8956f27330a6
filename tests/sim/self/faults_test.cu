/* Each kernel here has a planted fault, which the simulator must bring to light. */
#include <algorithm>

#include "tests/sim/self/planted.cuh"

namespace {

constexpr unsigned FULL = 0xFFFFFFFF;

__device__ int *dynamic_words() {
    return (int *)ptx_shared_memory();
}

__device__ int peek_in_callee() {
    __shared__ int word;
    int seen = word;
    word = 7;
    return seen;
}

__global__ void read_unwritten(int *out) {
    __shared__ int word;
    int *own = out + 4 * blockIdx.x;
    own[0] = word;
    own[1] = dynamic_words()[255];
    own[2] = peek_in_callee();
    own[3] = out[100];
    word = dynamic_words()[255] = 7;
}

START_TEST(unwritten_memory_is_poison_in_every_block) {
    ck_assert(run(read_unwritten, 1, 101, 3) == std::vector<int>(101, -1));
}
END_TEST

__global__ void read_before_wait(int *out) {
    out[4] = 5;
    dynamic_words()[0] = 6;
    ptx_copy_async(dynamic_words(), out + 4, true);
    sim::copy_async_commit();
    ptx_copy_async(dynamic_words() + 4, out + 4, true);
    out[0] = dynamic_words()[0];
    sim::copy_async_wait(0); /* covers committed groups only */
    out[1] = dynamic_words()[0];
    out[2] = dynamic_words()[4];
    ptx_copy_wait();
    out[3] = dynamic_words()[4];
}

START_TEST(an_async_copy_arrives_only_at_its_wait) {
    ck_assert(run(read_before_wait, 1, 8) == (std::vector<int>{-1, 5, -1, 5, 5, -1, -1, -1}));
}
END_TEST

/* Thread 0 writes, and READER reads with too weak a barrier between, or none. */
template <int READER, bool SYNCS_WARP> __global__ void read_after_write(int *out) {
    if (threadIdx.x == 0) {
        dynamic_words()[0] = 5;
    }
    if (SYNCS_WARP) {
        __syncwarp();
    }
    if (threadIdx.x == READER) {
        out[0] = dynamic_words()[0];
    }
}

#ifndef SIM_RACE
START_TEST(forward_order_alone_misses_a_missing_barrier) {
    for (auto kernel : {read_after_write<1, false>, read_after_write<32, true>}) {
        sim_settings()->order = SIM_FORWARD;
        ck_assert_int_eq(run(kernel, 64)[0], 5);
        sim_settings()->order = SIM_REVERSED;
        ck_assert_int_eq(run(kernel, 64)[0], -1);
        sim_settings()->order = SIM_RANDOM;
        int lowest = 5;
        for (int i = 0; i < 20; i++) {
            lowest = min(lowest, run(kernel, 64)[0]);
        }
        ck_assert_int_eq(lowest, -1);
    }
}
END_TEST
#endif

__global__ void diverge_at_barrier(int *) {
    if (threadIdx.x % 2) { // NOLINT(bugprone-branch-clone): the fault
        __syncthreads();
    } else {
        __syncthreads();
    }
}

__global__ void deadlock(int *) {
    threadIdx.x % 2 ? __syncthreads() : __syncwarp();
}

__global__ void mix_warp_instructions(int *out) {
    out[threadIdx.x] = threadIdx.x % 2 ? __shfl_sync(FULL, 1, 0) : __any_sync(FULL, 1);
}

__global__ void leave_own_mask(int *) {
    __syncwarp(0xFFFF);
}

__global__ void shuffle_oddly(int *out) {
    out[threadIdx.x] = __shfl_sync(FULL, 1, 0, 24);
}

template <int N_LANES> __global__ void multiply(int *) {
    float sums[4] = {};
    if (threadIdx.x % 32 < N_LANES) {
        ptx_mma_k16(sums, 0, 0, 0, 0, 0, 0);
    }
}

template <int WORD> __global__ void load_matrices(int *) {
    uint32_t matrices[4];
    ptx_load_matrices(matrices, dynamic_words() + WORD);
}

template <int TARGET, int SOURCE> __global__ void copy_async(int *out) {
    ptx_copy_async(dynamic_words() + TARGET + 4 * threadIdx.x, out + SOURCE, true);
}

__global__ void load_misaligned(int *out) {
    out[0] = (int)ptx_load_streaming(out + 2).x;
}

template <int INDEX> __global__ void write_global(int *out) {
    out[INDEX] = 1;
}

__global__ void write_past_dynamic(int *) {
    if (threadIdx.x == 0) {
        dynamic_words()[256] = 1;
    }
}

__global__ void trap(int *) {
    ptx_trap();
}

#ifdef __SANITIZE_ADDRESS__
__global__ void read_past_dynamic(int *out) {
    out[0] = dynamic_words()[256];
}

__global__ void read_past_static(int *out) {
    __shared__ int words[32];
    words[threadIdx.x] = 1;
    out[0] = words[0];
}

__global__ void load_misaligned_vector(int *out) {
    out[0] = (int)((const uint4 *)(out + 2))->x;
}
#endif

#ifdef SIM_RACE
/* The last reader is of the writer's own warp, which must not hide the earlier one. */
__global__ void write_after_read(int *out) {
    __shared__ int word;
    out[threadIdx.x] = word;
    __syncwarp();
    if (threadIdx.x == 63) {
        word = 1;
    }
}

__global__ void write_after_write(int *) {
    ((char *)dynamic_words())[threadIdx.x % 32] = 1;
}

__global__ void read_after_atomic(int *out) {
    atomicAdd(dynamic_words(), 1);
    out[threadIdx.x] = dynamic_words()[0];
}

__global__ void load_matrices_unsynced(int *out) {
    uint32_t matrices[4];
    ptx_copy_async(dynamic_words() + 4 * threadIdx.x, out, true);
    __syncthreads();
    ptx_copy_wait();
    ptx_load_matrices(matrices, dynamic_words() + 4 * (threadIdx.x % 32));
}

int *const host_word = new int;

__global__ void read_host_memory(int *out) {
    out[threadIdx.x] = *host_word;
}
#endif

const struct {
    void (*kernel)(int *);
    const char *message;
    int capability = 90;
} FAULTS[] = {
    {diverge_at_barrier, "divergent barrier"},
    {deadlock, "deadlock"},
    {mix_warp_instructions, "different warp instructions"},
    {leave_own_mask, "not in its own mask"},
    {shuffle_oddly, "no power of two"},
    {multiply<31>, "needs all 32 lanes"},
    {multiply<32>, "needs sm_80", 75},
    {load_matrices<2>, "not 16 aligned bytes of shared memory"},
    {load_matrices<256>, "not 16 aligned bytes of shared memory"},
    {copy_async<0, 0>, "cp.async needs sm_80", 75},
    {copy_async<0, 1>, "misaligned"},
    {copy_async<4, 0>, "outside shared memory"},
    {copy_async<0, 1000>, "outside every allocation"},
    {load_misaligned, "misaligned"},
    {write_global<1024>, "outside every allocation"},
    {write_global<-100000>, "outside every allocation"},
    {trap, "thread (0, 0, 0) of (anonymous namespace)::trap"},
#ifdef __SANITIZE_ADDRESS__
    {write_past_dynamic, "use-after-poison"},
    {read_past_dynamic, "use-after-poison"},
    {write_global<1000>, "use-after-poison"},
    {read_past_static, "out of bounds"},
    {load_misaligned_vector, "misaligned address"},
#else
    {write_past_dynamic, "past the 1024 bytes of dynamic shared memory"},
#endif
#ifdef SIM_RACE
    {read_after_write<1, false>, "thread 0 writes it and thread 1 reads it"},
    {read_after_write<32, true>, "thread 0 writes it and thread 32 reads it"},
    {write_after_read, "reads it and thread 63 writes it"},
    {write_after_write, "thread 0 writes it and thread 32 writes it"},
    {read_after_atomic, "thread 0 reads it and thread 1 atomically updates it"},
    {load_matrices_unsynced, "thread 0 writes it and thread 32 reads it"},
    {write_global<1000>, "outside every allocation"},
    {read_host_memory, "outside every allocation"},
#endif
};

START_TEST(a_planted_fault_is_caught) {
    sim_settings()->order = SIM_FORWARD;
    sim_settings()->capability = FAULTS[_i].capability;
    expect_fault(FAULTS[_i].message, [&] { run(FAULTS[_i].kernel, 64, 1000); });
}
END_TEST

} // namespace

Suite *test_suite(void) {
    Suite *suite = suite_create("planted kernel faults");
    TCase *tests = suite_case(suite, "faults");
    tcase_add_test(tests, unwritten_memory_is_poison_in_every_block);
    tcase_add_test(tests, an_async_copy_arrives_only_at_its_wait);
#ifndef SIM_RACE
    tcase_add_test(tests, forward_order_alone_misses_a_missing_barrier);
#endif
    tcase_add_loop_test(tests, a_planted_fault_is_caught, 0, std::size(FAULTS));
    return suite;
}
