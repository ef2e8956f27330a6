#include "engine/text/normalizer.h"

#include "engine/text/unicode.h"
#include "engine/text/utf8.h"

enum {
    NFC_MAX_SHRINK = 4, /* at worst seven bytes become the two of U+0390 */
};

bool normalizer_add(struct normalizer *normalizer, enum normalizer_kind kind, const char *from,
                    const char *to, struct error *error) {
    if (normalizer->n_steps == MAX_NORMALIZER_STEPS) {
        return error_set(error, "more than %d normalizers", MAX_NORMALIZER_STEPS);
    }
    if (strlen(from) >= MAX_NORMALIZER_STRING || strlen(to) >= MAX_NORMALIZER_STRING) {
        return error_set(error, "a normalizer's text is over %d bytes", MAX_NORMALIZER_STRING - 1);
    }
    if (kind == NORMALIZE_REPLACE && (!*from || strlen(to) > utf8_width(*to))) {
        return error_set(error, "unsupported normalizer: Replace of \"%s\" by \"%s\"", from, to);
    }
    struct normalizer_step *step = &normalizer->steps[normalizer->n_steps++];
    step->kind = kind;
    memcpy(step->from, from, strlen(from) + 1);
    memcpy(step->to, to, strlen(to) + 1);
    return true;
}

/* One pass from left to right, which copies all that it is not told to replace. */
struct rewrite {
    struct marked_text input;
    size_t n_done;
    struct marked_buffer *output;
};

static void rewrite_range(struct rewrite *rewrite, size_t start, size_t end, struct span with) {
    struct marked_text kept = marked_text_slice(rewrite->input, rewrite->n_done, start);
    buffer_append(&rewrite->output->text, kept.text.data, kept.text.length);
    buffer_append(&rewrite->output->text, with.data, with.length);
    if (kept.literal) {
        buffer_append(&rewrite->output->literal, kept.literal, kept.text.length);
        bool literal = marked_text_has_literal(rewrite->input, start, end);
        for (size_t i = 0; i < with.length; i++) {
            buffer_append(&rewrite->output->literal, literal ? "\1" : "\0", 1);
        }
    }
    rewrite->n_done = end;
}

/* Leaves out the ends that did not change, or a template's marker would turn literal for standing
 * next to a user's accent. */
static void rewrite_difference(struct rewrite *rewrite, size_t start, size_t end,
                               struct span with) {
    const char *old = rewrite->input.text.data;
    size_t first = 0, last = with.length;
    while (start < end && first < last && old[start] == with.data[first]) {
        start++;
        first++;
    }
    while (start < end && first < last && old[end - 1] == with.data[last - 1]) {
        end--;
        last--;
    }
    rewrite_range(rewrite, start, end, span_slice(with, first, last));
}

static void apply_nfc(struct rewrite *rewrite) {
    struct span text = rewrite->input.text;
    struct buffer composed = {0};
    size_t length;
    for (size_t at = 0; (length = unicode_nfc_find(text.data, text.length, &at)); at += length) {
        buffer_truncate(&composed, 0);
        unicode_nfc_append(&composed, text.data + at, length);
        rewrite_difference(rewrite, at, at + length, span_of_buffer(&composed));
    }
    buffer_free(&composed);
}

static void apply_step(const struct normalizer_step *step, struct rewrite *rewrite) {
    struct span text = rewrite->input.text;
    struct span from = span_of_string(step->from), to = span_of_string(step->to);
    switch (step->kind) {
    case NORMALIZE_NFC:
        apply_nfc(rewrite);
        break;
    case NORMALIZE_PREPEND:
        rewrite_range(rewrite, 0, 0, to);
        break;
    case NORMALIZE_REPLACE:
        for (size_t at = 0; (at = span_find(text, at, from)) < text.length; at += from.length) {
            rewrite_range(rewrite, at, at + from.length, to);
        }
        break;
    }
    rewrite_range(rewrite, text.length, text.length, span_of_string(""));
}

struct marked_text normalizer_apply(const struct normalizer *normalizer, struct marked_text input,
                                    struct normalizer_scratch *scratch) {
    for (int i = 0; i < normalizer->n_steps && input.text.length; i++) {
        struct marked_buffer *output = &scratch->sides[i % 2];
        buffer_truncate(&output->text, 0);
        buffer_truncate(&output->literal, 0);
        apply_step(&normalizer->steps[i], &(struct rewrite){.input = input, .output = output});
        input.text = span_of_buffer(&output->text);
        input.literal = input.literal ? output->literal.data : NULL;
    }
    return input;
}

void normalizer_scratch_free(struct normalizer_scratch *scratch) {
    for (int i = 0; i < 2; i++) {
        buffer_free(&scratch->sides[i].text);
        buffer_free(&scratch->sides[i].literal);
    }
}

size_t normalizer_max_shrink(const struct normalizer *normalizer) {
    size_t shrink = 1;
    for (int i = 0; i < normalizer->n_steps; i++) {
        const struct normalizer_step *step = &normalizer->steps[i];
        if (step->kind == NORMALIZE_NFC) {
            shrink *= NFC_MAX_SHRINK;
        } else if (step->kind == NORMALIZE_REPLACE && *step->to) {
            shrink *= (strlen(step->from) + strlen(step->to) - 1) / strlen(step->to);
        }
    }
    return shrink;
}

bool normalizer_prepends_space(const struct normalizer *normalizer) {
    for (int i = 0; i < normalizer->n_steps; i++) {
        const struct normalizer_step *step = &normalizer->steps[i];
        if (step->kind == NORMALIZE_PREPEND) {
            return strcmp(step->to, SPACE_MARK) == 0 || strcmp(step->to, " ") == 0;
        }
    }
    return false;
}
