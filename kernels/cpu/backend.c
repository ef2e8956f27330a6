/* The CPU backend's calls. Each does its work before it returns. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "kernels/alloc.h"
#include "kernels/cpu/cpu.h"

enum {
    MAX_STEP_TOKENS = 256,
    /* With more outputs, logits are made and sampled this many rows at a time. All at once, they
     * could take as much memory as a small model. */
    MAX_LOGIT_ROWS = 32,
};

struct job {
    const struct cpu *cpu;
    const struct op *op;
    int first_output;
    struct sampled *results;
};

static size_t cpu_footprint(const struct backend *backend, const struct plan *plan,
                            const struct backend_limits *limits) {
    return cpu_measure((const struct cpu *)backend, plan, limits);
}

static bool cpu_prepare(struct backend *backend, const struct plan *plan,
                        const struct backend_limits *limits, struct error *error) {
    struct cpu *cpu = (struct cpu *)backend;
    if (!plan_check(plan, error)) {
        return false;
    }
    for (const struct weight_shape *shape = plan->weights; shape < plan->weights + plan->n_weights;
         shape++) {
        struct matrix matrix;
        if (shape->role == WEIGHT_MATRIX && !matrix_describe(&matrix, shape, cpu->isa->tiling)) {
            return error_set(error, "the CPU backend has no kernel for %s weights",
                             format_info(shape->format)->name);
        }
    }
    cpu->plan = plan;
    cpu->limits = *limits;
    return cpu_reserve(cpu, error);
}

static bool cpu_fill(struct backend *backend, int weight, int first_row, int n_rows,
                     const void *rows, struct error *error) {
    (void)error;
    const struct cpu *cpu = (const struct cpu *)backend;
    const struct weight_shape *shape = &cpu->plan->weights[weight];
    if (shape->role == WEIGHT_VECTOR) {
        memcpy(cpu->weights[weight].vector, rows, weight_bytes(shape));
    } else {
        matrix_fill(&cpu->weights[weight].matrix, shape->format, first_row, n_rows, rows);
    }
    return true;
}

static bool cpu_seat(struct backend *backend, int seat, const struct seat_setup *setup,
                     struct error *error) {
    (void)error;
    struct cpu *cpu = (struct cpu *)backend;
    seat_fill(&cpu->seats[seat], setup, plan_vocabulary(cpu->plan),
              (uint16_t *)cpu->scratches[0].row);
    return true;
}

static void embed_task(const void *context, int row, int thread) {
    (void)thread;
    const struct job *job = context;
    const struct cpu *cpu = job->cpu;
    matrix_read_row(&cpu->weights[job->op->embed.table].matrix, cpu->tokens[row],
                    cpu_row(cpu, job->op->output, row));
}

static void gather_task(const void *context, int output, int thread) {
    (void)thread;
    const struct job *job = context;
    const struct cpu *cpu = job->cpu;
    memcpy(cpu_row(cpu, job->op->output, output),
           cpu_row(cpu, job->op->input, cpu->outputs[output].row),
           (size_t)cpu->buffers[job->op->input].width * sizeof(float));
}

static bool only_makes_logits(const struct plan *plan, const struct op *op) {
    return op == &plan->ops[plan->n_ops - 1] && op->kind == OP_MATMUL &&
           op->output == plan->logits && !op->matmul.accumulate;
}

static void run_op(struct cpu *cpu, const struct op *op, const struct batch *batch, int n_rows) {
    struct job job = {.cpu = cpu, .op = op};
    switch (op->kind) {
    case OP_EMBED:
        pool_run(cpu->pool, n_rows, embed_task, &job);
        break;
    case OP_MATMUL:
    case OP_GATED_MATMUL:
        cpu_run_product(cpu, op, 0, n_rows);
        break;
    case OP_ROPE_STORE:
        cpu_run_rope_store(cpu, op, batch);
        break;
    case OP_ATTENTION:
        cpu_run_attention(cpu, op, batch);
        break;
    case OP_GATHER:
        pool_run(cpu->pool, n_rows, gather_task, &job);
        break;
    case OP_KIND_COUNT:
        break;
    }
}

static void start_step(struct cpu *cpu, const struct batch *batch) {
    cpu->n_outputs = 0;
    cpu->turned_by = NO_WEIGHT;
    cpu->postponed = NULL;
    cpu->results[cpu->n_started++ % MAX_STEPS_IN_FLIGHT].count = batch->n_outputs;
    for (const struct span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        int last = span->first_row + span->n_rows - 1;
        for (int row = span->first_row; row <= last; row++) {
            int32_t token = batch->tokens[row];
            cpu->tokens[row] = token == TOKEN_FROM_SEAT ? cpu->seats[span->seat].last_token : token;
            cpu->positions[row] = span->first_position + row - span->first_row;
        }
        if (span->wants_output) {
            cpu->outputs[cpu->n_outputs++] =
                (struct output){last, span->seat, cpu->positions[last]};
        }
    }
}

