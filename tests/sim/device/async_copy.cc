/* cp.async at its least helpful: the target is spoilt at once, and filled only at the wait. */
#include <algorithm>
#include <string.h>

#include "tests/sim/device/grid.h"

namespace sim {
namespace {

struct Copy {
    void *shared;
    const void *global;
    size_t n_bytes, source_bytes;
    int group;
};

struct Queue {
    std::vector<Copy> copies;
    int n_committed_groups;
};

Queue queues[MAX_BLOCK_THREADS];

} // namespace

void copy_async(void *shared, const void *global, int n_bytes, int source_bytes) {
    require_capability(80, "cp.async");
    Queue &queue = queues[current_thread()];
    Copy copy = {shared, global, (size_t)n_bytes, (size_t)source_bytes, queue.n_committed_groups};
    if ((n_bytes != 4 && n_bytes != 8 && n_bytes != 16) || copy.source_bytes > copy.n_bytes) {
        fault("cp.async cannot copy %d of %d bytes", source_bytes, n_bytes);
    }
    require_alignment(shared, copy.n_bytes);
    require_alignment(global, copy.n_bytes);
    if (!is_shared(shared, copy.n_bytes)) {
        fault("cp.async to an address outside shared memory");
    }
    if (source_bytes && !is_device_memory(global, copy.source_bytes)) {
        fault("cp.async from an address outside every allocation");
    }
    record_access(shared, copy.n_bytes, Access::WRITE);
    memset(shared, POISON, copy.n_bytes);
    queue.copies.push_back(copy);
}

void copy_async_commit() {
    require_capability(80, "cp.async.commit_group");
    queues[current_thread()].n_committed_groups++;
}

void copy_async_wait(int n_groups_left) {
    require_capability(80, "cp.async.wait_group");
    Queue &queue = queues[current_thread()];
    auto copy = queue.copies.begin();
    for (; copy != queue.copies.end() && copy->group < queue.n_committed_groups - n_groups_left;
         ++copy) {
        record_access(copy->shared, copy->n_bytes, Access::WRITE);
        memset(copy->shared, 0, copy->n_bytes);
        std::copy_n((const char *)copy->global, copy->source_bytes, (char *)copy->shared);
    }
    queue.copies.erase(queue.copies.begin(), copy);
}

void copy_async_end_thread() {
    Queue &queue = queues[current_thread()];
    queue.copies.clear();
    queue.n_committed_groups = 0;
}

} // namespace sim
