// What every kernel can use: the dtypes, casts, the runtime's argument types, and sums over a block.
#pragma once
#include "opwright/ptx.cuh"

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

// `Bool`, `f16` and `bf16` only store values, and have no arithmetic. Any byte but 0 is a true `Bool`.
struct Bool { u8 bits; };
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class F> struct Complex { F re, im; };
using c64 = Complex<f32>;
using c128 = Complex<f64>;

template <class A, class B> constexpr bool is_same = false;
template <class T> constexpr bool is_same<T, T> = true;
template <class T> constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T> constexpr bool is_float = is_same<T, f32> || is_same<T, f64>;
template <class T> constexpr bool is_complex = is_same<T, c64> || is_same<T, c128>;
template <class T>
constexpr bool is_integer = is_same<T, u8> || is_same<T, i8> || is_same<T, i16> || is_same<T, i32> || is_same<T, i64>;

// `widen` converts an element to the type that it is computed in.
template <class T> T widen(T value) { return value; }
inline u8 widen(Bool value) { return value.bits != 0; }
inline f32 widen(f16 value) { return half_bits_to_float(value.bits); }
inline f32 widen(bf16 value) { return __uint_as_float(u32(value.bits) << 16); }
template <class T> using Compute = decltype(widen(T{}));

template <class F> F infinity() { return F(__uint_as_float(0x7f800000)); }

// The least and the greatest value of a type. For a float these are the infinities.
template <class T> T highest() {
    if constexpr (is_float<T>) return infinity<T>();
    else return is_same<T, u8> ? T(255) : T(~0ull >> (65 - 8 * sizeof(T)));
}

template <class T> T lowest() {
    if constexpr (is_float<T>) return -infinity<T>();
    else return is_same<T, u8> ? T(0) : T(-highest<T>() - 1);
}

// Rounds to odd: of the two floats around an inexact value, this picks the one whose last bit is set. Rounding that
// float to 16 bits gives what rounding the value once would.
template <class T> f32 round_to_odd(T value) {
    const f32 nearest = f32(value);
    bool too_large, too_small;
    if constexpr (is_float<T>) {
        const f64 rounded = fabs(f64(nearest)), exact = fabs(f64(value));
        too_large = rounded > exact, too_small = rounded < exact;
    } else {
        const u64 rounded = u64(fabsf(nearest)), exact = i64(value) < 0 ? 0 - u64(value) : u64(value);
        too_large = rounded > exact, too_small = rounded < exact;
    }
    return __uint_as_float((__float_as_uint(nearest) - too_large) | u32(too_large || too_small));
}

