/* Decides where each variable lives, by Jinja's rules.
 *
 * A variable belongs to the scope that sets it, in the whole of that scope. It starts as a copy of
 * the outer variable of that name. If there is none it starts from the input, unless the first that
 * the scope does with it is to set it unconditionally. So each scope is walked twice: once to
 * declare its variables, and once to bind its names and to descend into the scopes within it. */
#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/syntax.h"

struct walk {
    struct run *run;
    struct scope *scope;
    bool is_binding;
    bool is_conditional;
    bool is_in_loop;
};

static int find_slot(struct run *run, const struct scope *scope, struct text name) {
    run_spend(run, (size_t)scope->count);
    for (int slot = 0; slot < scope->count; slot++) {
        if (text_equal(scope->symbols[slot].name, name)) {
            return slot;
        }
    }
    return -1;
}

static int add_symbol(struct run *run, struct scope *scope, struct text name, struct place source) {
    int slot = find_slot(run, scope, name);
    if (slot >= 0) {
        return slot;
    }
    if (scope->count == scope->capacity) {
        scope->capacity = scope->capacity * 2 + 4;
        struct symbol *symbols = run_allocate(run, (size_t)scope->capacity, sizeof *symbols);
        for (int i = 0; i < scope->count; i++) {
            symbols[i] = scope->symbols[i];
        }
        scope->symbols = symbols;
    }
    scope->symbols[scope->count] = (struct symbol){name, source};
    return scope->count++;
}

static void mention(struct walk walk, struct node *node, bool is_set) {
    struct scope *scope = walk.scope;
    struct place place = {0};
    while (scope->parent && (place.slot = find_slot(walk.run, scope, node->name)) < 0) {
        scope = scope->parent;
        place.hops++;
    }
    if (walk.is_binding) {
        node->place = place;
    } else if (scope->parent) {
        if (is_set) {
            add_symbol(walk.run, walk.scope, node->name, place);
        }
    } else if (is_set && !walk.is_conditional) {
        add_symbol(walk.run, walk.scope, node->name, (struct place){0});
    } else {
        place.slot = add_symbol(walk.run, scope, node->name, (struct place){0});
        add_symbol(walk.run, walk.scope, node->name, place);
    }
}

static void visit(struct walk outer, struct node *node);

static void visit_targets(struct walk walk, struct node *target) {
    for (; target; target = target->next) {
        if (target->kind == NODE_TUPLE) {
            visit_targets(walk, target->arguments);
        } else if (target->kind == NODE_ATTRIBUTE) {
            visit(walk, target->subject);
        } else if (walk.is_in_loop && text_is(target->name, "loop")) {
            run_fail(walk.run, "cannot assign to 'loop' in a loop");
        } else {
            mention(walk, target, true);
        }
    }
}

static struct walk open_scope(struct walk outer, struct scope **scope) {
    *scope = run_allocate(outer.run, 1, sizeof **scope);
    (*scope)->parent = outer.scope;
    return (struct walk){.run = outer.run, .scope = *scope, .is_in_loop = outer.is_in_loop};
}

static void resolve_scope(struct walk walk, struct node *targets, struct node *body) {
    for (int pass = 0; pass < 2; pass++) {
        walk.is_binding = pass;
        visit_targets(walk, targets);
        for (struct node *target = targets; target; target = target->next) {
            if (target->kind == NODE_NAME) {
                visit(walk, target->subject); /* a parameter's default */
            }
        }
        visit(walk, body);
    }
}

/* The first use of a name in a chain, at any depth: 1 reads it, -1 sets it, and 0 is none. */
static int first_use(struct run *run, const struct node *node, struct text name, int use) {
    int found = 0;
    run_enter(run);
    for (; node && !found; node = node->next) {
        const struct node *children[] = {node->subject, node->arguments, node->condition,
                                         node->body, node->otherwise};
        found = node->kind == NODE_NAME && text_equal(node->name, name)
                    ? use
                    : first_use(run, node->target, name, -1);
        for (size_t i = 0; !found && i < sizeof children / sizeof *children; i++) {
            found = first_use(run, children[i], name, node->kind == NODE_TUPLE ? use : 1);
        }
    }
    run_leave(run);
    return found;
}

