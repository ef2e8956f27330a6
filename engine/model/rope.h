/* The frequencies of rotary position embeddings, with the model's scaling folded in. */
#ifndef SLUICE_ENGINE_MODEL_ROPE_H
#define SLUICE_ENGINE_MODEL_ROPE_H

#include "engine/model/builder.h"

/* Returns a weight of [padded_size / 2], in which the pairs of padding stand still. */
int rope_frequencies(struct builder *builder, int head_size, int padded_size);

#endif
