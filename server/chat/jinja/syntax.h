/* The tree of a parsed template. The run that parsed it owns it, and rendering only reads it. */
#ifndef SLUICE_SERVER_CHAT_JINJA_SYNTAX_H
#define SLUICE_SERVER_CHAT_JINJA_SYNTAX_H

#include "server/chat/jinja/operators.h"

/* Beside each kind are the fields that it uses. A plural is a chain through `next`. */
enum node_kind {
    NODE_CONSTANT,     /* constant */
    NODE_NAME,         /* name, place */
    NODE_LIST,         /* arguments */
    NODE_TUPLE,        /* arguments */
    NODE_DICT,         /* arguments: key, value, key, value */
    NODE_ATTRIBUTE,    /* subject.name */
    NODE_ITEM,         /* subject[arguments] */
    NODE_SLICE,        /* subject[arguments], three of them */
    NODE_NOT,          /* subject */
    NODE_SIGN,         /* subject, and 1 or -1 as the constant */
    NODE_OPERATIONS,   /* subject, then arguments that are operands, applied from the left */
    NODE_COMPARISONS,  /* the same, but chained as in a < b < c */
    NODE_OPERAND,      /* operation, subject */
    NODE_CHOICE,       /* subject if condition else otherwise */
    NODE_CALL,         /* subject(arguments) */
    NODE_FILTER,       /* subject | name(arguments), builtin */
    NODE_TEST,         /* subject is name(arguments), builtin */
    NODE_NAMED,        /* the argument name=subject */
    NODE_SPREAD,       /* the argument *subject */
    NODE_SPREAD_NAMED, /* the argument **subject */
    NODE_CAPTURE,      /* what the body prints; scope */

    NODE_PRINT,      /* subject */
    NODE_IF,         /* condition, body, otherwise */
    NODE_FOR,        /* for target in subject if condition: body, otherwise; all three scopes */
    NODE_SET,        /* target = subject */
    NODE_WITH,       /* targets = arguments, body, scope */
    NODE_MACRO,      /* name, targets that are names with a default as subject, body, scope */
    NODE_CALL_BLOCK, /* a macro that is the `caller` of the subject, or is just called */
    NODE_BREAK,
    NODE_CONTINUE,
};

/* A variable: how many scopes outward it lives, and where in that scope. */
struct place {
    int hops, slot;
};

struct symbol {
    struct text name;
    struct place source; /* of its first value; undefined at first if `hops` is 0 */
};

struct scope {
    struct scope *parent;
    struct symbol *symbols;
    int count, capacity;
};

/* The variables that a macro has only if its body reads them. */
enum special {
    SPECIAL_CALLER,
    SPECIAL_KWARGS,
    SPECIAL_VARARGS,
    N_SPECIALS,
};

struct node {
    enum node_kind kind;
    int line;
    struct node *next;
    struct node *target, *subject, *arguments, *condition, *body, *otherwise;

    struct text name;
    struct value constant;
    enum operation operation;
    struct place place;
    const struct builtin *builtin; /* NULL if there is none of that name */
    struct scope *scope, *condition_scope, *otherwise_scope;
    bool is_recursive;             /* of a loop */
    int special_slots[N_SPECIALS]; /* of a macro; -1 for one that it lacks */
};

/* Gives every name its place and every filter and test its builtin. Returns the scope of `body`,
 * whose parent lists the variables that the template may read from its input. */
struct scope *syntax_resolve(struct run *run, struct node *body);

#endif
