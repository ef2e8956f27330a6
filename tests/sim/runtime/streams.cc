/* Streams, events and graphs.
 *
 * Unless the device is eager, work runs as late as CUDA allows: when the host waits for it, or for
 * something that comes after it. A graph is the work of one stream, recorded in place of queued. */
#include <chrono>
#include <deque>
#include <memory>
#include <thread>

#include "tests/sim/runtime/runtime.h"

namespace sim {
namespace {

struct Queue;

/* The moment at which a queue has done its first `n_tasks`. */
struct Marker {
    std::shared_ptr<Queue> queue;
    int64_t n_tasks;
};

struct Task {
    Work work;
    std::vector<Marker> after;
};

struct Queue {
    std::deque<Task> tasks;
    int64_t n_done;
    bool is_blocking; /* ordered with the default stream */
};

struct Capture {
    std::vector<Work> nodes;
    std::thread::id thread;
    cudaStreamCaptureMode mode;
    bool is_spoilt;
};

using Clock = std::chrono::steady_clock;

} // namespace
} // namespace sim

struct CUstream_st {
    std::shared_ptr<sim::Queue> queue;
    std::unique_ptr<sim::Capture> capture;
};

struct CUevent_st {
    sim::Marker marker;
    std::shared_ptr<sim::Clock::time_point> time;
    bool has_timing;
};

struct CUgraph_st {
    std::vector<sim::Work> nodes;
};

struct CUgraphExec_st {
    std::shared_ptr<const std::vector<sim::Work>> nodes;
};

