/* What a checkpoint says about its own use: chat template, stop tokens and default sampling. */
#ifndef SLUICE_ENGINE_MODEL_USAGE_H
#define SLUICE_ENGINE_MODEL_USAGE_H

#include "engine/model/model.h"

/* Needs the tokenizer and the vocabulary size in `info`. The caller owns `template`, into which
 * info->chat_template points, and the stop tokens. */
bool usage_read(const struct checkpoint *checkpoint, struct model_info *info,
                struct buffer *template, struct error *error);

#endif
