// A stand-in for libcuda. It has STAND_IN_GPUS devices of STAND_IN_MEBIBYTES each, and the version STAND_IN_DRIVER.
//
// It refuses what the driver's documentation forbids. Work runs as late as the host's waits allow, so a
// missing wait gives a wrong result. Each allocation ends at a page that faults, and faults once freed.
// The rules of stream capture hold across threads: whoever breaks one spoils the capture.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "stand_in.h"

namespace {

constexpr size_t PAGE = 4096, ALIGNMENT = 256;
constexpr int ARCHITECTURE = 90;

int setting(const char* name, int otherwise) {
    const char* value = std::getenv(name);
    return value ? std::atoi(value) : otherwise;
}

const int GPUS = setting("STAND_IN_GPUS", 2), DRIVER = setting("STAND_IN_DRIVER", 13000);
const size_t CAPACITY = size_t(setting("STAND_IN_MEBIBYTES", 4096)) << 20;

enum CaptureMode { GLOBAL, THREAD_LOCAL, RELAXED };

struct Context {
    size_t used = 0;
    // After a kernel has crashed, every call fails.
    Status crash = OK;
    std::set<Context*> peers;
    // The legacy default stream, once it has been used.
    struct Stream* legacy = nullptr;
};

using Work = std::function<Status()>;

struct Node {
    Work work;
    std::vector<Node*> after;
    size_t position;
};

struct Graph {
    Context* context;
    std::deque<Node> nodes;
    // The streams in the capture, while it goes on. The first stream has begun it.
    std::vector<struct Stream*> streams;
    int mode;
    std::thread::id thread = std::this_thread::get_id();
    bool is_spoiled = false;
};

struct Executable {
    Graph* graph;
    std::vector<Work> work;
};

struct Stream {
    Context* context;
    // Whether the stream keeps order with the legacy default stream.
    bool is_blocking;
    std::deque<Work> work = {};
    uint64_t done = 0;
    // During a capture: the graph that the stream's work goes to, and the nodes that the next work comes after.
    Graph* graph = nullptr;
    std::vector<Node*> tail = {};

    Status push(Work next);

    void wait_for(Stream* other) {
        if (other->done < other->end()) work.push_back([other, end = other->end()] { return other->run_to(end), OK; });
    }

    uint64_t end() const { return done + work.size(); }

