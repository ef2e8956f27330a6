/* Jinja's tests: what follows `is`. */
#include "server/chat/jinja/builtins.h"
#include "server/chat/jinja/letters.h"
#include "server/chat/jinja/operators.h"
#include "server/chat/jinja/print.h"

#define KIND(name) (1 << VALUE_##name)

/* The variant is a set of kinds. */
static struct value test_kind(struct run *run, const struct call *call) {
    (void)run;
    return value_boolean(call->variant >> call->self.kind & 1);
}

static struct value test_iterable(struct run *run, const struct call *call) {
    (void)run;
    return value_boolean(value_is_iterable(call->self));
}

static struct value test_escaped(struct run *run, const struct call *call) {
    (void)run;
    return value_boolean(call->self.is_markup);
}

static struct value test_boolean(struct run *run, const struct call *call) {
    (void)run;
    return value_boolean(call->self.kind == VALUE_BOOLEAN && call->self.integer == call->variant);
}

static struct value test_operation(struct run *run, const struct call *call) {
    return operator_apply(run, (enum operation)call->variant, call->self, call->at[0]);
}

static struct value test_remainder(struct run *run, const struct call *call) {
    struct value divisor = value_or(call->at[0], value_integer(2));
    struct value remainder = operator_apply(run, OPERATION_MODULO, call->self, divisor);
    return value_boolean(value_equal(run, remainder, value_integer(call->variant)));
}

static struct value test_case(struct run *run, const struct call *call) {
    return value_boolean(
        letters_have_case(run, print_plain(run, call->self), (enum letter_case)call->variant));
}

static struct value test_sameas(struct run *run, const struct call *call) {
    struct value a = call->self, b = call->at[0];
    if (a.kind != b.kind || !value_equal(run, a, b)) {
        return value_boolean(false);
    }
    if (a.kind != VALUE_NONE && a.kind != VALUE_BOOLEAN && a.kind != VALUE_NAMESPACE) {
        run_fail(run, "'sameas' is not supported between equal values of type %s",
                 value_type_name(a));
    }
    return value_boolean(true);
}

const struct builtin builtin_tests[] = {
    {"defined", test_kind, "", ~KIND(UNDEFINED)},
    {"undefined", test_kind, "", KIND(UNDEFINED)},
    {"none", test_kind, "", KIND(NONE)},
    {"boolean", test_kind, "", KIND(BOOLEAN)},
    {"integer", test_kind, "", KIND(INTEGER)},
    {"float", test_kind, "", KIND(FLOAT)},
    {"number", test_kind, "", KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"string", test_kind, "", KIND(STRING)},
    {"mapping", test_kind, "", KIND(DICT)},
    {"sequence", test_kind, "",
     KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT)},
    {"callable", test_kind, "", KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
    {"iterable", test_iterable, "", 0},
    {"escaped", test_escaped, "", 0},
    {"true", test_boolean, "", true},
    {"false", test_boolean, "", false},
    {"odd", test_remainder, "", 1},
    {"even", test_remainder, "", 0},
    {"divisibleby", test_remainder, "num", 0},
    {"lower", test_case, "", CASE_LOWER},
    {"upper", test_case, "", CASE_UPPER},
    {"sameas", test_sameas, "other", 0},
    {"in", test_operation, "seq", OPERATION_IN},
    {"==", test_operation, "_other", OPERATION_EQUAL},
    {"eq", test_operation, "_other", OPERATION_EQUAL},
    {"equalto", test_operation, "_other", OPERATION_EQUAL},
    {"!=", test_operation, "_other", OPERATION_NOT_EQUAL},
    {"ne", test_operation, "_other", OPERATION_NOT_EQUAL},
    {"<", test_operation, "_other", OPERATION_LESS},
    {"lt", test_operation, "_other", OPERATION_LESS},
    {"lessthan", test_operation, "_other", OPERATION_LESS},
    {"<=", test_operation, "_other", OPERATION_LESS_EQUAL},
    {"le", test_operation, "_other", OPERATION_LESS_EQUAL},
    {">", test_operation, "_other", OPERATION_GREATER},
    {"gt", test_operation, "_other", OPERATION_GREATER},
    {"greaterthan", test_operation, "_other", OPERATION_GREATER},
    {">=", test_operation, "_other", OPERATION_GREATER_EQUAL},
    {"ge", test_operation, "_other", OPERATION_GREATER_EQUAL},
    {0},
};
