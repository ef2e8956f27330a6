/* Quantising float weights at load: which format each matrix gets, and the encoding itself. */
#ifndef SLUICE_ENGINE_MODEL_QUANTIZE_H
#define SLUICE_ENGINE_MODEL_QUANTIZE_H

#include "kernels/formats/format.h"

enum quantize {
    QUANTIZE_NONE,
    QUANTIZE_Q8_0,
    QUANTIZE_Q4_K_M,
};

/* How much a matrix suffers from rounding. A mix spends its extra bits where that is high. */
enum sensitivity {
    SENSITIVITY_NORMAL,
    SENSITIVITY_HIGH,
};

/* For the value and down projections of a layer. */
enum sensitivity quantize_layer_sensitivity(int layer, int n_layers);

/* Gives `stored` back where rows of this width are whole blocks of no format in the mix. */
enum format quantize_choose(enum quantize quantize, enum sensitivity sensitivity,
                            enum format stored, int columns);

/* The inverse of format_decode(), for any quantised format. The bytes depend on each block's own
 * weights alone, and not on the processor. Fails for NaN, or a weight too large for the format. */
bool quantize_encode(enum format format, const float *weights, size_t n_weights, void *bytes);

#endif
