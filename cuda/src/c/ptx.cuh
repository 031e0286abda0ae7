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

// The compiler would take a plain store of 16 bytes apart, to share code with a branch that stores element by element.
inline void store_four_words(unsigned* to, const unsigned* words) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
}

// Gives `word` back, but the compiler no longer knows what it is.
inline unsigned opaque(unsigned word) {
    asm volatile("" : "+r"(word));
    return word;
}