namespace sim {
namespace {

CUstream_st default_stream = {std::make_shared<Queue>(), nullptr};
std::deque<CUstream_st> streams; /* destroyed ones too, whose work still has to run */

CUstream_st *resolve(cudaStream_t stream) {
    if (!stream || stream == cudaStreamLegacy) {
        return &default_stream;
    }
    if (!handle_is_open(Handle::STREAM, stream)) {
        fault("a stream that was destroyed, or never created");
    }
    return stream;
}

template <typename Object> Object &resolve(Handle kind, Object *handle) {
    if (!handle_is_open(kind, handle)) {
        fault("an event or a graph that was destroyed, or never created");
    }
    return *handle;
}

template <typename Object> cudaError_t create(Handle kind, Object **handle, Object object) {
    static std::deque<Object> objects; /* never reused, so a stale handle stays stale */
    *handle = &objects.emplace_back(std::move(object));
    handle_open(kind, *handle);
    return cudaSuccess;
}

template <typename Object> cudaError_t destroy(Handle kind, Object *handle) {
    if (!handle_close(kind, handle)) {
        return refuse(cudaErrorInvalidResourceHandle, "destroyed already, or never created");
    }
    *handle = {};
    return cudaSuccess;
}

Marker tail(const CUstream_st &stream) {
    return {stream.queue, stream.queue->n_done + (int64_t)stream.queue->tasks.size()};
}

bool is_reached(const Marker &marker) {
    return !marker.queue || marker.queue->n_done >= marker.n_tasks;
}

void run_until(const Marker &marker) {
    while (!is_reached(marker)) {
        Task task = std::move(marker.queue->tasks.front());
        marker.queue->tasks.pop_front();
        for (const Marker &earlier : task.after) {
            run_until(earlier);
        }
        if (!device_is_lost()) {
            task.work();
        }
        marker.queue->n_done++;
    }
}

cudaError_t reach(const Marker &marker) {
    if (!is_reached(marker)) {
        with_device_memory([&] { run_until(marker); });
    }
    return device_is_lost() ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t spoil(Capture &capture, const char *reason) {
    capture.is_spoilt = true;
    return refuse(cudaErrorStreamCaptureUnsupported, "%s during a capture", reason);
}

cudaError_t enqueue_task(CUstream_st &stream, Task task) {
    if (stream.capture) {
        stream.capture->nodes.push_back(std::move(task.work));
        return stream.capture->is_spoilt ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
    }
    if (stream.queue->is_blocking) {
        task.after.push_back(tail(default_stream));
    }
    for (const CUstream_st &other : streams) {
        if (&stream == &default_stream && other.queue->is_blocking) {
            if (other.capture) {
                return spoil(*other.capture, "the default stream");
            }
            task.after.push_back(tail(other));
        }
    }
    stream.queue->tasks.push_back(std::move(task));
    if (sim_settings()->eager) {
        reach(tail(stream)); /* a loss is reported by the next call, as on a card */
    }
    return cudaSuccess;
}

/* Work is never done at the first asking, and always at the second. */
cudaError_t query(const Marker &marker) {
    bool was_reached = is_reached(marker);
    cudaError_t error = reach(marker);
    return was_reached ? error : cudaErrorNotReady;
}

} // namespace

cudaError_t enqueue(cudaStream_t stream, Work work) {
    return enqueue_task(*resolve(stream), {std::move(work), {}});
}

bool is_capturing(cudaStream_t stream) {
    return resolve(stream)->capture != nullptr;
}

cudaError_t forbid_during_capture() {
    for (const CUstream_st &stream : streams) {
        Capture *capture = stream.capture.get();
        if (capture && (capture->mode == cudaStreamCaptureModeGlobal ||
                        capture->thread == std::this_thread::get_id())) {
            return spoil(*capture, "allocating or waiting");
        }
    }
    return cudaSuccess;
}

cudaError_t wait_for_stream(cudaStream_t stream) {
    if (is_capturing(stream)) {
        return spoil(*stream->capture, "waiting for the stream");
    }
    sim_counters()->waits++;
    /* The empty task takes on what the stream implicitly comes after. */
    cudaError_t error = forbid_during_capture();
    error = error ? error : enqueue(stream, [] {});
    return error ? error : reach(tail(*resolve(stream)));
}

cudaError_t wait_for_device() {
    if (cudaError_t error = forbid_during_capture()) {
        return error;
    }
    sim_counters()->waits++;
    for (auto stream = streams.rbegin(); stream != streams.rend(); ++stream) {
        reach(tail(*stream));
    }
    return reach(tail(default_stream));
}

} // namespace sim

using namespace sim;

cudaError_t cudaDeviceSynchronize(void) {
    return call(__func__, wait_for_device);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return call(__func__, [&] {
        *stream = &streams.emplace_back(CUstream_st{std::make_shared<Queue>(), nullptr});
        (*stream)->queue->is_blocking = !(flags & cudaStreamNonBlocking);
        handle_open(Handle::STREAM, *stream);
        return cudaSuccess;
    });
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return call(__func__, [&] {
        if (!handle_close(Handle::STREAM, stream)) {
            return refuse(cudaErrorInvalidResourceHandle, "destroyed already, or never created");
        }
        stream->capture.reset();
        return cudaSuccess;
    });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return call(__func__, [&] { return wait_for_stream(stream); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    return call(__func__, [&] {
        if (is_capturing(stream)) {
            fault("a capture that involves events is not simulated");
        }
        return enqueue_task(*resolve(stream), {[] {}, {resolve(Handle::EVENT, event).marker}});
    });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return call(__func__, [&] {
        return create(Handle::EVENT, event, {{}, nullptr, !(flags & cudaEventDisableTiming)});
    });
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return call(__func__, [&] { return destroy(Handle::EVENT, event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return call(__func__, [&] {
        if (is_capturing(stream)) {
            fault("a capture that involves events is not simulated");
        }
        auto time = resolve(Handle::EVENT, event).time = std::make_shared<Clock::time_point>();
        cudaError_t error = enqueue(stream, [time] { *time = Clock::now(); });
        event->marker = tail(*resolve(stream));
        return error;
    });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return call(__func__, [&] {
        sim_counters()->waits++;
        cudaError_t error = forbid_during_capture();
        return error ? error : reach(resolve(Handle::EVENT, event).marker);
    });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return call(__func__, [&] {
        cudaError_t error = forbid_during_capture();
        return error ? error : query(resolve(Handle::EVENT, event).marker);
    });
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return call(__func__, [&] {
        for (cudaEvent_t event : {start, end}) {
            if (!resolve(Handle::EVENT, event).has_timing || !event->time) {
                return refuse(cudaErrorInvalidResourceHandle, "no timing, or never recorded");
            }
            if (!is_reached(event->marker)) {
                return cudaErrorNotReady;
            }
        }
        *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
        return cudaSuccess;
    });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    return call(__func__, [&] {
        if (resolve(stream) == &default_stream) {
            return refuse(cudaErrorStreamCaptureUnsupported, "the default stream");
        }
        if (stream->capture) {
            return refuse(cudaErrorIllegalState, "the stream is being captured already");
        }
        stream->capture =
            std::make_unique<Capture>(Capture{{}, std::this_thread::get_id(), mode, false});
        return cudaSuccess;
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return call(__func__, [&] {
        std::unique_ptr<Capture> capture = std::move(resolve(stream)->capture);
        *graph = nullptr;
        if (!capture) {
            return refuse(cudaErrorIllegalState, "the stream is not being captured");
        }
        if (capture->mode != cudaStreamCaptureModeRelaxed &&
            capture->thread != std::this_thread::get_id()) {
            return refuse(cudaErrorStreamCaptureWrongThread, "another thread began the capture");
        }
        return capture->is_spoilt ? cudaErrorStreamCaptureInvalidated
                                  : create(Handle::GRAPH, graph, {std::move(capture->nodes)});
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    return call(__func__, [&] { return destroy(Handle::GRAPH, graph); });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long) {
    return call(__func__, [&] {
        auto nodes = std::make_shared<std::vector<Work>>(resolve(Handle::GRAPH, graph).nodes);
        return allocation_fails() ? cudaErrorMemoryAllocation
                                  : create(Handle::EXECUTABLE, executable, {nodes});
    });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    return call(__func__, [&] { return destroy(Handle::EXECUTABLE, executable); });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
    return call(__func__, [&] {
        resolve(Handle::EXECUTABLE, executable);
        return enqueue(stream, [] {});
    });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return call(__func__, [&] {
        if (is_capturing(stream)) {
            return spoil(*stream->capture, "launching a graph");
        }
        sim_counters()->graph_launches++;
        return enqueue(stream, [nodes = resolve(Handle::EXECUTABLE, executable).nodes] {
            for (auto node = nodes->begin(); node != nodes->end() && !device_is_lost(); ++node) {
                (*node)();
            }
        });
    });
}
