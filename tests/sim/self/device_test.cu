/* Correct kernels get the answers that CUDA's manuals promise. */
#include <numeric>

#include "tests/sim/self/planted.cuh"
#include "tests/support/random.h"

namespace {

constexpr unsigned FULL = 0xFFFFFFFF;

__global__ void count_threads(int *counts) {
    unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    atomicAdd(&counts[block * 42 + thread], 2);
}

START_TEST(every_thread_runs_once) {
    sim_settings()->order = (sim_order)_i;
    int *counts = device_array<int>(24 * 42);
    cudaLaunchConfig_t config = {dim3(2, 3, 4), dim3(7, 3, 2), 0, nullptr, nullptr, 0};
    OK(cudaLaunchKernelEx(&config, count_threads, counts));
    ck_assert(download(counts, 24 * 42) == std::vector<int>(24 * 42, -1 + 2));
}
END_TEST

__global__ void take_ticket(int *tickets) {
    tickets[blockIdx.x * 64 + threadIdx.x] = atomicAdd(&tickets[256], 1) + 1;
}

std::vector<int> tickets(sim_order order, uint64_t seed) {
    sim_settings()->order = order;
    sim_settings()->seed = seed;
    sim_counters()->kernels_run = 0;
    std::vector<int> taken = run(take_ticket, 64, 257, 4);
    taken.pop_back();
    return taken;
}

START_TEST(orders_differ_and_repeat) {
    std::vector<int> rising(256);
    std::iota(rising.begin(), rising.end(), 0);
    ck_assert(tickets(SIM_FORWARD, 1) == rising);
    ck_assert(tickets(SIM_REVERSED, 1) == std::vector<int>(rising.rbegin(), rising.rend()));
    ck_assert(tickets(SIM_RANDOM, 1) == tickets(SIM_RANDOM, 1));
    ck_assert(tickets(SIM_RANDOM, 1) != tickets(SIM_RANDOM, 2));
}
END_TEST

__global__ void exchange(int *out) {
    int lane = (int)threadIdx.x % 32;
    int *own = out + 10 * threadIdx.x;
    own[0] = __shfl_sync(FULL, lane, 11, 8);
    own[1] = __shfl_up_sync(FULL, lane, 3, 16);
    own[2] = (int)__shfl_down_sync(FULL, (double)lane, 5);
    own[3] = __shfl_xor_sync(FULL, lane, 9);
    own[4] = (int)__ballot_sync(FULL, lane % 4 == 1);
    own[5] = __shfl_sync(lane < 16 ? 0xFFFF : 0xFFFF0000, lane, 2, 16);
    own[6] = __reduce_add_sync(FULL, lane - 20);
    own[7] = __all_sync(FULL, lane != 5) + 2 * __any_sync(FULL, lane == 5);
    own[8] = __syncthreads_count(lane < 3);
    if (lane < 8) {
        own[9] = __shfl_down_sync(FULL, lane, 1);
    }
}

START_TEST(lanes_exchange_values) {
    sim_settings()->order = (sim_order)_i;
    std::vector<int> out = run(exchange, 64);
    for (int thread = 0; thread < 64; thread++) {
        int lane = thread % 32;
        std::vector<int> expected = {lane / 8 * 8 + 3,
                                     lane % 16 < 3 ? lane : lane - 3,
                                     lane > 26 ? lane : lane + 5,
                                     lane ^ 9,
                                     0x22222222,
                                     lane / 16 * 16 + 2,
                                     496 - 640,
                                     2,
                                     6,
                                     lane < 7 ? lane + 1 : -1}; /* lane 8 has exited */
        ck_assert(std::equal(expected.begin(), expected.end(), &out[10 * thread]));
    }
}
END_TEST

template <int N> __global__ void sum_block(int *out) {
    __shared__ int sums[N];
    if (threadIdx.x >= N) {
        return;
    }
    sums[threadIdx.x] = (int)(threadIdx.x + blockIdx.x);
    for (unsigned half = N / 2; half > 0; half /= 2) {
        half >= 32 ? __syncthreads() : __syncwarp();
        if (threadIdx.x < half) {
            sums[threadIdx.x] += sums[threadIdx.x + half];
        }
    }
    if (threadIdx.x == 0) {
        out[blockIdx.x] = sums[0];
    }
}

START_TEST(barriers_order_shared_memory) {
    sim_settings()->order = (sim_order)_i;
    ck_assert(run(sum_block<1024>, 1024, 2, 2) == (std::vector<int>{523776, 523776 + 1024}));
    ck_assert(run(sum_block<64>, 100, 1) == std::vector<int>{2016});
}
END_TEST

START_TEST(intrinsics_follow_the_manual) {
    ck_assert_int_eq(__dp4a(0x7F80FF02, 0x01020304, 10), 10 + 127 - 256 - 3 + 8);
    ck_assert_uint_eq(__dp4a(0x7F80FF02U, 0x01020304U, 10U), 10 + 127 + 256 + 765 + 8);
    ck_assert_uint_eq(__byte_perm(0x33221100, 0x77665544, 0x70E2), 0x77006622);
    ck_assert_uint_eq(__umulhi(0x80000001, 6), 3);
    ck_assert_int_eq(__float2int_rn(2.5F) + __float2int_rn(NAN), 2);
    ck_assert_int_eq(__float2int_rn(1e20F), INT_MAX);
    ck_assert(max(NAN, 1.0F) == 1 && min(1.0F, NAN) == 1);
}
END_TEST

/* The toolkit's own conversion from double is the oracle. */
START_TEST(f16_arithmetic_rounds_once) {
    uint64_t state = 1;
    for (int i = 0; i < 300000; i++) {
        uint16_t bits[3];
        __half values[3];
        for (int j = 0; j < 3; j++) {
            bits[j] = (uint16_t)(random_next(&state) & (i % 2 ? 0xFFFF : 0xFFE0)); /* more ties */
            values[j] = __ushort_as_half(bits[j]);
        }
        const __half expected[] = {__hfma(values[0], values[1], values[2]),
                                   __hmul(values[0], values[1]), __hsub(values[0], values[1])};
        const uint32_t got[] = {ptx_f16x2_fma(bits[0], bits[1], bits[2]),
                                ptx_f16x2_mul(bits[0], bits[1]), ptx_f16x2_sub(bits[0], bits[1])};
        for (int j = 0; j < 3; j++) {
            if (!__hisnan(expected[j]) && (uint16_t)got[j] != __half_as_ushort(expected[j])) {
                ck_abort_msg("operation %d on %04x %04x %04x", j, bits[0], bits[1], bits[2]);
            }
        }
    }
}
END_TEST

int a_value(int row, int k) {
    return (row * 37 + k * k * 11) % 61 - 30;
}

int b_value(int k, int column) {
    return (k * 13 + column * column * 7 + k * column) % 53 - 26;
}

/* cp.async into shared memory, ldmatrix out of it and mma: the way a real kernel joins them. */
template <int K> __global__ void multiply_f16(float *c) {
    auto *tiles = (uint16_t *)ptx_shared_memory(); /* a[16][16], then b[16][8] */
    const auto *source = (const uint16_t *)(c + 128);
    int lane = (int)threadIdx.x;
    ptx_copy_async(tiles + 8 * lane, source + 8 * lane, true);
    ptx_copy_async(tiles + 256 + 8 * lane, source + 256 + 8 * (lane % 16), lane < 16);
    ptx_copy_wait();
    __syncwarp();
    uint32_t a[4], b[4];
    ptx_load_matrices(a, tiles + 16 * (lane % 16) + 8 * (lane / 16));
    ptx_load_matrices_transposed(b, tiles + 256 + 8 * lane);
    float sums[4] = {1, 1, 1, 1};
    if (K == 16) {
        ptx_mma_k16(sums, a[0], a[1], a[2], a[3], b[0], b[1]);
    } else {
        ptx_mma_k8(sums, a[0], a[1], b[0]);
    }
    ptx_mma_k8(sums, a[0], a[1], b[2]); /* the zeros of the unwanted copies */
    for (int i = 0; i < 4; i++) {
        c[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = sums[i];
    }
}

__global__ void multiply_s8(int *c) {
    int group = (int)threadIdx.x / 4, first = (int)threadIdx.x % 4 * 4;
    uint32_t a[4] = {}, b[2] = {};
    for (int i = 0; i < 16; i++) {
        int row = i < 4 || (i >= 8 && i < 12) ? group : group + 8, k = first + i % 4 + i / 8 * 16;
        a[i / 4] |= (uint32_t)(uint8_t)a_value(row, k) << 8 * (i % 4);
        b[i / 8] |= (uint32_t)(uint8_t)b_value(k, group) << 8 * (i % 4);
    }
    int sums[4] = {1, 1, 1, 1};
    sim::mma({16, 32, sim::Element::S8, sim::Element::S8}, sums, a, b);
    for (int i = 0; i < 4; i++) {
        c[(group + i / 2 * 8) * 8 + first / 2 + i % 2] = sums[i];
    }
}

template <typename T> void expect_product(const std::vector<T> &c, int depth) {
    for (int i = 0; i < 128; i++) {
        int sum = 1;
        for (int k = 0; k < depth; k++) {
            sum += a_value(i / 8, k) * b_value(k, i % 8);
        }
        ck_assert_double_eq(c[i], sum);
    }
}

START_TEST(tensor_cores_multiply) {
    sim_settings()->order = (sim_order)_i;
    std::vector<uint16_t> memory(256 + 256 + 128);
    for (int i = 0; i < 256; i++) {
        memory[256 + i] = f16_from_float((float)a_value(i / 16, i % 16));
        memory[512 + i / 2] = f16_from_float((float)b_value(i / 16, i / 2 % 8));
    }
    auto *c = (float *)upload(memory);
    OK(launch<char[1024]>(multiply_f16<16>, 1, 32, nullptr, c));
    expect_product(download(c, 128), 16);
    OK(launch<char[1024]>(multiply_f16<8>, 1, 32, nullptr, c));
    expect_product(download(c, 128), 8);
    expect_product(run(multiply_s8, 32), 32);
}
END_TEST

} // namespace

Suite *test_suite(void) {
    Suite *suite = suite_create("simulated device");
    TCase *tests = suite_case(suite, "device");
    tcase_add_loop_test(tests, every_thread_runs_once, 0, 3);
    tcase_add_test(tests, orders_differ_and_repeat);
    tcase_add_loop_test(tests, lanes_exchange_values, 0, 3);
    tcase_add_loop_test(tests, barriers_order_shared_memory, 0, 3);
    tcase_add_test(tests, intrinsics_follow_the_manual);
    tcase_add_test(tests, f16_arithmetic_rounds_once);
    tcase_add_loop_test(tests, tensor_cores_multiply, 0, 3);
    return suite;
}
