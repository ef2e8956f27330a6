/* Cases for the ops that read a matrix: embed, matmul and gated matmul. */
#include "tests/ops/scenario.h"

/* A backend may round activations to bytes, which would hide any small fault. So most cases use
 * activations that lose nothing to that rounding, and can be strict. */
enum activations {
    ON_GRID,  /* after the norm, each block holds whole multiples of its largest value / 127 */
    SMOOTH,   /* any values */
    OUTLIERS, /* one value in each row is thousands of times the others */
};

struct matmul_settings {
    struct {
        enum format format;
        int rows;
    } parts[MATMUL_MAX_PARTS];
    int columns;
    const int *token_counts; /* one step for each, up to a 0 */
    enum activations activations;
    bool gated, norm, bias, accumulate;
};

static const int all_counts[] = {200, 1, 2, 3, 4, 5, 8, 9, 16, 17, 33, 70, 130, 1, 0};
static const int some_counts[] = {1, 3, 8, 17, 65, 0};
static const int few_counts[] = {1, 6, 35, 0};
static const int wide_counts[] = {130, 1, 0};

static double format_tolerance(enum format format, const struct matmul_settings *settings) {
    bool on_grid = settings->activations == ON_GRID;
    if (format_is_quantized(format)) {
        /* On the grid, what is left is the rounding of scales or decoded weights to f16. */
        return on_grid ? 4e-3 : settings->activations == SMOOTH ? 6e-2 : 0.25;
    }
    if (format == FORMAT_F32 || (on_grid && !settings->norm)) {
        return 5e-5;
    }
    return format == FORMAT_F16 ? 3e-3 : 2e-2; /* activations rounded to the same format */
}

static void put_on_grid(struct scenario *scenario, float *row, int columns, int block) {
    float unit = 0;
    for (int i = 0; i < columns; i++) {
        unit = i % block ? unit : ldexpf(1, random_between(&scenario->random, -8, -6));
        bool largest = i % 32 == i / 32 % 8;
        row[i] = unit * (largest ? copysignf(127, row[i]) : roundf(row[i] * 127));
    }
}

/* Rows differ in size, so that one cannot borrow the scale of another. Some are all zero, and
 * before a norm some are small enough for its epsilon to count. */
static float row_size(int row, bool norm) {
    static const float sizes[] = {1, 4, 0.25F, 2, 0, 1, 0.5F};
    return norm && row % 5 == 2 ? 0x1p-9F : sizes[row % COUNT_OF(sizes)];
}

static void shape_row(struct scenario *scenario, const struct matmul_settings *settings,
                      struct rms_norm norm, int block, float size, float *row) {
    int columns = settings->columns;
    if (settings->activations == ON_GRID) {
        put_on_grid(scenario, row, columns, block);
    } else if (settings->activations == OUTLIERS) {
        row[random_between(&scenario->random, 0, columns - 1)] = size > 1 ? -3000 : 3000;
    }
    for (int i = 0; i < columns; i++) {
        row[i] *= size / (settings->norm ? ((float *)scenario->weights[norm.weight])[i] : 1);
        row[i] *= settings->activations == SMOOTH && i / 32 % 3 == 0 ? 0.5F : 1;
    }
}

