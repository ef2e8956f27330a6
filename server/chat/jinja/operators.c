#include "server/chat/jinja/operators.h"

#include <math.h>

#include "server/chat/jinja/print.h"
#include "server/chat/jinja/strings.h"

static void check_overflow(struct run *run, bool overflows) {
    if (overflows) {
        run_fail(run, "integers beyond 64 bits are not supported");
    }
}

static void check_divisor(struct run *run, bool is_zero) {
    if (is_zero) {
        run_fail(run, "division by zero");
    }
}

int64_t operator_truncate(struct run *run, double real) {
    check_overflow(run, !(real >= -0x1p63 && real < 0x1p63));
    return (int64_t)real;
}

static int64_t integer_power(struct run *run, int64_t base, int64_t exponent) {
    int64_t result = 1;
    for (; exponent; exponent /= 2) {
        check_overflow(run, exponent % 2 && __builtin_mul_overflow(result, base, &result));
        check_overflow(run, exponent > 1 && __builtin_mul_overflow(base, base, &base));
    }
    return result;
}

static int64_t integer_arithmetic(struct run *run, enum operation operation, int64_t a, int64_t b) {
    int64_t result;
    switch (operation) {
    case OPERATION_ADD:
        check_overflow(run, __builtin_add_overflow(a, b, &result));
        return result;
    case OPERATION_SUBTRACT:
        check_overflow(run, __builtin_sub_overflow(a, b, &result));
        return result;
    case OPERATION_MULTIPLY:
        check_overflow(run, __builtin_mul_overflow(a, b, &result));
        return result;
    case OPERATION_POWER:
        return integer_power(run, a, b);
    default:
        check_divisor(run, b == 0);
        check_overflow(run, a == INT64_MIN && b == -1);
        bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
        return operation == OPERATION_MODULO ? a % b + (rounds_down ? b : 0) : a / b - rounds_down;
    }
}

static double float_floor_division(enum operation operation, double a, double b) {
    double remainder = fmod(a, b), quotient = (a - remainder) / b;
    if (remainder != 0 && (b < 0) != (remainder < 0)) {
        remainder += b;
        quotient -= 1;
    }
    if (operation == OPERATION_MODULO) {
        return remainder == 0 ? copysign(0, b) : remainder;
    }
    double whole = floor(quotient);
    return quotient == 0 ? copysign(0, a / b) : whole + (quotient - whole > 0.5);
}

static double float_arithmetic(struct run *run, enum operation operation, double a, double b) {
    switch (operation) {
    case OPERATION_ADD:
        return a + b;
    case OPERATION_SUBTRACT:
        return a - b;
    case OPERATION_MULTIPLY:
        return a * b;
    case OPERATION_POWER:
        if (isfinite(a) && isfinite(b) && !isfinite(pow(a, b))) {
            run_fail(run, "a power that is infinite or complex is not supported");
        }
        return pow(a, b);
    default:
        check_divisor(run, b == 0);
        return operation == OPERATION_DIVIDE ? a / b : float_floor_division(operation, a, b);
    }
}

static struct value add(struct run *run, struct value a, struct value b) {
    if (a.kind != VALUE_STRING) {
        list_extend(run, &a.list, b.list);
        return value_sequence(a.kind, a.list);
    }
    if (a.is_markup || b.is_markup) {
        a = string_escape(run, a);
        b = string_escape(run, b);
    }
    text_append(run, &a.text, b.text);
    return a;
}

static struct value repeat(struct run *run, struct value value, int64_t count) {
    if (value.kind == VALUE_STRING) {
        struct text text = {0};
        text_append_repeated(run, &text, value.text, count);
        return value_string_like(value, text);
    }
    size_t times = count > 0 && value.list.count ? (size_t)count : 0;
    struct list list = list_reserve(run, times > UINT32_MAX ? times : times * value.list.count);
    for (size_t i = 0; i < times; i++) {
        list_extend(run, &list, value.list);
    }
    return value_sequence(value.kind, list);
}

static bool is_repeatable(struct value value) {
    return value.kind == VALUE_STRING || value_is_array(value);
}

