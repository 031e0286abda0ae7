// Running sums over threads. Every thread of the warp, or of the block, must call them. Integers wrap.
#include "opwright/elementwise.cuh"

constexpr u32 WHOLE_WARP = ~0u;

// The `value` of the thread in `lane` of the warp.
template <class T> T from_lane(T value, u32 lane) {
    if constexpr (is_complex<T>) return {from_lane(value.re, lane), from_lane(value.im, lane)};
    else return __shfl_sync(WHOLE_WARP, value, lane % 32);
}

// The sum of `value` over this thread and those before it in its team, which is a power of two of neighbours in a warp.
template <class T> T team_prefix(T value, u32 team) {
    for (u32 apart = 1; apart < team; apart *= 2) {
        const T earlier = from_lane(value, threadIdx.x - apart);
        if ((threadIdx.x & (team - 1)) >= apart) value = step::add_(earlier, value);
    }
    return value;
}

// The sum of `value` over the threads before this one in the block. A barrier must come between two calls.
inline u32 block_sum_before(u32 value) {
    __shared__ u32 of_warps[32];
    u32 sum = team_prefix(value, 32);
    if (threadIdx.x % 32 == 31) of_warps[threadIdx.x / 32] = sum;
    __syncthreads();
    for (u32 warp = 0; warp < threadIdx.x / 32; ++warp) sum += of_warps[warp];
    return sum - value;
}