static void build_matmul(struct scenario *scenario, const void *opaque) {
    const struct matmul_settings *settings = opaque;
    int columns = settings->columns, width = 0, block = 32;
    double tolerance = 0;
    struct op_matmul matmul = {.norm = settings->norm ? scenario_norm(scenario, columns) : NO_NORM,
                               .accumulate = settings->accumulate};
    for (int p = 0; p < MATMUL_MAX_PARTS && settings->parts[p].rows; p++) {
        enum format format = settings->parts[p].format;
        int rows = settings->parts[p].rows;
        bool bias = settings->bias && p != 1;
        matmul.parts[p].matrix = scenario_matrix(scenario, format, rows, columns);
        matmul.parts[p].bias = bias ? scenario_vector(scenario, rows, -0.5F, 0.5F) : NO_WEIGHT;
        matmul.n_parts++;
        width = settings->gated ? rows : width + rows;
        block = format_info(format)->block_weights > block ? BLOCK_MAX_WEIGHTS : block;
        tolerance = fmax(tolerance, format_tolerance(format, settings));
    }
    struct op op = {.kind = OP_MATMUL, .matmul = matmul};
    if (settings->gated) {
        op = (struct op){
            .kind = OP_GATED_MATMUL,
            .gated_matmul = {matmul.norm, matmul.parts[0].matrix, matmul.parts[1].matrix}};
        tolerance *= 3; /* a large factor magnifies the error of the other */
    }
    op.input = scenario_buffer(scenario, ROWS_TOKENS, columns);
    op.output = scenario_buffer(scenario, ROWS_TOKENS, width);
    scenario_op(scenario, op);
    scenario->tolerances[op.output] = tolerance;

    for (const int *n_tokens = settings->token_counts; *n_tokens; n_tokens++) {
        scenario_step(scenario);
        scenario_span(scenario, 0, *n_tokens, false);
        float *input = scenario_input(scenario, op.input, 1);
        for (int row = 0; row < *n_tokens; row++) {
            shape_row(scenario, settings, matmul.norm, block, row_size(row, settings->norm),
                      input + row * columns);
        }
        if (settings->accumulate) {
            scenario_input(scenario, op.output, 1);
        }
    }
}

/* One matrix as the embedding and as the output head, whose input is the row that it gave. */
static void build_tied(struct scenario *scenario, const void *opaque) {
    const struct matmul_settings *settings = opaque;
    enum format format = settings->parts[0].format;
    int vocabulary = settings->parts[0].rows, columns = settings->columns;
    int table = scenario_matrix(scenario, format, vocabulary, columns);
    int hidden = scenario_buffer(scenario, ROWS_TOKENS, columns);
    int last = scenario_buffer(scenario, ROWS_OUTPUTS, columns);
    int logits = scenario->plan.logits = scenario_buffer(scenario, ROWS_OUTPUTS, vocabulary);
    scenario_op(scenario, (struct op){OP_EMBED, .output = hidden, .embed = {table}});
    scenario_op(scenario, (struct op){.kind = OP_GATHER, .input = hidden, .output = last});
    scenario_op(scenario, (struct op){OP_MATMUL, last, logits,
                                      .matmul = {scenario_norm(scenario, columns), 1,
                                                 .parts = {{table, NO_WEIGHT}}}});
    /* BF16 may be held as F16, which rounds the very smallest weights. */
    double float_tolerance = format == FORMAT_BF16 ? 1e-5 : 1e-9;
    scenario->tolerances[hidden] = scenario->tolerances[last] =
        format_is_quantized(format) ? 4e-3 : float_tolerance;
    scenario->tolerances[logits] = format_tolerance(format, settings);

    static const struct {
        int n_spans, n_rows, output_every;
    } steps[] = {{1, 0, 1}, {1, 1, 1}, {3, 2, 0}, {7, 3, 2}, {35, 1, 1}, {1, 1, 0}};
    int32_t next_token = 0;
    for (int i = 0; i < COUNT_OF(steps); i++) {
        scenario_step(scenario);
        int n_rows = steps[i].n_rows ? steps[i].n_rows : vocabulary, every = steps[i].output_every;
        for (int seat = 0; seat < steps[i].n_spans; seat++) {
            int32_t *tokens = scenario_span(scenario, seat, n_rows, every && seat % every == 0);
            for (int row = 0; row < n_rows; row++) {
                tokens[row] = next_token = (next_token + 7) % vocabulary;
            }
        }
    }
}

