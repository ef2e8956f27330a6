#include "engine/text/pretokenizer.h"

bool pretokenizer_add(struct pretokenizer *pretokenizer, struct pretokenizer_step step,
                      struct error *error) {
    if (pretokenizer->n_steps == MAX_PRETOKENIZER_STEPS) {
        pcre2_code_free(step.pattern);
        return error_set(error, "more than %d pre-tokenizer steps", MAX_PRETOKENIZER_STEPS);
    }
    pretokenizer->steps[pretokenizer->n_steps++] = step;
    return true;
}

bool pretokenizer_add_regex(struct pretokenizer *pretokenizer, const char *regex,
                            struct error *error) {
    struct pretokenizer_step step = {.pattern = pattern_compile(regex, true, error)};
    return step.pattern && pretokenizer_add(pretokenizer, step, error);
}

bool pretokenizer_prepends_space(const struct pretokenizer *pretokenizer) {
    for (int i = 0; i < pretokenizer->n_steps; i++) {
        if (pretokenizer->steps[i].prepend != PREPEND_NEVER) {
            return true;
        }
    }
    return false;
}

void pretokenizer_free(struct pretokenizer *pretokenizer) {
    for (int i = 0; i < pretokenizer->n_steps; i++) {
        pcre2_code_free(pretokenizer->steps[i].pattern);
    }
}

static bool run_step(struct word_splitter *splitter, int index, struct span text, bool is_first,
                     struct error *error);

/* Gathers the matches of one step, and the gaps between them, into pieces for the next. */
struct gathering {
    struct word_splitter *splitter;
    int index;
    struct span text;
    bool is_first;
    size_t start, end; /* of the piece so far */
    bool ends_in_match;
};

static bool joins(enum split_behavior behavior, bool left_is_match, bool right_is_match) {
    switch (behavior) {
    case SPLIT_CONTIGUOUS:
        return left_is_match == right_is_match;
    case SPLIT_MERGED_WITH_PREVIOUS:
        return !left_is_match && right_is_match;
    case SPLIT_MERGED_WITH_NEXT:
        return left_is_match && !right_is_match;
    default:
        return false;
    }
}

static bool pass_on(struct gathering *piece, struct error *error) {
    size_t start = piece->start;
    piece->start = piece->end;
    return run_step(piece->splitter, piece->index + 1, span_slice(piece->text, start, piece->end),
                    piece->is_first && start == 0, error);
}

static bool gather(struct gathering *piece, size_t end, bool is_match, struct error *error) {
    const struct pretokenizer_step *step = &piece->splitter->pretokenizer->steps[piece->index];
    is_match = is_match != step->invert;
    if (!joins(step->behavior, piece->ends_in_match, is_match) && !pass_on(piece, error)) {
        return false;
    }
    if (is_match && step->behavior == SPLIT_REMOVED) {
        piece->start = end;
    }
    piece->end = end;
    piece->ends_in_match = is_match;
    return true;
}

static bool split(struct gathering *piece, const pcre2_code *pattern, struct error *error) {
    struct pattern_search *search = &piece->splitter->searches[piece->index];
    pattern_search_begin(search, piece->text);
    for (;;) {
        enum pattern_result result = pattern_search_next(search, pattern, error);
        size_t gap_end = result == PATTERN_MATCH ? search->start : piece->text.length;
        if (result == PATTERN_FAILED ||
            (gap_end > piece->end && !gather(piece, gap_end, false, error))) {
            return false;
        }
        if (result == PATTERN_END) {
            return pass_on(piece, error);
        }
        if (!gather(piece, search->end, true, error)) {
            return false;
        }
    }
}

static struct span respell(const struct pretokenizer_step *step, struct span text, bool is_first,
                           struct buffer *result) {
    buffer_truncate(result, 0);
    bool has_space = text.data[0] == ' ' || span_starts_with(text, span_of_string(step->space));
    if (!has_space &&
        (step->prepend == PREPEND_ALWAYS || (step->prepend == PREPEND_FIRST && is_first))) {
        buffer_append_string(result, step->space);
    }
    span_append_replacing(result, text, " ", step->space);
    return span_of_buffer(result);
}

static bool run_step(struct word_splitter *splitter, int index, struct span text, bool is_first,
                     struct error *error) {
    if (!text.length) {
        return true;
    }
    if (index == splitter->pretokenizer->n_steps) {
        splitter->on_word(splitter->context, text);
        return true;
    }
    const struct pretokenizer_step *step = &splitter->pretokenizer->steps[index];
    if (!step->pattern) {
        text = respell(step, text, is_first, &splitter->respelled[index]);
        return run_step(splitter, index + 1, text, is_first, error);
    }
    struct gathering piece = {
        .splitter = splitter, .index = index, .text = text, .is_first = is_first};
    return split(&piece, step->pattern, error);
}

bool word_splitter_run(struct word_splitter *splitter, struct span text, bool is_first,
                       struct error *error) {
    return run_step(splitter, 0, text, is_first, error);
}

void word_splitter_free(struct word_splitter *splitter) {
    for (int i = 0; i < splitter->pretokenizer->n_steps; i++) {
        pattern_search_free(&splitter->searches[i]);
        buffer_free(&splitter->respelled[i]);
    }
}