    void run_to(uint64_t position) {
        while (done < position) {
            if (context->crash == OK) context->crash = work.front()();
            work.pop_front(), ++done;
        }
    }
};

using Time = std::chrono::steady_clock::time_point;

struct Event {
    Context* context;
    Stream* stream = nullptr;
    uint64_t position = 0;
    std::shared_ptr<Time> time;
    // The graph and the nodes that the event stands for, if it was recorded in a capture.
    Graph* graph = nullptr;
    std::vector<Node*> tail = {};
};

struct Function {
    Context* context;
    const Kernel* kernel;
};

// The extent of an allocation on a GPU, or of pinned memory if there is no context.
struct Range {
    size_t size;
    Context* context;
    // Each piece of queued work that uses the memory holds a copy of this pointer.
    std::shared_ptr<int> users = std::make_shared<int>();
};

using Ranges = std::map<uintptr_t, Range>;

std::recursive_mutex lock;
bool is_initialised;
std::array<Context, 8> contexts;
thread_local Context* current;
thread_local int thread_mode = GLOBAL;
std::set<Stream*> streams;
std::set<Event*> events;
Ranges allocations, pinned;

// The number of calls so far: the launches of kernels, the launches of graphs, and all calls together. `library` counts
// the work that cuBLASLt and cuDNN have queued, as one for each of their calls. `captured` counts the nodes of graphs.
struct Calls { size_t kernels, graphs, all, library, captured; } calls;

// How often the host has waited for an event or a GPU.
size_t waits;

Status spoil(Graph* graph, Status status) { return graph->is_spoiled = true, status; }

// Spoils each capture that is going on and that `forbids` a call.
Status check_captures(Status refusal, const std::function<bool(Stream*)>& forbids) {
    Status status = OK;
    for (Stream* stream : streams) {
        if (stream->graph && forbids(stream)) status = spoil(stream->graph, refusal);
    }
    return status;
}

// Allocating, freeing and asking about events are "potentially unsafe" calls, which only the relaxed mode allows.
Status check_capture_modes() {
    if (thread_mode == RELAXED) return OK;
    return check_captures(STREAM_CAPTURE_UNSUPPORTED, [](Stream* stream) {
        return stream->graph->mode == GLOBAL || (stream->graph->mode == THREAD_LOCAL && stream->graph->thread == std::this_thread::get_id());
    });
}

// The legacy default stream waits for each blocking stream of its context, and each of those waits for it.
Status Stream::push(Work next) {
    if (graph) {
        if (graph->is_spoiled) return STREAM_CAPTURE_INVALIDATED;
        ++calls.captured;
        return tail = {&graph->nodes.emplace_back(Node{next, tail, graph->nodes.size()})}, OK;
    }
    if (this == context->legacy) {
        const auto is_tied = [&](Stream* other) { return other->context == context && other->is_blocking; };
        if (const Status status = check_captures(STREAM_CAPTURE_IMPLICIT, is_tied)) return status;
        for (Stream* other : streams) {
            if (is_tied(other)) wait_for(other);
        }
    } else if (is_blocking && context->legacy) {
        wait_for(context->legacy);
    }
    return work.push_back(next), OK;
}

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

const Range* find(const Ranges& ranges, uintptr_t start, size_t bytes) {
    auto after = ranges.upper_bound(start);
    if (after == ranges.begin()) return nullptr;
    const auto& [base, range] = *--after;
    return bytes <= range.size && start - base <= range.size - bytes ? &range : nullptr;
}

bool is_any_freed(const std::vector<std::weak_ptr<int>>& memory) {
    return std::any_of(memory.begin(), memory.end(), [](const std::weak_ptr<int>& users) { return users.expired(); });
}

// Whether the handle is of the current context. It replaces null and CU_STREAM_LEGACY by the legacy default stream.
bool is_own(Stream*& stream) {
    if (current && uintptr_t(stream) <= 1) {
        if (!current->legacy) streams.insert(current->legacy = new Stream{current, false});
        stream = current->legacy;
    }
    return streams.count(stream) && stream->context == current;
}

// Queued work counts among the users of its memory. A graph may outlive its memory, but must not run then.
Status push_using(Stream* stream, std::vector<std::shared_ptr<int>> users, std::function<void()> work) {
    const std::vector<std::weak_ptr<int>> memory(users.begin(), users.end());
    if (stream->graph) users.clear();
    return stream->push([users, memory, work] { return is_any_freed(memory) ? ILLEGAL_ADDRESS : (work(), OK); });
}

// Queues a copy. `target` and `source` are the ranges that its sides lie in, or null if no range of the right kind
// holds a side.
Status copy(Stream* stream, uintptr_t to, const Range* target, uintptr_t from, const Range* source, size_t bytes) {
    if (!is_own(stream)) return INVALID_HANDLE;
    if (!target || !source) return INVALID_VALUE;
    return push_using(stream, {target->users, source->users}, [=] { std::memmove(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes); });
}

const Range* on_device(Context* context, uintptr_t start, size_t bytes) {
    const Range* range = find(allocations, start, bytes);
    return range && range->context == context ? range : nullptr;
}

// Aborts if queued work may still use the memory. On a GPU, that mistake would be silent.
void check_unused(const Range& range) {
    if (range.users.use_count() > 1) std::fputs("the stand-in for libcuda: memory is freed while queued work uses it\n", stderr), std::abort();
}

// A stream that waits for a captured event joins that capture. No wait leads into a capture or out of one.
Status join_capture(Stream* stream, Event* event) {
    if (!event->graph || event->graph->streams.empty() || (stream->graph && stream->graph != event->graph)) {
        return stream->graph ? spoil(stream->graph, STREAM_CAPTURE_ISOLATION) : CAPTURED_EVENT;
    }
    if (stream == current->legacy) return spoil(event->graph, STREAM_CAPTURE_IMPLICIT);
    if (!stream->graph) (stream->graph = event->graph)->streams.push_back(stream), stream->tail.clear();
    return stream->tail.insert(stream->tail.end(), event->tail.begin(), event->tail.end()), OK;
}

// Shows `visit` each node before `node` and then `node`. The latest come first where the edges allow it, so
// that a missing edge gives a wrong result.
void in_order(const Node* node, std::vector<bool>& is_seen, const std::function<void(size_t)>& visit) {
    if (is_seen[node->position]) return;
    is_seen[node->position] = true;
    for (auto earlier = node->after.rbegin(); earlier != node->after.rend(); ++earlier) in_order(*earlier, is_seen, visit);
    visit(node->position);
}

struct Launch {
    Function* function;
    Dim blocks, threads;
    unsigned shared_bytes;
    void **parameters, **extra;
};

// Checks a launch, and copies its parameters.
Status prepare(const Launch& launch, Work& work) {
    if (launch.function->context != current) return INVALID_HANDLE;
    const auto within = [](Dim size, Dim most) { return size.x - 1 < most.x && size.y - 1 < most.y && size.z - 1 < most.z; };
    const Kernel* const kernel = launch.function->kernel;
    const Dim blocks = launch.blocks, threads = launch.threads;
    std::vector<std::vector<max_align_t>> values;
    std::vector<std::weak_ptr<int>> pointees;
    size_t bytes = 0;
    for (int at = 0; at < kernel->count; bytes += kernel->sizes[at++]) {
        void* const parameter = launch.parameters[at];
        std::memcpy(values.emplace_back(kernel->sizes[at] / sizeof(max_align_t) + 1).data(), parameter, kernel->sizes[at]);
        const Range* const pointee = kernel->sizes[at] == 8 ? find(allocations, *static_cast<uintptr_t*>(parameter), 1) : nullptr;
        if (pointee && pointee->context != current && !current->peers.count(pointee->context)) return INVALID_VALUE;
        if (pointee) pointees.push_back(pointee->users);
    }
    if (!within(blocks, {0x7fffffff, 65535, 65535}) || !within(threads, {1024, 1024, 64}) || threads.x * threads.y * threads.z > 1024 ||
        launch.shared_bytes > 48 << 10 || bytes > 4096 || launch.extra) {
        return INVALID_VALUE;
    }
    work = [=]() mutable {
        if (is_any_freed(pointees)) return ILLEGAL_ADDRESS;
        std::vector<void*> pointers;
        for (auto& value : values) pointers.push_back(value.data());
        return run_grid(*kernel, blocks, threads, pointers.data());
    };
    return OK;
}

}  // namespace

