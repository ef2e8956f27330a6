#include "server/load.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/log.h"
#include "kernels/alloc.h"

enum {
    MAX_TEMPLATE_BYTES = 1 << 20,
};

static bool read_template(const char *path, struct buffer *template, struct error *error) {
    if (!buffer_read_text_file(template, path, MAX_TEMPLATE_BYTES, error)) {
        return false;
    }
    if (strlen(template->data) != template->length) {
        return error_set(error, "%s: holds NUL bytes; save it as UTF-8, not UTF-16", path);
    }
    return template->length || error_set(error, "%s: empty", path);
}

/* Returns the model's path. The template comes first, so that a mistake there costs no download. */
static char *gather(const struct config *config, struct buffer *template, struct error *error) {
    if (config->chat_template_file && !read_template(config->chat_template_file, template, error)) {
        error_wrap(error, "--chat-template");
        return NULL;
    }
    if (access(config->model, F_OK) != 0 && hub_is_name(config->model)) {
        return hub_resolve(config->model, &config->hub, error);
    }
    return alloc_printf("%s", config->model);
}

static bool open_template(struct loaded *loaded, const struct config *config,
                          const struct buffer *replacement, const struct model_info *model,
                          struct error *error) {
    const char *source = config->chat_template_file ? replacement->data : model->chat_template;
    if (!source) {
        log_warning("the model has no chat template, so chat needs --chat-template");
        return true;
    }
    loaded->chat_template =
        chat_template_open(source, tokenizer_named_tokens(model->tokenizer), error);
    if (loaded->chat_template) {
        return true;
    }
    return config->chat_template_file
               ? error_wrap(error, "%s", config->chat_template_file)
               : error_wrap(error, "%s (--chat-template replaces its template)", config->model);
}

bool load_open(struct loaded *loaded, const struct config *config, struct error *error) {
    struct buffer template = {0};
    char *path = gather(config, &template, error);
    struct engine_config settings = config->engine;
    settings.model_path = path;
    loaded->engine = path ? engine_open(&settings, error) : NULL;
    const struct engine_info *info = loaded->engine ? engine_info(loaded->engine) : NULL;
    bool ok = info && open_template(loaded, config, &template, info->model, error);
    if (ok) {
        loaded->model = (struct api_model){
            .names = config->served_names.names,
            .n_names = config->served_names.count,
            .info = info->model,
            .chat_template = loaded->chat_template,
            .max_context = info->max_context,
            .created_s = time(NULL),
        };
    }
    free(path);
    buffer_free(&template);
    return ok;
}

void load_close(struct loaded *loaded) {
    chat_template_close(loaded->chat_template);
    if (loaded->engine) {
        engine_close(loaded->engine);
    }
}

bool load_check(const struct config *config, struct error *error) {
    struct buffer template = {0};
    char *path = gather(config, &template, error);
    struct engine_config settings = config->engine;
    settings.model_path = path;
    struct model *model =
        path && engine_check(&settings, error) ? model_open(path, settings.quantize, error) : NULL;
    struct loaded loaded = {0};
    bool ok = model && open_template(&loaded, config, &template, model_info(model), error);
    load_close(&loaded);
    if (model) {
        model_close(model);
    }
    free(path);
    buffer_free(&template);
    return ok;
}
