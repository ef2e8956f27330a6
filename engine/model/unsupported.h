/* Features that a model's settings can ask for and the decoder lacks. Ignoring one would give wrong
 * answers with no sign of it, so each fails the builder by name. */
#ifndef SLUICE_ENGINE_MODEL_UNSUPPORTED_H
#define SLUICE_ENGINE_MODEL_UNSUPPORTED_H

#include "engine/model/builder.h"

/* Needs the blueprint's trained_context. */
void unsupported_refuse(struct builder *builder, int n_layers);

#endif
