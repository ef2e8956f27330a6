#include "engine/text/pattern.h"

#include <stdlib.h>

#include "engine/text/unicode.h"
#include "engine/text/utf8.h"

enum {
    /* PCRE2's own limit is fixed, so one long run of spaces or letters would pass it. */
    MATCH_STEPS_AT_LEAST = 10000000,
    MATCH_STEPS_PER_BYTE = 16,
};

static bool starts_with_any(const char *text, const char *const *heads) {
    for (; *heads; heads++) {
        if (strncmp(text, *heads, strlen(*heads)) == 0) {
            return true;
        }
    }
    return false;
}

/* The first construct that PCRE2 accepts with another meaning than Oniguruma's, or NULL. */
static const char *find_ambiguity(const char *source) {
    static const char *const anywhere[] = {"\\w", "\\W", "\\b", "\\B", "\\h", "\\H",
                                           "\\v", "\\V", "\\Q", "\\C", "\\K", NULL};
    static const char *const in_class[] = {"[", "&&", NULL};
    static const char *const outside_class[] = {"}+", "{,", "(?m", "(*", NULL};
    static const char *const properties[] = {"\\p{", "\\P{", NULL};
    bool is_in_class = false;
    for (const char *at = source; *at; at++) {
        if (starts_with_any(at, anywhere) ||
            starts_with_any(at, is_in_class ? in_class : outside_class)) {
            return at;
        }
        if (starts_with_any(at, properties)) {
            size_t length = strcspn(at, "}");
            if (!at[length] || length > strlen("\\p{Lu")) {
                return at; /* a script, in which PCRE2 counts shared punctuation */
            }
            at += length;
        } else if (*at == '\\' && at[1]) {
            at++;
        } else if (*at == '[' || *at == ']') {
            is_in_class = *at == '[';
        }
    }
    return NULL;
}

static void set_pcre2_error(struct error *error, int code, const char *context) {
    pcre2_get_error_message(code, (PCRE2_UCHAR *)error->message, sizeof error->message);
    error_wrap(error, "%s", context);
}

pcre2_code *pattern_compile(const char *source, bool is_regex, struct error *error) {
    const char *ambiguity = is_regex ? find_ambiguity(source) : NULL;
    if (ambiguity) {
        error_set(error, "unsupported syntax in a pre-tokenizer pattern, at \"%.12s\"", ambiguity);
        return NULL;
    }
    int code;
    size_t offset;
    uint32_t options = PCRE2_UTF | (is_regex ? PCRE2_UCP | PCRE2_MULTILINE : PCRE2_LITERAL);
    pcre2_code *pattern =
        pcre2_compile((PCRE2_SPTR)source, PCRE2_ZERO_TERMINATED, options, &code, &offset, NULL);
    if (!pattern) {
        set_pcre2_error(error, code, "invalid pre-tokenizer pattern");
        return NULL;
    }
    /* Where executable memory is forbidden this fails, and the interpreter matches instead. */
    pcre2_jit_compile(pattern, PCRE2_JIT_COMPLETE);
    return pattern;
}

void pattern_search_begin(struct pattern_search *search, struct span text) {
    if (!search->data) {
        search->data = pcre2_match_data_create(1, NULL);
        search->limits = pcre2_match_context_create(NULL);
    }
    if (search->limits) {
        uint64_t limit = MATCH_STEPS_AT_LEAST + (uint64_t)text.length * MATCH_STEPS_PER_BYTE;
        pcre2_set_match_limit(search->limits, limit < UINT32_MAX ? (uint32_t)limit : UINT32_MAX);
    }
    free(search->copy);
    search->copy = unicode_with_stand_ins(text.data, text.length);
    search->text = (struct span){search->copy ? search->copy : text.data, text.length};
    search->end = 0;
    search->has_matched = false;
}

static int match_from(struct pattern_search *search, const pcre2_code *pattern, size_t from,
                      uint32_t options) {
    /* Checking the UTF-8 on every call would make the whole search quadratic. */
    return pcre2_match(pattern, (PCRE2_SPTR)search->text.data, search->text.length, from,
                       options | PCRE2_NO_UTF_CHECK, search->data, search->limits);
}

enum pattern_result pattern_search_next(struct pattern_search *search, const pcre2_code *pattern,
                                        struct error *error) {
    for (size_t from = search->end; from < search->text.length;
         from += utf8_width(search->text.data[from])) {
        int code = match_from(search, pattern, from, 0);
        if (code == PCRE2_ERROR_JIT_STACKLIMIT) {
            code = match_from(search, pattern, from, PCRE2_NO_JIT);
        }
        if (code == PCRE2_ERROR_NOMATCH) {
            break;
        }
        if (code < 0) {
            set_pcre2_error(error, code, "the model's pre-tokenizer cannot split this text");
            return PATTERN_FAILED;
        }
        const size_t *match = pcre2_get_ovector_pointer(search->data);
        if (match[1] > search->end || !search->has_matched) {
            search->start = match[0];
            search->end = match[1];
            search->has_matched = true;
            return PATTERN_MATCH;
        }
    }
    return PATTERN_END;
}

void pattern_search_free(struct pattern_search *search) {
    free(search->copy);
    pcre2_match_data_free(search->data);
    pcre2_match_context_free(search->limits);
}