#ifndef OPWRIGHT_ROUNDS_TO_BF16
// GPUs before sm_80 have no instruction for this.
inline u32 floats_to_bf16_bits(f32 low, f32 high) {
    const auto rounded = [](f32 value) {
        const u32 bits = __float_as_uint(value);
        return value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return rounded(low) | rounded(high) << 16;
}
#endif

// Converts as `cast` does on the CPU: a float rounds once, float to integer saturates with NaN as 0, and integer to
// integer wraps.
template <class To, class From> To cast(From value) {
    if constexpr (is_same<To, From>) {
        return value;
    } else if constexpr (is_half<From> || is_same<From, Bool>) {
        return cast<To>(widen(value));
    } else if constexpr (is_complex<From>) {
        if constexpr (is_complex<To>) return To{decltype(To::re)(value.re), decltype(To::re)(value.im)};
        else if constexpr (is_same<To, Bool>) return Bool{value.re != 0 || value.im != 0};
        else return cast<To>(value.re);
    } else if constexpr (is_same<To, Bool>) {
        return Bool{value != From(0)};
    } else if constexpr (is_complex<To>) {
        return To{decltype(To::re)(value), 0};
    } else if constexpr (is_half<To> && !is_same<From, f32>) {
        return cast<To>(round_to_odd(value));
    } else if constexpr (is_same<To, f16>) {
        return f16{float_to_half_bits(value)};
    } else if constexpr (is_same<To, bf16>) {
        return bf16{u16(floats_to_bf16_bits(value, 0))};
    } else if constexpr (is_integer<To> && is_float<From>) {
        return value != value              ? To(0)
               : value <= From(lowest<To>())  ? lowest<To>()
               : value >= From(highest<To>()) ? highest<To>()
                                              : To(value);
    } else {
        return To(value);
    }
}

// `larger` and `smaller` keep NaN, unlike CUDA's `max` and `min`.
template <class T> T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> T smaller(T a, T b) { return a < b || a != a ? a : b; }

inline i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

template <int N> struct Array {
    i64 at[N];

    i64 operator[](int index) const { return at[index]; }
};

template <int N> struct Axes {
    i64 rank;
    struct { i64 dim, stride; } axes[N];  // the innermost first

    i64 offset(i64 index) const {
        i64 offset = 0;
        // With the loop unrolled, the axes are read from the kernel's parameters and need no local memory.
#pragma unroll
        for (int axis = 0; axis < N; ++axis) {
            if (axis < rank) {
                const i64 outer = axis + 1 < rank ? i64(u64(index) / u64(axes[axis].dim)) : 0;
                offset += (index - outer * axes[axis].dim) * axes[axis].stride;
                index = outer;
            }
        }
        return offset;
    }
};

struct Failure {
    volatile i64* slot;
    // The word that tells the host to look through the slots, if it will not read this one anyway.
    volatile i64* alarm;

    void report(i64 value) const {
        slot[1] = value;
        __threadfence_system();
        slot[0] = 1;
        __threadfence_system();
        if (alarm) *alarm = 1;
    }
};

// The CPU's generator: Philox 4x32 with ten rounds.
struct Generator {
    u64 seed, call;

    f64 uniform(i64 index) const { return fraction(counts(index)[0]); }

    f64 normal(i64 index) const {
        const Array<2> drawn = counts(index);
        return sqrt(-2.0 * log(1.0 - fraction(drawn[0]))) * cos(6.283185307179586 * fraction(drawn[1]));
    }

    static f64 fraction(i64 count) { return f64(count) * (1.0 / f64(1ull << 53)); }

    // Two uniform numbers from 0 to 1, as counts of 2^-53.
    Array<2> counts(i64 index) const {
        u32 a = u32(index), b = u32(u64(index) >> 32), c = u32(call), d = u32(call >> 32);
        u32 low = u32(seed), high = u32(seed >> 32);
#pragma unroll
        for (int round = 0; round < 10; ++round) {
            const u64 first = u64(a) * 0xd2511f53, second = u64(c) * 0xcd9e8d57;
            a = u32(second >> 32) ^ b ^ low, b = u32(second);
            c = u32(first >> 32) ^ d ^ high, d = u32(first);
            low += 0x9e3779b9, high += 0xbb67ae85;
        }
        return {{i64((a | u64(b) << 32) >> 11), i64((c | u64(d) << 32) >> 11)}};
    }
};

// Combines a float from each thread of a block, always in the same order, and gives all of them the
// result. Every thread must call it.
template <class F, class Combine> F block_reduce(F value, Combine combine) {
    __shared__ F of_warps[32];
    const u32 threads = blockDim.x * blockDim.y * blockDim.z;
    const u32 thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z), lane = thread % 32;
    const u32 lanes = smaller(32u, threads - thread + lane), mask = ~0u >> (32 - lanes);
    for (u32 apart = 16; apart > 0; apart /= 2) {
        const F other = __shfl_down_sync(mask, value, apart);
        if (lane + apart < lanes) value = combine(value, other);
    }
    if (threads <= 32) return __shfl_sync(mask, value, 0);
    // Every thread must have read the previous call's results before they are overwritten.
    __syncthreads();
    if (lane == 0) of_warps[thread / 32] = value;
    __syncthreads();
    value = of_warps[0];
    for (u32 warp = 1; 32 * warp < threads; ++warp) value = combine(value, of_warps[warp]);
    return value;
}

template <class F> F block_sum(F value) { return block_reduce(value, [](F a, F b) { return a + b; }); }
template <class F> F block_max(F value) { return block_reduce(value, [](F a, F b) { return larger(a, b); }); }
