/* Kernel launches, and the limits that the driver puts on them. */
#include <map>
#include <string.h>

#include "tests/sim/runtime/runtime.h"

namespace sim {
namespace {

constexpr size_t MAX_ARGUMENT_BYTES = 4096;
constexpr int OLDEST_CAPABILITY = 75; /* that the product is built for */

std::map<const void *, size_t> opted_in_bytes;

cudaError_t check_image() {
    return sim_settings()->capability < OLDEST_CAPABILITY ? cudaErrorNoKernelImageForDevice
                                                          : cudaSuccess;
}

size_t max_dynamic_bytes(const void *function) {
    auto found = opted_in_bytes.find(function);
    return found != opted_in_bytes.end()
               ? found->second
               : DEFAULT_SHARED_BYTES - kernel_symbols(function).static_shared_bytes;
}

bool fits(dim3 size, dim3 limit) {
    return size.x && size.y && size.z && size.x <= limit.x && size.y <= limit.y &&
           size.z <= limit.z;
}

cudaError_t check_launch(const cudaLaunchConfig_t &config, const Kernel &kernel) {
    const char *name = kernel_symbols(kernel.function).name.c_str();
    dim3 grid = config.gridDim, block = config.blockDim;
    if (!fits(grid, {INT32_MAX, 65535, 65535}) || !fits(block, {1024, 1024, 64}) ||
        block.x * block.y * block.z > MAX_BLOCK_THREADS) {
        return refuse(cudaErrorInvalidConfiguration, "(%u, %u, %u) blocks of (%u, %u, %u) for %s",
                      grid.x, grid.y, grid.z, block.x, block.y, block.z, name);
    }
    if (config.dynamicSmemBytes > max_dynamic_bytes(kernel.function)) {
        return refuse(cudaErrorInvalidValue, "%zu bytes of shared memory, over the %zu of %s",
                      config.dynamicSmemBytes, max_dynamic_bytes(kernel.function), name);
    }
    if (kernel.closure_bytes > MAX_ARGUMENT_BYTES + sizeof kernel.function) {
        return refuse(cudaErrorInvalidValue, "over 4 KB of arguments for %s", name);
    }
    if (config.numAttrs > 0) {
        fault("launch attributes are not simulated");
    }
    return check_image();
}

} // namespace

cudaError_t launch(const cudaLaunchConfig_t &config, const Kernel &kernel) {
    return call("cudaLaunchKernelEx", [&] {
        if (cudaError_t error = check_launch(config, kernel)) {
            return error;
        }
        const char *bytes = (const char *)kernel.closure;
        std::vector<char> closure(bytes, bytes + kernel.closure_bytes);
        sim_counters()->launches += !is_capturing(config.stream);
        return enqueue(config.stream, [config, kernel, closure = std::move(closure)] {
            if (kernel_runs()) {
                run_grid({kernel.function, kernel.call, closure.data(), closure.size()},
                         config.gridDim, config.blockDim, config.dynamicSmemBytes);
                sim_counters()->kernels_run++;
            }
        });
    });
}

} // namespace sim

using namespace sim;

cudaError_t cudaFuncSetAttribute(const void *function, cudaFuncAttribute attribute, int value) {
    return call(__func__, [&] {
        if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
            if ((size_t)value > max_shared_bytes() - kernel_symbols(function).static_shared_bytes) {
                return refuse(cudaErrorInvalidValue, "%d bytes are more than a block has", value);
            }
            opted_in_bytes[function] = (size_t)value;
        }
        return check_image();
    });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *function) {
    return call(__func__, [&] {
        memset(attributes, POISON, sizeof *attributes);
        attributes->ptxVersion = attributes->binaryVersion = sim_settings()->capability;
        attributes->sharedSizeBytes = kernel_symbols(function).static_shared_bytes;
        attributes->maxDynamicSharedSizeBytes = (int)max_dynamic_bytes(function);
        return check_image();
    });
}
