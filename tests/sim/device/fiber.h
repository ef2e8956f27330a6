/* Stacks that take turns on one host thread. */
#ifndef SLUICE_TESTS_SIM_DEVICE_FIBER_H
#define SLUICE_TESTS_SIM_DEVICE_FIBER_H

#include <stddef.h>

namespace sim {

/* A zeroed fiber stands for the host thread's own stack. */
struct Fiber {
    void *context; /* where its registers are saved */
    const void *stack;
    size_t stack_bytes;
    void (*entry)();
};

/* `entry` runs at the first switch to the fiber, and never returns. */
void fiber_create(Fiber &fiber, void *stack, size_t stack_bytes, void (*entry)());
void fiber_switch(Fiber &from, Fiber &to);

} // namespace sim

#endif
