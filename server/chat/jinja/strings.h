/* Python's string algorithms, for methods, filters and the lexer. All keep each byte's origin. */
#ifndef SLUICE_SERVER_CHAT_JINJA_STRINGS_H
#define SLUICE_SERVER_CHAT_JINJA_STRINGS_H

#include "server/chat/jinja/value.h"

enum side {
    SIDE_LEFT = 1,
    SIDE_RIGHT = 2,
    SIDE_BOTH = SIDE_LEFT | SIDE_RIGHT,
};

/* Strips any of `characters`, or white space if that is NULL. */
struct text string_strip(struct run *run, struct text text, const struct text *characters,
                         enum side sides);

/* Splits at `separator`, or at white space if that is NULL. A negative limit is none. */
struct list string_split(struct run *run, struct text text, const struct text *separator,
                         int64_t limit, enum side from);
struct list string_lines(struct run *run, struct text text, bool keeps_ends);
struct text string_replace(struct run *run, struct text text, struct text old, struct text new,
                           int64_t limit);

/* Pads to `width` characters. An odd one out goes to the right. */
struct text string_pad(struct run *run, struct text text, int64_t width, struct text fill,
                       enum side sides);

/* As markup, with the characters of HTML escaped unless it was markup already. */
struct value string_escape(struct run *run, struct value value);

/* int() and float() of a string. Both return false for what is not a number. */
bool string_to_integer(struct run *run, struct text text, int64_t base, int64_t *integer);
bool string_to_float(struct run *run, struct text text, double *real);

#endif
