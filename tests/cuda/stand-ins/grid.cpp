// Runs a kernel's threads one after another, each up to its next barrier or shuffle.
//
// Blocks, and the threads of a block, start from the last, so that a kernel which counts on their order
// goes wrong here too.

#include <signal.h>
#include <ucontext.h>

#include <csetjmp>
#include <deque>
#include <memory>
#include <vector>

#include "stand_in.h"

extern "C" {
Dim threadIdx, blockIdx, blockDim, gridDim;
alignas(16) unsigned char stand_in_shared[48 << 10];
}

namespace {

// A stack, which serves one thread after another until one of them has to wait.
struct Fiber {
    ucontext_t context;
    unsigned thread;
    char stack[64 << 10];
};

struct Barrier {
    std::vector<Fiber*> waiting;
};

const Kernel* kernel;
void** parameters;
unsigned block_size, unstarted, finished;
ucontext_t scheduler;
Fiber* running;
std::vector<std::unique_ptr<Fiber>> fibers;
std::deque<Fiber*> ready;
Barrier block_barrier, warp_barriers[32];
unsigned long long offered[1024];

thread_local sigjmp_buf* escape;
struct sigaction earlier[NSIG];

void enter(Fiber* fiber) {
    running = fiber;
    threadIdx = {fiber->thread % blockDim.x, fiber->thread / blockDim.x % blockDim.y, fiber->thread / blockDim.x / blockDim.y};
}

void serve_threads() {
    for (Fiber* const fiber = running; unstarted > 0; ++finished) {
        fiber->thread = --unstarted;
        enter(fiber);
        kernel->call(parameters);
    }
}

void wait_at(Barrier& barrier, unsigned count) {
    if (barrier.waiting.size() + 1 < count) {
        barrier.waiting.push_back(running);
        swapcontext(&running->context, &scheduler);
        return;
    }
    ready.insert(ready.end(), barrier.waiting.begin(), barrier.waiting.end());
    barrier.waiting.clear();
}

// Returns false if some threads wait at a barrier that the others never come to.
bool run_block() {
    size_t used = 0;
    for (unstarted = block_size, finished = 0; unstarted > 0 || !ready.empty(); swapcontext(&scheduler, &running->context)) {
        if (!ready.empty()) {
            enter(ready.front());
            ready.pop_front();
            continue;
        }
        if (used == fibers.size()) fibers.emplace_back(new Fiber);
        running = fibers[used++].get();
        getcontext(&running->context);
        running->context.uc_stack = {running->stack, 0, sizeof running->stack};
        running->context.uc_link = &scheduler;
        makecontext(&running->context, serve_threads, 0);
    }
    return finished == block_size;
}

void on_fault(int signal, siginfo_t*, void*) {
    if (escape) siglongjmp(*escape, signal);
    // A fault outside a kernel is not caught here. It is raised again, for the handler that was there before.
    sigaction(signal, &earlier[signal], nullptr);
}

bool catch_faults() {
    struct sigaction action = {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int signal : {SIGSEGV, SIGILL, SIGTRAP}) sigaction(signal, &action, &earlier[signal]);
    return true;
}

Status run_blocks() {
    for (blockIdx.z = gridDim.z; blockIdx.z-- > 0;)
        for (blockIdx.y = gridDim.y; blockIdx.y-- > 0;)
            for (blockIdx.x = gridDim.x; blockIdx.x-- > 0;)
                if (!run_block()) return LAUNCH_FAILED;
    return OK;
}

}  // namespace

extern "C" void __syncthreads() { wait_at(block_barrier, block_size); }

extern "C" unsigned long long stand_in_shuffle(unsigned mask, unsigned long long bits, unsigned source_lane) {
    const unsigned thread = running->thread, count = __builtin_popcount(mask);
    offered[thread] = bits;
    wait_at(warp_barriers[thread / 32], count);
    bits = offered[thread / 32 * 32 + source_lane];
    wait_at(warp_barriers[thread / 32], count);
    return bits;
}

extern "C" unsigned __ballot_sync(unsigned mask, int holds) {
    const unsigned thread = running->thread, count = __builtin_popcount(mask);
    offered[thread] = holds != 0;
    wait_at(warp_barriers[thread / 32], count);
    unsigned ballot = 0;
    for (unsigned lane = 0; lane < 32; ++lane) ballot |= unsigned(offered[thread / 32 * 32 + lane] & 1) << lane;
    wait_at(warp_barriers[thread / 32], count);
    return ballot & mask;
}

Status run_grid(const Kernel& launched, Dim blocks, Dim threads, void** values) {
    [[maybe_unused]] static const bool installed = catch_faults();
    kernel = &launched, parameters = values, gridDim = blocks, blockDim = threads;
    block_size = threads.x * threads.y * threads.z;
    ready.clear(), block_barrier.waiting.clear();
    for (Barrier& barrier : warp_barriers) barrier.waiting.clear();

    sigjmp_buf here;
    escape = &here;
    const int signal = sigsetjmp(here, 1);
    const Status status = signal == 0 ? run_blocks() : signal == SIGSEGV ? ILLEGAL_ADDRESS : MISALIGNED_ADDRESS;
    escape = nullptr;
    return status;
}
