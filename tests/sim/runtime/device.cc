/* The device as a whole: its settings, properties and errors. */
#include <mutex>
#include <set>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utility>

#include "tests/sim/runtime/runtime.h"

namespace sim {
namespace {

std::mutex lock;
const char *current_call;
bool is_lost;
thread_local cudaError_t last_error;
std::set<std::pair<Handle, const void *>> handles;

long long number_setting(const char *variable, long long fallback) {
    const char *text = getenv(variable);
    char *end = nullptr;
    long long value = text ? strtoll(text, &end, 10) : fallback;
    if (text && (end == text || *end || value < 0)) {
        fault("%s=%s is not a whole number", variable, text);
    }
    return value;
}

/* The index of the variable's value; the first choice is the default. */
int choice_setting(const char *variable, const std::vector<std::string> &choices) {
    const char *text = getenv(variable);
    std::string listed;
    for (size_t i = 0; i < choices.size(); i++) {
        if (!text || choices[i] == text) {
            return (int)i;
        }
        listed += " " + choices[i];
    }
    fault("%s=%s is not one of:%s", variable, text, listed.c_str());
}

struct sim_settings read_settings() {
    struct sim_settings settings = {};
    settings.capability = (int)number_setting("CUDA_SIM_SM", 90);
    settings.n_multiprocessors = (int)number_setting("CUDA_SIM_MULTIPROCESSORS", 8);
    settings.memory_bytes = (size_t)number_setting("CUDA_SIM_MEMORY_MB", 2048) << 20;
    settings.order = (sim_order)choice_setting("CUDA_SIM_ORDER", {"random", "forward", "reversed"});
    settings.seed = (uint64_t)number_setting("CUDA_SIM_SEED", 1);
    settings.eager = choice_setting("CUDA_SIM_WORK", {"lazy", "eager"});
    settings.missing =
        (sim_missing)choice_setting("CUDA_SIM_MISSING", {"nothing", "driver", "device", "cublas"});
    settings.allocations_until_failure = number_setting("CUDA_SIM_ALLOCATIONS_UNTIL_FAILURE", 0);
    settings.kernels_until_loss = number_setting("CUDA_SIM_KERNELS_UNTIL_LOSS", 0);
    settings.kernels_until_skip = number_setting("CUDA_SIM_KERNELS_UNTIL_SKIP", 0);
    return settings;
}

bool runs_out(int64_t &countdown) {
    return countdown > 0 && --countdown == 0;
}

cudaError_t device_state() {
    switch (sim_settings()->missing) {
    case SIM_NO_DRIVER:
        return cudaErrorInsufficientDriver;
    case SIM_NO_DEVICE:
        return cudaErrorNoDevice;
    default:
        return is_lost ? cudaErrorLaunchFailure : cudaSuccess;
    }
}

cudaError_t check_ordinal(int device) {
    return device == 0 ? cudaSuccess : cudaErrorInvalidDevice;
}

} // namespace

cudaError_t call(const char *name, const std::function<cudaError_t()> &body) {
    std::lock_guard guard(lock);
    current_call = name;
    cudaError_t error = device_state();
    error = error ? error : body();
    if (error && error != cudaErrorNotReady) {
        last_error = error;
    }
    return error;
}

cudaError_t refuse(cudaError_t error, const char *format, ...) {
    char *reason = nullptr;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&reason, format, arguments);
    va_end(arguments);
    if (length >= 0) {
        fprintf(stderr, "cuda simulator: %s refused: %s\n", current_call, reason);
        free(reason);
    }
    sim_counters()->refusals++;
    return error;
}

bool allocation_fails() {
    sim_counters()->allocations++;
    return runs_out(sim_settings()->allocations_until_failure);
}

bool kernel_runs() {
    is_lost |= runs_out(sim_settings()->kernels_until_loss);
    return !runs_out(sim_settings()->kernels_until_skip) && !is_lost;
}

bool device_is_lost() {
    return is_lost;
}

/* "Technical Specifications per Compute Capability", in the CUDA programming guide. */
size_t max_shared_bytes() {
    int capability = sim_settings()->capability;
    int kilobytes = capability < 70                        ? 48
                    : capability < 75                      ? 96
                    : capability < 80                      ? 64
                    : capability == 80 || capability == 87 ? 163
                    : capability >= 90 && capability < 120 ? 227
                                                           : 99;
    return (size_t)kilobytes << 10;
}

void handle_open(Handle kind, const void *handle) {
    handles.insert({kind, handle});
    sim_counters()->live_objects++;
}

bool handle_is_open(Handle kind, const void *handle) {
    return handles.count({kind, handle});
}

bool handle_close(Handle kind, const void *handle) {
    bool was_open = handles.erase({kind, handle});
    sim_counters()->live_objects -= was_open;
    return was_open;
}

} // namespace sim

using namespace sim;

struct sim_settings *sim_settings(void) {
    static struct sim_settings settings = read_settings();
    return &settings;
}

struct sim_counters *sim_counters(void) {
    static struct sim_counters counters;
    return &counters;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = sim_settings()->missing == SIM_NO_DRIVER ? 0 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

/* Like the real one, it leaves the count unwritten when it fails. */
cudaError_t cudaGetDeviceCount(int *count) {
    return call(__func__, [&] {
        *count = 1;
        return cudaSuccess;
    });
}

cudaError_t cudaSetDevice(int device) {
    return call(__func__, [&] { return check_ordinal(device); });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    return call(__func__, [&] {
        const auto &settings = *sim_settings();
        /* Whatever is not simulated is poisoned, so that code that relies on it shows. */
        memset(properties, POISON, sizeof *properties);
        snprintf(properties->name, sizeof properties->name, "simulated sm_%d", settings.capability);
        properties->major = settings.capability / 10;
        properties->minor = settings.capability % 10;
        properties->multiProcessorCount = settings.n_multiprocessors;
        properties->totalGlobalMem = settings.memory_bytes;
        properties->warpSize = WARP_LANES;
        properties->maxThreadsPerBlock = MAX_BLOCK_THREADS;
        properties->sharedMemPerBlock = DEFAULT_SHARED_BYTES;
        properties->sharedMemPerBlockOptin = max_shared_bytes();
        return check_ordinal(device);
    });
}

cudaError_t cudaPeekAtLastError(void) {
    return last_error;
}

cudaError_t cudaGetLastError(void) {
    call(__func__, [] { return cudaSuccess; }); /* brings back the error of a lost device */
    return std::exchange(last_error, cudaSuccess);
}

/* The real runtime's words, for the errors that users can meet. */
const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInsufficientDriver:
        return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorNoDevice:
        return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
        return "invalid device ordinal";
    case cudaErrorNoKernelImageForDevice:
        return "no kernel image is available for execution on the device";
    case cudaErrorLaunchFailure:
        return "unspecified launch failure";
    default:
        return "refused by the simulator, which logged why";
    }
}
