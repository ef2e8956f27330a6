/* How the parts of the simulated device, and the runtime above them, reach each other. */
#ifndef SLUICE_TESTS_SIM_DEVICE_GRID_H
#define SLUICE_TESTS_SIM_DEVICE_GRID_H

#include <string>
#include <vector>

#include "tests/sim/device/machine.h"
#include "tests/sim/sim.h"

namespace sim {

struct Range {
    char *start;
    size_t n_bytes;

    bool holds(const void *address, size_t length) const {
        size_t offset = (uintptr_t)address - (uintptr_t)start;
        return offset <= n_bytes && length <= n_bytes - offset;
    }
};

/* symbols.cc: what the program's own symbol table says about a kernel. */
struct KernelSymbols {
    std::string name;
    std::vector<Range> shared_variables;
    size_t static_shared_bytes; /* of the kernel's own variables, not its callees' */
};

const KernelSymbols &kernel_symbols(const void *function);
bool is_in_program_image(const void *address);

/* grid.cc */
void run_grid(const Kernel &kernel, dim3 grid, dim3 block, size_t dynamic_shared_bytes);
bool is_in_kernel();
int current_thread();
bool is_thread_private(const void *address, size_t n_bytes); /* a stack, or the arguments */

/* shared.cc */
void shared_begin_grid(const KernelSymbols &symbols, size_t dynamic_bytes);
void shared_begin_block();
void shared_end_grid();
void shared_order_block();
void shared_order_warp(int warp);
bool is_shared(const void *address, size_t n_bytes);
void record_access_by(int thread, const void *address, size_t n_bytes, Access access);

/* async_copy.cc */
void copy_async_end_thread();

/* runtime/memory.cc: whether the bytes lie within one allocation. */
bool is_device_memory(const void *address, size_t n_bytes);
bool is_pinned_memory(const void *address, size_t n_bytes);

} // namespace sim

#endif
