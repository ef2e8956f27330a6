/* Finding and calling builtins; the global functions; the methods of dicts and lists. */
#include "server/chat/jinja/builtins.h"

#include <time.h>

#include "server/chat/jinja/print.h"

enum {
    MAX_RANGE = 100000, /* as in Jinja's sandbox */
};

/* Takes the first word off *words. */
static struct text next_word(const char **words) {
    struct text word = {.bytes = *words};
    while (word.bytes[word.length] && word.bytes[word.length] != ' ') {
        word.length++;
    }
    *words += word.length + (word.bytes[word.length] == ' ');
    return word;
}

bool builtin_is_among(struct text name, const char *words) {
    char initial = text_byte(name, 0);
    for (const char *at = words; initial && (at = strchr(at, initial));) {
        bool starts_word = at == words || at[-1] == ' ';
        if (text_equal(next_word(&at), name) && starts_word) {
            return true;
        }
    }
    return false;
}

static void bind_parameters(struct run *run, const struct builtin *builtin, struct call *call) {
    struct arguments arguments = call->arguments;
    size_t count = 0, n_named = arguments.named ? arguments.named->keys.count : 0;
    for (const char *words = builtin->parameters; *words; count++) {
        struct text name = next_word(&words);
        bool is_optional = text_byte(name, name.length - 1) == '?';
        bool is_nameless = text_byte(name, 0) == '_';
        name = text_slice(name, is_nameless, name.length - is_optional);
        const struct value *named =
            n_named && !is_nameless ? dict_find(run, arguments.named, value_string(name)) : NULL;
        if (count < arguments.positional.count) {
            call->at[count] = arguments.positional.items[count];
        } else if (named) {
            call->at[count] = *named;
            n_named--;
        } else if (!is_optional) {
            run_fail(run, "'%s' needs the argument '%.*s'", builtin->name, TEXT_QUOTE(name));
        }
    }
    if (n_named || arguments.positional.count > count) {
        run_fail(run, "'%s' got an argument that it does not take", builtin->name);
    }
}

struct value builtin_call(struct run *run, const struct builtin *builtin, struct value self,
                          struct arguments arguments) {
    struct call call = {.self = self, .arguments = arguments, .variant = builtin->variant};
    if (builtin->parameters[0] != '*') {
        bind_parameters(run, builtin, &call);
    } else if (arguments.named && builtin->parameters[1] != '*') {
        run_fail(run, "'%s' takes no named arguments", builtin->name);
    }
    run_enter(run);
    struct value result = builtin->function(run, &call);
    run_leave(run);
    return result;
}

static const struct builtin *find_in(const struct builtin *table, struct text name) {
    for (; table && table->name; table++) {
        if (table->name[0] == text_byte(name, 0) && text_is(name, table->name)) {
            return table;
        }
    }
    return NULL;
}

const struct builtin *builtin_find(struct run *run, enum builtin_kind kind, struct text name,
                                   bool is_required) {
    bool is_test = kind == BUILTIN_TEST;
    const struct builtin *builtin = find_in(is_test ? builtin_tests : builtin_value_filters, name);
    if (!builtin && !is_test) {
        builtin = find_in(builtin_sequence_filters, name);
    }
    if (!builtin && is_required) {
        run_fail(run, "the %s '%.*s' is not supported", is_test ? "test" : "filter",
                 TEXT_QUOTE(name));
    }
    return builtin;
}

static struct value dict_get(struct run *run, const struct call *call) {
    const struct value *found = dict_find(run, call->self.dict, call->at[0]);
    return found ? *found : value_or(call->at[1], value_none());
}

static struct value dict_view(struct run *run, const struct call *call) {
    const struct dict *dict = call->self.dict;
    enum value_kind kind = (enum value_kind)call->variant;
    if (kind == VALUE_ITEMS) {
        return value_sequence(kind, dict_pairs(run, dict));
    }
    return value_sequence(kind, kind == VALUE_KEYS ? dict->keys : dict->values);
}

static struct value container_copy(struct run *run, const struct call *call) {
    (void)run;
    return call->self; /* nothing can change either */
}

static struct value sequence_count(struct run *run, const struct call *call) {
    struct list items = value_items(run, call->self);
    int64_t count = 0;
    for (size_t i = 0; i < items.count; i++) {
        count += value_equal(run, items.items[i], call->at[0]);
    }
    return value_integer(count);
}