#define INITIALISED \
    const std::lock_guard guard(lock); \
    ++calls.all; \
    if (!is_initialised) return NOT_INITIALIZED

#define IN_CONTEXT \
    INITIALISED; \
    if (!current) return INVALID_CONTEXT; \
    if (current->crash != OK) return current->crash

void* current_context() { return current; }

bool is_allocated(const void* start, size_t bytes) {
    const std::lock_guard guard(lock);
    return on_device(current, uintptr_t(start), bytes);
}

bool enqueue(void* handle, std::function<void()> work) {
    const std::lock_guard guard(lock);
    Stream* stream = static_cast<Stream*>(handle);
    return is_own(stream) && (++calls.library, stream->push([work] { return work(), OK; }) == OK);
}

bool is_capturing(void* handle) {
    const std::lock_guard guard(lock);
    Stream* stream = static_cast<Stream*>(handle);
    return is_own(stream) && stream->graph;
}

bool has_fault(const char* fault) {
    const char* const faults = std::getenv("STAND_IN_FAULTS");
    return faults && (" " + std::string(faults) + " ").find(" " + std::string(fault) + " ") != std::string::npos;
}

bool reserve(size_t bytes) {
    const std::lock_guard guard(lock);
    return bytes <= CAPACITY - current->used && (current->used += bytes, true);
}

