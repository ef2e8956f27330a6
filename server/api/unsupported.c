/* Fields of OpenAI's, vLLM's and llama-server's APIs that would change the answer and that this
 * server cannot honour. Clients send many of them with a value that asks for nothing. */
#include <math.h>

#include "server/api/request.h"

static const struct {
    const char *name, *feature;
    double neutral; /* besides false and anything empty; NAN where no number is */
} unsupported[] = {
    {"n", "anything but one choice", 1},
    {"best_of", "anything but one candidate", 1},
    {"use_beam_search", "beam search", NAN},
    {"echo", "echoing the prompt", NAN},
    {"prompt_logprobs", "scoring the prompt", NAN},
    {"prompt_embeds", "a prompt of embeddings", NAN},
    {"truncate_prompt_tokens", "truncating the prompt", NAN},
    {"suffix", "filling in the middle", NAN},
    {"min_tokens", "a minimum length", 0},
    {"include_stop_str_in_output", "returning the stop string", NAN},
    {"functions", "function calling", NAN},
    {"web_search_options", "web search", NAN},
    {"audio", "audio output", NAN},
    {"documents", "passing documents to the template", NAN},
    {"chat_template", "a template in the request", NAN},
    {"structured_outputs", "structured output", NAN},
    {"guided_json", "structured output", NAN},
    {"guided_regex", "structured output", NAN},
    {"guided_choice", "structured output", NAN},
    {"guided_grammar", "structured output", NAN},
    {"grammar", "structured output", NAN},
    {"json_schema", "structured output", NAN},
    {"allowed_token_ids", "restricting the vocabulary", NAN},
    {"bad_words", "banning words", NAN},
    {"typical_p", "typical sampling", 1},
    {"mirostat", "Mirostat sampling", 0},
    {"dry_multiplier", "DRY sampling", 0},
    {"xtc_probability", "XTC sampling", 0},
    {"dynatemp_range", "dynamic temperature", 0},
    {"lora", "an adapter", NAN},
};

static bool asks_for_nothing(const json_t *value, double neutral) {
    return !value || json_is_false(value) || json_is_text(value, "") ||
           (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_number(value) && json_number_value(value) == neutral);
}

static void refuse_tool_calls(const struct fields *fields) {
    const json_t *choice = fields_get(fields, "tool_choice");
    if (json_is_text(choice, "none")) {
        return;
    }
    if (json_array_size(fields_typed(fields, "tools", JSON_ARRAY))) {
        fields_refuse(fields, "tools", "tool calling");
    } else if (choice && !json_is_text(choice, "auto")) {
        fields_refuse(fields, "tool_choice", "tool calling");
    }
}

void request_refuse_unsupported(const struct fields *fields) {
    for (size_t i = 0; i < sizeof unsupported / sizeof *unsupported; i++) {
        if (!asks_for_nothing(fields_get(fields, unsupported[i].name), unsupported[i].neutral)) {
            fields_refuse(fields, unsupported[i].name, unsupported[i].feature);
        }
    }
    refuse_tool_calls(fields);

    struct fields format = fields_object(fields, "response_format");
    if (json_object_size(format.object) && !json_is_text(fields_get(&format, "type"), "text")) {
        fields_refuse(fields, "response_format", "structured output");
    }
    const json_t *modalities = fields_typed(fields, "modalities", JSON_ARRAY);
    for (size_t i = 0; i < json_array_size(modalities); i++) {
        if (!json_is_text(json_array_get(modalities, i), "text")) {
            fields_refuse(fields, "modalities", "output other than text");
        }
    }
}
