/* Lists, ranges and dicts. */
#include <assert.h>
#include <xxhash.h>

#include "server/chat/jinja/value.h"

enum {
    MAX_UNHASHED_KEYS = 8,
};

struct list_store {
    size_t count, capacity;
    struct value items[];
};

struct list list_reserve(struct run *run, size_t capacity) {
    /* One item more is room for the header. */
    struct list_store *store = run_allocate_raw(run, capacity + 1, sizeof(struct value));
    *store = (struct list_store){.capacity = capacity};
    return (struct list){.items = store->items, .store = store};
}

void list_extend(struct run *run, struct list *list, struct list tail) {
    if (!tail.count) {
        return;
    }
    assert(tail.items);
    struct list_store *store = list->store;
    if (!store || list->items + list->count != store->items + store->count ||
        store->capacity - store->count < tail.count) {
        struct list head = *list;
        *list = list_reserve(run, head.count * 2 + tail.count + 1);
        list_extend(run, list, head);
        store = list->store;
    }
    run_spend(run, tail.count);
    memcpy(store->items + store->count, tail.items, tail.count * sizeof *tail.items);
    store->count += tail.count;
    list->count += tail.count;
}

void list_push(struct run *run, struct list *list, struct value item) {
    list_extend(run, list, (struct list){.items = &item, .count = 1});
}

struct list list_slice(struct list list, size_t start, size_t end) {
    return start < end ? (struct list){list.items + start, end - start, list.store}
                       : (struct list){0};
}

struct list list_reversed(struct run *run, struct list list) {
    struct list reversed = list_reserve(run, list.count);
    for (size_t i = list.count; i-- > 0;) {
        list_push(run, &reversed, list.items[i]);
    }
    return reversed;
}

size_t range_count(struct range range) {
    if (range.step > 0 ? range.start >= range.stop : range.start <= range.stop) {
        return 0;
    }
    uint64_t distance = (uint64_t)range.stop - (uint64_t)range.start, step = (uint64_t)range.step;
    return (range.step > 0 ? (distance - 1) / step : (-distance - 1) / -step) + 1;
}

struct value range_at(struct range range, size_t index) {
    return value_integer((int64_t)((uint64_t)range.start + index * (uint64_t)range.step));
}

bool dict_accepts_key(struct run *run, struct value key) {
    bool is_accepted = key.kind != VALUE_LIST && key.kind != VALUE_DICT && key.kind != VALUE_KEYS &&
                       key.kind != VALUE_ITEMS;
    run_enter(run);
    for (size_t i = 0; key.kind == VALUE_TUPLE && is_accepted && i < key.list.count; i++) {
        is_accepted = dict_accepts_key(run, key.list.items[i]);
    }
    run_leave(run);
    return is_accepted;
}

/* Equal values hash alike, as 1, 1.0 and true must. */
static uint64_t hash(struct run *run, struct value key) {
    if (key.kind == VALUE_STRING) {
        run_spend_bytes(run, key.text.length);
        return XXH3_64bits(key.text.bytes, key.text.length);
    }
    if (value_is_number(key)) {
        double real = value_to_float(run, key) + 0.0;
        return XXH3_64bits(&real, sizeof real);
    }
    uint64_t combined = 0;
    for (size_t i = 0; key.kind == VALUE_TUPLE && i < key.list.count; i++) {
        combined = combined * 31 + hash(run, key.list.items[i]);
    }
    return combined;
}

/* The slot that holds the key, or the empty one where it belongs. */
static uint32_t *find_slot(struct run *run, const struct dict *dict, struct value key) {
    for (size_t i = hash(run, key);; i++) {
        uint32_t *slot = &dict->slots[i % dict->n_slots];
        if (!*slot || value_equal(run, dict->keys.items[*slot - 1], key)) {
            return slot;
        }
    }
}

struct value *dict_find(struct run *run, const struct dict *dict, struct value key) {
    bool is_string = key.kind == VALUE_STRING;
    if (!is_string && !dict_accepts_key(run, key)) {
        run_fail(run, "a %s cannot be a key", value_type_name(key));
    }
    if (dict && dict->slots) {
        uint32_t position = *find_slot(run, dict, key);
        return position ? &dict->values.items[position - 1] : NULL;
    }
    if (is_string) {
        run_spend_bytes(run, key.text.length);
    }
    for (size_t i = 0; dict && i < dict->keys.count; i++) {
        const struct value *other = &dict->keys.items[i];
        if (is_string ? other->kind == VALUE_STRING && text_equal(other->text, key.text)
                      : value_equal(run, *other, key)) {
            return &dict->values.items[i];
        }
    }
    return NULL;
}

struct dict *dict_create(struct run *run, size_t capacity) {
    struct dict *dict = run_allocate(run, 1, sizeof *dict);
    dict->keys = list_reserve(run, capacity);
    dict->values = list_reserve(run, capacity);
    return dict;
}

void dict_set(struct run *run, struct dict *dict, struct value key, struct value value) {
    struct value *existing = dict_find(run, dict, key);
    if (existing) {
        *existing = value;
        return;
    }
    list_push(run, &dict->keys, key);
    list_push(run, &dict->values, value);
    size_t count = dict->keys.count, n_indexed = count - 1;
    if (count <= MAX_UNHASHED_KEYS) {
        return;
    }
    if (count * 2 > dict->n_slots) {
        dict->n_slots = count * 4;
        dict->slots = run_allocate(run, dict->n_slots, sizeof *dict->slots);
        n_indexed = 0;
    }
    for (size_t i = n_indexed; i < count; i++) {
        *find_slot(run, dict, dict->keys.items[i]) = (uint32_t)i + 1;
    }
}

struct list dict_pairs(struct run *run, const struct dict *dict) {
    struct list pairs = list_reserve(run, dict->keys.count);
    for (size_t i = 0; i < dict->keys.count; i++) {
        list_push(run, &pairs, value_pair(run, dict->keys.items[i], dict->values.items[i]));
    }
    return pairs;
}
