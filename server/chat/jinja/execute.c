/* Statements, and the frames that hold their variables. */
#include "server/chat/jinja/interpreter.h"
#include "server/chat/jinja/print.h"

struct frame *frame_open(struct run *run, const struct scope *scope, struct frame *parent) {
    /* One slot more is room for the header. */
    struct frame *frame = run_allocate_raw(run, (size_t)scope->count + 1, sizeof(struct value));
    frame->parent = parent;
    frame_reset(frame, scope);
    return frame;
}

void frame_reset(struct frame *frame, const struct scope *scope) {
    for (int slot = 0; slot < scope->count; slot++) {
        const struct symbol *symbol = &scope->symbols[slot];
        frame->slots[slot] = symbol->source.hops ? *frame_variable(frame, symbol->source)
                                                 : value_undefined(symbol->name);
    }
}

static void assign_attribute(struct run *run, struct value owner, struct text name,
                             struct value value) {
    if (owner.kind != VALUE_NAMESPACE) {
        value_reject(run, owner, "a namespace to set an attribute of");
    }
    size_t count = owner.dict->keys.count;
    builtin_set_attribute(run, owner.dict, value_string(name), value);
    if (owner.dict->keys.count != count || !(value_is_number(value) || value.kind == VALUE_NONE)) {
        run_keep(run);
    }
}

void interpret_assignment(struct run *run, struct frame *frame, const struct node *target,
                          struct value value) {
    if (target->kind == NODE_NAME) {
        *frame_variable(frame, target->place) = value;
        return;
    }
    if (target->kind == NODE_ATTRIBUTE) {
        assign_attribute(run, interpret_expression(run, frame, target->subject), target->name,
                         value);
        return;
    }
    struct list items = value_items(run, value);
    size_t count = 0;
    for (const struct node *part = target->arguments; part; part = part->next, count++) {
        if (count < items.count) {
            interpret_assignment(run, frame, part, items.items[count]);
        }
    }
    if (count != items.count) {
        run_fail(run, "cannot unpack %zu values into %zu", items.count, count);
    }
}

static enum flow execute_with(struct run *run, struct frame *frame, const struct node *node,
                              struct text *out) {
    struct frame *inner = frame_open(run, node->scope, frame);
    const struct node *value = node->arguments;
    for (const struct node *target = node->target; target; target = target->next) {
        interpret_assignment(run, inner, target, interpret_expression(run, frame, value));
        value = value->next;
    }
    return interpret_statements(run, inner, node->body, out);
}

static struct value call_block(struct run *run, struct frame *frame, const struct node *node) {
    struct value caller = {.kind = VALUE_MACRO, .macro = {node, frame}};
    return node->subject ? interpret_call(run, frame, node->subject, caller)
                         : interpret_macro(run, caller.macro, (struct arguments){0});
}

static enum flow execute(struct run *run, struct frame *frame, const struct node *node,
                         struct text *out) {
    switch (node->kind) {
    case NODE_IF:
        return interpret_statements(run, frame,
                                    value_is_true(interpret_expression(run, frame, node->condition))
                                        ? node->body
                                        : node->otherwise,
                                    out);
    case NODE_FOR:
        return loop_run(run, frame, node, out);
    case NODE_WITH:
        return execute_with(run, frame, node, out);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    case NODE_SET:
        interpret_assignment(run, frame, node->target,
                             interpret_expression(run, frame, node->subject));
        return FLOW_ON;
    case NODE_CALL_BLOCK:
        text_append(run, out, print_plain(run, call_block(run, frame, node)));
        return FLOW_ON;
    default:
        text_append(run, out, print_plain(run, interpret_expression(run, frame, node->subject)));
        return FLOW_ON;
    }
}

enum flow interpret_statements(struct run *run, struct frame *frame, const struct node *node,
                               struct text *out) {
    enum flow flow = FLOW_ON;
    run_enter(run);
    for (; node && flow == FLOW_ON; node = node->next) {
        run->line = node->line;
        run_spend(run, 1);
        flow = execute(run, frame, node, out);
    }
    run_leave(run);
    return flow;
}
