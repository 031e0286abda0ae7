// What the stand-ins share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

// The start of a "cubin".
struct Image {
    char magic[8] = "standin";
    int architecture = 0, major = 0;
    size_t size = 0;
};

struct Dim { unsigned x, y, z; };

struct Kernel {
    int count;
    const unsigned long* sizes;
    void (*call)(void** parameters);
};

// The driver's statuses.
#define FAILURES(X) \
    X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(NOT_INITIALIZED, 3) X(NO_DEVICE, 100) X(INVALID_DEVICE, 101) \
    X(INVALID_IMAGE, 200) X(INVALID_CONTEXT, 201) X(NO_BINARY_FOR_GPU, 209) X(INVALID_HANDLE, 400) X(NOT_FOUND, 500) \
    X(NOT_READY, 600) X(ILLEGAL_ADDRESS, 700) X(PEER_ACCESS_ALREADY_ENABLED, 704) X(HOST_MEMORY_ALREADY_REGISTERED, 712) \
    X(HOST_MEMORY_NOT_REGISTERED, 713) X(MISALIGNED_ADDRESS, 716) X(LAUNCH_FAILED, 719) X(STREAM_CAPTURE_UNSUPPORTED, 900) \
    X(STREAM_CAPTURE_INVALIDATED, 901) X(STREAM_CAPTURE_UNJOINED, 904) X(STREAM_CAPTURE_ISOLATION, 905) \
    X(STREAM_CAPTURE_IMPLICIT, 906) X(CAPTURED_EVENT, 907)
#define ENUMERATOR(name, code) name = code,
enum Status { OK = 0, FAILURES(ENUMERATOR) };

// Each file of a library is linked with `version.cpp`. This gives its major, minor and patch version, by their number.
extern "C" int stand_in_version(int part);

// Runs a whole grid on this thread. Only one may run at a time.
Status run_grid(const Kernel& kernel, Dim blocks, Dim threads, void** parameters);

// For the libraries: the thread's context, whether some bytes are inside a live allocation of it, and
// queueing on a stream of it.
void* current_context();
bool is_allocated(const void* start, size_t bytes);
bool enqueue(void* stream, std::function<void()> work);
bool is_capturing(void* stream);

// Whether STAND_IN_FAULTS has `fault` among its words, and so asks a stand-in to make that mistake.
bool has_fault(const char* fault);

// Takes memory of the thread's GPU for good, if there is room.
bool reserve(size_t bytes);

// Making a handle of cuBLAS or cuDNN takes this much, and waits for the whole GPU.
constexpr size_t HANDLE_BYTES = 1 << 20;
extern "C" Status cuCtxSynchronize();

// An element of one of the types that the libraries take. A product of two is exact in a double.
enum class Type { F16, BF16, F32, F64 };
size_t size_of(Type type);
double load(const void* array, Type type, int64_t index);
void store(void* array, Type type, int64_t index, double value);

// A float as a tensor core sees it.
double as_tf32(double value);
