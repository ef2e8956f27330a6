#include "server/chat/jinja/text.h"

#include <assert.h>
#include <utf8proc.h>

/* Bytes from `start` to `end` are in use and never change; the rest is room to grow. */
struct text_store {
    char *bytes;
    size_t start, end, capacity;
    size_t serial;      /* tells it from an earlier store at the same address */
    uint64_t literal[]; /* a bit for each byte, and a spare word for read_marks() */
};

static void check_length(struct run *run, size_t length) {
    if (length > (size_t)RUN_MAX_TEXT_MIB << 20) {
        run_exceed(run, "a string or the output is longer than %d MiB", RUN_MAX_TEXT_MIB);
    }
}

struct text text_borrow(struct run *run, const char *bytes, size_t length, bool is_literal) {
    check_length(run, length);
    return (struct text){.bytes = bytes, .length = (uint32_t)length, .is_literal = is_literal};
}

static size_t store_offset(struct text text) {
    return (size_t)(text.bytes - text.store->bytes);
}

/* The marks of up to 64 bytes from `offset` on, in the low bits; those above are arbitrary. */
static uint64_t read_marks(struct text text, size_t offset) {
    if (!text.store) {
        return text.is_literal ? UINT64_MAX : 0;
    }
    size_t bit = store_offset(text) + offset;
    const uint64_t *words = &text.store->literal[bit / 64];
    return words[0] >> bit % 64 | words[1] << 1 << (63 - bit % 64);
}

bool text_is_literal_at(struct text text, size_t offset) {
    return read_marks(text, offset) & 1;
}

size_t text_span_end(struct text text, size_t offset) {
    uint64_t same = text_is_literal_at(text, offset) ? UINT64_MAX : 0;
    for (; text.store && offset < text.length; offset += 64) {
        uint64_t different = read_marks(text, offset) ^ same;
        if (different) {
            offset += (size_t)__builtin_ctzll(different);
            return offset < text.length ? offset : text.length;
        }
    }
    return text.length;
}

static inline void store_write(struct run *run, struct text_store *store, size_t at,
                               struct text text) {
    if (!text.length) {
        return;
    }
    run_spend_bytes(run, text.length);
    memcpy(store->bytes + at, text.bytes, text.length);
    for (size_t done = 0, count; done < text.length && (text.store || text.is_literal);
         done += count) {
        size_t bit = (at + done) % 64;
        count = text.length - done < 64 - bit ? text.length - done : 64 - bit;
        store->literal[(at + done) / 64] |= (read_marks(text, done) & UINT64_MAX >> (64 - count))
                                            << bit;
    }
}

static struct text_store *store_create(struct run *run, size_t start, size_t capacity) {
    struct text_store *store = run_allocate(run, 1, sizeof *store + (capacity / 64 + 2) * 8);
    store->bytes = run_allocate_raw(run, capacity, 1);
    store->start = store->end = start;
    store->capacity = capacity;
    store->serial = ++run->n_stores;
    return store;
}

static bool has_room_after(struct text text, size_t length) {
    return text.store && store_offset(text) + text.length == text.store->end &&
           text.store->capacity - text.store->end >= length;
}

static bool has_room_before(struct text text, size_t length) {
    return text.store && store_offset(text) == text.store->start && text.store->start >= length;
}

/* Moves a text to a new store, which has room for `extra` bytes after it and for more. */
static void relocate(struct run *run, struct text *text, size_t extra, bool has_front_room) {
    size_t length = text->length + extra, room = length / 2 + 64, start = has_front_room ? room : 0;
    struct text_store *store = store_create(run, start, start + length + room);
    store_write(run, store, start, *text);
    store->end += text->length;
    *text = (struct text){store->bytes + start, store, text->length, false};
}

static inline void append_copy(struct run *run, struct text *text, struct text tail) {
    check_length(run, (size_t)text->length + tail.length);
    /* The longer part stays where it is, if it can. */
    bool is_prepending = tail.store && tail.length > text->length;
    if (is_prepending && has_room_before(tail, text->length)) {
        tail.store->start -= text->length;
        store_write(run, tail.store, tail.store->start, *text);
        *text =
            (struct text){tail.bytes - text->length, tail.store, text->length + tail.length, false};
        return;
    }
    if (!has_room_after(*text, tail.length)) {
        relocate(run, text, tail.length, is_prepending);
    }
    store_write(run, text->store, text->store->end, tail);
    text->store->end += tail.length;
    text->length += tail.length;
}

void text_append(struct run *run, struct text *text, struct text tail) {
    if (!text->length) {
        *text = tail;
    } else if (tail.length) {
        append_copy(run, text, tail);
    }
}

