/* The regular expressions of tokenizer files, which were written for Oniguruma, run on PCRE2.
 * Threads may share a pattern; each has its own searches. */
#ifndef SLUICE_ENGINE_TEXT_PATTERN_H
#define SLUICE_ENGINE_TEXT_PATTERN_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "engine/text/span.h"

/* Refuses syntax that the two engines read differently. Release with pcre2_code_free(). */
pcre2_code *pattern_compile(const char *source, bool is_regex, struct error *error);

/* The matches in one text after another. Starts as {0}. */
struct pattern_search {
    size_t start, end; /* of the latest match */
    struct span text;
    char *copy;
    bool has_matched;
    pcre2_match_data *data;
    pcre2_match_context *limits;
};

enum pattern_result {
    PATTERN_MATCH,
    PATTERN_END,
    PATTERN_FAILED,
};

/* `text` is valid UTF-8 and outlives the search. */
void pattern_search_begin(struct pattern_search *search, struct span text);

/* A match may be empty, but not where the one before it ended. */
enum pattern_result pattern_search_next(struct pattern_search *search, const pcre2_code *pattern,
                                        struct error *error);
void pattern_search_free(struct pattern_search *search);

#endif