extern "C" {

Calls stand_in_calls() {
    const std::lock_guard guard(lock);
    return calls;
}

size_t stand_in_waits() {
    const std::lock_guard guard(lock);
    return waits;
}

size_t stand_in_events() {
    const std::lock_guard guard(lock);
    return events.size();
}

// The bytes that are allocated on the thread's GPU, without the modules and handles.
size_t stand_in_allocated() {
    const std::lock_guard guard(lock);
    size_t bytes = 0;
    for (const auto& [start, range] : allocations) bytes += range.context == current ? range.size : 0;
    return bytes;
}

Status cuInit(unsigned flags) {
    const std::lock_guard guard(lock);
    if (flags != 0) return INVALID_VALUE;
    is_initialised = GPUS > 0;
    return is_initialised ? OK : NO_DEVICE;
}

Status cuDriverGetVersion(int* version) { return *version = DRIVER, OK; }

Status cuGetErrorName(int status, const char** name) {
    switch (status) {
#define CASE(known, code) case code: return *name = "CUDA_ERROR_" #known, OK;
        FAILURES(CASE)
    }
    return *name = nullptr, INVALID_VALUE;
}

Status cuDeviceGetName(char* name, int size, int) { INITIALISED; return std::snprintf(name, size, "Stand-in"), OK; }
Status cuDeviceTotalMem_v2(size_t* bytes, int) { INITIALISED; return *bytes = CAPACITY, OK; }
Status cuDeviceGetCount(int* count) { INITIALISED; return *count = GPUS, OK; }
Status cuDeviceGet(int* device, int index) { INITIALISED; return *device = index, index < GPUS ? OK : INVALID_DEVICE; }
Status cuDevicePrimaryCtxRetain(Context** context, int device) { INITIALISED; return *context = &contexts.at(device), OK; }
Status cuCtxGetCurrent(Context** context) { INITIALISED; return *context = current, OK; }
Status cuThreadExchangeStreamCaptureMode(int* mode) { INITIALISED; return std::swap(*mode, thread_mode), OK; }
Status cuCtxSetCurrent(Context* context) { INITIALISED; return current = context, OK; }

Status cuDeviceGetAttribute(int* value, int attribute, int) {
    INITIALISED;
    constexpr int MAJOR = 75, MINOR = 76;
    *value = attribute == MAJOR ? ARCHITECTURE / 10 : ARCHITECTURE % 10;
    return attribute == MAJOR || attribute == MINOR ? OK : INVALID_VALUE;
}

Status cuCtxEnablePeerAccess(Context* peer, unsigned flags) {
    IN_CONTEXT;
    if (peer == current || flags != 0) return flags ? INVALID_VALUE : INVALID_CONTEXT;
    return current->peers.insert(peer).second ? OK : PEER_ACCESS_ALREADY_ENABLED;
}

Status cuMemAlloc_v2(uintptr_t* address, size_t bytes) {
    IN_CONTEXT;
    if (bytes == 0) return INVALID_VALUE;
    if (const Status status = check_capture_modes()) return status;
    if (bytes > CAPACITY - current->used) return OUT_OF_MEMORY;
    const size_t pages = round_up(bytes, PAGE);
    char* const start = static_cast<char*>(mmap(nullptr, pages + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (start == MAP_FAILED || mprotect(start + PAGE, pages, PROT_READ | PROT_WRITE) != 0) return OUT_OF_MEMORY;
    *address = uintptr_t(start + PAGE + pages - round_up(bytes, ALIGNMENT));
    // The driver does not clear new memory, so the stand-in fills it with junk.
    std::memset(reinterpret_cast<void*>(*address), 0xa5, std::min(bytes, PAGE));
    allocations[*address] = {bytes, current};
    return current->used += bytes, OK;
}

Status cuMemFree_v2(uintptr_t address) {
    IN_CONTEXT;
    const auto found = allocations.find(address);
    if (found == allocations.end()) return INVALID_VALUE;
    if (const Status status = check_capture_modes()) return status;
    check_unused(found->second);
    // The addresses stay taken, so that a later use faults.
    mmap(reinterpret_cast<void*>(address / PAGE * PAGE), round_up(found->second.size, PAGE), PROT_NONE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    found->second.context->used -= found->second.size;
    return allocations.erase(found), OK;
}

Status cuMemHostAlloc(void** host, size_t bytes, unsigned) {
    IN_CONTEXT;
    if (const Status status = check_capture_modes()) return status;
    *host = std::memset(std::aligned_alloc(PAGE, round_up(bytes, PAGE)), 0xa5, bytes);
    return pinned[uintptr_t(*host)] = {bytes, nullptr}, OK;
}

Status cuMemHostGetDevicePointer_v2(uintptr_t* device, void* host, unsigned flags) {
    IN_CONTEXT;
    *device = uintptr_t(host);
    return flags == 0 && find(pinned, *device, 1) ? OK : INVALID_VALUE;
}

Status cuMemHostRegister_v2(void* host, size_t bytes, unsigned) {
    IN_CONTEXT;
    const uintptr_t start = uintptr_t(host);
    if (bytes == 0) return INVALID_VALUE;
    if (find(pinned, start, 1) || pinned.lower_bound(start) != pinned.lower_bound(start + bytes)) return HOST_MEMORY_ALREADY_REGISTERED;
    return pinned[start] = {bytes, nullptr}, OK;
}

Status cuMemHostUnregister(void* host) {
    INITIALISED;
    if (!current) return INVALID_CONTEXT;
    const auto found = pinned.find(uintptr_t(host));
    if (found == pinned.end()) return HOST_MEMORY_NOT_REGISTERED;
    return check_unused(found->second), pinned.erase(found), OK;
}

Status cuStreamCreate(Stream** stream, unsigned flags) {
    IN_CONTEXT;
    if (flags > 1) return INVALID_VALUE;
    return streams.insert(*stream = new Stream{current, flags == 0}), OK;
}

// The stream is not deleted, since events may still refer to it.
Status cuStreamDestroy_v2(Stream* stream) {
    IN_CONTEXT;
    return streams.erase(stream) ? (stream->run_to(stream->end()), OK) : INVALID_HANDLE;
}

Status cuMemsetD8Async(uintptr_t to, unsigned char value, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    const Range* const range = on_device(current, to, bytes);
    if (!is_own(stream) || !range) return range ? INVALID_HANDLE : INVALID_VALUE;
    return push_using(stream, {range->users}, [=] { std::memset(reinterpret_cast<void*>(to), value, bytes); });
}

// An upload or a download would block the host with pageable memory, so both refuse it.
Status cuMemcpyHtoDAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    return copy(stream, to, on_device(current, to, bytes), from, find(pinned, from, bytes), bytes);
}

Status cuMemcpyDtoHAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    return copy(stream, to, find(pinned, to, bytes), from, on_device(current, from, bytes), bytes);
}

Status cuMemcpyPeerAsync(uintptr_t to, Context* there, uintptr_t from, Context* here, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    return copy(stream, to, on_device(there, to, bytes), from, on_device(here, from, bytes), bytes);
}

Status cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, Stream* stream) {
    return cuMemcpyPeerAsync(to, current, from, current, bytes, stream);
}

Status cuEventCreate(Event** event, unsigned) { IN_CONTEXT; return events.insert(*event = new Event{current, nullptr, 0, {}}), OK; }
Status cuEventDestroy_v2(Event* event) { IN_CONTEXT; return events.erase(event) ? (delete event, OK) : INVALID_HANDLE; }

Status cuEventRecord(Event* event, Stream* stream) {
    IN_CONTEXT;
    if (!events.count(event) || !is_own(stream) || event->context != stream->context) return INVALID_HANDLE;
    if (stream->graph && stream->graph->is_spoiled) return STREAM_CAPTURE_INVALIDATED;
    if (stream->graph) return *event = {current, nullptr, 0, {}, stream->graph, stream->tail}, OK;
    const auto time = std::make_shared<Time>();
    if (const Status status = stream->push([time] { return *time = std::chrono::steady_clock::now(), OK; })) return status;
    return *event = {current, stream, stream->end(), time}, OK;
}

// No mode of capture allows an event for the whole GPU. A hidden stream waits for all others, and has the event.
Status cuCtxRecordEvent(Context* context, Event* event) {
    IN_CONTEXT;
    if (!events.count(event) || event->context != context) return INVALID_HANDLE;
    if (const Status status = check_captures(STREAM_CAPTURE_UNSUPPORTED, [&](Stream* it) { return it->context == context; })) return status;
    Stream* const all = new Stream{context, false};
    for (Stream* stream : streams) {
        if (stream->context == context) all->wait_for(stream);
    }
    return *event = {context, all, all->end(), std::make_shared<Time>()}, OK;
}

Status cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
    IN_CONTEXT;
    if (!events.count(event) || !is_own(stream)) return INVALID_HANDLE;
    if (event->graph || stream->graph) return join_capture(stream, event);
    return event->stream ? stream->push([awaited = *event] { return awaited.stream->run_to(awaited.position), OK; }) : OK;
}

