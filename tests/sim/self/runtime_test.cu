/* The stand-in for cudart and cuBLAS is as strict, and as late, as it claims. */
#include <cublas_v2.h>
#include <dlfcn.h>

#include "tests/sim/self/planted.cuh"

namespace {

struct Store {
    int *target, value;
};

__global__ void store(Store arguments) {
    *arguments.target = arguments.value;
}

cudaStream_t stream;
int *device, *pinned; /* [1] */

void set_up() {
    dup2(fileno(tmpfile()), STDERR_FILENO); /* the refusals are meant */
    sim_settings()->eager = false;
    sim_settings()->capability = 90;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    OK(cudaMallocHost(&pinned, sizeof *pinned));
    device = device_array<int>(1);
}

cudaError_t queue_store(int *target, int value, cudaStream_t on = stream) {
    return launch(store, 1, 1, on, Store{target, value});
}

int fetch() {
    int value = 0;
    OK(cudaMemcpyAsync(&value, device, sizeof value, cudaMemcpyDeviceToHost, stream));
    return value;
}

cudaGraphExec_t end_capture() {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    return executable;
}

START_TEST(the_host_cannot_touch_device_memory) {
    fetch();
    expect_fault("the host touched device memory", [] { printf("%d", *device); });
    expect_fault("outside every allocation", [] {
        cudaFree(device);
        queue_store(device, 1);
        cudaDeviceSynchronize();
    });
}
END_TEST

START_TEST(lazy_work_runs_no_further_than_it_is_waited_for) {
    cudaEvent_t event = nullptr;
    OK(cudaEventCreate(&event));
    OK(queue_store(pinned, 1));
    OK(cudaEventRecord(event, stream));
    OK(queue_store(pinned, 2));
    ck_assert_int_eq(*pinned, -1);
    OK(cudaEventSynchronize(event));
    ck_assert_int_eq(*pinned, 1);
    OK(cudaStreamSynchronize(stream));
    ck_assert_int_eq(*pinned, 2);
    ck_assert_int_eq(sim_counters()->waits, 2);
    ck_assert_int_eq(sim_counters()->launches, 2);
}
END_TEST

START_TEST(eager_work_runs_at_once) {
    sim_settings()->eager = true;
    OK(queue_store(pinned, 1));
    ck_assert_int_eq(*pinned, 1);
}
END_TEST

START_TEST(a_pinned_source_is_read_late_and_a_pageable_one_early) {
    int pageable = *pinned = 1;
    OK(cudaMemcpyAsync(device, pinned, sizeof(int), cudaMemcpyHostToDevice, stream));
    *pinned = 2;
    ck_assert_int_eq(fetch(), 2);
    OK(cudaMemcpyAsync(device, &pageable, sizeof(int), cudaMemcpyHostToDevice, stream));
    pageable = 3;
    ck_assert_int_eq(fetch(), 1);
}
END_TEST

START_TEST(streams_are_ordered_only_as_promised) {
    OK(cudaMemset(device, 0, sizeof(int)));
    ck_assert_int_eq(fetch(), -1);

    cudaStream_t blocking = nullptr;
    cudaEvent_t event = nullptr;
    OK(cudaStreamCreate(&blocking));
    OK(cudaEventCreate(&event));
    OK(cudaEventRecord(event, blocking));
    OK(cudaStreamWaitEvent(stream, event, 0));
    ck_assert_int_eq(fetch(), 0);
}
END_TEST

START_TEST(bad_copies_and_frees_are_refused) {
    int host[2] = {};
    EXPECT(cudaMemcpy(device, host, sizeof host, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
    EXPECT(cudaMemcpy(device, host, sizeof(int), cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
    EXPECT(cudaMemcpy(pinned, host, sizeof host, cudaMemcpyHostToHost), cudaErrorInvalidValue);
    EXPECT(cudaMemset(device, 0, sizeof host), cudaErrorInvalidValue);
    EXPECT(cudaFree(pinned), cudaErrorInvalidValue);
    EXPECT(cudaGetLastError(), cudaErrorInvalidValue);
    OK(cudaGetLastError());
    ck_assert_int_eq(sim_counters()->refusals, 5);
    expect_fault("overlap", [] { cudaMemcpy(device, device, 4, cudaMemcpyDeviceToDevice); });
    OK(cudaStreamDestroy(stream));
    expect_fault("a stream that was destroyed", [] { queue_store(device, 1); });
}
END_TEST

START_TEST(launch_limits_hold) {
    Store arguments = {device, 1};
    EXPECT(launch(store, 0, 1, stream, arguments), cudaErrorInvalidConfiguration);
    EXPECT(launch(store, dim3(1, 65536), 1, stream, arguments), cudaErrorInvalidConfiguration);
    EXPECT(launch(store, 1, 1025, stream, arguments), cudaErrorInvalidConfiguration);

    cudaLaunchConfig_t config = {1, 1, (48 << 10) + 1, stream, nullptr, 0};
    constexpr auto OPT_IN = cudaFuncAttributeMaxDynamicSharedMemorySize;
    EXPECT(cudaLaunchKernelEx(&config, store, arguments), cudaErrorInvalidValue);
    OK(cudaFuncSetAttribute(store, OPT_IN, 227 << 10));
    OK(cudaLaunchKernelEx(&config, store, arguments));
    sim_settings()->capability = 75;
    EXPECT(cudaFuncSetAttribute(store, OPT_IN, 65 << 10), cudaErrorInvalidValue);
    sim_settings()->capability = 61;
    EXPECT(queue_store(device, 1), cudaErrorNoKernelImageForDevice);
}
END_TEST

START_TEST(a_graph_runs_when_launched_with_frozen_arguments) {
    Store arguments = {device, 1};
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    OK(launch(store, 1, 1, stream, arguments));
    cudaGraphExec_t graph = end_capture();
    arguments.value = 2;
    ck_assert_int_eq(fetch(), -1);
    OK(cudaGraphLaunch(graph, stream));
    OK(cudaGraphExecDestroy(graph));
    ck_assert_int_eq(fetch(), 1);
    ck_assert_int_eq(sim_counters()->launches, 0);
    ck_assert_int_eq(sim_counters()->graph_launches, 1);
    expect_fault("destroyed", [&] { cudaGraphLaunch(graph, stream); });
}
END_TEST

cudaError_t (*const SPOILERS[])() = {
    [] { return cudaMalloc(&device, 4); },
    [] { return cudaFree(device); },
    [] { return cudaStreamSynchronize(stream); },
    [] { return cudaDeviceSynchronize(); },
};

START_TEST(allocating_or_waiting_spoils_a_capture) {
    cudaGraph_t graph = nullptr;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    EXPECT(SPOILERS[_i](), cudaErrorStreamCaptureUnsupported);
    EXPECT(queue_store(device, 1), cudaErrorStreamCaptureInvalidated);
    EXPECT(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}
END_TEST

START_TEST(memory_runs_out) {
    size_t free_bytes = 0, total_bytes = 0;
    void *memory = nullptr;
    OK(cudaMemGetInfo(&free_bytes, &total_bytes));
    EXPECT(cudaMalloc(&memory, free_bytes + 1), cudaErrorMemoryAllocation);
    sim_settings()->allocations_until_failure = 2;
    OK(cudaMalloc(&memory, free_bytes));
    OK(cudaFree(memory));
    EXPECT(cudaMalloc(&memory, 1), cudaErrorMemoryAllocation);
    OK(cudaMalloc(&memory, 1));
}
END_TEST

START_TEST(a_lost_device_stays_lost) {
    sim_settings()->kernels_until_loss = 2;
    OK(queue_store(pinned, 1));
    OK(queue_store(pinned, 2));
    EXPECT(cudaStreamSynchronize(stream), cudaErrorLaunchFailure);
    ck_assert_int_eq(*pinned, 1);
    EXPECT(cudaGetLastError(), cudaErrorLaunchFailure);
    EXPECT(cudaFree(device), cudaErrorLaunchFailure);
}
END_TEST

START_TEST(the_device_says_that_it_is_simulated_or_missing) {
    cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, 0));
    ck_assert_str_eq(properties.name, "simulated sm_90");
    int count = 7, version = 7;
    sim_settings()->missing = SIM_NO_DRIVER;
    EXPECT(cudaGetDeviceCount(&count), 35);
    OK(cudaDriverGetVersion(&version));
    ck_assert(count == 7 && version == 0);
    sim_settings()->missing = SIM_NO_CUBLAS;
    ck_assert(!dlopen("libcublas.so.13", RTLD_NOW) && dlerror());
}
END_TEST

/* c[2][2] = a[2][3] * b[2][3]^T, each row-major. */
struct Gemm {
    cublasHandle_t handle;
    float *a = upload<float>({1, 2, 3, 4, 5, 6}), *b = upload<float>({1, 0, 2, 0, 3, 1});
    float *c = device_array<float>(4), beta = 0;
    int stride = 3;
    cudaDataType a_type = CUDA_R_32F, b_type = CUDA_R_32F;

    Gemm() {
        OK(cudaDeviceSynchronize());
        OK(cublasCreate(&handle));
    }

    cublasStatus_t run() const {
        float alpha = 2;
        return cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 3, &alpha, b, b_type, stride, a,
                            a_type, stride, &beta, c, CUDA_R_32F, 2, CUBLAS_COMPUTE_32F,
                            CUBLAS_GEMM_DEFAULT);
    }
};

START_TEST(cublas_multiplies_in_column_major_order) {
    Gemm gemm;
    OK(gemm.run());
    ck_assert(download(gemm.c, 4) == (std::vector<float>{14, 18, 32, 42}));
    gemm.beta = 1;
    OK(gemm.run());
    ck_assert(download(gemm.c, 4) == (std::vector<float>{28, 36, 64, 84}));
}
END_TEST

START_TEST(cublas_checks_its_arguments) {
    Gemm gemm;
    gemm.stride = 2;
    EXPECT(gemm.run(), CUBLAS_STATUS_INVALID_VALUE);
    gemm.stride = 4;
    expect_fault("not within one allocation", [&] { gemm.run(); });
    gemm.stride = 3;
    gemm.a_type = CUDA_R_16BF;
    EXPECT(gemm.run(), CUBLAS_STATUS_NOT_SUPPORTED);
    gemm.b_type = CUDA_R_16BF;
    OK(gemm.run());
    gemm.c = gemm.a;
    expect_fault("overlaps", [&] { gemm.run(); });
    sim_settings()->capability = 75;
    EXPECT(gemm.run(), CUBLAS_STATUS_NOT_SUPPORTED);
}
END_TEST

START_TEST(cublas_in_a_graph_needs_a_workspace_set_after_its_stream) {
    Gemm gemm;
    char *workspace = device_array<char>(1024);
    EXPECT(cublasSetWorkspace(gemm.handle, workspace + 16, 512), CUBLAS_STATUS_INVALID_VALUE);
    OK(cublasSetWorkspace(gemm.handle, workspace, 1024));
    OK(cublasSetStream(gemm.handle, stream));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    EXPECT(gemm.run(), CUBLAS_STATUS_NOT_SUPPORTED);
    OK(cublasSetWorkspace(gemm.handle, workspace, 1024));
    OK(gemm.run());
    OK(cudaGraphLaunch(end_capture(), stream));
    OK(cudaStreamSynchronize(stream));
    ck_assert_int_eq(sim_counters()->gemms_run, 1);
}
END_TEST

} // namespace

Suite *test_suite(void) {
    Suite *suite = suite_create("simulated runtime");
    TCase *tests = suite_case(suite, "runtime");
    tcase_add_checked_fixture(tests, set_up, nullptr);
    tcase_add_test(tests, the_host_cannot_touch_device_memory);
    tcase_add_test(tests, lazy_work_runs_no_further_than_it_is_waited_for);
    tcase_add_test(tests, eager_work_runs_at_once);
    tcase_add_test(tests, a_pinned_source_is_read_late_and_a_pageable_one_early);
    tcase_add_test(tests, streams_are_ordered_only_as_promised);
    tcase_add_test(tests, bad_copies_and_frees_are_refused);
    tcase_add_test(tests, launch_limits_hold);
    tcase_add_test(tests, a_graph_runs_when_launched_with_frozen_arguments);
    tcase_add_loop_test(tests, allocating_or_waiting_spoils_a_capture, 0, std::size(SPOILERS));
    tcase_add_test(tests, memory_runs_out);
    tcase_add_test(tests, a_lost_device_stays_lost);
    tcase_add_test(tests, the_device_says_that_it_is_simulated_or_missing);
    tcase_add_test(tests, cublas_multiplies_in_column_major_order);
    tcase_add_test(tests, cublas_checks_its_arguments);
    tcase_add_test(tests, cublas_in_a_graph_needs_a_workspace_set_after_its_stream);
    return suite;
}