static bool cpu_forward(struct backend *backend, const struct batch *batch, struct error *error) {
    (void)error;
    struct cpu *cpu = (struct cpu *)backend;
    const struct plan *plan = cpu->plan;
    start_step(cpu, batch);
    cpu_commit_pages(cpu, batch);
    for (const struct op *op = plan->ops; op < plan->ops + plan->n_ops; op++) {
        int n_rows = buffer_step_rows(&plan->buffers[op->output], batch);
        if (n_rows > MAX_LOGIT_ROWS && only_makes_logits(plan, op)) {
            cpu->postponed = op;
        } else if (n_rows > 0) {
            run_op(cpu, op, batch, n_rows);
        }
    }
    return true;
}

static void sample_task(const void *context, int row, int thread) {
    const struct job *job = context;
    const struct cpu *cpu = job->cpu;
    const struct output *output = &cpu->outputs[job->first_output + row];
    struct draw draw = {
        .isa = cpu->isa,
        .logits = cpu_row(cpu, cpu->plan->logits, row),
        .vocabulary = plan_vocabulary(cpu->plan),
        .position = output->position,
        .scratch = cpu->scratches[thread].row,
    };
    seat_sample(&cpu->seats[output->seat], &draw, &job->results[job->first_output + row]);
}

static bool cpu_sample(struct backend *backend, struct error *error) {
    (void)error;
    struct cpu *cpu = (struct cpu *)backend;
    struct job job = {.cpu = cpu,
                      .results = cpu->results[(cpu->n_started - 1) % MAX_STEPS_IN_FLIGHT].items};
    while (job.first_output < cpu->n_outputs) {
        int n_rows = cpu->n_outputs - job.first_output;
        if (cpu->postponed) {
            n_rows = divide_up(n_rows, divide_up(n_rows, MAX_LOGIT_ROWS));
            cpu_run_product(cpu, cpu->postponed, job.first_output, n_rows);
        }
        pool_run(cpu->pool, n_rows, sample_task, &job);
        job.first_output += n_rows;
    }
    return true;
}

static bool cpu_collect(struct backend *backend, struct sampled *results, struct error *error) {
    (void)error;
    struct cpu *cpu = (struct cpu *)backend;
    const struct results *step = &cpu->results[cpu->n_collected++ % MAX_STEPS_IN_FLIGHT];
    for (int i = 0; i < step->count; i++) {
        results[i] = step->items[i];
    }
    return true;
}

/* Returns the bytes in a row of a buffer, once every buffer holds what forward promised. */
static size_t settle(struct cpu *cpu, int buffer) {
    if (cpu->postponed) {
        cpu_run_product(cpu, cpu->postponed, 0, cpu->n_outputs);
        cpu->postponed = NULL;
    }
    return (size_t)cpu->buffers[buffer].width * sizeof(float);
}

static bool cpu_write(struct backend *backend, int buffer, int n_rows, const float *values,
                      struct error *error) {
    (void)error;
    struct cpu *cpu = (struct cpu *)backend;
    size_t row_bytes = settle(cpu, buffer);
    for (int row = 0; row < n_rows; row++, values += cpu->buffers[buffer].width) {
        memcpy(cpu_row(cpu, buffer, row), values, row_bytes);
    }
    return true;
}

static bool cpu_read(struct backend *backend, int buffer, int n_rows, float *values,
                     struct error *error) {
    (void)error;
    struct cpu *cpu = (struct cpu *)backend;
    size_t row_bytes = settle(cpu, buffer);
    for (int row = 0; row < n_rows; row++, values += cpu->buffers[buffer].width) {
        memcpy(values, cpu_row(cpu, buffer, row), row_bytes);
    }
    return true;
}

static void cpu_close(struct backend *backend) {
    struct cpu *cpu = (struct cpu *)backend;
    pool_close(cpu->pool);
    cpu_release(cpu);
    free(cpu);
}

static const struct backend_calls calls = {
    .footprint = cpu_footprint,
    .prepare = cpu_prepare,
    .fill = cpu_fill,
    .seat = cpu_seat,
    .forward = cpu_forward,
    .sample = cpu_sample,
    .collect = cpu_collect,
    .write = cpu_write,
    .read = cpu_read,
    .close = cpu_close,
};

struct backend *cpu_backend_open(int n_threads, const char *isa_name, struct error *error) {
    if (n_threads < 1) {
        error_set(error, "the CPU backend needs at least one thread");
        return NULL;
    }
    const struct isa *isa = isa_find(isa_name, error);
    struct pool *pool = isa ? pool_open(n_threads, error) : NULL;
    if (!pool) {
        return NULL;
    }
    struct cpu *cpu = alloc_zeroed(1, sizeof *cpu);
    *cpu = (struct cpu){
        .backend = {.calls = &calls, .steps_in_flight = 1, .max_step_tokens = MAX_STEP_TOKENS},
        .isa = isa,
        .pool = pool,
        .n_threads = n_threads,
    };
    snprintf(cpu->backend.description, sizeof cpu->backend.description, "cpu (%s, %d thread%s)",
             isa->title, n_threads, n_threads == 1 ? "" : "s");
    return &cpu->backend;
}
