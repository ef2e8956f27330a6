/* The two ops that use the cache, on the pool: a task is a piece of a span with one cached head. */
#include <sys/param.h>

#include "kernels/cpu/cpu.h"

struct job {
    const struct cpu *cpu;
    const struct op *op;
    struct cache_layer cache;
    int n_kv_heads, head_size;
    int n_sharers; /* query heads for each cached head */
    int n_pieces;
    int n_queries, n_segments; /* for each cached head; in the longest sequence */
};

static struct job start_job(const struct cpu *cpu, const struct op *op, struct cache_layer cache,
                            int n_heads) {
    const struct cache_group *group = &cpu->plan->cache_groups[cache.group];
    return (struct job){.cpu = cpu,
                        .op = op,
                        .cache = cache,
                        .n_kv_heads = group->n_kv_heads,
                        .head_size = group->head_size,
                        .n_sharers = n_heads / group->n_kv_heads};
}

struct task {
    const struct piece *piece;
    int kv_head;
};

/* Pieces vary in cost and heads do not, so the shares of the threads are cut between heads. */
static struct task find_task(const struct job *job, int index) {
    return (struct task){&job->cpu->pieces[index % job->n_pieces], index / job->n_pieces};
}

/* The task that the same thread is likely to do next. */
static struct task next_task(const struct job *job, const struct task *task) {
    bool is_last = task->piece == &job->cpu->pieces[job->n_pieces - 1];
    return is_last ? (struct task){job->cpu->pieces, MIN(task->kv_head + 1, job->n_kv_heads - 1)}
                   : (struct task){task->piece + 1, task->kv_head};
}

static uint16_t *find_sheets(const struct job *job, const struct task *task, int position) {
    int group = job->cache.group;
    size_t page = (size_t)task->piece->span->pages[group][position / PAGE_TOKENS];
    size_t n_heads = (size_t)job->n_kv_heads * (size_t)job->cpu->plan->cache_groups[group].n_layers;
    size_t head = (size_t)job->cache.layer * (size_t)job->n_kv_heads + (size_t)task->kv_head;
    return job->cpu->pages[group] +
           (page * n_heads + head) * 2 * PAGE_TOKENS * (size_t)job->head_size;
}

static void turn_task(const void *context, int row, int thread) {
    (void)thread;
    const struct job *job = context;
    const float *frequencies = cpu_vector(job->cpu, job->op->rope_store.frequencies);
    struct turn *turn = &job->cpu->turns[row];
    for (int i = 0; i < job->head_size / 2; i++) {
        float angle = (float)job->cpu->positions[row] * frequencies[i];
        sincosf(angle, &turn->sines[i], &turn->cosines[i]);
    }
}

static void turn_head(const struct job *job, struct rms_norm norm, const float *head, int row,
                      float *output) {
    const struct cpu *cpu = job->cpu;
    alignas(CACHE_LINE_BYTES) float normed[MAX_HEAD_SIZE];
    cpu->isa->rotate(cpu_normalize(cpu, norm, head, job->head_size, normed), &cpu->turns[row],
                     job->op->rope_store.pairing, job->head_size, output);
}

static void rope_task(const void *context, int index, int thread) {
    (void)thread;
    const struct job *job = context;
    const struct cpu *cpu = job->cpu;
    const struct op_rope_store *rope = &job->op->rope_store;
    struct task task = find_task(job, index);
    int size = job->head_size, first_row = task.piece->span->first_row + task.piece->first;
    uint16_t *sheets = find_sheets(job, &task, cpu->positions[first_row]);
    alignas(CACHE_LINE_BYTES) float key[MAX_HEAD_SIZE] = {0};
    for (int row = first_row; row < first_row + task.piece->count; row++) {
        const float *input = cpu_row(cpu, job->op->input, row);
        float *output = cpu_row(cpu, job->op->output, row);
        for (int h = task.kv_head * job->n_sharers; h < (task.kv_head + 1) * job->n_sharers; h++) {
            turn_head(job, rope->query_norm, input + h * size, row, output + h * size);
        }
        const float *raw_key = input + (rope->n_heads + task.kv_head) * size;
        turn_head(job, rope->key_norm, raw_key, row, key);
        cpu->isa->store(sheets, size, cpu->positions[row] % PAGE_TOKENS, key,
                        raw_key + job->n_kv_heads * size);
    }
}

void cpu_run_rope_store(struct cpu *cpu, const struct op *op, const struct batch *batch) {
    struct job job = start_job(cpu, op, op->rope_store.cache, op->rope_store.n_heads);
    if (cpu->turned_by != op->rope_store.frequencies) {
        cpu->turned_by = op->rope_store.frequencies;
        pool_run(cpu->pool, batch->n_tokens, turn_task, &job);
    }
    /* The keys of a page share cache lines, so a piece is all that a span has in one page. */
    for (const struct span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        for (int first = 0, count; first < span->n_rows; first += count) {
            int room = PAGE_TOKENS - (span->first_position + first) % PAGE_TOKENS;
            count = MIN(room, span->n_rows - first);
            cpu->pieces[job.n_pieces++] = (struct piece){span, first, count, 0};
        }
    }
    pool_run(cpu->pool, job.n_pieces * job.n_kv_heads, rope_task, &job);
}

static int query_position(const struct job *job, const struct task *task, int query) {
    return task->piece->span->first_position + (task->piece->first + query) / job->n_sharers;
}

