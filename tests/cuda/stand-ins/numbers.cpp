// The 16-bit floats, by their definition: a number of significant bits, and a range of exponents.

#include <cmath>
#include <cstring>

#include "stand_in.h"

// Rounds to the nearest value, with ties to even.
static double rounded(double value, int digits, int least_exponent) {
    if (!std::isfinite(value) || value == 0) return value;
    const int unit = std::max(std::ilogb(value), least_exponent) - (digits - 1);
    return std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
}

static unsigned short half_bits(double value) {
    const double size = std::fabs(rounded(value, 11, -14));
    const int sign = std::signbit(value) << 15;
    if (std::isnan(value)) return 0x7fff;
    if (size > 65504) return sign | 0x7c00;
    const int exponent = size < std::ldexp(1, -14) ? -14 : std::ilogb(size);
    return sign | (((exponent + 14) << 10) + int(std::ldexp(size, 10 - exponent)));
}

extern "C" unsigned short float_to_half_bits(float value) { return half_bits(value); }

extern "C" float half_bits_to_float(unsigned short bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? std::ldexp(float(fraction), -24)
                                       : std::ldexp(float(1024 + fraction), exponent - 25);
    return bits >> 15 ? -size : size;
}

double as_tf32(double value) { return rounded(value, 11, -126); }

size_t size_of(Type type) { return type == Type::F64 ? 8 : type == Type::F32 ? 4 : 2; }

double load(const void* array, Type type, int64_t index) {
    switch (type) {
        case Type::F16: return half_bits_to_float(static_cast<const uint16_t*>(array)[index]);
        case Type::BF16: return __builtin_bit_cast(float, uint32_t(static_cast<const uint16_t*>(array)[index]) << 16);
        case Type::F32: return static_cast<const float*>(array)[index];
        default: return static_cast<const double*>(array)[index];
    }
}

void store(void* array, Type type, int64_t index, double value) {
    switch (type) {
        case Type::F16: static_cast<uint16_t*>(array)[index] = half_bits(value); break;
        case Type::BF16: static_cast<uint16_t*>(array)[index] = __builtin_bit_cast(uint32_t, float(rounded(value, 8, -126))) >> 16; break;
        case Type::F32: static_cast<float*>(array)[index] = float(value); break;
        default: static_cast<double*>(array)[index] = value;
    }
}
