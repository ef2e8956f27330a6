/* The ranges here are what keeps every score that the sampler computes finite. */
#include "server/api/request.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "engine/base/json.h"
#include "kernels/alloc.h"
#include "server/api/random.h"

static const double min_temperature = 1e-5;
static const double min_top_p = 1e-9; /* keeps only the best token, as a top_p of 0 means to */
static const double max_bias = 100;

static uint64_t read_seed(struct api_call *call) {
    const json_t *value = fields_get(&call->fields, "seed");
    if (!value) {
        return random_u64();
    }
    double real = json_real_value(value);
    if (json_is_integer(value) ||
        (json_is_real(value) && real == floor(real) && fabs(real) < 0x1p53)) {
        int64_t seed = json_is_integer(value) ? json_integer_value(value) : (int64_t)real;
        /* Scrambled, since a plain cast would make -1 and 2^64 - 1 the same seed. */
        return seed < 0 ? sampling_mix((uint64_t)seed) : (uint64_t)seed;
    }
    uint64_t wide = 0;
    if (!json_is_real(value) ||
        !json_parse_wide_member(call->body.data, call->body.length, "seed", &wide)) {
        fields_fail(&call->fields, "seed", "must be an integer from -2^63 to 2^64 - 1");
    }
    return wide;
}

static struct sampling read_sampling(struct api_call *call) {
    const struct fields *fields = &call->fields;
    const struct sampling *model = &call->model->info->default_sampling;
    double temperature = fields_number(fields, "temperature", 0, 100, model->temperature);
    int top_k = fields_integer(fields, "top_k", -1, INT_MAX, model->top_k);
    const char *repetition = fields_either(fields, "repetition_penalty", "repeat_penalty");
    return (struct sampling){
        .seed = read_seed(call),
        .temperature = temperature < min_temperature ? 0 : (float)temperature,
        .top_p = (float)fmax(fields_number(fields, "top_p", 0, 1, model->top_p), min_top_p),
        .min_p = (float)fields_number(fields, "min_p", 0, 1, model->min_p),
        .top_k = top_k < 0 ? 0 : top_k,
        .repetition_penalty =
            (float)fields_number(fields, repetition, 0.01, 100, model->repetition_penalty),
        .frequency_penalty =
            (float)fields_number(fields, "frequency_penalty", -2, 2, model->frequency_penalty),
        .presence_penalty =
            (float)fields_number(fields, "presence_penalty", -2, 2, model->presence_penalty),
    };
}

/* Each id has one spelling, so the distinct keys of an object are distinct tokens. */
static int32_t parse_token_key(const char *key, size_t length, int vocabulary_size) {
    size_t n_digits = strspn(key, "0123456789");
    if (n_digits == 0 || n_digits < length || (key[0] == '0' && n_digits > 1)) {
        return NO_TOKEN;
    }
    long id = strtol(key, NULL, 10);
    return id < vocabulary_size ? (int32_t)id : NO_TOKEN;
}

static void read_biases(struct api_call *call) {
    const struct fields *fields = &call->fields;
    struct engine_request *generation = &call->request.generation;
    int vocabulary_size = call->model->info->vocabulary_size;
    const json_t *given = fields_get(fields, "logit_bias");
    if (json_is_array(given) && json_array_size(given) == 0) {
        return; /* how PHP and Lua write an empty map */
    }
    json_t *object = fields_typed(fields, "logit_bias", JSON_OBJECT);
    if (json_object_size(object) > MAX_LOGIT_BIASES) {
        fields_fail(fields, "logit_bias", "may hold at most %d tokens", MAX_LOGIT_BIASES);
        return;
    }
    struct logit_bias *biases = alloc_zeroed(json_object_size(object), sizeof *biases);
    generation->biases = biases;
    const char *key;
    size_t length;
    json_t *value;
    json_object_keylen_foreach (object, key, length, value) {
        int32_t token = parse_token_key(key, length, vocabulary_size);
        if (token == NO_TOKEN) {
            fields_fail(fields, "logit_bias",
                        "must have token ids from 0 to %d as keys, not '%.40s'",
                        vocabulary_size - 1, key);
        } else if (json_is_number(value) && fabs(json_number_value(value)) <= max_bias) {
            biases[generation->n_biases++] =
                (struct logit_bias){token, (float)json_number_value(value)};
        } else if (!json_is_null(value)) {
            fields_fail(fields, "logit_bias", "must map token %d to a number from %g to %g", token,
                        -max_bias, max_bias);
        }
    }
}

/* A special token is left out of the text, where its spelling would never be found. */
static void stop_at_special_token(struct api_call *call, const json_t *stop) {
    const struct tokenizer *tokenizer = call->model->info->tokenizer;
    const char *text = json_string_value(stop);
    int32_t token = tokenizer_find_added(tokenizer, text);
    if (strlen(text) == json_string_length(stop) && tokenizer_is_special(tokenizer, token)) {
        token_list_push(&call->request.generation.stop_tokens, token);
    }
}

