/* Device and pinned memory, and copies between them.
 *
 * An allocation is a mapping of its own, poisoned, that ends within 256 bytes of a guard. */
#include <map>
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/sim/runtime/runtime.h"

namespace sim {
namespace {

constexpr size_t ALIGNMENT = 256;
constexpr size_t GUARD_BYTES = 1 << 20;
constexpr size_t POISON_FILE_BYTES = 8 << 20;
constexpr int READ_WRITE = PROT_READ | PROT_WRITE;
constexpr int PRIVATE = MAP_PRIVATE | MAP_NORESERVE;

struct Allocation {
    Range bytes, pages;
    bool is_pinned;
};

std::map<const void *, Allocation> allocations; /* by bytes.start */
struct sigaction previous_action;

size_t round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

const Allocation *find_allocation(const void *address, size_t n_bytes) {
    auto after = allocations.upper_bound(address);
    const Allocation *before = after == allocations.begin() ? nullptr : &std::prev(after)->second;
    return before && before->bytes.holds(address, n_bytes) ? before : nullptr;
}

void on_segmentation_fault(int, siginfo_t *info, void *) {
    if (is_in_kernel()) {
        fault("a kernel touched %p, outside every allocation", info->si_addr);
    }
    if (is_device_memory(info->si_addr, 1)) {
        fault("the host touched device memory at %p", info->si_addr);
    }
    sigaction(SIGSEGV, &previous_action, nullptr); /* the access repeats, for its real owner */
}

/* Private mappings of one poisoned file, so that a pool of gigabytes costs only what is written. */
int poison_file() {
    static const int file = [] {
        struct sigaction action = {};
        action.sa_sigaction = on_segmentation_fault;
        action.sa_flags = SA_SIGINFO;
        sigaction(SIGSEGV, &action, &previous_action);

        int created = memfd_create("poison", MFD_CLOEXEC);
        std::string poison(POISON_FILE_BYTES, (char)POISON);
        if (write(created, poison.data(), poison.size()) != (ssize_t)poison.size()) {
            fault("cannot create the poison file");
        }
        return created;
    }();
    return file;
}

Allocation map_allocation(size_t n_bytes, bool is_pinned) {
    size_t padded = round_up(n_bytes, ALIGNMENT), paged = round_up(padded, (size_t)getpagesize());
    size_t mapped = paged + 2 * GUARD_BYTES;
    char *mapping = (char *)mmap(nullptr, mapped, PROT_NONE, PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *pages = mapping + GUARD_BYTES;
    for (size_t at = 0; at < paged; at += POISON_FILE_BYTES) {
        if (mapping == MAP_FAILED || mmap(pages + at, std::min(POISON_FILE_BYTES, paged - at),
                                          is_pinned ? READ_WRITE : PROT_NONE, PRIVATE | MAP_FIXED,
                                          poison_file(), 0) == MAP_FAILED) {
            fault("the host cannot map %zu bytes", n_bytes);
        }
    }
    char *start = pages + paged - padded;
    ASAN_POISON_MEMORY_REGION(pages, paged - padded);
    ASAN_POISON_MEMORY_REGION(start + n_bytes, padded - n_bytes);
    return {{start, n_bytes}, {pages, paged}, is_pinned};
}

/* The addresses stay reserved, so that a stale pointer never finds new memory. */
void retire_pages(const Range &pages) {
    if (mmap(pages.start, pages.n_bytes, PROT_NONE, PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
        MAP_FAILED) {
        fault("the host cannot release %zu bytes", pages.n_bytes);
    }
}

cudaError_t allocate(void **pointer, size_t n_bytes, bool is_pinned) {
    if (cudaError_t error = forbid_during_capture()) {
        return error;
    }
    size_t &used = sim_counters()->device_bytes;
    if (allocation_fails() || (!is_pinned && n_bytes > sim_settings()->memory_bytes - used)) {
        return cudaErrorMemoryAllocation;
    }
    *pointer = nullptr;
    if (n_bytes > 0) {
        Allocation allocation = map_allocation(n_bytes, is_pinned);
        *pointer = allocation.bytes.start;
        allocations[*pointer] = allocation;
        used += is_pinned ? 0 : n_bytes;
        sim_counters()->live_objects++;
    }
    return cudaSuccess;
}

cudaError_t release(void *pointer, bool is_pinned) {
    if (!pointer) {
        return cudaSuccess;
    }
    auto found = allocations.find(pointer);
    if (found == allocations.end() || found->second.is_pinned != is_pinned) {
        return refuse(cudaErrorInvalidValue, "%p is not the start of such an allocation", pointer);
    }
    if (cudaError_t error = wait_for_device()) {
        return error;
    }
    sim_counters()->device_bytes -= is_pinned ? 0 : found->second.bytes.n_bytes;
    sim_counters()->live_objects--;
    retire_pages(found->second.pages);
    allocations.erase(found);
    return cudaSuccess;
}

void protect_device_memory(int protection) {
    for (const auto &[start, allocation] : allocations) {
        if (!allocation.is_pinned) {
            mprotect(allocation.pages.start, allocation.pages.n_bytes, protection);
        }
    }
}

bool is_on_side(const void *address, size_t n_bytes, bool on_device) {
    if (on_device) {
        return is_device_memory(address, n_bytes);
    }
    return address && (!find_allocation(address, 1) || is_pinned_memory(address, n_bytes));
}

/* A pageable source is read during the call, and a pageable target is waited for. Pinned memory is
 * touched only when the copy runs. */
cudaError_t copy(void *target, const void *source, size_t n_bytes, cudaMemcpyKind kind,
                 cudaStream_t stream) {
    if (n_bytes == 0) {
        return cudaSuccess;
    }
    bool is_inferred = kind == cudaMemcpyDefault, is_within = kind == cudaMemcpyDeviceToDevice;
    bool to_device =
        is_inferred ? is_device_memory(target, 1) : is_within || kind == cudaMemcpyHostToDevice;
    bool from_device =
        is_inferred ? is_device_memory(source, 1) : is_within || kind == cudaMemcpyDeviceToHost;
    if (!is_on_side(target, n_bytes, to_device) || !is_on_side(source, n_bytes, from_device)) {
        return refuse(cudaErrorInvalidValue, "the wrong direction, or past an allocation's end");
    }
    if (Range{(char *)target, n_bytes}.holds(source, 1) ||
        Range{(char *)source, n_bytes}.holds(target, 1)) {
        fault("the two sides of a copy overlap");
    }
    bool from_pageable = !find_allocation(source, 1), to_pageable = !find_allocation(target, 1);
    if ((from_pageable || to_pageable) && is_capturing(stream)) {
        return refuse(cudaErrorStreamCaptureUnsupported, "pageable memory in a graph");
    }
    std::string staged = from_pageable ? std::string((const char *)source, n_bytes) : "";
    cudaError_t error = enqueue(stream, [=, staged = std::move(staged)] {
        memcpy(target, from_pageable ? staged.data() : source, n_bytes);
        sim_counters()->copies_run++;
    });
    return error || !to_pageable ? error : wait_for_stream(stream);
}

} // namespace

bool is_device_memory(const void *address, size_t n_bytes) {
    const Allocation *allocation = find_allocation(address, n_bytes);
    return allocation && !allocation->is_pinned;
}

bool is_pinned_memory(const void *address, size_t n_bytes) {
    const Allocation *allocation = find_allocation(address, n_bytes);
    return allocation && allocation->is_pinned;
}

void with_device_memory(const std::function<void()> &work) {
    protect_device_memory(READ_WRITE);
    work();
    protect_device_memory(PROT_NONE);
}

} // namespace sim

using namespace sim;

cudaError_t cudaMalloc(void **pointer, size_t n_bytes) {
    return call(__func__, [&] { return allocate(pointer, n_bytes, false); });
}

cudaError_t cudaMallocHost(void **pointer, size_t n_bytes) {
    return call(__func__, [&] { return allocate(pointer, n_bytes, true); });
}

cudaError_t cudaHostAlloc(void **pointer, size_t n_bytes, unsigned) {
    return cudaMallocHost(pointer, n_bytes);
}

cudaError_t cudaFree(void *pointer) {
    return call(__func__, [&] { return release(pointer, false); });
}

cudaError_t cudaFreeHost(void *pointer) {
    return call(__func__, [&] { return release(pointer, true); });
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    return call(__func__, [&] {
        *total_bytes = sim_settings()->memory_bytes;
        *free_bytes = *total_bytes - sim_counters()->device_bytes;
        return cudaSuccess;
    });
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t n_bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return call(__func__, [&] { return copy(target, source, n_bytes, kind, stream); });
}

/* As on a card, a copy to the device may still be under way on return, unless it is pinned. */
cudaError_t cudaMemcpy(void *target, const void *source, size_t n_bytes, cudaMemcpyKind kind) {
    return call(__func__, [&] {
        cudaError_t error = copy(target, source, n_bytes, kind, nullptr);
        bool waits = is_pinned_memory(target, 1) || is_pinned_memory(source, 1);
        return error || !waits ? error : wait_for_stream(nullptr);
    });
}

cudaError_t cudaMemsetAsync(void *target, int value, size_t n_bytes, cudaStream_t stream) {
    return call(__func__, [&] {
        if (n_bytes == 0) {
            return cudaSuccess;
        }
        if (!is_device_memory(target, n_bytes)) {
            return refuse(cudaErrorInvalidValue, "not within one allocation on the device");
        }
        return enqueue(stream, [=] { memset(target, value, n_bytes); });
    });
}

cudaError_t cudaMemset(void *target, int value, size_t n_bytes) {
    return cudaMemsetAsync(target, value, n_bytes, nullptr);
}
