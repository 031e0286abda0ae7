// Takes the place of opwright/ptx.cuh when CUDA C is compiled for the host. It includes no header of
// the system, which keeps each compilation short.
#pragma once

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define memcpy __builtin_memcpy
// One block runs at a time.
#define __shared__ static

struct StandInDim { unsigned x, y, z; };

// The stand-in for the driver defines these names.
extern "C" {
extern StandInDim threadIdx, blockIdx, blockDim, gridDim;
extern unsigned char stand_in_shared[];
void __syncthreads();
inline void __threadfence_system() {}
unsigned long long stand_in_shuffle(unsigned mask, unsigned long long bits, unsigned source_lane);
unsigned __ballot_sync(unsigned mask, int holds);
float half_bits_to_float(unsigned short bits);
unsigned short float_to_half_bits(float value);
}

inline void store_four_words(unsigned* to, const unsigned* words) {
    struct alignas(16) Four { unsigned at[4]; };
    *reinterpret_cast<Four*>(to) = {{words[0], words[1], words[2], words[3]}};
}

inline unsigned opaque(unsigned word) { return word; }

template <class T> T* dynamic_shared() { return reinterpret_cast<T*>(stand_in_shared); }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

inline int __popc(unsigned bits) {
    int count = 0;
    for (; bits != 0; bits &= bits - 1) ++count;
    return count;
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }

template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = stand_in_shuffle(mask, bits, lane % 32);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

inline int stand_in_lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits) { return __shfl_sync(mask, value, stand_in_lane() ^ bits); }

template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned delta) {
    return __shfl_sync(mask, value, stand_in_lane() + (stand_in_lane() + delta < 32 ? delta : 0));
}

// Threads take turns only at barriers, so everything else is atomic.
template <class T> T atomicMax(T* at, T value) { const T old = *at; *at = value > old ? value : old; return old; }
template <class T> T atomicAdd(T* at, T value) { const T old = *at; *at += value; return old; }

#define STAND_IN_MATH(name, parameters_f, parameters, ...) \
    extern "C" float name##f parameters_f; \
    extern "C" double name parameters; \
    inline float name parameters_f { return name##f(__VA_ARGS__); }
#define STAND_IN_1(name) STAND_IN_MATH(name, (float a), (double), a)
#define STAND_IN_2(name) STAND_IN_MATH(name, (float a, float b), (double, double), a, b)

STAND_IN_1(fabs) STAND_IN_1(sqrt) STAND_IN_1(cbrt) STAND_IN_1(erf) STAND_IN_1(exp) STAND_IN_1(exp2) STAND_IN_1(expm1)
STAND_IN_1(log) STAND_IN_1(log1p) STAND_IN_1(log2) STAND_IN_1(log10) STAND_IN_1(sin) STAND_IN_1(cos) STAND_IN_1(tan)
STAND_IN_1(asin) STAND_IN_1(acos) STAND_IN_1(atan) STAND_IN_1(sinh) STAND_IN_1(cosh) STAND_IN_1(tanh)
STAND_IN_1(asinh) STAND_IN_1(acosh) STAND_IN_1(atanh)
STAND_IN_1(floor) STAND_IN_1(ceil) STAND_IN_1(trunc) STAND_IN_1(round) STAND_IN_1(rint)
STAND_IN_2(pow) STAND_IN_2(fmod) STAND_IN_2(hypot) STAND_IN_2(atan2) STAND_IN_2(copysign)
STAND_IN_MATH(fma, (float a, float b, float c), (double, double, double), a, b, c)

using size_t = decltype(sizeof 0);
STAND_IN_2(fmax) STAND_IN_2(fmin)
template <class T> T max(T a, T b) { return a > b || b != b ? a : b; }
template <class T> T min(T a, T b) { return a < b || b != b ? a : b; }
inline float rsqrtf(float a) { return 1 / sqrtf(a); }
inline double rsqrt(double a) { return 1 / sqrt(a); }
inline float __expf(float a) { return expf(a); }
inline float __logf(float a) { return logf(a); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
template <class T> T __ldg(const T* at) { return *at; }

// A kernel as the driver sees it: the size of each parameter, and a way to call it.
struct StandInKernel {
    int count;
    const unsigned long* sizes;
    void (*call)(void** parameters);
};

template <auto KERNEL> struct StandInEntry;

template <class... Parameters, void (*KERNEL)(Parameters...)> struct StandInEntry<KERNEL> {
    template <int... AT> static void call_with(void** parameters) { KERNEL(*static_cast<Parameters*>(parameters[AT])...); }
    static void call(void** parameters) { call_with<__integer_pack(int(sizeof...(Parameters)))...>(parameters); }
    static constexpr unsigned long sizes[] = {sizeof(Parameters)..., 0};
    static constexpr StandInKernel kernel{sizeof...(Parameters), sizes, call};
};
