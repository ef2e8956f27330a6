/* Values as text, in Python's spellings. A byte that stands for a literal one is literal. */
#ifndef SLUICE_SERVER_CHAT_JINJA_PRINT_H
#define SLUICE_SERVER_CHAT_JINJA_PRINT_H

#include "server/chat/jinja/value.h"

/* str() and repr(). */
struct text print_plain(struct run *run, struct value value);
struct text print_repr(struct run *run, struct value value);

struct json_style {
    bool is_ascii, sorts_keys, is_indented;
    struct text indent, item_separator, key_separator;
};

/* json.dumps(). */
struct text print_json(struct run *run, struct value value, const struct json_style *style);

/* `format % values` and `format.format(*positional, **named)`. */
struct text print_percent(struct run *run, struct value format, struct value values);
struct text print_braces(struct run *run, struct text format, struct list positional,
                         const struct dict *named);

#endif
