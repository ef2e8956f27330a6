#include "server/chat/jinja/value.h"

struct value value_pair(struct run *run, struct value first, struct value second) {
    struct value *items = run_allocate_raw(run, 2, sizeof *items);
    items[0] = first;
    items[1] = second;
    return value_sequence(VALUE_TUPLE, (struct list){.items = items, .count = 2});
}

struct value value_generator(struct run *run, struct list items) {
    struct generator *generator = run_allocate(run, 1, sizeof *generator);
    generator->rest = items;
    return (struct value){.kind = VALUE_GENERATOR, .generator = generator};
}

const char *value_type_name(struct value value) {
    static const char *const names[] = {
        [VALUE_ABSENT] = "nothing",      [VALUE_UNDEFINED] = "undefined value",
        [VALUE_NONE] = "none",           [VALUE_BOOLEAN] = "bool",
        [VALUE_INTEGER] = "int",         [VALUE_FLOAT] = "float",
        [VALUE_STRING] = "str",          [VALUE_LIST] = "list",
        [VALUE_TUPLE] = "tuple",         [VALUE_RANGE] = "range",
        [VALUE_DICT] = "dict",           [VALUE_KEYS] = "dict_keys",
        [VALUE_VALUES] = "dict_values",  [VALUE_ITEMS] = "dict_items",
        [VALUE_GENERATOR] = "generator", [VALUE_NAMESPACE] = "namespace",
        [VALUE_LOOP] = "loop",           [VALUE_MACRO] = "macro",
        [VALUE_FUNCTION] = "function",
    };
    return names[value.kind];
}

void value_reject(struct run *run, struct value value, const char *wanted) {
    if (value.is_hidden) {
        run_fail(run, "'%.*s' is not allowed: a template cannot change a list or a dict",
                 TEXT_QUOTE(value.text));
    }
    if (value.kind == VALUE_UNDEFINED && value.text.length) {
        run_fail(run, "'%.*s' is undefined", TEXT_QUOTE(value.text));
    }
    run_fail(run, "expected %s, not %s", wanted, value_type_name(value));
}

int64_t value_to_integer(struct run *run, struct value value) {
    if (!value_is_whole(value)) {
        value_reject(run, value, "an integer");
    }
    return value.integer;
}

double value_to_float(struct run *run, struct value value) {
    if (!value_is_number(value)) {
        value_reject(run, value, "a number");
    }
    return value.kind == VALUE_FLOAT ? value.real : (double)value.integer;
}

struct text value_to_text(struct run *run, struct value value) {
    if (value.kind != VALUE_STRING) {
        value_reject(run, value, "a string");
    }
    return value.text;
}

bool value_is_true(struct value value) {
    switch (value.kind) {
    case VALUE_ABSENT:
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOLEAN:
    case VALUE_INTEGER:
        return value.integer;
    case VALUE_FLOAT:
        return value.real != 0;
    case VALUE_STRING:
        return value.text.length;
    case VALUE_RANGE:
        return range_count(value.range);
    case VALUE_DICT:
        return value.dict->keys.count;
    default:
        return !(value_is_array(value) || value_is_view(value)) || value.list.count;
    }
}

bool value_is_iterable(struct value value) {
    return value.kind == VALUE_UNDEFINED || value.kind == VALUE_LOOP ||
           (value.kind >= VALUE_STRING && value.kind <= VALUE_GENERATOR);
}

size_t value_length(struct run *run, struct value value) {
    if (value.kind == VALUE_STRING) {
        return text_count_characters(run, value.text);
    }
    if (value.kind == VALUE_RANGE) {
        return range_count(value.range);
    }
    if (value.kind == VALUE_GENERATOR || !value_is_iterable(value)) {
        value_reject(run, value, "something with a length");
    }
    return value_items(run, value).count;
}