void text_append_bytes(struct run *run, struct text *text, const char *bytes, size_t length,
                       bool is_literal) {
    if (length) {
        append_copy(run, text, text_borrow(run, bytes, length, is_literal));
    }
}

void text_append_string(struct run *run, struct text *text, const char *string) {
    text_append_bytes(run, text, string, strlen(string), false);
}

void text_append_character(struct run *run, struct text *text, int32_t character, bool is_literal) {
    if (!utf8proc_codepoint_valid(character)) {
        run_fail(run, "the character U+%X is not supported", (unsigned)character);
    }
    utf8proc_uint8_t bytes[4];
    size_t length = (size_t)utf8proc_encode_char(character, bytes);
    text_append_bytes(run, text, (const char *)bytes, length, is_literal);
}

void text_append_repeated(struct run *run, struct text *text, struct text part, int64_t count) {
    if (count <= 0 || !part.length) {
        return;
    }
    check_length(run, count > UINT32_MAX ? SIZE_MAX : (size_t)count * part.length);
    for (; count > 1; count /= 2) {
        if (count % 2) {
            text_append(run, text, part);
        }
        text_append(run, &part, part);
    }
    text_append(run, text, part);
}

char *text_to_string(struct run *run, struct text text) {
    char *string = run_allocate(run, text.length + 1, 1);
    return text.length ? memcpy(string, text.bytes, text.length) : string;
}

static bool is_continuation(char byte) {
    return (byte & 0xC0) == 0x80;
}

int32_t text_next(struct text text, size_t *offset) {
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)text.bytes + *offset;
    int32_t character = *bytes;
    *offset += character < 0x80 ? 1
                                : (size_t)utf8proc_iterate(
                                      bytes, (utf8proc_ssize_t)(text.length - *offset), &character);
    return character;
}

int32_t text_previous(struct text text, size_t *offset) {
    do {
        --*offset;
    } while (is_continuation(text.bytes[*offset]));
    size_t start = *offset;
    return text_next(text, &start);
}

static size_t count_characters(struct run *run, struct text text) {
    assert(text.bytes || !text.length);
    run_spend_bytes(run, text.length);
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++) {
        count += !is_continuation(text.bytes[i]);
    }
    return count;
}

/* A short text gets `scratch`, so that it does not evict a long one. */
static struct text_cursor *cursor_for(struct run *run, struct text text,
                                      struct text_cursor *scratch) {
    *scratch = (struct text_cursor){0};
    struct text_cursor *cursor = text.length < 256 ? scratch : &run->cursor;
    size_t serial = text.store ? text.store->serial : 0;
    if (cursor->bytes != text.bytes || cursor->store_serial != serial ||
        cursor->length > text.length) {
        *cursor = (struct text_cursor){.bytes = text.bytes, .store_serial = serial};
    }
    cursor->n_characters += count_characters(run, text_from(text, cursor->length));
    cursor->length = text.length;
    return cursor;
}

size_t text_count_characters(struct run *run, struct text text) {
    struct text_cursor scratch;
    return cursor_for(run, text, &scratch)->n_characters;
}

size_t text_offset_of(struct run *run, struct text text, size_t character) {
    struct text_cursor scratch, *cursor = cursor_for(run, text, &scratch);
    if (cursor->n_characters == text.length) {
        return character;
    }
    if (character < cursor->character / 2) {
        cursor->character = cursor->offset = 0;
    } else if (character > (cursor->character + cursor->n_characters) / 2) {
        cursor->character = cursor->n_characters;
        cursor->offset = text.length;
    }
    for (; cursor->character < character; cursor->character++) {
        run_spend(run, 1);
        text_next(text, &cursor->offset);
    }
    for (; cursor->character > character; cursor->character--) {
        run_spend(run, 1);
        text_previous(text, &cursor->offset);
    }
    return cursor->offset;
}

size_t text_find(struct run *run, struct text text, size_t start, struct text part) {
    if (start + part.length > text.length) {
        return TEXT_NOT_FOUND;
    }
    if (!part.length) {
        return start;
    }
    const char *found = memmem(text.bytes + start, text.length - start, part.bytes, part.length);
    size_t offset = found ? (size_t)(found - text.bytes) : text.length;
    run_spend_bytes(run, offset - start + part.length);
    return found ? offset : TEXT_NOT_FOUND;
}

size_t text_find_last(struct run *run, struct text text, struct text part) {
    for (size_t end = text.length + 1; end-- > part.length;) {
        run_spend_bytes(run, part.length);
        if (text_has_at(text, end - part.length, part)) {
            return end - part.length;
        }
    }
    return TEXT_NOT_FOUND;
}
