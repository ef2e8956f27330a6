/* Expressions, and the calling of macros. */
#include "server/chat/jinja/interpreter.h"

static struct list evaluate_all(struct run *run, struct frame *frame, const struct node *first) {
    size_t count = 0;
    for (const struct node *node = first; node; node = node->next) {
        count++;
    }
    struct list list = list_reserve(run, count);
    for (const struct node *node = first; node; node = node->next) {
        list_push(run, &list, interpret_expression(run, frame, node));
    }
    return list;
}

static struct value evaluate_dict(struct run *run, struct frame *frame, const struct node *node) {
    struct list flat = evaluate_all(run, frame, node->arguments);
    struct dict *dict = dict_create(run, flat.count / 2);
    for (size_t i = 0; i < flat.count; i += 2) {
        dict_set(run, dict, flat.items[i], flat.items[i + 1]);
    }
    return value_dict(dict);
}

static void add_named(struct run *run, struct arguments *arguments, struct value name,
                      struct value value) {
    struct text text = value_to_text(run, name);
    if (dict_find(run, arguments->named, name)) {
        run_fail(run, "the argument '%.*s' is given twice", TEXT_QUOTE(text));
    }
    if (!arguments->named) {
        arguments->named = dict_create(run, 2);
    }
    dict_set(run, arguments->named, name, value);
}

static struct arguments evaluate_arguments(struct run *run, struct frame *frame,
                                           const struct node *call) {
    struct arguments arguments = {0};
    for (const struct node *node = call->arguments; node; node = node->next) {
        struct value value = interpret_expression(run, frame, node);
        if (node->kind == NODE_NAMED) {
            add_named(run, &arguments, value_string(node->name), value);
        } else if (node->kind == NODE_SPREAD) {
            list_extend(run, &arguments.positional, value_items(run, value));
        } else if (node->kind != NODE_SPREAD_NAMED) {
            list_push(run, &arguments.positional, value);
        } else if (value.kind != VALUE_DICT) {
            value_reject(run, value, "a dict after **");
        } else {
            for (size_t i = 0; i < value.dict->keys.count; i++) {
                add_named(run, &arguments, value.dict->keys.items[i], value.dict->values.items[i]);
            }
        }
    }
    run->line = call->line;
    return arguments;
}

/* Binds the named arguments that fit a slot from `first` on, and returns the others. */
static struct dict *bind_named(struct run *run, const struct node *macro, struct frame *frame,
                               const struct dict *named, size_t first, bool *is_bound) {
    struct dict *others = dict_create(run, 0);
    for (size_t i = 0; named && i < named->keys.count; i++) {
        struct value name = named->keys.items[i];
        const struct node *parameter = macro->target;
        while (parameter && !text_equal(parameter->name, name.text)) {
            run_spend(run, 1);
            parameter = parameter->next;
        }
        int slot = text_is(name.text, "caller") ? macro->special_slots[SPECIAL_CALLER] : -1;
        if (parameter && (size_t)parameter->place.slot >= first) {
            slot = parameter->place.slot;
        }
        if (slot >= 0) {
            frame->slots[slot] = named->values.items[i];
            is_bound[slot] = true;
        } else {
            dict_set(run, others, name, named->values.items[i]);
        }
    }
    return others;
}

static void bind_arguments(struct run *run, const struct node *macro, struct frame *frame,
                           struct arguments arguments) {
    bool *is_bound = run_allocate(run, (size_t)macro->scope->count, sizeof *is_bound);
    size_t n_bound = 0;
    for (const struct node *parameter = macro->target; parameter; parameter = parameter->next) {
        struct value *slot = &frame->slots[parameter->place.slot];
        *slot = value_undefined(parameter->name);
        if (n_bound < arguments.positional.count) {
            *slot = arguments.positional.items[n_bound];
            is_bound[n_bound++] = true;
        }
    }
    struct dict *kwargs = bind_named(run, macro, frame, arguments.named, n_bound, is_bound);
    struct list varargs = list_slice(arguments.positional, n_bound, arguments.positional.count);
    if (macro->special_slots[SPECIAL_KWARGS] >= 0) {
        frame->slots[macro->special_slots[SPECIAL_KWARGS]] = value_dict(kwargs);
    } else if (kwargs->keys.count) {
        run_fail(run, "the macro '%.*s' has no use for the argument '%.*s'",
                 TEXT_QUOTE(macro->name), TEXT_QUOTE(kwargs->keys.items[0].text));
    }
    if (macro->special_slots[SPECIAL_VARARGS] >= 0) {
        frame->slots[macro->special_slots[SPECIAL_VARARGS]] = value_sequence(VALUE_TUPLE, varargs);
    } else if (varargs.count) {
        run_fail(run, "the macro '%.*s' takes at most %zu arguments", TEXT_QUOTE(macro->name),
                 n_bound);
    }
    for (const struct node *parameter = macro->target; parameter; parameter = parameter->next) {
        if (parameter->subject && !is_bound[parameter->place.slot]) {
            frame->slots[parameter->place.slot] =
                interpret_expression(run, frame, parameter->subject);
        }
    }
}

struct value interpret_macro(struct run *run, struct closure macro, struct arguments arguments) {
    struct frame *frame = frame_open(run, macro.definition->scope, macro.frame);
    bind_arguments(run, macro.definition, frame, arguments);
    struct text out = {0};
    interpret_statements(run, frame, macro.definition->body, &out);
    return value_string(out);
}