// Each query moves the event's stream on by one step.
Status cuEventQuery(Event* event) {
    IN_CONTEXT;
    if (!events.count(event)) return INVALID_HANDLE;
    if (event->graph) return spoil(event->graph, CAPTURED_EVENT);
    if (const Status status = check_capture_modes()) return status;
    if (!event->stream || event->stream->done >= event->position) return event->context->crash;
    return event->stream->run_to(event->stream->done + 1), NOT_READY;
}

// No mode of capture allows a wait for the whole GPU.
Status cuCtxSynchronize() {
    IN_CONTEXT;
    ++waits;
    if (const Status status = check_captures(STREAM_CAPTURE_UNSUPPORTED, [](Stream* it) { return it->context == current; })) return status;
    for (Stream* stream : streams) {
        if (stream->context == current) stream->run_to(stream->end());
    }
    return current->crash;
}

Status cuEventSynchronize(Event* event) {
    IN_CONTEXT;
    ++waits;
    if (!events.count(event)) return INVALID_HANDLE;
    if (event->graph) return spoil(event->graph, CAPTURED_EVENT);
    if (const Status status = check_capture_modes()) return status;
    if (event->stream) event->stream->run_to(event->position);
    return event->context->crash;
}

Status cuEventElapsedTime_v2(float* milliseconds, Event* start, Event* end) {
    IN_CONTEXT;
    for (Event* event : {start, end}) {
        if (events.count(event) && event->graph) return spoil(event->graph, CAPTURED_EVENT);
        if (!events.count(event) || !event->stream) return INVALID_HANDLE;
        if (event->stream->done < event->position) return NOT_READY;
    }
    return *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count(), OK;
}

