/* `for`, and the `loop` variable. */
#include "server/chat/jinja/interpreter.h"

struct loop {
    const struct node *node;
    struct frame *outer;
    int depth;
    size_t index;

    struct value source; /* a list or a range */
    size_t n_source;

    /* A condition may read what the body sets, so it is tested no sooner than in Jinja. */
    struct frame *condition_frame;
    struct list passed;
    size_t n_tested;
    bool is_testing;

    struct value last_changed;
};

static struct value source_item(const struct loop *loop, size_t index) {
    return loop->source.kind == VALUE_RANGE ? range_at(loop->source.range, index)
                                            : loop->source.list.items[index];
}

static void test_next(struct run *run, struct loop *loop) {
    const struct node *node = loop->node;
    if (loop->is_testing) {
        run_fail(run, "the condition of a loop depends on that loop");
    }
    loop->is_testing = true;
    run_spend(run, 1 + (size_t)node->condition_scope->count);
    struct run_mark mark = run->top;
    struct value item = source_item(loop, loop->n_tested++);
    frame_reset(loop->condition_frame, node->condition_scope);
    interpret_assignment(run, loop->condition_frame, node->target, item);
    bool passes = value_is_true(interpret_expression(run, loop->condition_frame, node->condition));
    if (passes && node->target->kind == NODE_TUPLE) {
        item = interpret_expression(run, loop->condition_frame, node->target);
        run_keep(run);
    }
    run_rewind(run, mark);
    if (passes) {
        list_push(run, &loop->passed, item); /* into room that is reserved */
    }
    loop->is_testing = false;
}

/* The number of items, which is exact only if it is less than `wanted`. */
static size_t count_up_to(struct run *run, struct loop *loop, size_t wanted) {
    if (!loop->node->condition) {
        return loop->n_source;
    }
    while (loop->passed.count < wanted && loop->n_tested < loop->n_source) {
        test_next(run, loop);
    }
    return loop->passed.count;
}

static bool has_item(struct run *run, struct loop *loop, size_t index) {
    return index < count_up_to(run, loop, index + 1);
}

static struct value item_at(const struct loop *loop, size_t index) {
    return loop->node->condition ? loop->passed.items[index] : source_item(loop, index);
}

static enum flow iterate(struct run *run, struct frame *outer, const struct node *node,
                         struct value source, int depth, struct text *out) {
    struct loop *loop = run_allocate(run, 1, sizeof *loop);
    *loop = (struct loop){.node = node, .outer = outer, .depth = depth, .source = source};
    if (source.kind != VALUE_RANGE) {
        loop->source = value_sequence(VALUE_LIST, value_items(run, source));
    }
    loop->n_source = value_length(run, loop->source);
    if (node->condition) {
        loop->condition_frame = frame_open(run, node->condition_scope, outer);
        loop->passed = list_reserve(run, loop->n_source);
    }
    struct frame *frame = frame_open(run, node->scope, outer);
    bool has_finished_body = false; /* Jinja runs `else` unless a pass reached the body's end */
    for (size_t index = 0; has_item(run, loop, index); index++) {
        run_spend(run, (size_t)node->scope->count);
        struct run_mark mark = run->top;
        const struct text_store *store = out->store;
        loop->index = index;
        frame->slots[0] = (struct value){.kind = VALUE_LOOP, .loop = loop};
        interpret_assignment(run, frame, node->target, item_at(loop, index));
        enum flow flow = interpret_statements(run, frame, node->body, out);
        frame_reset(frame, node->scope);
        if (out->store == store) { /* else the output has moved into this pass's memory */
            run_rewind(run, mark);
        }
        has_finished_body |= flow == FLOW_ON;
        if (flow == FLOW_BREAK) {
            if (source.kind == VALUE_GENERATOR) {
                source.generator->is_abandoned = true;
            }
            break;
        }
    }
    if (has_finished_body || !node->otherwise) {
        return FLOW_ON;
    }
    return interpret_statements(run, frame_open(run, node->otherwise_scope, outer), node->otherwise,
                                out);
}

enum flow loop_run(struct run *run, struct frame *frame, const struct node *node,
                   struct text *out) {
    return iterate(run, frame, node, interpret_expression(run, frame, node->subject), 0, out);
}

struct value loop_recurse(struct run *run, const struct loop *loop, struct arguments arguments) {
    if (!loop->node->is_recursive || arguments.positional.count != 1 || arguments.named) {
        run_fail(run, "loop() takes one argument, in a loop that is marked 'recursive'");
    }
    struct text out = {0};
    iterate(run, loop->outer, loop->node, arguments.positional.items[0], loop->depth + 1, &out);
    return value_string(out);
}

static struct value loop_cycle(struct run *run, const struct call *call) {
    struct list choices = call->arguments.positional;
    if (!choices.count) {
        run_fail(run, "loop.cycle() needs something to cycle through");
    }
    return choices.items[call->self.loop->index % choices.count];
}

static struct value loop_changed(struct run *run, const struct call *call) {
    struct value now = value_sequence(VALUE_TUPLE, call->arguments.positional);
    bool has_changed = !value_equal(run, call->self.loop->last_changed, now);
    if (has_changed) {
        call->self.loop->last_changed = now;
        run_keep(run);
    }
    return value_boolean(has_changed);
}

const struct builtin builtin_loop_methods[] = {
    {"cycle", loop_cycle, "*", 0},
    {"changed", loop_changed, "*", 0},
    {0},
};

struct value loop_attribute(struct run *run, struct loop *loop, struct text name) {
    size_t index = loop->index;
    bool is_from_one = text_byte(name, name.length - 1) != '0';
    if (text_is(name, "index") || text_is(name, "index0")) {
        return value_integer((int64_t)index + is_from_one);
    }
    if (text_is(name, "first")) {
        return value_boolean(index == 0);
    }
    if (text_is(name, "last")) {
        return value_boolean(!has_item(run, loop, index + 1));
    }
    if (text_is(name, "length")) {
        return value_integer((int64_t)count_up_to(run, loop, SIZE_MAX));
    }
    if (text_is(name, "revindex") || text_is(name, "revindex0")) {
        return value_integer((int64_t)(count_up_to(run, loop, SIZE_MAX) - index) - !is_from_one);
    }
    if (text_is(name, "depth") || text_is(name, "depth0")) {
        return value_integer(loop->depth + is_from_one);
    }
    if (text_is(name, "previtem") && index > 0) {
        return item_at(loop, index - 1);
    }
    if (text_is(name, "nextitem") && has_item(run, loop, index + 1)) {
        return item_at(loop, index + 1);
    }
    return (struct value){0};
}
