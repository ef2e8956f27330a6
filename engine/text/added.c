#include "engine/text/added.h"

#include <stdlib.h>

#include "engine/text/unicode.h"
#include "engine/text/utf8.h"
#include "kernels/alloc.h"

/* Links count nodes from 1, so that 0 means none. */
struct added_node {
    uint32_t first_child, next_sibling;
    char byte;
    struct added_token token; /* its id is NO_TOKEN if none ends here */
};

/* The child of a node, or of the root for NULL. */
static struct added_node *descend(const struct added_tokens *added, const struct added_node *parent,
                                  char byte) {
    uint32_t link = parent ? parent->first_child : added->roots[(uint8_t)byte];
    while (link && added->nodes[link - 1].byte != byte) {
        link = added->nodes[link - 1].next_sibling;
    }
    return link ? &added->nodes[link - 1] : NULL;
}

void added_tokens_insert(struct added_tokens *added, struct span text, struct added_token token) {
    added->nodes = alloc_grow(added->nodes, &added->capacity, added->n_nodes + text.length,
                              sizeof *added->nodes);
    struct added_node *node = NULL;
    for (size_t i = 0; i < text.length; i++) {
        struct added_node *child = descend(added, node, text.data[i]);
        if (!child) {
            uint32_t *link = node ? &node->first_child : &added->roots[(uint8_t)text.data[i]];
            child = &added->nodes[added->n_nodes++];
            *child = (struct added_node){
                .next_sibling = *link, .byte = text.data[i], .token.id = NO_TOKEN};
            *link = (uint32_t)added->n_nodes;
        }
        node = child;
    }
    if (node && node->token.id == NO_TOKEN) {
        node->token = token;
    }
}

int32_t added_tokens_find(const struct added_tokens *added, struct span text) {
    const struct added_node *node = NULL;
    for (size_t i = 0; i < text.length && (node || i == 0); i++) {
        node = descend(added, node, text.data[i]);
    }
    return node ? node->token.id : NO_TOKEN;
}

void added_tokens_free(struct added_tokens *added) {
    free(added->nodes);
}

static const struct added_token *longest_at(const struct added_tokens *added,
                                            struct marked_text input, size_t start, size_t *end) {
    const struct added_token *longest = NULL;
    const struct added_node *node = NULL;
    for (size_t at = start;
         at < input.text.length && (node = descend(added, node, input.text.data[at])); at++) {
        const struct added_token *token = &node->token;
        if (token->id != NO_TOKEN &&
            !(token->is_special &&
              marked_text_has_literal(input, start + token->n_prepended, at + 1))) {
            longest = token;
            *end = at + 1;
        }
    }
    return longest;
}

static size_t character_before(const char *text, size_t at) {
    do {
        at--;
    } while (utf8_is_continuation(text[at]));
    return at;
}

static bool touches_word(struct span text, size_t start, size_t end) {
    return (start > 0 &&
            unicode_is_word(utf8_code_point(text.data + character_before(text.data, start)))) ||
           (end < text.length && unicode_is_word(utf8_code_point(text.data + end)));
}

static size_t skip_space_backward(struct span text, size_t at, size_t limit) {
    while (at > limit) {
        size_t before = character_before(text.data, at);
        if (!unicode_is_space(utf8_code_point(text.data + before))) {
            break;
        }
        at = before;
    }
    return at;
}

static size_t skip_space_forward(struct span text, size_t at) {
    while (at < text.length && unicode_is_space(utf8_code_point(text.data + at))) {
        at += utf8_width(text.data[at]);
    }
    return at;
}

bool added_tokens_next(const struct added_tokens *added, struct marked_text input,
                       struct added_match *match) {
    struct span text = input.text;
    for (size_t start = match->resume, end; added->n_nodes && start < text.length; start = end) {
        end = start + 1;
        const struct added_token *token =
            added->roots[(uint8_t)text.data[start]] ? longest_at(added, input, start, &end) : NULL;
        if (!token || (token->single_word && touches_word(text, start, end))) {
            continue;
        }
        /* As in `tokenizers`, white space taken in on the right is searched again. */
        match->id = token->id;
        match->resume = end;
        match->start = token->lstrip ? skip_space_backward(text, start, match->end) : start;
        match->end =
            token->rstrip ? skip_space_forward(text, end > match->end ? end : match->end) : end;
        return true;
    }
    return false;
}
