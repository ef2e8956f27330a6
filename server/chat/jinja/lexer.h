/* Template source to lexemes, with white space control, comments and raw blocks dealt with. */
#ifndef SLUICE_SERVER_CHAT_JINJA_LEXER_H
#define SLUICE_SERVER_CHAT_JINJA_LEXER_H

#include "server/chat/jinja/value.h"

enum lexeme_kind {
    LEXEME_END,
    LEXEME_DATA,
    LEXEME_SYMBOL, /* an operator, or one of {{ }} {% %} */
    LEXEME_NAME,
    LEXEME_CONSTANT,
};

struct lexeme {
    enum lexeme_kind kind;
    int line;
    struct text text;
    struct value constant;
    struct lexeme *next; /* the end is its own successor */
};

/* The run owns the result, which does not refer to `source`. */
const struct lexeme *lexer_scan(struct run *run, const char *source, size_t length);

#endif
