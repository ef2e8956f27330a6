/* Runs a grid. A warp runs as far ahead of the others as barriers allow, and a lane as far ahead
 * of its warp, since the widest skew is the likeliest to expose a missing barrier. */
#include "tests/sim/device/grid.h"

#include <numeric>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/sim/device/fiber.h"
#include "tests/support/random.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace sim {
namespace {

constexpr size_t STACK_BYTES = 256 << 10;

struct Thread {
    Fiber fiber;
    uint3 index;
    uint32_t mask; /* of the collective that it waits in */
    Resolve resolve;
};

/* Each mask has a bit for each lane. */
struct Warp {
    uint32_t live, ready, in_collective;
    void *operands[WARP_LANES];
};

struct Block {
    Warp warps[MAX_BLOCK_THREADS / WARP_LANES];
    int n_warps, n_live;
    uint32_t ready_warps;
    int barrier_line;
    Vote arrived, released;
};

Thread threads[MAX_BLOCK_THREADS];
Fiber host;
Range stacks;
Block block;
int current;
sim_order order;
uint64_t random_state;
const KernelSymbols *symbols;
thread_local const Kernel *running;

int pick(uint32_t candidates) {
    if (order == SIM_FORWARD) {
        return __builtin_ctz(candidates);
    }
    if (order == SIM_REVERSED) {
        return 31 - __builtin_clz(candidates);
    }
    uint32_t later = candidates & ALL_LANES << random_next(&random_state) % 32;
    return __builtin_ctz(later ? later : candidates);
}

Fiber &take_next_thread() {
    if (!block.ready_warps) {
        fault("deadlock: %d of %d threads wait at a barrier, and the rest for other lanes",
              block.arrived.n_threads, block.n_live);
    }
    int w = current / WARP_LANES;
    bool stays = order == SIM_RANDOM && block.warps[w].ready && random_next(&random_state) % 64;
    w = stays ? w : pick(block.ready_warps);
    Warp &warp = block.warps[w];
    int lane = pick(warp.ready);
    warp.ready &= ~(1U << lane);
    if (!warp.ready) {
        block.ready_warps &= ~(1U << w);
    }
    current = w * WARP_LANES + lane;
    threadIdx = threads[current].index;
    return threads[current].fiber;
}

void yield() {
    Fiber &from = threads[current].fiber;
    Fiber &to = block.n_live ? take_next_thread() : host;
    if (&to != &from) {
        fiber_switch(from, to);
    }
}

void wake(int w, uint32_t lanes) {
    block.warps[w].ready |= lanes;
    block.ready_warps |= (uint32_t)(lanes != 0) << w;
}

void release_barrier_if_full() {
    if (block.n_live == 0 || block.arrived.n_threads < block.n_live) {
        return;
    }
    block.released = block.arrived;
    block.arrived = {};
    shared_order_block();
    for (int w = 0; w < block.n_warps; w++) {
        wake(w, block.warps[w].live);
    }
}

void resolve_if_full(int w, const Thread &waiter) {
    Warp &warp = block.warps[w];
    uint32_t lanes = waiter.mask & warp.live;
    if (lanes & ~warp.in_collective) {
        return;
    }
    for (uint32_t rest = lanes; rest; rest &= rest - 1) {
        const Thread &other = threads[w * WARP_LANES + __builtin_ctz(rest)];
        if (other.mask != waiter.mask) {
            return;
        }
        if (other.resolve != waiter.resolve) {
            fault("the lanes of one mask are in different warp instructions");
        }
    }
    waiter.resolve(warp.operands, lanes);
    warp.in_collective &= ~lanes;
    wake(w, lanes);
}

/* Nobody waits for a thread that has exited. */
void exit_thread() {
    copy_async_end_thread();
    int w = current / WARP_LANES;
    Warp &warp = block.warps[w];
    warp.live &= ~(1U << current % WARP_LANES);
    block.n_live--;
    for (uint32_t rest = warp.in_collective; rest; rest &= (rest - 1) & warp.in_collective) {
        resolve_if_full(w, threads[w * WARP_LANES + __builtin_ctz(rest)]);
    }
    release_barrier_if_full();
}

/* One fiber serves the same thread of every block. */
void thread_main() {
    for (;;) {
        running->call(running->closure);
        exit_thread();
        yield();
    }
}

void create_thread(int index) {
    if (!stacks.start) {
        stacks.n_bytes = STACK_BYTES * MAX_BLOCK_THREADS;
        stacks.start = (char *)mmap(nullptr, stacks.n_bytes, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    }
    char *stack = stacks.start + (size_t)index * STACK_BYTES;
    if (mprotect(stack, (size_t)getpagesize(), PROT_NONE) != 0) {
        fault("cannot map the threads' stacks");
    }
    size_t stagger = (size_t)index % 64 * 320; /* or every top would fall in one cache set */
    fiber_create(threads[index].fiber, stack, STACK_BYTES - stagger, thread_main);
}

uint3 unflatten(size_t index, dim3 size) {
    return {(unsigned)(index % size.x), (unsigned)(index / size.x % size.y),
            (unsigned)(index / size.x / size.y)};
}

void run_block(int n_threads) {
    block.n_live = n_threads;
    block.n_warps = (n_threads + WARP_LANES - 1) / WARP_LANES;
    for (int w = 0; w < block.n_warps; w++) {
        int n_lanes = std::min(WARP_LANES, n_threads - w * WARP_LANES);
        block.warps[w].live = ALL_LANES >> (WARP_LANES - n_lanes);
        wake(w, block.warps[w].live);
    }
    shared_begin_block();
    fiber_switch(host, take_next_thread());
}

std::vector<size_t> block_order(size_t n_blocks) {
    std::vector<size_t> indices(n_blocks);
    if (order == SIM_REVERSED) {
        std::iota(indices.rbegin(), indices.rend(), 0);
    } else {
        std::iota(indices.begin(), indices.end(), 0);
    }
    for (size_t i = n_blocks; order == SIM_RANDOM && i > 1; i--) {
        std::swap(indices[i - 1], indices[random_next(&random_state) % i]);
    }
    return indices;
}

} // namespace

void run_grid(const Kernel &kernel, dim3 grid, dim3 block_size, size_t dynamic_shared_bytes) {
    order = sim_settings()->order;
    random_state = sampling_key(sim_settings()->seed, (int)sim_counters()->kernels_run);
    symbols = &kernel_symbols(kernel.function);
    gridDim = grid;
    blockDim = block_size;
    int n_threads = (int)(block_size.x * block_size.y * block_size.z);
    for (int t = 0; t < n_threads; t++) {
        if (!threads[t].fiber.entry) {
            create_thread(t);
        }
        threads[t].index = unflatten((size_t)t, block_size);
    }
    shared_begin_grid(*symbols, dynamic_shared_bytes);
    running = &kernel;
    for (size_t index : block_order((size_t)grid.x * grid.y * grid.z)) {
        blockIdx = unflatten(index, grid);
        run_block(n_threads);
    }
    shared_end_grid();
    running = nullptr;
}

Vote block_barrier(int line, bool predicate) {
    if (block.arrived.n_threads && line != block.barrier_line) {
        fault("divergent barrier: threads wait at lines %d and %d", block.barrier_line, line);
    }
    block.barrier_line = line;
    block.arrived.n_threads++;
    block.arrived.n_true += predicate;
    release_barrier_if_full();
    yield();
    return block.released;
}

void warp_collective(uint32_t mask, Resolve resolve, void *operands) {
    int w = current / WARP_LANES, lane = current % WARP_LANES;
    if (!(mask >> lane & 1)) {
        fault("the lane is not in its own mask %08x", mask);
    }
    threads[current].mask = mask;
    threads[current].resolve = resolve;
    block.warps[w].operands[lane] = operands;
    block.warps[w].in_collective |= 1U << lane;
    resolve_if_full(w, threads[current]);
    yield();
}

bool is_in_kernel() {
    return running != nullptr;
}

int current_thread() {
    return current;
}

bool is_thread_private(const void *address, size_t n_bytes) {
    return stacks.holds(address, n_bytes) ||
           Range{(char *)running->closure, running->closure_bytes}.holds(address, n_bytes);
}

void require_capability(int capability, const char *instruction) {
    if (sim_settings()->capability < capability) {
        fault("%s needs sm_%d, but the device is sm_%d", instruction, capability,
              sim_settings()->capability);
    }
}

void fault(const char *format, ...) {
    fputs("cuda simulator: ", stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    if (running) {
        fprintf(stderr, "\n  in block (%u, %u, %u), thread (%u, %u, %u) of %s", blockIdx.x,
                blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z,
                symbols->name.c_str());
    }
    fputc('\n', stderr);
    abort();
}

} // namespace sim
