#include "tests/sim/device/fiber.h"

#include <sanitizer/common_interface_defs.h>
#include <stdint.h>
#include <ucontext.h>

namespace sim {
namespace {

Fiber *leaving, *entering;

#ifdef __SANITIZE_ADDRESS__
void announce_departure(void **fake_stack) {
    __sanitizer_start_switch_fiber(fake_stack, entering->stack, entering->stack_bytes);
}

void announce_arrival(void *fake_stack) {
    __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack, &leaving->stack_bytes);
}
#else
void announce_departure(void **) {
}
void announce_arrival(void *) {
}
#endif

void start() {
    announce_arrival(nullptr);
    entering->entry();
}

#if !defined(__x86_64__) || defined(SIM_PORTABLE_FIBERS)

void prepare(Fiber &fiber, void *stack) {
    auto *context = (ucontext_t *)((char *)stack + fiber.stack_bytes) - 1;
    getcontext(context);
    context->uc_stack.ss_sp = stack;
    context->uc_stack.ss_size = fiber.stack_bytes - sizeof *context;
    makecontext(context, start, 0);
    fiber.context = context;
}

void transfer(Fiber &from, Fiber &to) {
    ucontext_t saved;
    from.context = &saved;
    swapcontext(&saved, (ucontext_t *)to.context);
    from.context = nullptr;
}

#else

/* swapcontext() makes a system call for the signal mask; this saves only what the ABI asks. */
extern "C" void sim_swap_stacks(void **from, void *to);
asm(R"(
    .pushsection .text
    .type sim_swap_stacks, @function
sim_swap_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

void prepare(Fiber &fiber, void *stack) {
    constexpr int SAVED_REGISTERS = 6;
    auto *top = (uintptr_t *)((char *)stack + fiber.stack_bytes);
    top[-2] = (uintptr_t)start; /* top[-1] is its own return address, which stays null */
    fiber.context = top - 2 - SAVED_REGISTERS;
}

void transfer(Fiber &from, Fiber &to) {
    sim_swap_stacks(&from.context, to.context);
}

#endif

} // namespace

void fiber_create(Fiber &fiber, void *stack, size_t stack_bytes, void (*entry)()) {
    fiber.stack = stack;
    fiber.stack_bytes = stack_bytes;
    fiber.entry = entry;
    prepare(fiber, stack);
}

void fiber_switch(Fiber &from, Fiber &to) {
    void *fake_stack = nullptr;
    leaving = &from;
    entering = &to;
    announce_departure(&fake_stack);
    transfer(from, to);
    announce_arrival(fake_stack);
}

} // namespace sim