static void add_stop(struct api_call *call, const json_t *stop) {
    if (!json_is_string(stop)) {
        fields_fail(&call->fields, "stop", "must be a string or an array of strings");
    } else if (json_string_length(stop) > REQUEST_MAX_STOP_BYTES) {
        fields_fail(&call->fields, "stop", "may hold strings of at most %d bytes",
                    REQUEST_MAX_STOP_BYTES);
    } else {
        stop_matcher_add(&call->request.stops, json_string_value(stop), json_string_length(stop));
        stop_at_special_token(call, stop);
    }
}

static void read_stops(struct api_call *call) {
    const struct fields *fields = &call->fields;
    const json_t *stop = fields_get(fields, "stop");
    if (json_array_size(stop) > REQUEST_MAX_STOPS) {
        fields_fail(fields, "stop", "may hold at most %d strings", REQUEST_MAX_STOPS);
    } else if (json_is_array(stop)) {
        for (size_t i = 0; i < json_array_size(stop); i++) {
            add_stop(call, json_array_get(stop, i));
        }
    } else if (stop) {
        add_stop(call, stop);
    }

    const json_t *ids = fields_typed(fields, "stop_token_ids", JSON_ARRAY);
    if (json_array_size(ids) > REQUEST_MAX_STOP_TOKENS) {
        fields_fail(fields, "stop_token_ids", "may hold at most %d ids", REQUEST_MAX_STOP_TOKENS);
    } else {
        fields_tokens(fields, "stop_token_ids", ids, call->model->info->vocabulary_size,
                      &call->request.generation.stop_tokens);
    }
}

void request_read_settings(struct api_call *call, int default_max_tokens) {
    const struct fields *fields = &call->fields;
    struct request *request = &call->request;
    struct engine_request *generation = &request->generation;
    request_refuse_unsupported(fields);

    generation->sampling = read_sampling(call);
    read_biases(call);
    read_stops(call);
    const char *limit = fields_either(fields, "max_completion_tokens", "max_tokens");
    generation->max_tokens = fields_integer(fields, limit, 1, INT_MAX, default_max_tokens);
    generation->ignore_eos = fields_bool(fields, "ignore_eos", false);
    generation->priority = fields_integer(fields, "priority", -INT_MAX, INT_MAX, 0);
    const json_t *salt = fields_typed(fields, "cache_salt", JSON_STRING);
    if (salt) {
        generation->cache_salt = XXH3_64bits(json_string_value(salt), json_string_length(salt));
    }

    request->skip_special_tokens = fields_bool(fields, "skip_special_tokens", true);
    request->stream = fields_bool(fields, "stream", false);
    struct fields stream_options = fields_object(fields, "stream_options");
    request->include_usage = fields_bool(&stream_options, "include_usage", false);
}

void request_encode(struct api_call *call, const char *param, const struct encode_input *text,
                    struct token_list *tokens) {
    struct error cause;
    if (fields_ok(&call->fields) &&
        !tokenizer_encode(call->model->info->tokenizer, text, tokens, &cause)) {
        fields_fail(&call->fields, param, "cannot be tokenized: %s", cause.message);
    }
}

/* Agents recognise an overflow by the first words of this message. */
static void check_room(struct api_call *call, const char *param, const char *qualifier,
                       size_t n_tokens) {
    int max_context = call->model->max_context;
    if (n_tokens >= (size_t)max_context) {
        api_fail(
            &call->error, API_BAD_REQUEST, "context_length_exceeded", param,
            "This model's maximum context length is %d tokens. However, your request has "
            "%s%zu input tokens, and the reply needs room for at least one more. Please reduce "
            "the length of the %s.",
            max_context, qualifier, n_tokens, param);
    }
}

void request_check_prompt(struct api_call *call, const char *param) {
    size_t n_tokens = call->request.generation.prompt.count;
    if (n_tokens == 0) {
        fields_fail(&call->fields, param, "must come to at least one token");
    }
    for (size_t i = 0; i < n_tokens && fields_ok(&call->fields); i++) {
        int32_t token = call->request.generation.prompt.ids[i];
        if (token >= call->model->info->vocabulary_size) {
            fields_fail(&call->fields, param,
                        "must not hold token %d, which the model's weights lack", token);
        }
    }
    check_room(call, param, "", n_tokens);
}

void request_set_prompt(struct api_call *call, const char *param, const struct encode_input *text) {
    check_room(call, param, "at least ",
               tokenizer_min_tokens(call->model->info->tokenizer, text->length));
    request_encode(call, param, text, &call->request.generation.prompt);
    request_check_prompt(call, param);
}