Status cuModuleLoadData(void** module, const Image* image) {
    IN_CONTEXT;
    if (std::strcmp(image->magic, Image().magic) != 0 || image->major > DRIVER / 1000) return INVALID_IMAGE;
    if (!reserve(PAGE)) return OUT_OF_MEMORY;
    if (image->architecture != ARCHITECTURE) return NO_BINARY_FOR_GPU;
    // A kernel finds `threadIdx` and the like here. The loader knows libraries by path, so each is new.
    Dl_info self;
    dladdr(&lock, &self);
    dlopen(self.dli_fname, RTLD_NOW | RTLD_GLOBAL);
    static int loaded;
    std::string path = std::string(P_tmpdir) + "/stand-in-" + std::to_string(++loaded) + "-XXXXXX";
    const int file = mkstemp(path.data());
    *module = write(file, image + 1, image->size) == ssize_t(image->size) ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
    close(file), unlink(path.c_str());
    if (!*module) return INVALID_IMAGE;
    return *module = new std::pair(current, *module), OK;
}

Status cuModuleGetFunction(Function** function, std::pair<Context*, void*>* module, const char* name) {
    IN_CONTEXT;
    const void* const kernel = dlsym(module->second, (std::string("stand_in_") + name).c_str());
    return kernel ? (*function = new Function{module->first, static_cast<const Kernel*>(kernel)}, OK) : NOT_FOUND;
}

