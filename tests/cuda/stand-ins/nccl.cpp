// A stand-in for libnccl, between the threads of one process. A call waits for its stream and for the other
// ranks, and then does the work at once.

#include <condition_variable>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "stand_in.h"

extern "C" Status cuEventCreate(void**, unsigned), cuEventRecord(void*, void*), cuEventSynchronize(void*);

namespace {

enum { SUCCESS = 0, CUDA_ERROR = 1, BAD_ARGUMENT = 4, BAD_USAGE = 5 };
enum { INT8 = 0, UINT8 = 1, INT32 = 2, INT64 = 4, FLOAT16 = 6, FLOAT32 = 7, FLOAT64 = 8, BFLOAT16 = 9 };

using Bytes = std::vector<char>;

struct Id { char bytes[128]; };

struct Clique {
    std::map<int, Bytes> brought, last;
    uint64_t rounds = 0;
};

struct Communicator {
    Clique* clique;
    int rank, ranks;
    void* context;
};

struct Transfer {
    char* buffer;
    size_t bytes;
    int peer;
    Communicator* communicator;
    void* stream;
};

std::mutex lock;
std::condition_variable changed;
std::map<Bytes, Clique> cliques;
thread_local bool is_grouped;
thread_local std::vector<Transfer> sends, receives;

size_t size_of(int type) { return type <= UINT8 ? 1 : type == FLOAT16 || type == BFLOAT16 ? 2 : type == INT64 || type == FLOAT64 ? 8 : 4; }

// What each rank has passed to the current collective.
std::map<int, Bytes> meet(const Communicator& own, Bytes bytes) {
    std::unique_lock guard(lock);
    Clique& clique = *own.clique;
    const uint64_t round = clique.rounds;
    clique.brought[own.rank] = bytes;
    if (int(clique.brought.size()) == own.ranks) clique.last = std::move(clique.brought), clique.brought.clear(), clique.rounds++, changed.notify_all();
    changed.wait(guard, [&] { return clique.rounds != round; });
    return clique.last;
}

bool is_ready(const Communicator& own, void* stream, const void* buffer, size_t bytes) {
    void* event;
    return current_context() == own.context && is_allocated(buffer, bytes) && cuEventCreate(&event, 0) == OK &&
           cuEventRecord(event, stream) == OK && cuEventSynchronize(event) == OK;
}

void add(char* total, const char* term, size_t count, int type) {
    for (size_t at = 0; at < count; at++) {
        if (type >= FLOAT16) {
            const Type as = type == FLOAT16 ? Type::F16 : type == BFLOAT16 ? Type::BF16 : type == FLOAT32 ? Type::F32 : Type::F64;
            store(total, as, at, load(total, as, at) + load(term, as, at));
            continue;
        }
        const size_t size = size_of(type);
        uint64_t a = 0, b = 0;
        std::memcpy(&a, total + at * size, size), std::memcpy(&b, term + at * size, size);
        a += b, std::memcpy(total + at * size, &a, size);
    }
}

// Shows `take` what each rank has sent.
template <class Take> int collective(const char* from, size_t sent, char* to, size_t received, Communicator* own, void* stream, Take take) {
    if (!is_ready(*own, stream, from, sent) || !is_allocated(to, received)) return BAD_ARGUMENT;
    for (const auto& [rank, bytes] : meet(*own, Bytes(from, from + sent))) {
        if (bytes.size() != sent) return BAD_USAGE;
        take(rank, bytes.data());
    }
    return SUCCESS;
}

// Sums slice `own_slice` of `slices`.
int reduce(const char* from, char* to, size_t count, int type, int op, int own_slice, int slices, Communicator* own, void* stream) {
    const size_t bytes = count * size_of(type);
    return op != 0 ? BAD_ARGUMENT : collective(from, slices * bytes, to, bytes, own, stream, [&](int rank, const char* sent) {
        if (rank == 0) std::memcpy(to, sent + own_slice * bytes, bytes);
        else add(to, sent + own_slice * bytes, count, type);
    });
}

}  // namespace

extern "C" {

int ncclGetVersion(int* version) { return *version = 10000 * stand_in_version(0) + 100 * stand_in_version(1), SUCCESS; }
const char* ncclGetErrorString(int status) { return status == CUDA_ERROR ? "unhandled cuda error" : "a status of the stand-in"; }

int ncclGetUniqueId(Id* id) {
    const std::lock_guard guard(lock);
    static int last;
    *id = {}, last++;
    return std::memcpy(id->bytes + 100, &last, sizeof last), SUCCESS;
}

int ncclCommInitRank(Communicator** communicator, int ranks, Id id, int rank) {
    if (!current_context() || rank < 0 || rank >= ranks) return BAD_ARGUMENT;
    if (!reserve(HANDLE_BYTES)) return CUDA_ERROR;
    std::unique_lock guard(lock);
    Communicator* own = *communicator = new Communicator{&cliques[Bytes(id.bytes, id.bytes + 128)], rank, ranks, current_context()};
    guard.unlock();
    const Bytes device(reinterpret_cast<char*>(&own->context), reinterpret_cast<char*>(&own->context + 1));
    for (const auto& [other, others] : meet(*own, device)) {
        if (other != rank && others == device) return BAD_USAGE;
    }
    return SUCCESS;
}

int ncclAllReduce(const char* from, char* to, size_t count, int type, int op, Communicator* own, void* stream) {
    return reduce(from, to, count, type, op, 0, 1, own, stream);
}

int ncclReduceScatter(const char* from, char* to, size_t count, int type, int op, Communicator* own, void* stream) {
    return reduce(from, to, count, type, op, own->rank, own->ranks, own, stream);
}

int ncclAllGather(const char* from, char* to, size_t count, int type, Communicator* own, void* stream) {
    const size_t bytes = count * size_of(type);
    return collective(from, bytes, to, own->ranks * bytes, own, stream, [&](int rank, const char* sent) { std::memcpy(to + rank * bytes, sent, bytes); });
}

int ncclBroadcast(const char* from, char* to, size_t count, int type, int root, Communicator* own, void* stream) {
    const size_t bytes = count * size_of(type);
    return collective(from, bytes, to, bytes, own, stream, [&](int rank, const char* sent) {
        if (rank == root) std::memcpy(to, sent, bytes);
    });
}

// Only all-to-all is supported: a group with a send and a receive for each peer, in order.
int ncclGroupStart() { return is_grouped = true, sends.clear(), receives.clear(), SUCCESS; }

int ncclSend(char* from, size_t count, int type, int peer, Communicator* own, void* stream) {
    return is_grouped ? (sends.push_back({from, count * size_of(type), peer, own, stream}), SUCCESS) : BAD_USAGE;
}

int ncclRecv(char* to, size_t count, int type, int peer, Communicator* own, void* stream) {
    return is_grouped ? (receives.push_back({to, count * size_of(type), peer, own, stream}), SUCCESS) : BAD_USAGE;
}

int ncclGroupEnd() {
    is_grouped = false;
    for (const Transfer& send : sends) {
        const Communicator& own = *send.communicator;
        if (int(receives.size()) != own.ranks || !is_ready(own, send.stream, send.buffer, send.bytes)) return BAD_USAGE;
        const auto sent = meet(own, Bytes(send.buffer, send.buffer + send.bytes));
        if (send.peer != own.rank) continue;
        for (const Transfer& receive : receives) {
            if (receive.bytes != sent.at(receive.peer).size() || !is_allocated(receive.buffer, receive.bytes)) return BAD_USAGE;
            std::memcpy(receive.buffer, sent.at(receive.peer).data(), receive.bytes);
        }
    }
    return SUCCESS;
}

}
