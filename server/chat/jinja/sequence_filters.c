/* The filters that go through the items of a value. */
#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/letters.h"
#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/print.h"
#include "server/chat/jinja/strings.h"

/* The steps of an `attribute` argument such as "function.name" or "calls.0". */
static struct list path_of(struct run *run, struct value attribute) {
    struct list path = {0};
    if (attribute.kind == VALUE_STRING) {
        struct text dot = text_constant(".");
        path = string_split(run, attribute.text, &dot, -1, SIDE_LEFT);
    } else if (value_is_given(attribute)) {
        list_push(run, &path, attribute);
    }
    for (size_t i = 0; attribute.kind == VALUE_STRING && i < path.count; i++) {
        int64_t index;
        if (value_is_true(
                builtin_call_on_string(run, "isdigit", path.items[i], (struct list){0})) &&
            string_to_integer(run, path.items[i].text, 10, &index)) {
            path.items[i] = value_integer(index);
        }
    }
    return path;
}

static struct value follow(struct run *run, struct value item, struct list path,
                           struct value fallback) {
    run_spend(run, 1 + path.count);
    for (size_t i = 0; i < path.count; i++) {
        item = access_item(run, item, path.items[i]);
        if (item.kind == VALUE_UNDEFINED && value_is_given(fallback)) {
            item = fallback;
        }
    }
    return item;
}

/* The attribute of each item, in lower case if it is a string that `ignores_case`. */
static struct list pluck(struct run *run, struct list items, struct value attribute,
                         struct value fallback, bool ignores_case) {
    struct list path = path_of(run, attribute), keys = list_reserve(run, items.count);
    for (size_t i = 0; i < items.count; i++) {
        struct value key = follow(run, items.items[i], path, fallback);
        if (ignores_case && key.kind == VALUE_STRING) {
            key.text = letters_convert(run, key.text, CASE_LOWER);
        }
        list_push(run, &keys, key);
    }
    return keys;
}

static struct value nothing(void) {
    return value_undefined((struct text){0});
}

static struct value filter_length(struct run *run, const struct call *call) {
    return value_integer((int64_t)value_length(run, call->self));
}

static struct value filter_list(struct run *run, const struct call *call) {
    return value_sequence(VALUE_LIST, value_items(run, call->self));
}

static struct value filter_first(struct run *run, const struct call *call) {
    struct value value = call->self;
    if (value.kind == VALUE_STRING) {
        return access_item(run, value_string(value.text), value_integer(0));
    }
    struct list items = value_items(run, value);
    if (value.kind == VALUE_GENERATOR) {
        value.generator->rest = list_slice(items, 1, items.count);
    }
    return items.count ? items.items[0] : nothing();
}

static struct value filter_last(struct run *run, const struct call *call) {
    if (call->self.kind == VALUE_STRING) {
        return access_item(run, call->self, value_integer(-1));
    }
    size_t count = value_length(run, call->self);
    return count ? value_items(run, call->self).items[count - 1] : nothing();
}

static struct value filter_reverse(struct run *run, const struct call *call) {
    if (call->self.kind == VALUE_STRING) {
        return access_slice(run, call->self, value_none(), value_none(), value_integer(-1));
    }
    struct list reversed = list_reversed(run, value_items(run, call->self));
    return call->self.kind == VALUE_GENERATOR ? value_sequence(VALUE_LIST, reversed)
                                              : value_generator(run, reversed);
}

static struct list pairs_of(struct run *run, struct value value) {
    if (value.kind != VALUE_DICT) {
        value_reject(run, value, "a dict");
    }
    return dict_pairs(run, value.dict);
}

static struct value filter_items(struct run *run, const struct call *call) {
    bool is_undefined = call->self.kind == VALUE_UNDEFINED;
    return value_generator(run, is_undefined ? (struct list){0} : pairs_of(run, call->self));
}

static struct value filter_join(struct run *run, const struct call *call) {
    struct text separator = print_plain(run, value_or(call->at[0], nothing())), joined = {0};
    struct list items = value_items(run, call->self), path = path_of(run, call->at[1]);
    for (size_t i = 0; i < items.count; i++) {
        text_append(run, &joined, i ? separator : (struct text){0});
        text_append(run, &joined,
                    print_plain(run, follow(run, items.items[i], path, value_none())));
    }
    return value_string(joined);
}