static struct value sequence_index(struct run *run, const struct call *call) {
    struct list items = value_items(run, call->self);
    for (size_t i = 0; i < items.count; i++) {
        if (value_equal(run, items.items[i], call->at[0])) {
            return value_integer((int64_t)i);
        }
    }
    run_fail(run, "index() did not find the value");
}

static const struct builtin dict_methods[] = {
    {"get", dict_get, "_key _default?", 0}, {"items", dict_view, "", VALUE_ITEMS},
    {"keys", dict_view, "", VALUE_KEYS},    {"values", dict_view, "", VALUE_VALUES},
    {"copy", container_copy, "", 0},        {0},
};

static const struct builtin list_methods[] = {
    {"copy", container_copy, "", 0}, /* a tuple or a range has all but this one */
    {"count", sequence_count, "_value", 0},
    {"index", sequence_index, "_value", 0},
    {0},
};

#define NUMBER_ATTRIBUTES "as_integer_ratio conjugate imag real "
#define INTEGER_ATTRIBUTES                                                                         \
    NUMBER_ATTRIBUTES "bit_count bit_length denominator from_bytes numerator to_bytes"

/* Python's attributes: those we have, those the sandbox hides, and those we lack. */
static const struct {
    const struct builtin *methods;
    const char *hidden, *lacking;
} attributes_of[VALUE_FUNCTION + 1] = {
    [VALUE_BOOLEAN] = {.lacking = INTEGER_ATTRIBUTES},
    [VALUE_INTEGER] = {.lacking = INTEGER_ATTRIBUTES},
    [VALUE_FLOAT] = {.lacking = NUMBER_ATTRIBUTES "fromhex hex is_integer"},
    [VALUE_STRING] = {builtin_string_methods, NULL,
                      "casefold encode expandtabs format_map isidentifier isnumeric istitle "
                      "maketrans swapcase translate"},
    [VALUE_LIST] = {list_methods, "append clear extend insert pop remove reverse sort", NULL},
    [VALUE_TUPLE] = {.methods = list_methods + 1},
    [VALUE_RANGE] = {list_methods + 1, NULL, "start step stop"},
    [VALUE_DICT] = {dict_methods, "clear pop popitem setdefault update", "fromkeys"},
    [VALUE_KEYS] = {.lacking = "isdisjoint mapping"},
    [VALUE_VALUES] = {.lacking = "mapping"},
    [VALUE_ITEMS] = {.lacking = "isdisjoint mapping"},
    [VALUE_GENERATOR] = {.lacking = "close send throw"},
    [VALUE_LOOP] = {.methods = builtin_loop_methods},
    [VALUE_MACRO] = {.lacking = "arguments caller catch_kwargs catch_varargs name"},
    [VALUE_FUNCTION] = {.lacking = "fromkeys"},
};

struct value builtin_method(struct run *run, struct value self, struct text name) {
    const char *hidden = attributes_of[self.kind].hidden;
    const char *lacking = attributes_of[self.kind].lacking;
    const struct builtin *method = find_in(attributes_of[self.kind].methods, name);
    if (method) {
        struct value *bound = run_allocate_raw(run, 1, sizeof *bound);
        *bound = self;
        return (struct value){.kind = VALUE_FUNCTION, .function = {method, bound}};
    }
    if (lacking && builtin_is_among(name, lacking)) {
        run_fail(run, "%s.%.*s is not supported", value_type_name(self), TEXT_QUOTE(name));
    }
    if (hidden && builtin_is_among(name, hidden)) {
        return (struct value){.kind = VALUE_UNDEFINED, .is_hidden = true, .text = name};
    }
    return (struct value){0};
}

struct value builtin_call_on_string(struct run *run, const char *method, struct value self,
                                    struct list positional) {
    return builtin_call(run, find_in(builtin_string_methods, text_constant(method)),
                        value_string_like(self, print_plain(run, self)),
                        (struct arguments){.positional = positional});
}

