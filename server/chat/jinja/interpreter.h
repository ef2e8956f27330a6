/* Walks the tree: expressions in evaluate.c, statements in execute.c and `for` in loops.c. */
#ifndef SLUICE_SERVER_CHAT_JINJA_INTERPRETER_H
#define SLUICE_SERVER_CHAT_JINJA_INTERPRETER_H

#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/syntax.h"

/* The variables of one scope. */
struct frame {
    struct frame *parent;
    struct value slots[];
};

struct frame *frame_open(struct run *run, const struct scope *scope, struct frame *parent);

/* Gives each variable its first value again. */
void frame_reset(struct frame *frame, const struct scope *scope);

static inline struct value *frame_variable(struct frame *frame, struct place place) {
    for (int i = 0; i < place.hops; i++) {
        frame = frame->parent;
    }
    return &frame->slots[place.slot];
}

enum flow {
    FLOW_ON,
    FLOW_BREAK,
    FLOW_CONTINUE,
};

struct value interpret_expression(struct run *run, struct frame *frame, const struct node *node);

/* A NODE_CALL, with `caller` as one more named argument unless it is absent. */
struct value interpret_call(struct run *run, struct frame *frame, const struct node *node,
                            struct value caller);
struct value interpret_macro(struct run *run, struct closure macro, struct arguments arguments);

/* Runs a chain of statements, which append to `out`. */
enum flow interpret_statements(struct run *run, struct frame *frame, const struct node *node,
                               struct text *out);
void interpret_assignment(struct run *run, struct frame *frame, const struct node *target,
                          struct value value);

enum flow loop_run(struct run *run, struct frame *frame, const struct node *node, struct text *out);

/* loop.name; absent if there is no such attribute. */
struct value loop_attribute(struct run *run, struct loop *loop, struct text name);

/* loop(items), in a recursive loop. */
struct value loop_recurse(struct run *run, const struct loop *loop, struct arguments arguments);

#endif