static struct value filter_sum(struct run *run, const struct call *call) {
    struct list items = value_items(run, call->self), path = path_of(run, call->at[0]);
    struct value sum = value_or(call->at[1], value_integer(0));
    if (sum.kind == VALUE_STRING) {
        run_fail(run, "'sum' cannot add strings");
    }
    for (size_t i = 0; i < items.count; i++) {
        sum = operator_apply(run, OPERATION_ADD, sum,
                             follow(run, items.items[i], path, value_none()));
    }
    return sum;
}

static bool is_reversed(struct run *run, struct value argument) {
    return value_to_integer(run, value_or(argument, value_boolean(false)));
}

static struct value filter_sort(struct run *run, const struct call *call) {
    struct list items = value_items(run, call->self);
    struct value attribute = call->at[2];
    struct text comma = text_constant(",");
    struct list attributes = attribute.kind == VALUE_STRING
                                 ? string_split(run, attribute.text, &comma, -1, SIDE_LEFT)
                                 : (struct list){.items = &attribute, .count = 1};
    struct list keys = {.items = run_allocate(run, items.count, sizeof(struct value)),
                        .count = items.count};
    for (size_t i = 0; i < attributes.count; i++) {
        struct list column =
            pluck(run, items, attributes.items[i], value_none(), !value_is_true(call->at[1]));
        for (size_t row = 0; row < items.count; row++) {
            keys.items[row].kind = VALUE_LIST;
            list_push(run, &keys.items[row].list, column.items[row]);
        }
    }
    return value_sequence(VALUE_LIST,
                          operator_sort(run, items, keys, is_reversed(run, call->at[0])));
}

static struct value filter_dictsort(struct run *run, const struct call *call) {
    struct text by = value_to_text(run, value_or(call->at[1], value_string(text_constant("key"))));
    if (!builtin_is_among(by, "key value")) {
        run_fail(run, "'dictsort' sorts by 'key' or by 'value'");
    }
    struct list pairs = pairs_of(run, call->self);
    struct list keys = pluck(run, pairs, value_integer(text_is(by, "value")), value_none(),
                             !value_is_true(call->at[0]));
    return value_sequence(VALUE_LIST,
                          operator_sort(run, pairs, keys, is_reversed(run, call->at[2])));
}

static struct value filter_unique(struct run *run, const struct call *call) {
    struct list items = value_items(run, call->self), unique = {0};
    struct list keys = pluck(run, items, call->at[1], value_none(), !value_is_true(call->at[0]));
    struct dict *seen = dict_create(run, 0);
    for (size_t i = 0; i < items.count; i++) {
        dict_set(run, seen, keys.items[i], value_none());
        if (seen->keys.count > unique.count) {
            list_push(run, &unique, items.items[i]);
        }
    }
    return value_generator(run, unique);
}

static struct value filter_extreme(struct run *run, const struct call *call) {
    struct list items = value_items(run, call->self);
    struct list keys = pluck(run, items, call->at[1], value_none(), !value_is_true(call->at[0]));
    size_t best = 0;
    for (size_t i = 1; i < items.count; i++) {
        if (value_order(run, keys.items[i], keys.items[best]) == (enum order)call->variant) {
            best = i;
        }
    }
    return items.count ? items.items[best] : nothing();
}

static struct value filter_groupby(struct run *run, const struct call *call) {
    struct list items = value_items(run, call->self), groups = {0};
    struct list keys = pluck(run, items, call->at[0], call->at[1], !value_is_true(call->at[2]));
    items = operator_sort(run, items, keys, false);
    keys = operator_sort(run, keys, keys, false);
    struct list path = path_of(run, call->at[0]);
    for (size_t start = 0, end = 1; start < items.count; start = end++) {
        while (end < items.count && value_equal(run, keys.items[start], keys.items[end])) {
            end++;
        }
        struct value group = value_pair(run, follow(run, items.items[start], path, call->at[1]),
                                        value_sequence(VALUE_LIST, list_slice(items, start, end)));
        group.is_group = true;
        list_push(run, &groups, group);
    }
    return value_sequence(VALUE_LIST, groups);
}

