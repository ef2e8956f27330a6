/* Python's operators, and Jinja's sandboxed access to attributes and items. */
#ifndef SLUICE_SERVER_CHAT_JINJA_OPERATORS_H
#define SLUICE_SERVER_CHAT_JINJA_OPERATORS_H

#include "server/chat/jinja/value.h"

enum operation {
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
    OPERATION_FLOOR_DIVIDE,
    OPERATION_MODULO,
    OPERATION_POWER,
    OPERATION_JOIN, /* ~ */
    OPERATION_EQUAL,
    OPERATION_NOT_EQUAL,
    OPERATION_LESS,
    OPERATION_LESS_EQUAL,
    OPERATION_GREATER,
    OPERATION_GREATER_EQUAL,
    OPERATION_IN,
    OPERATION_NOT_IN,
    OPERATION_AND, /* the evaluator does these two, which may skip their right side */
    OPERATION_OR,
};

struct value operator_apply(struct run *run, enum operation operation, struct value a,
                            struct value b);

/* +value if `sign` is 1 and -value if it is -1. */
struct value operator_sign(struct run *run, int sign, struct value value);

/* int() of a float. */
int64_t operator_truncate(struct run *run, double real);

/* `items` in the stable order of their `keys`. */
struct list operator_sort(struct run *run, struct list items, struct list keys, bool is_reversed);

/* value.name prefers an attribute to an item, and value[key] an item to an attribute. Both give an
 * undefined value where there is neither. */
struct value access_attribute(struct run *run, struct value value, struct text name);
struct value access_item(struct run *run, struct value value, struct value key);

/* An attribute and never an item; absent if there is none. */
struct value access_own_attribute(struct run *run, struct value value, struct text name);

/* value[start:stop:step], where each bound may be none or absent. */
struct value access_slice(struct run *run, struct value value, struct value start,
                          struct value stop, struct value step);

#endif
