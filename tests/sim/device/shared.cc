/* Shared memory: poisoned for each block and, in the race build, watched byte by byte.
 *
 * That build compiles kernels with -fsanitize=thread, but links them to the hooks at the end of
 * this file in place of the sanitizer's runtime. */
#include <sanitizer/asan_interface.h>
#include <string.h>

#include "tests/sim/device/grid.h"

namespace sim {
namespace {

constexpr size_t MAX_DYNAMIC_BYTES = 256 << 10;
constexpr size_t CANARY_BYTES = 4096;

#ifdef SIM_RACE
constexpr bool WATCHES_ACCESSES = true;
#else
constexpr bool WATCHES_ACCESSES = false;
#endif

/* Who made one kind of access to a byte since the latest barrier. */
struct Visit {
    uint32_t block_epoch, warp_epoch;
    int16_t thread, other_thread; /* the latest, and an earlier one not ordered before it */
};

struct History {
    Visit visits[3]; /* [Access] */
};

struct Region {
    Range range;
    size_t first_history;
};

/* Dynamic memory is promised 16-byte alignment, so it gets no more. */
alignas(32) char dynamic_storage[16 + MAX_DYNAMIC_BYTES + CANARY_BYTES];
char *const dynamic_start = dynamic_storage + 16;

std::vector<Region> regions; /* the dynamic one first */
std::vector<History> histories;
uint32_t block_epoch, warp_epochs[MAX_BLOCK_THREADS / WARP_LANES];

const Region *find_region(const void *address, size_t n_bytes) {
    for (const Region &region : regions) {
        if (region.range.holds(address, n_bytes)) {
            return &region;
        }
    }
    return nullptr;
}

/* A thread of `visit` that nothing orders before `thread`, or -1. */
int find_rival(const Visit &visit, int thread) {
    if (visit.block_epoch != block_epoch) {
        return -1;
    }
    int warp = thread / WARP_LANES;
    for (int other : {visit.other_thread, visit.thread}) {
        if (other >= 0 && other != thread &&
            (other / WARP_LANES != warp || visit.warp_epoch == warp_epochs[warp])) {
            return other;
        }
    }
    return -1;
}

void visit_byte(History &history, int thread, Access access, size_t offset) {
    static const char *const verbs[] = {"reads", "writes", "atomically updates"};
    for (int kind = 0; kind < 3; kind++) {
        bool conflicts = access == Access::WRITE || kind != (int)access;
        int rival = conflicts ? find_rival(history.visits[kind], thread) : -1;
        if (rival >= 0) {
            fault("race on byte %zu of a shared array: thread %d %s it and thread %d %s it, with "
                  "no barrier between",
                  offset, rival, verbs[kind], thread, verbs[(int)access]);
        }
    }
    /* A rival from another warp is the one to keep, since no __syncwarp() can order it. */
    Visit &visit = history.visits[(int)access];
    int warp = thread / WARP_LANES;
    bool was_foreign = visit.block_epoch == block_epoch && visit.thread / WARP_LANES != warp;
    int other = was_foreign ? visit.thread : find_rival(visit, thread);
    visit = {block_epoch, warp_epochs[warp], (int16_t)thread, (int16_t)other};
}

void check_canary(const Range &dynamic) {
    static const std::string canary(CANARY_BYTES, (char)POISON);
    char *end = dynamic.start + dynamic.n_bytes;
    ASAN_UNPOISON_MEMORY_REGION(end, CANARY_BYTES);
    if (memcmp(end, canary.data(), CANARY_BYTES) != 0) {
        fault("a write past the %zu bytes of dynamic shared memory", dynamic.n_bytes);
    }
    ASAN_POISON_MEMORY_REGION(end, CANARY_BYTES);
}

} // namespace

void shared_begin_grid(const KernelSymbols &symbols, size_t dynamic_bytes) {
    ASAN_UNPOISON_MEMORY_REGION(dynamic_storage, sizeof dynamic_storage);
    memset(dynamic_start + dynamic_bytes, POISON, CANARY_BYTES);
    ASAN_POISON_MEMORY_REGION(dynamic_storage, sizeof dynamic_storage);
    ASAN_UNPOISON_MEMORY_REGION(dynamic_start, dynamic_bytes);

    regions = {{{dynamic_start, dynamic_bytes}, 0}};
    size_t n_bytes = dynamic_bytes;
    for (const Range &variable : symbols.shared_variables) {
        regions.push_back({variable, n_bytes});
        n_bytes += variable.n_bytes;
    }
    if (WATCHES_ACCESSES && histories.size() < n_bytes) {
        histories.resize(n_bytes);
    }
}

void shared_begin_block() {
    for (const Region &region : regions) {
        memset(region.range.start, POISON, region.range.n_bytes);
    }
    shared_order_block();
}

void shared_end_grid() {
    check_canary(regions[0].range);
}

void shared_order_block() {
    block_epoch++;
}

void shared_order_warp(int warp) {
    warp_epochs[warp]++;
}

bool is_shared(const void *address, size_t n_bytes) {
    return find_region(address, n_bytes) != nullptr;
}

void *dynamic_shared_memory() {
    return dynamic_start;
}

void record_access_by(int thread, const void *address, size_t n_bytes, Access access) {
    if (!WATCHES_ACCESSES || !is_in_kernel() || is_thread_private(address, n_bytes)) {
        return;
    }
    if (const Region *region = find_region(address, n_bytes)) {
        auto offset = (size_t)((const char *)address - region->range.start);
        for (size_t i = offset; i < offset + n_bytes; i++) {
            visit_byte(histories[region->first_history + i], thread, access, i);
        }
    } else if (Range{dynamic_storage, sizeof dynamic_storage}.holds(address, 1)) {
        fault("an access past the %zu bytes of dynamic shared memory", regions[0].range.n_bytes);
    } else if (!is_in_program_image(address) && !is_device_memory(address, n_bytes) &&
               !is_pinned_memory(address, n_bytes)) {
        fault("a kernel touched %zu bytes at %p, outside every allocation", n_bytes, address);
    }
}

void record_access(const void *address, size_t n_bytes, Access access) {
    record_access_by(current_thread(), address, n_bytes, access);
}

} // namespace sim

#ifdef SIM_RACE
#define HOOK(name, n_bytes, access)                                                                \
    extern "C" void __tsan_##name##n_bytes(const void *address) {                                  \
        sim::record_access(address, n_bytes, sim::Access::access);                                 \
    }
#define HOOKS(n_bytes) HOOK(read, n_bytes, READ) HOOK(write, n_bytes, WRITE)

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

extern "C" void __tsan_read_range(const void *address, size_t n_bytes) {
    sim::record_access(address, n_bytes, sim::Access::READ);
}

extern "C" void __tsan_write_range(const void *address, size_t n_bytes) {
    sim::record_access(address, n_bytes, sim::Access::WRITE);
}

extern "C" void __tsan_init() {
}
#endif
