/* Cuts text into the words that merges never cross. Each step works on the pieces of the last. */
#ifndef SLUICE_ENGINE_TEXT_PRETOKENIZER_H
#define SLUICE_ENGINE_TEXT_PRETOKENIZER_H

#include "engine/text/pattern.h"

#define GPT2_PATTERN                                                                               \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

enum {
    MAX_PRETOKENIZER_STEPS = 12,
};

/* What becomes of a match. */
enum split_behavior {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_CONTIGUOUS,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
};

/* Which pieces get a space in front, if they have none. */
enum prepend_scheme {
    PREPEND_NEVER,
    PREPEND_FIRST,
    PREPEND_ALWAYS,
};

/* With a pattern, which it owns, a step splits. Without, it respells spaces and may add one. */
struct pretokenizer_step {
    pcre2_code *pattern;
    enum split_behavior behavior;
    bool invert;
    const char *space; /* " " or SPACE_MARK */
    enum prepend_scheme prepend;
};

/* Starts as {0}, which takes a whole text for one word. */
struct pretokenizer {
    struct pretokenizer_step steps[MAX_PRETOKENIZER_STEPS];
    int n_steps;
};

/* Takes over the step's pattern, even on failure. */
bool pretokenizer_add(struct pretokenizer *pretokenizer, struct pretokenizer_step step,
                      struct error *error);

/* Adds a step that isolates the matches of a regular expression. */
bool pretokenizer_add_regex(struct pretokenizer *pretokenizer, const char *regex,
                            struct error *error);
bool pretokenizer_prepends_space(const struct pretokenizer *pretokenizer);
void pretokenizer_free(struct pretokenizer *pretokenizer);

/* One thread's use of a pre-tokenizer. Set the first three fields and zero the rest. */
struct word_splitter {
    const struct pretokenizer *pretokenizer;
    void (*on_word)(void *context, struct span word);
    void *context;
    struct pattern_search searches[MAX_PRETOKENIZER_STEPS];
    struct buffer respelled[MAX_PRETOKENIZER_STEPS];
};

/* `is_first` says that nothing came before this text. No word is empty. */
bool word_splitter_run(struct word_splitter *splitter, struct span text, bool is_first,
                       struct error *error);
void word_splitter_free(struct word_splitter *splitter);

#endif
