/* A checkpoint made ready to run: its plan, its tokenizer and what it says about its own use.
 *
 * The model owns all of these. Opening loads no weights, so that the memory plan is known first. */
#ifndef SLUICE_ENGINE_MODEL_MODEL_H
#define SLUICE_ENGINE_MODEL_MODEL_H

#include "engine/model/quantize.h"
#include "engine/text/tokenizer.h"
#include "kernels/backend.h"

struct model_info {
    const char *architecture;
    int vocabulary_size; /* of the logits; every id of the tokenizer is below it */
    int trained_context;
    const struct tokenizer *tokenizer;
    const char *chat_template;        /* NULL where the model has none */
    struct token_list stop_tokens;    /* any of them ends a reply */
    struct sampling default_sampling; /* the model's own, else OpenAI's */
};

struct model;

/* Every error names the file. */
struct model *model_open(const char *path, enum quantize quantize, struct error *error);
void model_close(struct model *model);

const struct model_info *model_info(const struct model *model);
const struct plan *model_plan(const struct model *model);

/* Reads, converts and fills every weight of a prepared backend, then lets go of the files. */
bool model_fill(struct model *model, struct backend *backend, int n_threads, struct error *error);

#endif
