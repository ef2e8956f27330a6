/* Encoding billions of weights would take minutes. So only the first rows of a matrix are encoded,
 * and every later row is put together from runs picked at random among them. */
#include "bench/synth/weights.h"

#include <stdlib.h>
#include <sys/param.h>

#include "engine/model/quantize.h"
#include "kernels/alloc.h"
#include "kernels/formats/floats.h"
#include "kernels/sampling.h"

enum {
    POOL_WEIGHTS = 1 << 18,
};

static uint64_t draw(uint64_t *state) {
    return sampling_mix(++*state);
}

/* A sum of three uniform values: bell-shaped, with a variance of 1. */
static float draw_bell(uint64_t *state) {
    uint64_t bits = draw(state), mask = (1 << 21) - 1;
    return (float)((bits & mask) + (bits >> 21 & mask) + (bits >> 42 & mask)) * 0x1p-20F - 3;
}

static void encode(enum format format, const float *values, size_t count, void *bytes) {
    if (format_is_quantized(format)) {
        quantize_encode(format, values, count, bytes);
    } else if (format == FORMAT_F32) {
        memcpy(bytes, values, count * sizeof *values);
    } else {
        for (size_t i = 0; i < count; i++) {
            ((uint16_t *)bytes)[i] =
                format == FORMAT_F16 ? f16_from_float(values[i]) : bf16_from_float(values[i]);
        }
    }
}

void synth_write_weights(FILE *file, const struct weight_shape *shape, float gain, uint64_t seed) {
    uint64_t state = sampling_mix(seed);
    size_t columns = (size_t)shape->columns, rows = (size_t)shape->rows;
    size_t row_bytes = format_bytes(shape->format, columns);
    size_t pool_rows = MIN(rows, POOL_WEIGHTS / columns + 1);

    bool is_vector = shape->role == WEIGHT_VECTOR;
    float mean = is_vector ? 1 : 0, deviation = is_vector ? 0.1F : gain / sqrtf((float)columns);
    float *values = alloc_zeroed(pool_rows * columns, sizeof *values);
    for (size_t i = 0; i < pool_rows * columns; i++) {
        values[i] = mean + deviation * draw_bell(&state);
    }
    char *pool = alloc_zeroed(pool_rows, row_bytes), *mixed = alloc_zeroed(pool_rows, row_bytes);
    encode(shape->format, values, pool_rows * columns, pool);
    fwrite(pool, row_bytes, pool_rows, file);

    size_t run_weights = MIN(columns & -columns, BLOCK_MAX_WEIGHTS);
    size_t run_bytes = format_bytes(shape->format, run_weights);
    size_t n_runs = pool_rows * columns / run_weights;
    for (size_t row = pool_rows; row < rows && !ferror(file); row += pool_rows) {
        for (size_t run = 0; run < n_runs; run++) {
            memcpy(mixed + run * run_bytes, pool + draw(&state) % n_runs * run_bytes, run_bytes);
        }
        fwrite(mixed, row_bytes, MIN(pool_rows, rows - row), file);
    }
    free(mixed);
    free(pool);
    free(values);
}
