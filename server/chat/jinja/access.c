/* Attributes, items and slices. */
#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/interpreter.h"
#include "server/chat/jinja/operators.h"

static struct value found_or_absent(const struct value *found) {
    return found ? *found : (struct value){0};
}

struct value access_own_attribute(struct run *run, struct value value, struct text name) {
    struct value attribute = {0};
    if (value.kind == VALUE_UNDEFINED) {
        value_reject(run, value, "something with attributes");
    } else if (value.kind == VALUE_NAMESPACE) {
        return found_or_absent(dict_find(run, value.dict, value_string(name)));
    } else if (value.kind == VALUE_LOOP) {
        attribute = loop_attribute(run, value.loop, name);
    } else if (value.is_group && (text_is(name, "grouper") || text_is(name, "list"))) {
        return value.list.items[text_is(name, "list")];
    }
    return attribute.kind == VALUE_ABSENT ? builtin_method(run, value, name) : attribute;
}

struct value access_attribute(struct run *run, struct value value, struct text name) {
    struct value attribute = access_own_attribute(run, value, name);
    if (attribute.kind == VALUE_ABSENT && value.kind == VALUE_DICT) {
        attribute = found_or_absent(dict_find(run, value.dict, value_string(name)));
    }
    return value_or(attribute, value_undefined(name));
}

static bool is_indexable(struct value value) {
    return value_is_array(value) || value.kind == VALUE_STRING || value.kind == VALUE_RANGE;
}

static struct text characters(struct run *run, struct text text, size_t start, size_t end) {
    size_t start_offset = text_offset_of(run, text, start);
    return text_slice(text, start_offset, text_offset_of(run, text, end));
}

static struct value element(struct run *run, struct value value, size_t index) {
    if (value.kind == VALUE_STRING) {
        return value_string_like(value, characters(run, value.text, index, index + 1));
    }
    return value.kind == VALUE_RANGE ? range_at(value.range, index) : value.list.items[index];
}

struct value access_item(struct run *run, struct value value, struct value key) {
    if (value.kind == VALUE_UNDEFINED) {
        value_reject(run, value, "something with items");
    } else if (value.kind == VALUE_DICT && dict_accepts_key(run, key)) {
        const struct value *found = dict_find(run, value.dict, key);
        if (found) {
            return *found;
        }
    } else if (is_indexable(value) && value_is_whole(key)) {
        int64_t count = (int64_t)value_length(run, value);
        if (key.integer >= -count && key.integer < count) {
            return element(run, value, (size_t)(key.integer + (key.integer < 0 ? count : 0)));
        }
    }
    if (key.kind != VALUE_STRING) {
        return value_undefined((struct text){0});
    }
    return value_or(access_own_attribute(run, value, key.text), value_undefined(key.text));
}

static int64_t clamp_bound(struct run *run, struct value bound, int64_t count, bool is_backward,
                           int64_t fallback) {
    if (!value_is_given(bound)) {
        return fallback;
    }
    int64_t index = value_to_integer(run, bound), low = -is_backward, high = count - is_backward;
    index += index < 0 ? count : 0;
    return index < low ? low : index > high ? high : index;
}

static struct value slice_range(struct run *run, struct range range, struct range picked) {
    struct value step = operator_apply(run, OPERATION_MULTIPLY, value_integer(range.step),
                                       value_integer(picked.step));
    struct range sliced = {range_at(range, (size_t)picked.start).integer,
                           range_at(range, (size_t)picked.stop).integer, step.integer};
    return (struct value){.kind = VALUE_RANGE, .range = sliced};
}

struct value access_slice(struct run *run, struct value value, struct value start,
                          struct value stop, struct value step) {
    if (!is_indexable(value)) {
        value_reject(run, value, "something to slice");
    }
    int64_t count = (int64_t)value_length(run, value);
    struct range picked = {.step = value_is_given(step) ? value_to_integer(run, step) : 1};
    if (picked.step == 0) {
        run_fail(run, "the step of a slice is zero");
    }
    bool is_backward = picked.step < 0, is_string = value.kind == VALUE_STRING;
    picked.start = clamp_bound(run, start, count, is_backward, is_backward ? count - 1 : 0);
    picked.stop = clamp_bound(run, stop, count, is_backward, is_backward ? -1 : count);
    if (value.kind == VALUE_RANGE) {
        return slice_range(run, value.range, picked);
    }
    if (picked.step == 1) {
        size_t first = (size_t)picked.start, end = (size_t)picked.stop;
        return is_string ? value_string_like(value, characters(run, value.text, first, end))
                         : value_sequence(value.kind, list_slice(value.list, first, end));
    }
    struct text text = {0};
    struct list list = {0};
    for (size_t i = 0, n_picked = range_count(picked); i < n_picked; i++) {
        struct value item = element(run, value, (size_t)range_at(picked, i).integer);
        if (is_string) {
            text_append(run, &text, item.text);
        } else {
            list_push(run, &list, item);
        }
    }
    return is_string ? value_string_like(value, text) : value_sequence(value.kind, list);
}
