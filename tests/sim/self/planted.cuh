/* For the simulator's tests of itself, which plant a fault and expect it to be caught. */
#ifndef SLUICE_TESTS_SIM_SELF_PLANTED_CUH
#define SLUICE_TESTS_SIM_SELF_PLANTED_CUH

#include <check.h>
#include <stdio.h>
#include <string>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx.cuh"
#include "tests/sim/sim.h"

extern "C" {
#include "tests/support/suite.h"
}

#define EXPECT(call, error) ck_assert_int_eq(call, error)
#define OK(call) EXPECT(call, 0)

/* Runs `plant` in a child, which must die with `message` on its stderr. */
template <typename Plant> void expect_fault(const char *message, Plant plant) {
    FILE *log = tmpfile();
    pid_t child = fork();
    if (child == 0) {
        dup2(fileno(log), STDERR_FILENO);
        plant();
        _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    char text[2000] = {};
    rewind(log);
    fread(text, 1, sizeof text - 1, log);
    fclose(log);
    ck_assert_msg(status != 0 && strstr(text, message), "no '%s' in: %s", message, text);
}

template <typename T> T *device_array(size_t count) {
    T *array = nullptr;
    OK(cudaMalloc(&array, count * sizeof(T)));
    return array;
}

template <typename T> T *upload(const std::vector<T> &values) {
    T *array = device_array<T>(values.size());
    OK(cudaMemcpy(array, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
    return array;
}

template <typename T> std::vector<T> download(const T *array, size_t count) {
    std::vector<T> values(count);
    OK(cudaMemcpy(values.data(), array, count * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
}

/* Runs a kernel that gets 1 KB of dynamic shared memory and an array, and returns the array. */
template <typename T>
std::vector<T> run(void (*kernel)(T *), int n_threads, size_t count = 1024, dim3 grid = 1) {
    T *array = device_array<T>(count);
    OK(launch<char[1024]>(kernel, grid, n_threads, nullptr, array));
    return download(array, count);
}

#endif
