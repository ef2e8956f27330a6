#include "engine/base/json.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/buffer.h"

enum {
    ESCAPE_BYTES = 6, /* \uXXXX */
};

/* One pass that counts the values and mends what jansson would refuse. It judges no syntax, and
 * copies nothing unless there is something to mend. */
struct scan {
    const char *at, *end;
    const char *uncopied; /* the first byte that is not yet in `mended` */
    struct buffer mended;
    const char *wide_prefix, *wide_suffix; /* go around an integer past int64 */
    bool allows_non_finite;
    bool has_quoted_keys;
};

static void replace(struct scan *scan, const char *start, const char *end, const char *text) {
    buffer_append(&scan->mended, scan->uncopied, (size_t)(start - scan->uncopied));
    buffer_append_string(&scan->mended, text);
    scan->uncopied = end;
}

/* The UTF-16 unit that an escape at `at` stands for, or 0 where there is no such escape. */
static unsigned long escaped_unit(const char *at, const char *end) {
    if (end - at < ESCAPE_BYTES || at[0] != '\\' || at[1] != 'u') {
        return 0;
    }
    char digits[5] = {at[2], at[3], at[4], at[5]};
    return strtoul(digits, NULL, 16);
}

/* Whether the string that holds this escape is followed by a colon. */
static bool is_in_key(const char *at, const char *end) {
    while (at < end && *at != '"') {
        at += *at == '\\' && end - at > 1 ? 2 : 1;
    }
    at += at < end;
    while (at < end && isspace((unsigned char)*at)) {
        at++;
    }
    return at < end && *at == ':';
}

/* jansson stores a key with a NUL but will not parse one. So in keys U+0000 and U+0001, which JSON
 * can write only as escapes, travel as U+0001 and a digit. */
static bool needs_quoting(const char *at, const char *end) {
    return end - at >= ESCAPE_BYTES && memcmp(at, "\\u000", ESCAPE_BYTES - 1) == 0 &&
           (at[ESCAPE_BYTES - 1] == '0' || at[ESCAPE_BYTES - 1] == '1');
}

/* Returns a new reference. The parser has bounded the depth. */
static json_t *unquote_keys(json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++) {
        json_array_set_new(value, i, unquote_keys(json_array_get(value, i)));
    }
    if (!json_is_object(value)) {
        return json_incref(value);
    }
    json_t *object = json_object(), *member;
    struct buffer key = {0};
    const char *quoted;
    json_object_foreach (value, quoted, member) {
        buffer_truncate(&key, 0);
        for (const char *at = quoted; *at; at++) {
            const char *byte = *at != '\1' ? at : *++at == '0' ? "" : "\1";
            buffer_append(&key, byte, 1);
        }
        json_object_setn_new_nocheck(object, key.length ? key.data : "", key.length,
                                     unquote_keys(member));
    }
    buffer_free(&key);
    return object;
}

static void scan_escape(struct scan *scan) {
    const char *start = scan->at;
    unsigned long unit = escaped_unit(start, scan->end);
    if ((unit & 0xF800) != 0xD800) {
        scan->at += scan->end - start > 1 ? 2 : 1;
        return;
    }
    scan->at += ESCAPE_BYTES;
    if (unit < 0xDC00 && (escaped_unit(scan->at, scan->end) & 0xFC00) == 0xDC00) {
        scan->at += ESCAPE_BYTES;
    } else {
        replace(scan, start, scan->at, "\\uFFFD");
    }
}

static void scan_string(struct scan *scan) {
    bool may_be_key = true, is_key = false; /* looking ahead more than once would be quadratic */
    scan->at++;
    while (scan->at < scan->end) {
        if (*scan->at != '\\') {
            if (*scan->at++ == '"') {
                return;
            }
        } else if (may_be_key && needs_quoting(scan->at, scan->end)) {
            may_be_key = is_key = is_key || is_in_key(scan->at, scan->end);
            scan->at += ESCAPE_BYTES;
            if (is_key) {
                replace(scan, scan->at - 1, scan->at, scan->at[-1] == '0' ? "10" : "11");
                scan->has_quoted_keys = true;
            }
        } else {
            scan_escape(scan);
        }
    }
}

static bool is_non_finite(const char *start, const char *end) {
    start += *start == '-';
    size_t length = (size_t)(end - start);
    return (length == strlen("NaN") && memcmp(start, "NaN", length) == 0) ||
           (length == strlen("Infinity") && memcmp(start, "Infinity", length) == 0);
}

