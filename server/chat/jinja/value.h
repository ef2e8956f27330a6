/* The values of a template, which behave as Python's do. All but namespaces, loops and generators
 * are immutable, and are passed by value; the run or the template owns what they point to. */
#ifndef SLUICE_SERVER_CHAT_JINJA_VALUE_H
#define SLUICE_SERVER_CHAT_JINJA_VALUE_H

#include "server/chat/jinja/text.h"

enum value_kind {
    VALUE_ABSENT, /* an argument that was not passed; a template never sees it */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_DICT,
    VALUE_KEYS, /* the three views of a dict hold a list */
    VALUE_VALUES,
    VALUE_ITEMS,
    VALUE_GENERATOR,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
};

/* A view, {0} when empty, that grows in place as a text does. */
struct list {
    struct value *items;
    size_t count;
    struct list_store *store;
};

struct range {
    int64_t start, stop, step;
};

struct closure {
    const struct node *definition;
    struct frame *frame;
};

struct function {
    const struct builtin *builtin;
    const struct value *self; /* of a method */
};

struct value {
    enum value_kind kind;
    bool is_markup; /* a string from `safe` or `escape`, which escapes what is added to it */
    bool is_group;  /* a tuple from `groupby`, whose two items have names */
    bool is_hidden; /* undefined because it is a method that would change its object */
    union {
        int64_t integer; /* of a boolean too */
        double real;
        struct text text; /* of an undefined value, its name */
        struct list list;
        struct range range;
        struct dict *dict; /* of a namespace too */
        struct generator *generator;
        struct loop *loop;
        struct closure macro;
        struct function function;
    };
};

/* In order of insertion. */
struct dict {
    struct list keys, values;
    uint32_t *slots; /* a hash table of positions plus one, once there are many keys */
    size_t n_slots;
};

/* What `map`, `select` and their like return: always true, without a length, and read once. */
struct generator {
    struct list rest;
    bool is_abandoned; /* by `break`, at a place that depends on how far Jinja looked ahead */
};

static inline struct value value_undefined(struct text name) {
    return (struct value){.kind = VALUE_UNDEFINED, .text = name};
}

static inline struct value value_none(void) {
    return (struct value){.kind = VALUE_NONE};
}

static inline struct value value_boolean(bool boolean) {
    return (struct value){.kind = VALUE_BOOLEAN, .integer = boolean};
}

static inline struct value value_integer(int64_t integer) {
    return (struct value){.kind = VALUE_INTEGER, .integer = integer};
}

static inline struct value value_float(double real) {
    return (struct value){.kind = VALUE_FLOAT, .real = real};
}

static inline struct value value_string(struct text text) {
    return (struct value){.kind = VALUE_STRING, .text = text};
}

/* A string that is markup if `model` is. */
static inline struct value value_string_like(struct value model, struct text text) {
    return (struct value){.kind = VALUE_STRING, .is_markup = model.is_markup, .text = text};
}

static inline struct value value_sequence(enum value_kind kind, struct list list) {
    return (struct value){.kind = kind, .list = list};
}

static inline struct value value_dict(struct dict *dict) {
    return (struct value){.kind = VALUE_DICT, .dict = dict};
}

struct value value_pair(struct run *run, struct value first, struct value second);
struct value value_generator(struct run *run, struct list items);

static inline bool value_is_whole(struct value value) {
    return value.kind == VALUE_INTEGER || value.kind == VALUE_BOOLEAN;
}

static inline bool value_is_number(struct value value) {
    return value_is_whole(value) || value.kind == VALUE_FLOAT;
}

static inline bool value_is_array(struct value value) {
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

static inline bool value_is_view(struct value value) {
    return value.kind == VALUE_KEYS || value.kind == VALUE_VALUES || value.kind == VALUE_ITEMS;
}

/* Whether an optional argument was passed as something other than none. */
static inline bool value_is_given(struct value value) {
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}

static inline struct value value_or(struct value value, struct value fallback) {
    return value.kind == VALUE_ABSENT ? fallback : value;
}

const char *value_type_name(struct value value);

/* Fails with "expected WANTED, not TYPE", or with the name of an undefined value. */
void value_reject(struct run *run, struct value value, const char *wanted)
    __attribute__((noreturn));

/* Each fails on a value of another kind. */
int64_t value_to_integer(struct run *run, struct value value);
double value_to_float(struct run *run, struct value value);
struct text value_to_text(struct run *run, struct value value);

bool value_is_true(struct value value);
bool value_is_iterable(struct value value);
size_t value_length(struct run *run, struct value value);
bool value_equal(struct run *run, struct value a, struct value b);

enum order {
    ORDER_LESS = 1,
    ORDER_EQUAL = 2,
    ORDER_GREATER = 4,
    ORDER_NONE = 8, /* a NaN is involved */
};

enum order value_order(struct run *run, struct value a, struct value b);

/* What a `for` loop would see. */
struct list value_items(struct run *run, struct value value);

size_t range_count(struct range range);
struct value range_at(struct range range, size_t index);

/* Empty, with room for `capacity` items. */
struct list list_reserve(struct run *run, size_t capacity);
void list_extend(struct run *run, struct list *list, struct list tail);
void list_push(struct run *run, struct list *list, struct value item);
struct list list_slice(struct list list, size_t start, size_t end);
struct list list_reversed(struct run *run, struct list list);

struct dict *dict_create(struct run *run, size_t capacity);
void dict_set(struct run *run, struct dict *dict, struct value key, struct value value);

/* NULL if the key is missing, or the dict NULL. Fails on a key that cannot be hashed. */
struct value *dict_find(struct run *run, const struct dict *dict, struct value key);
struct list dict_pairs(struct run *run, const struct dict *dict);
bool dict_accepts_key(struct run *run, struct value key);

#endif
