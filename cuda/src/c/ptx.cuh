// Everything that only a GPU's compiler understands. The stand-ins, which compile for the host, replace this file.
#pragma once

inline float half_bits_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

inline unsigned short float_to_half_bits(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

#if __CUDA_ARCH__ >= 800
#define OPWRIGHT_ROUNDS_TO_BF16
inline unsigned floats_to_bf16_bits(float low, float high) {
    unsigned bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}
#endif

// The block's dynamic shared memory, whose size is the grid's `shared_bytes`.
template <class T> T* dynamic_shared() {
    extern __shared__ __align__(16) unsigned char opwright_shared[];
    return reinterpret_cast<T*>(opwright_shared);
}
