#include "engine/model/model.h"

#include <assert.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/arch/arch.h"
#include "engine/model/fill.h"
#include "engine/model/usage.h"
#include "kernels/alloc.h"
#include "kernels/host.h"

struct model {
    char *path;
    struct checkpoint *checkpoint; /* NULL once the weights are filled */
    struct blueprint blueprint;
    struct tokenizer *tokenizer;
    struct buffer chat_template;
    struct model_info info;
};

/* The loader's errors name a file already, and a more exact one. */
static void name_the_file(const struct model *model, struct error *error) {
    size_t length = strlen(model->path);
    length -= model->path[length - 1] == '/';
    if (strncmp(error->message, model->path, length) != 0 ||
        !strchr("/:", error->message[length])) {
        error_wrap(error, "%s", model->path);
    }
}

/* Fine-tunes often add a padding token and leave the weights as they were. */
static bool check_vocabulary(const struct model_info *info, struct error *error) {
    int size = tokenizer_size(info->tokenizer);
    for (int32_t id = info->vocabulary_size; id < size; id++) {
        if (!tokenizer_is_special(info->tokenizer, id)) {
            return error_set(error, "the tokenizer has %d tokens, but the weights only %d", size,
                             info->vocabulary_size);
        }
    }
    return true;
}

static bool read_model(struct model *model, enum quantize quantize, struct error *error) {
    const struct architecture *architecture = architecture_find(model->checkpoint, error);
    if (!architecture || !builder_run(architecture->build, model->checkpoint, architecture->name,
                                      quantize, &model->blueprint, error)) {
        return false;
    }
    model->tokenizer = tokenizer_open(model->checkpoint, error);
    if (!model->tokenizer) {
        return false;
    }
    const struct plan *plan = &model->blueprint.plan;
    model->info = (struct model_info){.architecture = architecture->name,
                                      .vocabulary_size = plan_vocabulary(plan),
                                      .trained_context = model->blueprint.trained_context,
                                      .tokenizer = model->tokenizer};
    return check_vocabulary(&model->info, error) &&
           usage_read(model->checkpoint, &model->info, &model->chat_template, error);
}

struct model *model_open(const char *path, enum quantize quantize, struct error *error) {
    struct checkpoint *checkpoint = checkpoint_open(path, error);
    if (!checkpoint) {
        return NULL;
    }
    struct model *model = alloc_zeroed(1, sizeof *model);
    model->path = alloc_printf("%s", path);
    model->checkpoint = checkpoint;
    if (!read_model(model, quantize, error)) {
        name_the_file(model, error);
        model_close(model);
        return NULL;
    }
    /* A parsed vocabulary is tens of megabytes in small pieces, which free() alone would keep. */
    checkpoint_drop_metadata(checkpoint);
    malloc_trim(0);
    return model;
}

void model_close(struct model *model) {
    if (!model) {
        return;
    }
    if (model->tokenizer) {
        tokenizer_close(model->tokenizer);
    }
    token_list_free(&model->info.stop_tokens);
    buffer_free(&model->chat_template);
    blueprint_free(&model->blueprint);
    checkpoint_close(model->checkpoint);
    free(model->path);
    free(model);
}

const struct model_info *model_info(const struct model *model) {
    return &model->info;
}

const struct plan *model_plan(const struct model *model) {
    return &model->blueprint.plan;
}

bool model_fill(struct model *model, struct backend *backend, int n_threads, struct error *error) {
    assert(model->checkpoint);
    if (!fill_weights(&model->blueprint, model->checkpoint, backend, n_threads, error)) {
        name_the_file(model, error);
        return false;
    }
    checkpoint_close(model->checkpoint);
    model->checkpoint = NULL;
    return true;
}