static struct value filter_batch(struct run *run, const struct call *call) {
    struct list items = value_items(run, call->self), batches = {0};
    if (value_to_integer(run, call->at[0]) < 1) {
        run_fail(run, "a batch of less than one item is not supported");
    }
    size_t size = (size_t)call->at[0].integer;
    for (size_t start = 0; start < items.count; start += size) {
        struct list batch =
            list_slice(items, start, items.count - start < size ? items.count : start + size);
        while (value_is_given(call->at[1]) && batch.count < size) {
            list_push(run, &batch, call->at[1]);
        }
        list_push(run, &batches, value_sequence(VALUE_LIST, batch));
    }
    return value_generator(run, batches);
}

/* The builtin that a positional argument names, and the arguments after it, which are its own. */
static const struct builtin *named_builtin(struct run *run, enum builtin_kind kind,
                                           struct arguments *arguments) {
    struct list positional = arguments->positional;
    if (!positional.count) {
        run_fail(run, "'map' needs the name of a filter, or an attribute");
    }
    arguments->positional = list_slice(positional, 1, positional.count);
    return builtin_find(run, kind, value_to_text(run, positional.items[0]), true);
}

static struct value map_attribute(struct run *run, const struct call *call) {
    return value_generator(
        run, pluck(run, value_items(run, call->self), call->at[0], call->at[1], false));
}

static struct value filter_map(struct run *run, const struct call *call) {
    static const struct builtin by_attribute = {"map", map_attribute, "attribute default?", 0};
    struct arguments arguments = call->arguments;
    if (!value_is_true(call->self)) {
        return value_generator(run, (struct list){0});
    }
    if (!arguments.positional.count) {
        return builtin_call(run, &by_attribute, call->self, arguments);
    }
    const struct builtin *filter = named_builtin(run, BUILTIN_FILTER, &arguments);
    struct list items = value_items(run, call->self), mapped = list_reserve(run, items.count);
    for (size_t i = 0; i < items.count; i++) {
        list_push(run, &mapped, builtin_call(run, filter, items.items[i], arguments));
    }
    return value_generator(run, mapped);
}

enum {
    SELECT_PASSING = 1,
    SELECT_BY_ATTRIBUTE = 2,
};

static struct value filter_select(struct run *run, const struct call *call) {
    struct arguments arguments = call->arguments;
    struct list path = {0}, selected = {0};
    if (!value_is_true(call->self)) {
        return value_generator(run, selected);
    }
    if (call->variant & SELECT_BY_ATTRIBUTE) {
        if (!arguments.positional.count) {
            run_fail(run, "'selectattr' and 'rejectattr' need an attribute");
        }
        path = path_of(run, arguments.positional.items[0]);
        arguments.positional = list_slice(arguments.positional, 1, arguments.positional.count);
    }
    const struct builtin *test =
        arguments.positional.count ? named_builtin(run, BUILTIN_TEST, &arguments) : NULL;
    struct list items = value_items(run, call->self);
    for (size_t i = 0; i < items.count; i++) {
        struct value tested = follow(run, items.items[i], path, value_none());
        bool passes = value_is_true(test ? builtin_call(run, test, tested, arguments) : tested);
        if (passes == (call->variant & SELECT_PASSING)) {
            list_push(run, &selected, items.items[i]);
        }
    }
    return value_generator(run, selected);
}

const struct builtin builtin_sequence_filters[] = {
    {"length", filter_length, "", 0},
    {"count", filter_length, "", 0},
    {"list", filter_list, "", 0},
    {"first", filter_first, "", 0},
    {"last", filter_last, "", 0},
    {"reverse", filter_reverse, "", 0},
    {"items", filter_items, "", 0},
    {"join", filter_join, "d? attribute?", 0},
    {"sum", filter_sum, "attribute? start?", 0},
    {"sort", filter_sort, "reverse? case_sensitive? attribute?", 0},
    {"dictsort", filter_dictsort, "case_sensitive? by? reverse?", 0},
    {"unique", filter_unique, "case_sensitive? attribute?", 0},
    {"min", filter_extreme, "case_sensitive? attribute?", ORDER_LESS},
    {"max", filter_extreme, "case_sensitive? attribute?", ORDER_GREATER},
    {"groupby", filter_groupby, "attribute default? case_sensitive?", 0},
    {"batch", filter_batch, "linecount fill_with?", 0},
    {"map", filter_map, "**", 0},
    {"select", filter_select, "**", SELECT_PASSING},
    {"reject", filter_select, "**", 0},
    {"selectattr", filter_select, "**", SELECT_PASSING | SELECT_BY_ATTRIBUTE},
    {"rejectattr", filter_select, "**", SELECT_BY_ATTRIBUTE},
    {0},
};
