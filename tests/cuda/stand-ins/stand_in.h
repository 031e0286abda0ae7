// What the stand-ins share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

// The start of a "cubin".
struct Image {
    char magic[8] = "standin";
    int architecture = 0;
    size_t size = 0;
};

struct Dim { unsigned x, y, z; };

struct Kernel {
    int count;
    const unsigned long* sizes;
    void (*call)(void** parameters);
};

// The driver's statuses.
enum Status {
    OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
    INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NO_BINARY_FOR_GPU = 209, INVALID_HANDLE = 400, NOT_FOUND = 500,
    NOT_READY = 600, ILLEGAL_ADDRESS = 700, PEER_ACCESS_ALREADY_ENABLED = 704, HOST_MEMORY_ALREADY_REGISTERED = 712,
    HOST_MEMORY_NOT_REGISTERED = 713, MISALIGNED_ADDRESS = 716, LAUNCH_FAILED = 719, STREAM_CAPTURE_INVALIDATED = 901,
    STREAM_CAPTURE_UNJOINED = 904, STREAM_CAPTURE_ISOLATION = 905, CAPTURED_EVENT = 907,
};

// Runs a whole grid on this thread. Only one may run at a time.
Status run_grid(const Kernel& kernel, Dim blocks, Dim threads, void** parameters);

// For the libraries: the thread's context, whether some bytes are inside a live allocation of it, and
// queueing on a stream of it.
void* current_context();
bool is_allocated(const void* start, size_t bytes);
bool enqueue(void* stream, std::function<void()> work);

// An element of one of the types that the libraries take. A product of two is exact in a double.
enum class Type { F16, BF16, F32, F64 };
size_t size_of(Type type);
double load(const void* array, Type type, int64_t index);
void store(void* array, Type type, int64_t index, double value);

// A float as a tensor core sees it.
double as_tf32(double value);
