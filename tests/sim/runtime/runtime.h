/* What the parts of the stand-in for cudart and cuBLAS share. One lock covers all their state, and
 * work runs on whichever host thread holds it. */
#ifndef SLUICE_TESTS_SIM_RUNTIME_RUNTIME_H
#define SLUICE_TESTS_SIM_RUNTIME_RUNTIME_H

#include <functional>

#include "tests/sim/device/grid.h"

namespace sim {

constexpr size_t DEFAULT_SHARED_BYTES = 48 << 10;

/* device.cc */

/* The frame of every runtime call: takes the lock, fails if the device is missing or lost, and
 * keeps the error for cudaGetLastError(). */
cudaError_t call(const char *name, const std::function<cudaError_t()> &body);

/* Logs and counts a misuse of the current call, and returns `error`. */
cudaError_t refuse(cudaError_t error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Counts an allocation, and tells whether it is the one that is set to fail. */
bool allocation_fails();

/* Counts a kernel, and tells whether it gets to run. */
bool kernel_runs();
bool device_is_lost();

size_t max_shared_bytes();

/* The handles that the program holds. */
enum class Handle {
    STREAM,
    EVENT,
    GRAPH,
    EXECUTABLE,
    CUBLAS
};
void handle_open(Handle kind, const void *handle);
bool handle_is_open(Handle kind, const void *handle);
bool handle_close(Handle kind, const void *handle);

/* memory.cc: device memory is readable only while `work` runs. */
void with_device_memory(const std::function<void()> &work);

/* streams.cc */
using Work = std::function<void()>;
cudaError_t enqueue(cudaStream_t stream, Work work);
cudaError_t wait_for_stream(cudaStream_t stream);
cudaError_t wait_for_device();
bool is_capturing(cudaStream_t stream);

/* For calls that a capture does not allow: spoils any that is under way, and then fails. */
cudaError_t forbid_during_capture();

} // namespace sim

#endif