static struct value global_range(struct run *run, const struct call *call) {
    bool has_start = call->at[1].kind != VALUE_ABSENT;
    struct range range = {
        .start = has_start ? value_to_integer(run, call->at[0]) : 0,
        .stop = value_to_integer(run, call->at[has_start]),
        .step = value_to_integer(run, value_or(call->at[2], value_integer(1))),
    };
    if (range.step == 0) {
        run_fail(run, "the step of a range is zero");
    }
    if (range_count(range) > MAX_RANGE) {
        run_exceed(run, "a range has more than %d items", MAX_RANGE);
    }
    return (struct value){.kind = VALUE_RANGE, .range = range};
}

void builtin_set_attribute(struct run *run, struct dict *attributes, struct value name,
                           struct value value) {
    if (name.kind == VALUE_STRING && text_byte(name.text, 0) == '_') {
        run_fail(run, "the attribute '%.*s' of a namespace may not begin with an underscore",
                 TEXT_QUOTE(name.text));
    }
    dict_set(run, attributes, name, value);
}

/* dict() and namespace(). */
static struct value global_dict(struct run *run, const struct call *call) {
    struct value source = value_sequence(VALUE_LIST, (struct list){0});
    if (call->arguments.positional.count) {
        source = call->arguments.positional.items[0];
    }
    if (call->arguments.positional.count > 1 || source.kind == VALUE_UNDEFINED) {
        value_reject(run, source, "one dict or one list of pairs");
    }
    struct list pairs =
        source.kind == VALUE_DICT ? dict_pairs(run, source.dict) : value_items(run, source);
    if (call->arguments.named) {
        list_extend(run, &pairs, dict_pairs(run, call->arguments.named));
    }
    struct value result = {.kind = (enum value_kind)call->variant,
                           .dict = dict_create(run, pairs.count)};
    for (size_t i = 0; i < pairs.count; i++) {
        struct list pair = value_items(run, pairs.items[i]);
        if (pair.count != 2) {
            run_fail(run, "expected a pair, not %zu values", pair.count);
        }
        if (result.kind == VALUE_NAMESPACE) {
            builtin_set_attribute(run, result.dict, pair.items[0], pair.items[1]);
        } else {
            dict_set(run, result.dict, pair.items[0], pair.items[1]);
        }
    }
    return result;
}

static struct value global_raise(struct run *run, const struct call *call) {
    struct text message = print_plain(run, call->at[0]);
    run_fail(run, "%.*s", TEXT_QUOTE(message));
}

/* One directive at a time, so that each keeps its origin. */
static struct value global_strftime(struct run *run, const struct call *call) {
    struct text format = value_to_text(run, call->at[0]), out = {0};
    time_t seconds = time(NULL);
    struct tm now;
    localtime_r(&seconds, &now);
    size_t at;
    while ((at = text_find(run, format, 0, text_constant("%"))) != TEXT_NOT_FOUND) {
        size_t letter = at + 1 + text_byte_in(format, at + 1, "-_0^");
        if (!text_byte_in(format, letter, "%aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyY")) {
            struct text rest = text_from(format, at);
            run_fail(run, "the date format '%.*s' is not supported", TEXT_QUOTE(rest));
        }
        char field[64];
        const char *directive = text_to_string(run, text_slice(format, at, letter + 1));
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
        size_t length = strftime(field, sizeof field, directive, &now);
#pragma GCC diagnostic pop
        text_append(run, &out, text_slice(format, 0, at));
        text_append_bytes(run, &out, field, length, text_is_literal_at(format, letter));
        format = text_from(format, letter + 1);
    }
    text_append(run, &out, format);
    return value_string(out);
}

static struct value global_unsupported(struct run *run, const struct call *call) {
    (void)call;
    run_fail(run, "cycler(), joiner() and lipsum() are not supported");
}

struct value builtin_global(struct text name) {
    static const struct builtin globals[] = {
        {"range", global_range, "_stop _stop? _step?", 0},
        {"dict", global_dict, "**", VALUE_DICT},
        {"namespace", global_dict, "**", VALUE_NAMESPACE},
        {"raise_exception", global_raise, "message", 0},
        {"strftime_now", global_strftime, "format", 0},
        {"cycler", global_unsupported, "**", 0},
        {"joiner", global_unsupported, "**", 0},
        {"lipsum", global_unsupported, "**", 0},
        {0},
    };
    const struct builtin *builtin = find_in(globals, name);
    return builtin ? (struct value){.kind = VALUE_FUNCTION, .function = {builtin, NULL}}
                   : value_undefined(name);
}
