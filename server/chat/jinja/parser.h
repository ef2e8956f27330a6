/* Lexemes to a tree. Expressions are parsed in expressions.c, and statements in statements.c. */
#ifndef SLUICE_SERVER_CHAT_JINJA_PARSER_H
#define SLUICE_SERVER_CHAT_JINJA_PARSER_H

#include "server/chat/jinja/lexer.h"
#include "server/chat/jinja/syntax.h"

struct parser {
    struct run *run;
    const struct lexeme *at;
    bool is_in_loop;
};

/* Returns the chain of the template's statements. */
struct node *parser_template(struct parser *parser);

/* A `word` is a name or a symbol. */
bool parser_sees(const struct parser *parser, const char *word);
bool parser_accept(struct parser *parser, const char *word);
void parser_expect(struct parser *parser, const char *word);
struct text parser_expect_name(struct parser *parser);
void parser_unexpected(struct parser *parser, const char *wanted) __attribute__((noreturn));

struct node *parser_node(struct parser *parser, enum node_kind kind, struct node *subject);

/* Puts `node` at the end of a chain, and returns the new end. */
static inline struct node **parser_link(struct node **end, struct node *node) {
    *end = node;
    return &node->next;
}

struct node *parser_expression(struct parser *parser) __attribute__((returns_nonnull));

/* Stops before an `if`. */
struct node *parser_disjunction(struct parser *parser);

/* One `element`, or a tuple of them if there is a comma. */
struct node *parser_tuple(struct parser *parser, struct node *(*element)(struct parser *))
    __attribute__((returns_nonnull));

/* What follows a `|`. */
struct node *parser_filter(struct parser *parser, struct node *subject);

#endif