struct value interpret_call(struct run *run, struct frame *frame, const struct node *node,
                            struct value caller) {
    struct value callee = interpret_expression(run, frame, node->subject);
    struct arguments arguments = evaluate_arguments(run, frame, node);
    if (caller.kind != VALUE_ABSENT) {
        add_named(run, &arguments, value_string(text_constant("caller")), caller);
    }
    switch (callee.kind) {
    case VALUE_MACRO:
        return interpret_macro(run, callee.macro, arguments);
    case VALUE_LOOP:
        return loop_recurse(run, callee.loop, arguments);
    case VALUE_FUNCTION:
        return builtin_call(run, callee.function.builtin,
                            callee.function.self ? *callee.function.self : value_none(), arguments);
    default:
        value_reject(run, callee, "something to call");
    }
}

static struct value evaluate_builtin(struct run *run, struct frame *frame,
                                     const struct node *node) {
    struct value subject = interpret_expression(run, frame, node->subject);
    struct arguments arguments = evaluate_arguments(run, frame, node);
    const struct builtin *builtin = node->builtin;
    if (!builtin) {
        builtin = builtin_find(run, node->kind == NODE_TEST ? BUILTIN_TEST : BUILTIN_FILTER,
                               node->name, true);
    }
    return builtin_call(run, builtin, subject, arguments);
}

static struct value evaluate_operations(struct run *run, struct frame *frame,
                                        const struct node *node) {
    struct value left = interpret_expression(run, frame, node->subject);
    for (const struct node *operand = node->arguments; operand; operand = operand->next) {
        bool is_logical = operand->operation == OPERATION_AND || operand->operation == OPERATION_OR;
        if (is_logical && value_is_true(left) == (operand->operation == OPERATION_OR)) {
            break;
        }
        struct value right = interpret_expression(run, frame, operand->subject);
        run->line = operand->line;
        struct value result =
            is_logical ? right : operator_apply(run, operand->operation, left, right);
        bool is_chained = node->kind == NODE_COMPARISONS && operand->next;
        if (is_chained && !result.integer) {
            return result;
        }
        left = is_chained ? right : result;
    }
    return left;
}

static struct value evaluate_access(struct run *run, struct frame *frame, const struct node *node) {
    struct value subject = interpret_expression(run, frame, node->subject);
    if (node->kind == NODE_ATTRIBUTE) {
        return access_attribute(run, subject, node->name);
    }
    if (node->kind == NODE_ITEM) {
        return access_item(run, subject, interpret_expression(run, frame, node->arguments));
    }
    const struct value *bounds = evaluate_all(run, frame, node->arguments).items;
    return access_slice(run, subject, bounds[0], bounds[1], bounds[2]);
}

static struct value evaluate_choice(struct run *run, struct frame *frame, const struct node *node) {
    bool is_true = value_is_true(interpret_expression(run, frame, node->condition));
    const struct node *chosen = is_true ? node->subject : node->otherwise;
    return chosen ? interpret_expression(run, frame, chosen) : value_undefined((struct text){0});
}

static struct value evaluate_capture(struct run *run, struct frame *frame,
                                     const struct node *node) {
    struct text out = {0};
    interpret_statements(run, frame_open(run, node->scope, frame), node->body, &out);
    return value_string(out);
}

static struct value evaluate(struct run *run, struct frame *frame, const struct node *node) {
    switch (node->kind) {
    case NODE_LIST:
        return value_sequence(VALUE_LIST, evaluate_all(run, frame, node->arguments));
    case NODE_TUPLE:
        return value_sequence(VALUE_TUPLE, evaluate_all(run, frame, node->arguments));
    case NODE_DICT:
        return evaluate_dict(run, frame, node);
    case NODE_ATTRIBUTE:
    case NODE_ITEM:
    case NODE_SLICE:
        return evaluate_access(run, frame, node);
    case NODE_NOT:
        return value_boolean(!value_is_true(interpret_expression(run, frame, node->subject)));
    case NODE_SIGN:
        return operator_sign(run, (int)node->constant.integer,
                             interpret_expression(run, frame, node->subject));
    case NODE_OPERATIONS:
    case NODE_COMPARISONS:
        return evaluate_operations(run, frame, node);
    case NODE_CHOICE:
        return evaluate_choice(run, frame, node);
    case NODE_CALL:
        return interpret_call(run, frame, node, (struct value){0});
    case NODE_FILTER:
    case NODE_TEST:
        return evaluate_builtin(run, frame, node);
    case NODE_CAPTURE:
        return evaluate_capture(run, frame, node);
    case NODE_MACRO:
        return (struct value){.kind = VALUE_MACRO, .macro = {node, frame}};
    default: /* a named or a starred argument */
        return interpret_expression(run, frame, node->subject);
    }
}

struct value interpret_expression(struct run *run, struct frame *frame, const struct node *node) {
    if (node->kind == NODE_CONSTANT) {
        return node->constant;
    }
    if (node->kind == NODE_NAME) {
        return *frame_variable(frame, node->place);
    }
    run->line = node->line;
    run_enter(run);
    struct value value = evaluate(run, frame, node);
    run_leave(run);
    return value;
}