/* The parameters take the first slots, in order. */
static void resolve_macro(struct walk outer, struct node *macro) {
    static const char *const specials[N_SPECIALS] = {"caller", "kwargs", "varargs"};
    struct walk walk = open_scope(outer, &macro->scope);
    for (const struct node *parameter = macro->target; parameter; parameter = parameter->next) {
        if (find_slot(walk.run, walk.scope, parameter->name) >= 0) {
            run_fail(walk.run, "two parameters are named '%.*s'", TEXT_QUOTE(parameter->name));
        }
        add_symbol(walk.run, walk.scope, parameter->name, (struct place){0});
    }
    for (int i = 0; i < N_SPECIALS; i++) {
        struct text name = text_constant(specials[i]);
        bool is_special = find_slot(walk.run, walk.scope, name) < 0 &&
                          first_use(walk.run, macro->body, name, 1) > 0;
        macro->special_slots[i] =
            is_special ? add_symbol(walk.run, walk.scope, name, (struct place){0}) : -1;
    }
    resolve_scope(walk, macro->target, macro->body);
}

/* `loop` takes the first slot. The target has the same slots in the body and in the condition. */
static void resolve_loop(struct walk outer, struct node *loop) {
    outer.is_in_loop = true;
    struct walk walk = open_scope(outer, &loop->scope);
    add_symbol(walk.run, walk.scope, text_constant("loop"), (struct place){0});
    resolve_scope(walk, loop->target, loop->body);

    walk = open_scope(outer, &loop->condition_scope);
    add_symbol(walk.run, walk.scope, (struct text){0}, (struct place){0});
    resolve_scope(walk, loop->target, loop->condition);

    resolve_scope(open_scope(outer, &loop->otherwise_scope), NULL, loop->otherwise);
}

/* Visits what the node has in a scope of its own. */
static void descend(struct walk walk, struct node *node) {
    if (node->kind == NODE_FOR) {
        resolve_loop(walk, node);
    } else if (node->kind == NODE_MACRO || node->kind == NODE_CALL_BLOCK) {
        resolve_macro(walk, node);
    } else if (node->kind == NODE_WITH || node->kind == NODE_CAPTURE) {
        resolve_scope(open_scope(walk, &node->scope), node->target, node->body);
    } else if (node->kind == NODE_FILTER || node->kind == NODE_TEST) {
        /* Under a condition, Jinja minds an unknown name only if it is reached or filters a block.
         */
        const struct node *subject = node->subject;
        while (subject->kind == NODE_FILTER) {
            run_spend(walk.run, 1);
            subject = subject->subject;
        }
        node->builtin =
            builtin_find(walk.run, node->kind == NODE_TEST ? BUILTIN_TEST : BUILTIN_FILTER,
                         node->name, !walk.is_conditional || subject->kind == NODE_CAPTURE);
    }
}

static void visit(struct walk outer, struct node *node) {
    run_enter(outer.run);
    for (; node; node = node->next) {
        struct walk walk = outer;
        bool is_branch = node->kind == NODE_IF || node->kind == NODE_CHOICE;
        walk.is_conditional |= is_branch;
        visit(walk, node->subject);
        visit(walk, node->arguments);
        walk.run->line = node->line;
        if (is_branch) {
            visit(walk, node->condition);
            visit(walk, node->body);
            visit(walk, node->otherwise);
        } else if (node->kind == NODE_NAME) {
            mention(walk, node, false);
        } else if (node->kind == NODE_SET) {
            visit_targets(walk, node->target);
        } else if (walk.is_binding) {
            descend(walk, node);
        }
    }
    run_leave(outer.run);
}

struct scope *syntax_resolve(struct run *run, struct node *body) {
    struct scope *input, *top;
    struct walk walk = open_scope((struct walk){.run = run}, &input);
    resolve_scope(open_scope(walk, &top), NULL, body);
    return top;
}