Status cuLaunchKernel(Function* function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height, unsigned depth,
                      unsigned shared_bytes, Stream* stream, void** parameters, void** extra) {
    IN_CONTEXT;
    if (!is_own(stream)) return INVALID_HANDLE;
    Work work;
    const Status status = prepare({function, {x, y, z}, {width, height, depth}, shared_bytes, parameters, extra}, work);
    return status == OK ? (++calls.kernels, stream->push(work)) : status;
}

Status cuStreamBeginCapture_v2(Stream* stream, int mode) {
    IN_CONTEXT;
    if (!is_own(stream) || stream->graph) return INVALID_VALUE;
    if (stream == current->legacy) return STREAM_CAPTURE_UNSUPPORTED;
    return stream->graph = new Graph{current, {}, {stream}, mode}, stream->tail.clear(), OK;
}

Status cuStreamIsCapturing(Stream* stream, int* state) {
    IN_CONTEXT;
    return is_own(stream) ? (*state = stream->graph ? 1 + stream->graph->is_spoiled : 0, OK) : INVALID_HANDLE;
}

Status cuStreamGetCaptureInfo_v3(Stream* stream, int* state, void*, void*, Node*** nodes, void**, size_t* count) {
    IN_CONTEXT;
    if (!is_own(stream)) return INVALID_HANDLE;
    return *state = stream->graph ? 1 + stream->graph->is_spoiled : 0, *nodes = stream->tail.data(), *count = stream->tail.size(), OK;
}

Status cuStreamEndCapture(Stream* stream, Graph** result) {
    IN_CONTEXT;
    Graph* const graph = is_own(stream) ? stream->graph : nullptr;
    if (!graph || graph->streams[0] != stream) return INVALID_VALUE;
    std::vector<bool> is_joined(graph->nodes.size());
    for (Node* node : stream->tail) in_order(node, is_joined, [](size_t) {});
    for (Stream* member : std::exchange(graph->streams, {})) member->graph = nullptr;
    if (graph->is_spoiled) return STREAM_CAPTURE_INVALIDATED;
    return std::count(is_joined.begin(), is_joined.end(), false) > 0 ? STREAM_CAPTURE_UNJOINED : (*result = graph, OK);
}

Status cuGraphInstantiateWithFlags(Executable** executable, Graph* graph, unsigned long long) {
    IN_CONTEXT;
    if (!reserve(PAGE)) return OUT_OF_MEMORY;
    *executable = new Executable{graph, {}};
    for (const Node& node : graph->nodes) (*executable)->work.push_back(node.work);
    return OK;
}

Status cuGraphExecKernelNodeSetParams_v2(Executable* executable, Node* node, const Launch* launch) {
    IN_CONTEXT;
    const bool is_its = node->position < executable->work.size() && node == &executable->graph->nodes[node->position];
    return is_its ? prepare(*launch, executable->work[node->position]) : INVALID_VALUE;
}

Status cuGraphLaunch(Executable* executable, Stream* stream) {
    IN_CONTEXT;
    if (!is_own(stream) || stream->graph || executable->graph->context != current) return INVALID_VALUE;
    const std::deque<Node>& nodes = executable->graph->nodes;
    std::vector<bool> is_seen(nodes.size());
    Status status = OK;
    if (has_fault("graphs-do-nothing")) return ++calls.graphs, OK;
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
        in_order(&*node, is_seen, [&](size_t position) { status = status ? status : stream->push(executable->work[position]); });
    }
    return ++calls.graphs, status;
}

Status cuGraphExecDestroy(Executable* executable) { IN_CONTEXT; return current->used -= PAGE, delete executable, OK; }

// The graph is not deleted, since events may still refer to it.
Status cuGraphDestroy(Graph* graph) { IN_CONTEXT; return graph->nodes.clear(), OK; }
}
