/* Moves weights from the files into a backend, a small chunk at a time, so that no second copy of
 * the model is ever in memory. */
#ifndef SLUICE_ENGINE_MODEL_FILL_H
#define SLUICE_ENGINE_MODEL_FILL_H

#include "engine/model/builder.h"
#include "kernels/backend.h"

/* The caller is one of the threads. */
bool fill_weights(const struct blueprint *blueprint, const struct checkpoint *checkpoint,
                  struct backend *backend, int n_threads, struct error *error);

#endif
