/* tokenize MODEL: describes the model's tokenizer in one line of JSON, then answers each line of
 * JSON on the standard input with another.
 *
 *     {"text", "literal": [[start, end]], "add_special", "repeat"} -> {"ids", "min_tokens",
 * "seconds"}
 *     {"ids"} -> {"text"}
 *     {"find"} -> {"id"}
 *
 * "seconds" is the best of "repeat" runs. A failure is {"error"}. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine/text/tokenizer.h"
#include "engine/text/utf8.h"
#include "kernels/alloc.h"

static double processor_seconds(void) {
    return (double)clock() / CLOCKS_PER_SEC;
}

static json_t *describe(const struct tokenizer *tokenizer, double file_seconds, double seconds) {
    json_t *special = json_array();
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++) {
        if (tokenizer_is_special(tokenizer, id)) {
            json_array_append_new(special, json_integer(id));
        }
    }
    return json_pack("{si si si so sf sf}", "size", tokenizer_size(tokenizer), "bos",
                     tokenizer_bos(tokenizer), "eos", tokenizer_eos(tokenizer), "special", special,
                     "file_seconds", file_seconds, "seconds", seconds);
}

static json_t *encode(const struct tokenizer *tokenizer, const json_t *request) {
    const json_t *text = json_object_get(request, "text");
    const json_t *ranges = json_object_get(request, "literal");
    struct byte_range *literal = alloc_zeroed(json_array_size(ranges), sizeof *literal);
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        const json_t *range = json_array_get(ranges, i);
        literal[i] = (struct byte_range){(size_t)json_integer_value(json_array_get(range, 0)),
                                         (size_t)json_integer_value(json_array_get(range, 1))};
    }
    struct encode_input input = {json_string_value(text), json_string_length(text), literal,
                                 json_array_size(ranges),
                                 json_is_true(json_object_get(request, "add_special"))};
    struct token_list tokens = {0};
    struct error error;
    bool ok = true;
    double best = 0;
    json_int_t n_runs = json_integer_value(json_object_get(request, "repeat"));
    for (json_int_t run = 0; run == 0 || run < n_runs; run++) {
        tokens.count = 0;
        double start = processor_seconds();
        ok = tokenizer_encode(tokenizer, &input, &tokens, &error);
        double seconds = processor_seconds() - start;
        best = run == 0 || seconds < best ? seconds : best;
    }
    json_t *ids = json_array();
    for (size_t i = 0; i < tokens.count; i++) {
        json_array_append_new(ids, json_integer(tokens.ids[i]));
    }
    token_list_free(&tokens);
    free(literal);
    return json_pack("{so sI sf ss*}", "ids", ids, "min_tokens",
                     (json_int_t)tokenizer_min_tokens(tokenizer, input.length), "seconds", best,
                     "error", ok ? NULL : error.message);
}

static json_t *text_reply(const char *key, const char *bytes, size_t length) {
    struct buffer text = {0};
    utf8_append_valid(&text, bytes, length);
    json_t *reply = json_pack("{ss%}", key, text.data, text.length);
    buffer_free(&text);
    return reply;
}

static json_t *decode(const struct tokenizer *tokenizer, const json_t *ids) {
    struct token_list tokens = {0};
    for (size_t i = 0; i < json_array_size(ids); i++) {
        token_list_push(&tokens, (int32_t)json_integer_value(json_array_get(ids, i)));
    }
    struct buffer bytes = {0};
    tokenizer_decode(tokenizer, tokens.ids, tokens.count, &bytes);
    json_t *reply = text_reply("text", bytes.data, bytes.length);
    token_list_free(&tokens);
    buffer_free(&bytes);
    return reply;
}

static json_t *answer(const struct tokenizer *tokenizer, const json_t *request) {
    const char *name = json_string_value(json_object_get(request, "find"));
    if (name) {
        return json_pack("{si}", "id", tokenizer_find_added(tokenizer, name));
    }
    const json_t *ids = json_object_get(request, "ids");
    return ids ? decode(tokenizer, ids) : encode(tokenizer, request);
}

static void print_line(json_t *value) {
    json_dumpf(value, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(value);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: tokenize MODEL\n", stderr);
        return EXIT_FAILURE;
    }
    struct error error;
    double start = processor_seconds();
    struct checkpoint *checkpoint = checkpoint_open(argv[1], &error);
    double opened = processor_seconds();
    struct tokenizer *tokenizer = checkpoint ? tokenizer_open(checkpoint, &error) : NULL;
    double loaded = processor_seconds();
    if (checkpoint) {
        checkpoint_close(checkpoint);
    }
    if (!tokenizer) {
        print_line(text_reply("error", error.message, strlen(error.message)));
        return EXIT_SUCCESS;
    }
    print_line(describe(tokenizer, opened - start, loaded - opened));
    json_t *request;
    while ((request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL))) {
        print_line(answer(tokenizer, request));
        json_decref(request);
    }
    tokenizer_close(tokenizer);
    return EXIT_SUCCESS;
}