struct list value_items(struct run *run, struct value value) {
    struct list items = {0};
    switch (value.kind) {
    case VALUE_UNDEFINED:
        return items;
    case VALUE_STRING:
        items = list_reserve(run, value_length(run, value));
        for (size_t start = 0, end = 0; start < value.text.length; start = end) {
            text_next(value.text, &end);
            list_push(run, &items, value_string(text_slice(value.text, start, end)));
        }
        return items;
    case VALUE_RANGE:
        items = list_reserve(run, range_count(value.range));
        for (size_t i = 0, count = range_count(value.range); i < count; i++) {
            list_push(run, &items, range_at(value.range, i));
        }
        return items;
    case VALUE_DICT:
        return value.dict->keys;
    case VALUE_GENERATOR:
        if (value.generator->is_abandoned) {
            run_fail(run, "reading a generator again after `break` is not supported");
        }
        items = value.generator->rest;
        value.generator->rest = (struct list){0};
        return items;
    case VALUE_LOOP:
        run_fail(run, "using `loop` as a sequence is not supported");
    default:
        if (!value_is_iterable(value)) {
            value_reject(run, value, "something to loop over");
        }
        return value.list;
    }
}

#define ORDER_OF(a, b)                                                                             \
    ((a) < (b) ? ORDER_LESS : (a) > (b) ? ORDER_GREATER : (a) == (b) ? ORDER_EQUAL : ORDER_NONE)

/* A long double holds every int64 and every double exactly. */
static long double widen(struct value number) {
    return number.kind == VALUE_FLOAT ? (long double)number.real : (long double)number.integer;
}

static enum order order_numbers(struct value a, struct value b) {
    return value_is_whole(a) && value_is_whole(b) ? ORDER_OF(a.integer, b.integer)
                                                  : ORDER_OF(widen(a), widen(b));
}

static size_t count_equal_prefix(struct run *run, struct list a, struct list b) {
    size_t count = 0;
    run_enter(run);
    while (count < a.count && count < b.count && value_equal(run, a.items[count], b.items[count])) {
        count++;
    }
    run_leave(run);
    return count;
}

static bool lists_equal(struct run *run, struct list a, struct list b) {
    return a.count == b.count && count_equal_prefix(run, a, b) == a.count;
}

static bool dicts_equal(struct run *run, const struct dict *a, const struct dict *b) {
    bool is_equal = a->keys.count == b->keys.count;
    run_enter(run);
    for (size_t i = 0; is_equal && a != b && i < a->keys.count; i++) {
        const struct value *other = dict_find(run, b, a->keys.items[i]);
        is_equal = other && value_equal(run, a->values.items[i], *other);
    }
    run_leave(run);
    return is_equal;
}

bool value_equal(struct run *run, struct value a, struct value b) {
    run_spend(run, 1);
    if (value_is_number(a) && value_is_number(b)) {
        return order_numbers(a, b) == ORDER_EQUAL;
    }
    if (a.kind != b.kind && !(value_is_view(a) && value_is_view(b))) {
        return false;
    }
    switch (a.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return true;
    case VALUE_STRING:
        run_spend_bytes(run, a.text.length == b.text.length ? a.text.length : 0);
        return text_equal(a.text, b.text);
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE:
        return lists_equal(run, value_items(run, a), value_items(run, b));
    case VALUE_DICT:
        return dicts_equal(run, a.dict, b.dict);
    case VALUE_NAMESPACE:
        return a.dict == b.dict;
    default:
        run_fail(run, "comparing one %s with another is not supported", value_type_name(a));
    }
}

enum order value_order(struct run *run, struct value a, struct value b) {
    run_spend(run, 1);
    if (value_is_number(a) && value_is_number(b)) {
        return order_numbers(a, b);
    }
    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        size_t shared = a.text.length < b.text.length ? a.text.length : b.text.length;
        run_spend_bytes(run, shared);
        int sign = shared ? memcmp(a.text.bytes, b.text.bytes, shared) : 0;
        return sign ? ORDER_OF(sign, 0) : ORDER_OF(a.text.length, b.text.length);
    }
    if (a.kind != b.kind || !value_is_array(a)) {
        run_fail(run, "cannot order %s and %s", value_type_name(a), value_type_name(b));
    }
    size_t same = count_equal_prefix(run, a.list, b.list);
    if (same == a.list.count || same == b.list.count) {
        return ORDER_OF(a.list.count, b.list.count);
    }
    run_enter(run);
    enum order order = value_order(run, a.list.items[same], b.list.items[same]);
    run_leave(run);
    return order;
}