static float *query_head(const struct job *job, const struct task *task, int buffer, int query) {
    int index = task->piece->first + query;
    int head = task->kv_head * job->n_sharers + index % job->n_sharers;
    int row = task->piece->span->first_row + index / job->n_sharers;
    return cpu_row(job->cpu, buffer, row) + head * job->head_size;
}

static int count_segments(const struct job *job, const struct task *task, int query) {
    return query_position(job, task, query) / SEGMENT_TOKENS + 1;
}

static void load_queries(const struct job *job, const struct task *task, struct queries *queries) {
    queries->count = task->piece->count;
    for (int q = 0; q < queries->count; q++) {
        queries->positions[q] = query_position(job, task, q);
        job->cpu->isa->scale(query_head(job, task, job->op->input, q),
                             job->op->attention.scale * LOG2_E, job->head_size, queries->values[q]);
    }
}

static void attend(const struct job *job, struct task task, int index,
                   const struct queries *queries, struct partial *partials) {
    int position = index * SEGMENT_TOKENS, last = queries->positions[queries->count - 1];
    struct segment segment = {
        .head_size = job->head_size,
        .first_position = position,
        .n_pages = MIN(SEGMENT_PAGES, (last - position) / PAGE_TOKENS + 1),
    };
    for (int p = 0; p < segment.n_pages; p++, position += PAGE_TOKENS) {
        segment.sheets[p] = find_sheets(job, &task, position);
        segment.sheets[segment.n_pages + p] = segment.sheets[p] + PAGE_TOKENS * job->head_size;
    }
    if (position > last) {
        task = next_task(job, &task);
        position = 0;
        last = task.piece->span->first_position;
    }
    for (int p = 0; p < SHEETS_AHEAD; p++, position += PAGE_TOKENS) {
        segment.sheets[2 * segment.n_pages + p] = find_sheets(job, &task, MIN(position, last));
    }
    job->cpu->isa->attend(&segment, queries, partials);
}

static void merge_segment(const struct job *job, const struct task *task, int segment,
                          const struct partial *partials, struct partial *totals) {
    for (int q = 0; q < task->piece->count; q++) {
        if (segment < count_segments(job, task, q)) {
            job->cpu->isa->merge(&totals[q], &partials[q], job->head_size);
        }
    }
}

static void write_totals(const struct job *job, const struct task *task,
                         const struct partial *totals) {
    for (int q = 0; q < task->piece->count; q++) {
        job->cpu->isa->scale(totals[q].values, 1 / totals[q].sum, job->head_size,
                             query_head(job, task, job->op->output, q));
    }
}

static void whole_task(const void *context, int index, int thread) {
    const struct job *job = context;
    struct scratch *scratch = &job->cpu->scratches[thread];
    struct task task = find_task(job, index);
    load_queries(job, &task, &scratch->queries);
    attend(job, task, 0, &scratch->queries, scratch->totals);
    for (int segment = 1; segment < count_segments(job, &task, task.piece->count - 1); segment++) {
        attend(job, task, segment, &scratch->queries, scratch->partials);
        merge_segment(job, &task, segment, scratch->partials, scratch->totals);
    }
    write_totals(job, &task, scratch->totals);
}

static struct partial *shared_partials(const struct job *job, const struct task *task,
                                       int segment) {
    int n_before = (task->kv_head * job->n_segments + segment) * job->n_queries;
    return job->cpu->partials + n_before + task->piece->n_before;
}

static void segment_task(const void *context, int index, int thread) {
    const struct job *job = context;
    struct queries *queries = &job->cpu->scratches[thread].queries;
    struct task task = find_task(job, index / job->n_segments);
    int segment = index % job->n_segments;
    if (segment < count_segments(job, &task, task.piece->count - 1)) {
        load_queries(job, &task, queries);
        attend(job, task, segment, queries, shared_partials(job, &task, segment));
    }
}

static void merge_task(const void *context, int index, int thread) {
    (void)thread;
    const struct job *job = context;
    struct task task = find_task(job, index);
    struct partial *totals = shared_partials(job, &task, 0);
    for (int segment = 1; segment < count_segments(job, &task, task.piece->count - 1); segment++) {
        merge_segment(job, &task, segment, shared_partials(job, &task, segment), totals);
    }
    write_totals(job, &task, totals);
}

void cpu_run_attention(struct cpu *cpu, const struct op *op, const struct batch *batch) {
    struct job job = start_job(cpu, op, op->attention.cache, op->attention.n_heads);
    for (const struct span *span = batch->spans; span < batch->spans + batch->n_spans; span++) {
        int n_queries = span->n_rows * job.n_sharers;
        for (int first = 0; first < n_queries; first += MAX_QUERIES) {
            int count = MIN(MAX_QUERIES, n_queries - first);
            cpu->pieces[job.n_pieces++] = (struct piece){span, first, count, job.n_queries};
            job.n_queries += count;
        }
        int n_segments = divide_up(span->first_position + span->n_rows, SEGMENT_TOKENS);
        job.n_segments = MAX(job.n_segments, n_segments);
    }
    int n_tasks = job.n_pieces * job.n_kv_heads;
    int64_t n_partials = (int64_t)job.n_queries * job.n_kv_heads * job.n_segments;
    if (cpu->n_threads > 1 && n_tasks < MIN_TASKS_PER_THREAD * cpu->n_threads &&
        job.n_segments > 1 && n_partials <= cpu->max_partials) {
        pool_run(cpu->pool, n_tasks * job.n_segments, segment_task, &job);
        pool_run(cpu->pool, n_tasks, merge_task, &job);
    } else {
        pool_run(cpu->pool, n_tasks, whole_task, &job);
    }
}