static bool is_wide_integer(const char *start, const char *end) {
    bool negative = *start == '-';
    const char *limit = negative ? "9223372036854775808" : "9223372036854775807";
    const char *digits = start + negative;
    for (const char *c = digits; c < end; c++) {
        if (!isdigit((unsigned char)*c)) {
            return false;
        }
    }
    size_t n_digits = (size_t)(end - digits);
    return n_digits == strlen(limit) ? memcmp(digits, limit, n_digits) > 0
                                     : n_digits > strlen(limit);
}

static bool is_in_word(char c) {
    return isalnum((unsigned char)c) || c == '-' || c == '+' || c == '.';
}

/* A number, true, false or null. */
static void scan_word(struct scan *scan) {
    const char *start = scan->at;
    while (scan->at < scan->end && is_in_word(*scan->at)) {
        scan->at++;
    }
    if (is_wide_integer(start, scan->at)) {
        replace(scan, start, start, scan->wide_prefix);
        replace(scan, scan->at, scan->at, scan->wide_suffix);
    } else if (scan->allows_non_finite && is_non_finite(start, scan->at)) {
        replace(scan, start, scan->at, "\"not finite\"");
    }
}

static bool scan_document(struct scan *scan, size_t max_values) {
    size_t n_values = 0;
    /* A key counts as a value until its colon, so the count may be one too high on the way. */
    while (scan->at < scan->end && (n_values == 0 || n_values - 1 <= max_values)) {
        char c = *scan->at;
        if (c == '"') {
            scan_string(scan);
            n_values++;
        } else if (is_in_word(c)) {
            scan_word(scan);
            n_values++;
        } else {
            scan->at++;
            n_values += c == '{' || c == '[';
            n_values -= c == ':' && n_values > 0;
        }
    }
    return n_values <= max_values;
}

static json_t *load(const char *text, size_t length, struct error *error) {
    json_error_t cause;
    json_t *value = json_loadb(text, length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &cause);
    if (!value) {
        /* What follows is a piece of the input, perhaps cut inside a character. */
        const char *quote = strstr(cause.text, " near '");
        error_set(error, "invalid JSON at line %d, column %d: %.*s", cause.line, cause.column,
                  (int)(quote ? (size_t)(quote - cause.text) : strlen(cause.text)), cause.text);
    }
    return value;
}

static json_t *parse(struct scan scan, size_t max_values, struct error *error) {
    if (scan.end - scan.at >= 3 && memcmp(scan.at, "\xEF\xBB\xBF", 3) == 0) {
        scan.at += 3;
    }
    scan.uncopied = scan.at;
    json_t *value = NULL;
    if (!scan_document(&scan, max_values)) {
        error_set(error, "the JSON holds more than %zu values", max_values);
    } else if (scan.mended.data) {
        replace(&scan, scan.end, scan.end, "");
        value = load(scan.mended.data, scan.mended.length, error);
    } else {
        value = load(scan.uncopied, (size_t)(scan.end - scan.uncopied), error);
    }
    buffer_free(&scan.mended);
    if (value && scan.has_quoted_keys) {
        json_t *quoted = value;
        value = unquote_keys(quoted);
        json_decref(quoted);
    }
    return value;
}

static struct scan scan_of(const char *text, size_t length) {
    text = length ? text : "";
    return (struct scan){.at = text, .end = text + length, .wide_prefix = "", .wide_suffix = ".0"};
}

json_t *json_parse(const char *text, size_t length, size_t max_values, struct error *error) {
    return parse(scan_of(text, length), max_values, error);
}

json_t *json_parse_python(const char *text, size_t length, size_t max_values, struct error *error) {
    struct scan scan = scan_of(text, length);
    scan.allows_non_finite = true;
    return parse(scan, max_values, error);
}

bool json_parse_wide_member(const char *text, size_t length, const char *key, uint64_t *value) {
    struct scan scan = {.at = text, .end = text + length, .wide_prefix = "\"", .wide_suffix = "\""};
    json_t *document = parse(scan, SIZE_MAX, &(struct error){0});
    const char *digits = json_string_value(json_object_get(document, key));
    bool found = digits && isdigit((unsigned char)digits[0]);
    if (found) {
        errno = 0;
        *value = strtoull(digits, NULL, 10);
        found = errno == 0 && *value > INT64_MAX;
    }
    json_decref(document);
    return found;
}
