/* Filters, tests, methods and global functions: how they are declared, found and called. */
#ifndef SLUICE_SERVER_CHAT_JINJA_BUILTINS_H
#define SLUICE_SERVER_CHAT_JINJA_BUILTINS_H

#include "server/chat/jinja/value.h"

enum {
    BUILTIN_MAX_PARAMETERS = 4,
};

struct arguments {
    struct list positional;
    struct dict *named; /* NULL if there are none */
};

struct call {
    struct value self;                       /* what is filtered or tested, or has the method */
    struct value at[BUILTIN_MAX_PARAMETERS]; /* by parameter; absent where none was passed */
    struct arguments arguments;              /* as they were passed */
    int variant;
};

struct builtin {
    const char *name;
    struct value (*function)(struct run *run, const struct call *call);
    /* Names with spaces between, and `?` after each optional one. Python takes those that begin
     * with `_` by position only. "*" takes any positional arguments, and "**" any at all. */
    const char *parameters;
    int variant; /* tells apart the builtins that share a function */
};

/* Each ends with {0}. */
extern const struct builtin builtin_value_filters[], builtin_sequence_filters[], builtin_tests[];
extern const struct builtin builtin_string_methods[], builtin_loop_methods[];

enum builtin_kind {
    BUILTIN_FILTER,
    BUILTIN_TEST,
};

/* For an unknown name, fails if it `is_required` and returns NULL if not. */
const struct builtin *builtin_find(struct run *run, enum builtin_kind kind, struct text name,
                                   bool is_required);

/* The method bound to `self`: absent if there is none, and undefined if the sandbox hides it. */
struct value builtin_method(struct run *run, struct value self, struct text name);

/* Undefined if there is none. */
struct value builtin_global(struct text name);

struct value builtin_call(struct run *run, const struct builtin *builtin, struct value self,
                          struct arguments arguments);

/* Calls a method of the string that `self` prints as. */
struct value builtin_call_on_string(struct run *run, const char *method, struct value self,
                                    struct list positional);

/* Sets an attribute of a namespace. */
void builtin_set_attribute(struct run *run, struct dict *attributes, struct value name,
                           struct value value);

/* Whether `name` is one of `words`, which have spaces between. */
bool builtin_is_among(struct text name, const char *words);

#endif
