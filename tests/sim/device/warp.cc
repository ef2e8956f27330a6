/* Shuffles and votes. */
#include "tests/sim/device/grid.h"

namespace sim {
namespace {

struct ShuffleOperands {
    uint64_t value, result;
    int source;
};

struct GatherOperands {
    uint64_t value, *values;
    uint32_t lanes;
};

/* Reading a lane that takes no part gives an undefined value, but is no fault by itself. */
void resolve_shuffle(void *const operands[WARP_LANES], uint32_t lanes) {
    for (uint32_t rest = lanes; rest; rest &= rest - 1) {
        auto &own = *(ShuffleOperands *)operands[__builtin_ctz(rest)];
        bool is_defined = lanes >> own.source & 1;
        own.result = is_defined ? ((ShuffleOperands *)operands[own.source])->value : UINT64_MAX;
    }
}

void resolve_gather(void *const operands[WARP_LANES], uint32_t lanes) {
    uint64_t values[WARP_LANES] = {};
    for (uint32_t rest = lanes; rest; rest &= rest - 1) {
        values[__builtin_ctz(rest)] = ((GatherOperands *)operands[__builtin_ctz(rest)])->value;
    }
    for (uint32_t rest = lanes; rest; rest &= rest - 1) {
        auto &own = *(GatherOperands *)operands[__builtin_ctz(rest)];
        std::copy(values, values + WARP_LANES, own.values);
        own.lanes = lanes;
    }
}

void resolve_ballot(void *const operands[WARP_LANES], uint32_t lanes) {
    uint32_t votes = 0;
    for (uint32_t rest = lanes; rest; rest &= rest - 1) {
        votes |= *(uint32_t *)operands[__builtin_ctz(rest)] << __builtin_ctz(rest);
    }
    for (uint32_t rest = lanes; rest; rest &= rest - 1) {
        *(uint32_t *)operands[__builtin_ctz(rest)] = votes;
    }
}

void resolve_barrier(void *const *, uint32_t) {
    shared_order_warp(current_thread() / WARP_LANES);
}

/* A lane whose source falls outside its segment keeps its own value; only an XOR may reach into an
 * earlier segment. */
int shuffle_source(int lane, Shuffle kind, int argument, int width) {
    int first = lane & -width, last = first + width - 1;
    argument &= WARP_LANES - 1;
    switch (kind) {
    case Shuffle::UP:
        return lane - argument >= first ? lane - argument : lane;
    case Shuffle::DOWN:
        return lane + argument <= last ? lane + argument : lane;
    case Shuffle::XOR:
        return (lane ^ argument) <= last ? lane ^ argument : lane;
    default:
        return first + (argument & (width - 1));
    }
}

} // namespace

uint64_t warp_shuffle(uint32_t mask, uint64_t value, Shuffle kind, int argument, int width) {
    if (width < 1 || width > WARP_LANES || (width & (width - 1))) {
        fault("a shuffle's width of %d is no power of two up to 32", width);
    }
    int source = shuffle_source(current_thread() % WARP_LANES, kind, argument, width);
    ShuffleOperands operands = {value, 0, source};
    warp_collective(mask, resolve_shuffle, &operands);
    return operands.result;
}

uint32_t warp_gather(uint32_t mask, uint64_t value, uint64_t values[WARP_LANES]) {
    GatherOperands operands = {value, values, 0};
    warp_collective(mask, resolve_gather, &operands);
    return operands.lanes;
}

uint32_t warp_ballot(uint32_t mask, bool predicate) {
    uint32_t votes = predicate;
    warp_collective(mask, resolve_ballot, &votes);
    return votes;
}

void warp_barrier(uint32_t mask) {
    warp_collective(mask, resolve_barrier, nullptr);
}

} // namespace sim
