/* The "normalizer", "pre_tokenizer" and "decoder" of a tokenizer.json. */
#include "engine/text/pipeline.h"

static bool is_absent(const json_t *value) {
    return !value || json_is_null(value);
}

typedef bool load_step(struct tokenizer *tokenizer, const json_t *step, struct error *error);

static bool load_sequence(struct tokenizer *tokenizer, const json_t *sequence, const char *key,
                          load_step *load, struct error *error) {
    const json_t *steps = json_object_get(sequence, key);
    bool ok = json_is_array(steps) || error_set(error, "a Sequence has no list of %s", key);
    for (size_t i = 0; ok && i < json_array_size(steps); i++) {
        ok = load(tokenizer, json_array_get(steps, i), error);
    }
    return ok;
}

static bool load_normalizer(struct tokenizer *tokenizer, const json_t *step, struct error *error) {
    struct normalizer *normalizer = &tokenizer->normalizer;
    const char *type = string_field(step, "type");
    if (strcmp(type, "Sequence") == 0) {
        return load_sequence(tokenizer, step, "normalizers", load_normalizer, error);
    }
    if (strcmp(type, "NFC") == 0) {
        return normalizer_add(normalizer, NORMALIZE_NFC, "", "", error);
    }
    if (strcmp(type, "Prepend") == 0) {
        return normalizer_add(normalizer, NORMALIZE_PREPEND, "", string_field(step, "prepend"),
                              error);
    }
    if (strcmp(type, "Replace") == 0) {
        const char *from = string_field(json_object_get(step, "pattern"), "String");
        return *from ? normalizer_add(normalizer, NORMALIZE_REPLACE, from,
                                      string_field(step, "content"), error)
                     : error_set(error, "unsupported normalizer: Replace without a String pattern");
    }
    return is_absent(step) || error_set(error, "unsupported normalizer \"%s\"", type);
}

/* The index of `name` among `names`, or -1 with an error. */
static int choose(const char *what, const char *name, const char *const *names,
                  struct error *error) {
    for (int i = 0; names[i]; i++) {
        if (strcmp(name, names[i]) == 0) {
            return i;
        }
    }
    error_set(error, "unsupported %s \"%s\"", what, name);
    return -1;
}