#define SETTINGS(...) (&(const struct matmul_settings){.parts = __VA_ARGS__})
#define MATMUL(format, rows, columns, label, ...)                                                  \
    {                                                                                              \
        "matmul/" #format "/" #rows "x" #columns label, build_matmul,                              \
            SETTINGS({{FORMAT_##format, rows}}, columns, __VA_ARGS__)                              \
    }
#define GATED(gate, up, rows, columns, label, ...)                                                 \
    {                                                                                              \
        "gated/" #gate "+" #up "/" #rows "x" #columns label, build_matmul,                         \
            SETTINGS({{FORMAT_##gate, rows}, {FORMAT_##up, rows}}, columns, __VA_ARGS__,           \
                     .gated = true)                                                                \
    }
#define PARTS(query, key, value, columns, ...)                                                     \
    {                                                                                              \
        "matmul/" #query "+" #key "+" #value "/" #columns, build_matmul,                           \
            SETTINGS({{FORMAT_##query, 72}, {FORMAT_##key, 24}, {FORMAT_##value, 21}}, columns,    \
                     __VA_ARGS__, .bias = true)                                                    \
    }
#define TIED(format, columns)                                                                      \
    {                                                                                              \
        "embed/" #format "/tied", build_tied,                                                      \
            SETTINGS({{FORMAT_##format, 139}}, columns, .activations = SMOOTH)                     \
    }

/* With a short, a middling and a long row, of lengths that suit the format. */
#define FORMAT_CASES(format, narrow, middle, wide)                                                 \
    TIED(format, middle), MATMUL(format, 37, narrow, "", all_counts),                              \
        MATMUL(format, 531, narrow, "/bias", few_counts, .bias = true),                            \
        MATMUL(format, 40, middle, "/norm", some_counts, .norm = true),                            \
        MATMUL(format, 19, wide, "/accumulate", some_counts, .accumulate = true),                  \
        MATMUL(format, 48, middle, "/smooth", few_counts, SMOOTH),                                 \
        MATMUL(format, 48, narrow, "/outliers", few_counts, OUTLIERS),                             \
        GATED(format, format, 45, narrow, "", some_counts, .norm = true),                          \
        GATED(format, format, 32, middle, "", few_counts)

static const struct op_case cases[] = {
    FORMAT_CASES(F32, 40, 576, 1536),
    FORMAT_CASES(F16, 40, 584, 4096),
    FORMAT_CASES(BF16, 72, 960, 1536),
    FORMAT_CASES(Q8_0, 96, 576, 4096),
    FORMAT_CASES(Q4_0, 32, 960, 1536),
    FORMAT_CASES(Q5_0, 160, 576, 2560),
    FORMAT_CASES(Q4_K, 256, 1536, 4096),
    FORMAT_CASES(Q5_K, 256, 768, 4096),
    FORMAT_CASES(Q6_K, 256, 1280, 4096),
    MATMUL(F16, 3, 8, "", few_counts),
    MATMUL(Q4_K, 17, 14336, "", few_counts),
    MATMUL(Q8_0, 1100, 64, "/accumulate", wide_counts, .bias = true, .accumulate = true),
    MATMUL(Q6_K, 130, 512, "/accumulate", wide_counts, .norm = true, .accumulate = true),
    MATMUL(BF16, 200, 264, "/accumulate", wide_counts, .accumulate = true),
    PARTS(Q4_K, Q4_K, Q6_K, 512, some_counts, .norm = true),
    PARTS(Q5_0, Q5_0, Q8_0, 96, all_counts, .norm = true),
    PARTS(Q5_K, Q8_0, F16, 256, some_counts, .accumulate = true),
    PARTS(BF16, F32, F16, 40, all_counts),
    PARTS(BF16, BF16, BF16, 576, few_counts, .norm = true),
    GATED(Q4_K, Q6_K, 40, 256, "", all_counts, .norm = true),
    GATED(Q8_0, Q5_K, 40, 512, "", some_counts),
    GATED(F16, Q4_0, 33, 64, "", all_counts),
    GATED(Q8_0, Q8_0, 600, 64, "", wide_counts, .norm = true),
    GATED(Q4_K, Q4_K, 64, 512, "/smooth", few_counts, SMOOTH, .norm = true),
    GATED(F32, F32, 64, 40, "/outliers", some_counts, OUTLIERS),
};

const struct op_family matmul_family = {cases, COUNT_OF(cases)};