static struct value arithmetic(struct run *run, enum operation operation, struct value a,
                               struct value b) {
    static const char *const symbols[] = {"+", "-", "*", "/", "//", "%", "**"};
    if (value_is_whole(a) && value_is_whole(b) && operation != OPERATION_DIVIDE &&
        (operation != OPERATION_POWER || b.integer >= 0)) {
        return value_integer(integer_arithmetic(run, operation, a.integer, b.integer));
    }
    if (value_is_number(a) && value_is_number(b)) {
        double left = value_to_float(run, a), right = value_to_float(run, b);
        if (operation == OPERATION_DIVIDE && value_is_whole(a) && value_is_whole(b) &&
            !(value_equal(run, a, value_float(left)) && value_equal(run, b, value_float(right)))) {
            /* Python would round once, not twice. */
            run_fail(run, "`/` on integers beyond 53 bits is not supported");
        }
        return value_float(float_arithmetic(run, operation, left, right));
    }
    if (operation == OPERATION_ADD && a.kind == b.kind && is_repeatable(a)) {
        return add(run, a, b);
    }
    if (operation == OPERATION_MULTIPLY && is_repeatable(a) && value_is_whole(b)) {
        return repeat(run, a, b.integer);
    }
    if (operation == OPERATION_MULTIPLY && is_repeatable(b) && value_is_whole(a)) {
        return repeat(run, b, a.integer);
    }
    if (operation == OPERATION_MODULO && a.kind == VALUE_STRING) {
        return value_string(print_percent(run, a, b));
    }
    if (a.kind == VALUE_UNDEFINED || b.kind == VALUE_UNDEFINED) {
        value_reject(run, a.kind == VALUE_UNDEFINED ? a : b, "an operand");
    }
    run_fail(run, "cannot compute %s %s %s", value_type_name(a), symbols[operation],
             value_type_name(b));
}

static bool contains(struct run *run, struct value container, struct value item) {
    if (container.kind == VALUE_STRING) {
        return text_find(run, container.text, 0, value_to_text(run, item)) != TEXT_NOT_FOUND;
    }
    if (container.kind == VALUE_DICT) {
        return dict_find(run, container.dict, item);
    }
    if (container.kind == VALUE_KEYS && !dict_accepts_key(run, item)) {
        value_reject(run, item, "a key");
    }
    struct list items = value_items(run, container);
    for (size_t i = 0; i < items.count; i++) {
        if (value_equal(run, items.items[i], item)) {
            if (container.kind == VALUE_GENERATOR) {
                container.generator->rest = list_slice(items, i + 1, items.count);
            }
            return true;
        }
    }
    return false;
}

struct value operator_apply(struct run *run, enum operation operation, struct value a,
                            struct value b) {
    switch (operation) {
    case OPERATION_JOIN:
        return add(run, value_string(print_plain(run, a)), value_string(print_plain(run, b)));
    case OPERATION_EQUAL:
    case OPERATION_NOT_EQUAL:
        return value_boolean(value_equal(run, a, b) == (operation == OPERATION_EQUAL));
    case OPERATION_LESS:
        return value_boolean(value_order(run, a, b) == ORDER_LESS);
    case OPERATION_LESS_EQUAL:
        return value_boolean(value_order(run, a, b) & (ORDER_LESS | ORDER_EQUAL));
    case OPERATION_GREATER:
        return value_boolean(value_order(run, a, b) == ORDER_GREATER);
    case OPERATION_GREATER_EQUAL:
        return value_boolean(value_order(run, a, b) & (ORDER_GREATER | ORDER_EQUAL));
    case OPERATION_IN:
    case OPERATION_NOT_IN:
        return value_boolean(contains(run, b, a) == (operation == OPERATION_IN));
    default:
        return arithmetic(run, operation, a, b);
    }
}

struct value operator_sign(struct run *run, int sign, struct value value) {
    if (!value_is_number(value)) {
        value_reject(run, value, "a number");
    }
    return arithmetic(run, OPERATION_MULTIPLY, value, value_integer(sign));
}

struct sorter {
    struct run *run;
    const struct value *keys;
    enum order overtakes; /* how a later key must compare with an earlier one to go first */
    size_t *scratch;
};

/* A merge sort of our own, since a comparison may fail and jump out, which qsort() forbids. */
static void sort_positions(const struct sorter *sorter, size_t *positions, size_t count) {
    if (count < 2) {
        return;
    }
    size_t half = count / 2, *front = sorter->scratch;
    sort_positions(sorter, positions, half);
    sort_positions(sorter, positions + half, count - half);
    memcpy(front, positions, half * sizeof *positions);
    for (size_t left = 0, right = half, out = 0; left < half; out++) {
        enum order order = ORDER_EQUAL;
        if (right < count) {
            order =
                value_order(sorter->run, sorter->keys[positions[right]], sorter->keys[front[left]]);
        }
        if (order == ORDER_NONE) {
            run_fail(sorter->run, "sorting NaN is not supported");
        }
        positions[out] = order == sorter->overtakes ? positions[right++] : front[left++];
    }
}

struct list operator_sort(struct run *run, struct list items, struct list keys, bool is_reversed) {
    size_t *positions = run_allocate_raw(run, items.count * 2, sizeof *positions);
    for (size_t i = 0; i < items.count; i++) {
        positions[i] = i;
    }
    struct sorter sorter = {run, keys.items, is_reversed ? ORDER_GREATER : ORDER_LESS,
                            positions + items.count};
    sort_positions(&sorter, positions, items.count);
    struct list sorted = list_reserve(run, items.count);
    for (size_t i = 0; i < items.count; i++) {
        list_push(run, &sorted, items.items[positions[i]]);
    }
    return sorted;
}