static bool add_split(struct pretokenizer *pretokenizer, const char *source, bool is_regex,
                      const char *behavior, bool invert, struct error *error) {
    static const char *const behaviors[] = {
        [SPLIT_ISOLATED] = "Isolated",
        [SPLIT_REMOVED] = "Removed",
        [SPLIT_CONTIGUOUS] = "Contiguous",
        [SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
        [SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
        NULL,
    };
    int choice = choose("split behavior", behavior, behaviors, error);
    if (choice < 0) {
        return false;
    }
    struct pretokenizer_step step = {
        .pattern = pattern_compile(source, is_regex, error),
        .behavior = (enum split_behavior)choice,
        .invert = invert,
    };
    return step.pattern && pretokenizer_add(pretokenizer, step, error);
}

static bool load_split(struct pretokenizer *pretokenizer, const json_t *step, struct error *error) {
    const json_t *pattern = json_object_get(step, "pattern");
    bool is_regex = json_object_get(pattern, "Regex");
    struct span source = span_of_json(json_object_get(pattern, is_regex ? "Regex" : "String"));
    if (!source.length || strlen(source.data) != source.length) {
        return error_set(error, "the pattern of a Split is empty or holds a NUL");
    }
    return add_split(pretokenizer, source.data, is_regex, string_field(step, "behavior"),
                     flag_field(step, "invert", false), error);
}

static bool load_metaspace(struct pretokenizer *pretokenizer, const json_t *step,
                           struct error *error) {
    static const char *const schemes[] = {
        [PREPEND_NEVER] = "never", [PREPEND_FIRST] = "first", [PREPEND_ALWAYS] = "always", NULL};
    const char *replacement = string_field(step, "replacement");
    if (strcmp(replacement, SPACE_MARK) != 0) {
        return error_set(error, "unsupported Metaspace replacement \"%s\"", replacement);
    }
    const char *scheme = string_field(step, "prepend_scheme");
    int choice = !flag_field(step, "add_prefix_space", true) ? PREPEND_NEVER
                 : *scheme ? choose("prepend_scheme", scheme, schemes, error)
                           : PREPEND_ALWAYS;
    struct pretokenizer_step spaces = {.space = SPACE_MARK, .prepend = (enum prepend_scheme)choice};
    return choice >= 0 && pretokenizer_add(pretokenizer, spaces, error) &&
           (!flag_field(step, "split", true) ||
            add_split(pretokenizer, SPACE_MARK, false, "MergedWithNext", false, error));
}

static bool load_byte_level(struct pretokenizer *pretokenizer, const json_t *step,
                            struct error *error) {
    struct pretokenizer_step spaces = {.space = " ", .prepend = PREPEND_ALWAYS};
    return (!flag_field(step, "add_prefix_space", true) ||
            pretokenizer_add(pretokenizer, spaces, error)) &&
           (!flag_field(step, "use_regex", true) ||
            pretokenizer_add_regex(pretokenizer, GPT2_PATTERN, error));
}

static bool load_pretokenizer(struct tokenizer *tokenizer, const json_t *step,
                              struct error *error) {
    struct pretokenizer *pretokenizer = &tokenizer->pretokenizer;
    enum alphabet *alphabet = &tokenizer->bpe.vocabulary.alphabet;
    const char *type = string_field(step, "type");
    if (strcmp(type, "Sequence") == 0) {
        return load_sequence(tokenizer, step, "pretokenizers", load_pretokenizer, error);
    }
    /* It would split the letters that stand for bytes, which we never write out. */
    if (*alphabet == ALPHABET_BYTES) {
        return error_set(error, "unsupported pre-tokenizer \"%s\" after ByteLevel", type);
    }
    if (strcmp(type, "ByteLevel") == 0) {
        *alphabet = ALPHABET_BYTES;
        return load_byte_level(pretokenizer, step, error);
    }
    if (strcmp(type, "Split") == 0) {
        return load_split(pretokenizer, step, error);
    }
    if (strcmp(type, "Digits") == 0) {
        bool individual = flag_field(step, "individual_digits", false);
        return pretokenizer_add_regex(pretokenizer, individual ? "\\p{N}" : "\\p{N}+", error);
    }
    if (strcmp(type, "Punctuation") == 0) {
        const char *behavior = string_field(step, "behavior");
        return add_split(pretokenizer, "[\\p{P}$+<=>^`|~]", true, *behavior ? behavior : "Isolated",
                         false, error);
    }
    if (strcmp(type, "Metaspace") == 0) {
        return load_metaspace(pretokenizer, step, error);
    }
    return is_absent(step) || error_set(error, "unsupported pre-tokenizer \"%s\"", type);
}

/* The alphabet decides how tokens decode, so the decoder need only be one that goes with it. */
static bool check_decoder(struct tokenizer *tokenizer, const json_t *step, struct error *error) {
    static const char *const for_bytes[] = {"ByteLevel", NULL};
    static const char *const for_characters[] = {"Metaspace", "Replace", "ByteFallback",
                                                 "Fuse",      "Strip",   NULL};
    const char *type = string_field(step, "type");
    if (strcmp(type, "Sequence") == 0) {
        return load_sequence(tokenizer, step, "decoders", check_decoder, error);
    }
    bool is_bytes = tokenizer->bpe.vocabulary.alphabet == ALPHABET_BYTES;
    return is_absent(step) ||
           choose("decoder", type, is_bytes ? for_bytes : for_characters, error) >= 0;
}

bool pipeline_load_steps(struct tokenizer *tokenizer, const json_t *root, struct error *error) {
    tokenizer->bpe.vocabulary.alphabet = ALPHABET_CHARACTERS;
    return load_normalizer(tokenizer, json_object_get(root, "normalizer"), error) &&
           load_pretokenizer(tokenizer, json_object_get(root, "pre_tokenizer"), error) &&
           check_decoder(tokenizer, json_object_get(root, "decoder"), error);
}
