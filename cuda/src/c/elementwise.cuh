// What the C of a formula uses: the walk through its operands, and a function for each kind of step.
#pragma once
#include "opwright/prelude.cuh"

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

// A pack moves as whole words, or the compiler would load each narrow element on its own.
template <int BYTES> struct alignas(BYTES < 16 ? BYTES : 16) Words { u32 at[BYTES / 4]; };
template <> struct Words<2> { u16 at; };
template <> struct Words<1> { u8 at; };

template <class To, class From> To with_bits_of(const From& from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <int N, class T> Pack<T, N> load_vector(const T* first) {
    const auto words = *reinterpret_cast<const Words<sizeof(T) * N>*>(first);
    return with_bits_of<Pack<T, N>>(words);
}

template <class T, int N> void store_vector(T* first, const Pack<T, N>& pack) {
    const auto words = with_bits_of<Words<sizeof(T) * N>>(pack);
    if constexpr (sizeof words % 16 == 0) {
#pragma unroll
        for (int at = 0; at < int(sizeof words / 4); at += 4) store_four_words(reinterpret_cast<u32*>(first) + at, words.at + at);
    } else {
        *reinterpret_cast<Words<sizeof words>*>(first) = words;
    }
}

// Casts to the type of a step's value, which for a condition is `bool`.
template <class To, class From> To as(From value) {
    if constexpr (is_same<To, bool> && !is_same<From, bool>) return cast<Bool>(value).bits != 0;
    else return cast<To>(value);
}

// Casts a value, or a pack of them, to the elements of an output.
template <class To, class From> To cast_for(To*, From value) { return cast<To>(value); }

template <class To, class From, int N> Pack<To, N> cast_for(To*, const Pack<From, N>& values) {
    if constexpr (is_same<To, bf16> && is_same<From, f32> && N % 2 == 0) {
        Words<2 * N> pairs;
#pragma unroll
        for (int pair = 0; pair < N / 2; ++pair) pairs.at[pair] = floats_to_bf16_bits(values.at[2 * pair], values.at[2 * pair + 1]);
        return with_bits_of<Pack<To, N>>(pairs);
    } else {
        Pack<To, N> pack;
#pragma unroll
        for (int lane = 0; lane < N; ++lane) pack.at[lane] = cast<To>(values.at[lane]);
        return pack;
    }
}

// How the threads go through the operands. `Index` is wide enough for every count and offset of the launch.
template <class Index, int OPERANDS, int AXES> struct Walk {
    using I = Index;
    static constexpr int operands = OPERANDS, axes = AXES;

    i64 runs, row_len, rank;
    i64 vectorised;                  // a bit for each operand
    i64 dims[AXES];                  // outside a row, the innermost first
    i64 strides[OPERANDS][1 + AXES];  // along a row, and then along those
};

// The neighbouring elements of a row that one thread takes: `N`, or fewer at the end of the row.
template <int N, class W> struct Run {
    using I = typename W::I;

    const W& walk;
    I offsets[W::operands];
    int len;

    explicit Run(const W& walk) : walk(walk) {
        I first = I(thread_index()), row = 0;
        if (walk.rank > 0) {
            const I per_row = I((walk.row_len + N - 1) / N);
            row = quotient(first, per_row);
            first -= row * per_row;
        }
        first *= N;
        len = int(smaller(I(N), I(I(walk.row_len) - first)));
#pragma unroll
        for (int operand = 0; operand < W::operands; ++operand) offsets[operand] = first * I(walk.strides[operand][0]);
#pragma unroll
        for (int axis = 0; axis < W::axes; ++axis) {
            if (axis < walk.rank) {
                const I outer = axis + 1 < walk.rank ? quotient(row, I(walk.dims[axis])) : 0;
                const I index = row - outer * I(walk.dims[axis]);
                row = outer;
#pragma unroll
                for (int operand = 0; operand < W::operands; ++operand) {
                    offsets[operand] += index * I(walk.strides[operand][1 + axis]);
                }
            }
        }
    }

    // Both numbers are positive or zero, and unsigned division is cheaper than signed.
    static I quotient(I a, I b) { return sizeof(I) == 4 ? I(u32(a) / u32(b)) : I(u64(a) / u64(b)); }

    bool is_vector(int operand) const { return len == N && operand < 63 && (walk.vectorised >> operand & 1); }

    template <class T> Pack<T, N> load(const T* first, int operand) const {
        first += offsets[operand];
        if (is_vector(operand)) return load_vector<N>(first);
        Pack<T, N> pack{};
#pragma unroll
        for (int lane = 0; lane < N; ++lane) {
            if (lane < len) pack.at[lane] = first[lane * I(walk.strides[operand][0])];
        }
        return pack;
    }

    template <class T> void store(T* first, int operand, const Pack<T, N>& pack) const {
        first += offsets[operand];
        if (is_vector(operand)) return store_vector(first, pack);
#pragma unroll
        for (int lane = 0; lane < N; ++lane) {
            if (lane < len) first[lane * I(walk.strides[operand][0])] = pack.at[lane];
        }
    }
};

// Each function has the meaning of the Rust method that it is named after. Integers wrap.
namespace step {

inline bool not_(bool a) { return !a; }
template <class T> T not_(T a) { return T(~a); }
template <class T> T bitand_(T a, T b) { return T(a & b); }
template <class T> T bitor_(T a, T b) { return T(a | b); }
template <class T> T bitxor_(T a, T b) { return T(a ^ b); }
template <class T> T shl_(T a, T b) { return u64(b) < 8 * sizeof(T) ? T(u64(a) << b) : T(0); }
template <class T> T shr_(T a, T b) { return T(i64(a) >> (u64(b) < 64 ? b : 63)); }
template <class T> T detach_(T a) { return a; }
template <class T> T select_(bool holds, T then, T otherwise) { return holds ? then : otherwise; }

template <class T> bool equals_(T a, T b) { return a == b; }
template <class T> bool less_(T a, T b) { return a < b; }
template <class T> bool less_equal_(T a, T b) { return a <= b; }
template <class T> T max_(T a, T b) { return larger(a, b); }
template <class T> T min_(T a, T b) { return smaller(a, b); }

template <class T> T clamp_(T a, T low, T high) { return smaller(larger(a, low), high); }
template <class T> T times_(T a, T b) { return a == 0 || b == 0 ? T(0) : a * b; }

template <class T> T rem_(T a, T b) { return b == 0 || i64(b) == -1 ? T(0) : T(a % b); }
template <class T> T add_(T a, T b) { return T(u64(a) + u64(b)); }
template <class T> T sub_(T a, T b) { return T(u64(a) - u64(b)); }
template <class T> T mul_(T a, T b) { return T(u64(a) * u64(b)); }
template <class T> T neg_(T a) { return sub_(T(0), a); }
template <class T> T abs_(T a) { return i64(a) < 0 ? neg_(a) : a; }
template <class T> T div_(T a, T b) { return b == 0 ? T(0) : i64(b) == -1 ? neg_(a) : T(a / b); }

template <class T> T pow_(T base, T exponent) {
    i64 bits = exponent;
    if (bits < 0) {
        if (i64(base) != 1 && i64(base) != -1) return 0;
        bits &= 1;
    }
    T power = 1;
    for (; bits > 0; bits >>= 1, base = mul_(base, base)) {
        if (bits & 1) power = mul_(power, base);
    }
    return power;
}

#define OPWRIGHT_OPERATOR(name, symbol) \
    inline f32 name(f32 a, f32 b) { return a symbol b; } \
    inline f64 name(f64 a, f64 b) { return a symbol b; }
#define OPWRIGHT_UNARY(name, c) \
    inline f32 name(f32 a) { return ::c##f(a); } \
    inline f64 name(f64 a) { return ::c(a); }
#define OPWRIGHT_BINARY(name, c) \
    inline f32 name(f32 a, f32 b) { return ::c##f(a, b); } \
    inline f64 name(f64 a, f64 b) { return ::c(a, b); }

OPWRIGHT_OPERATOR(add_, +) OPWRIGHT_OPERATOR(sub_, -) OPWRIGHT_OPERATOR(mul_, *) OPWRIGHT_OPERATOR(div_, /)
OPWRIGHT_UNARY(abs_, fabs) OPWRIGHT_UNARY(sqrt_, sqrt) OPWRIGHT_UNARY(cbrt_, cbrt) OPWRIGHT_UNARY(erf_, erf)
OPWRIGHT_UNARY(exp_, exp) OPWRIGHT_UNARY(exp2_, exp2) OPWRIGHT_UNARY(exp_m1_, expm1)
OPWRIGHT_UNARY(ln_, log) OPWRIGHT_UNARY(ln_1p_, log1p) OPWRIGHT_UNARY(log2_, log2) OPWRIGHT_UNARY(log10_, log10)
OPWRIGHT_UNARY(sin_, sin) OPWRIGHT_UNARY(cos_, cos) OPWRIGHT_UNARY(tan_, tan)
OPWRIGHT_UNARY(asin_, asin) OPWRIGHT_UNARY(acos_, acos) OPWRIGHT_UNARY(atan_, atan)
OPWRIGHT_UNARY(sinh_, sinh) OPWRIGHT_UNARY(cosh_, cosh) OPWRIGHT_UNARY(tanh_, tanh)
OPWRIGHT_UNARY(asinh_, asinh) OPWRIGHT_UNARY(acosh_, acosh) OPWRIGHT_UNARY(atanh_, atanh)
OPWRIGHT_UNARY(floor_, floor) OPWRIGHT_UNARY(ceil_, ceil) OPWRIGHT_UNARY(trunc_, trunc)
OPWRIGHT_UNARY(round_, round) OPWRIGHT_UNARY(round_ties_even_, rint)
OPWRIGHT_BINARY(pow_, pow) OPWRIGHT_BINARY(rem_, fmod) OPWRIGHT_BINARY(hypot_, hypot)
OPWRIGHT_BINARY(atan2_, atan2) OPWRIGHT_BINARY(copysign_, copysign)

inline f32 neg_(f32 a) { return -a; }
inline f64 neg_(f64 a) { return -a; }
inline f32 mul_add_(f32 a, f32 b, f32 c) { return ::fmaf(a, b, c); }
inline f64 mul_add_(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }

template <class F> using C = Complex<F>;

template <class F> bool equals_(C<F> a, C<F> b) { return a.re == b.re && a.im == b.im; }
template <class F> C<F> add_(C<F> a, C<F> b) { return {a.re + b.re, a.im + b.im}; }
template <class F> C<F> sub_(C<F> a, C<F> b) { return {a.re - b.re, a.im - b.im}; }
template <class F> C<F> neg_(C<F> a) { return {-a.re, -a.im}; }
template <class F> C<F> mul_(C<F> a, C<F> b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }

// Smith's method, which scales by the larger part of the divisor.
template <class F> C<F> div_(C<F> a, C<F> b) {
    if (b.im == 0) return {a.re / b.re, a.im / b.re};
    if (abs_(b.re) >= abs_(b.im)) {
        const F ratio = b.im / b.re, scale = b.re + b.im * ratio;
        return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
    }
    const F ratio = b.re / b.im, scale = b.re * ratio + b.im;
    return {(a.re * ratio + a.im) / scale, (a.im * ratio - a.re) / scale};
}

template <class F> C<F> polar(F radius, F angle) { return {radius * cos_(angle), radius * sin_(angle)}; }
template <class F> C<F> ln_(C<F> a) { return {ln_(hypot_(a.re, a.im)), atan2_(a.im, a.re)}; }

template <class F> C<F> exp_(C<F> a) {
    if (a.im == 0) return {exp_(a.re), a.im};
    return a.re == -infinity<F>() ? C<F>{0, 0} : polar(exp_(a.re), a.im);
}

template <class F> C<F> sqrt_(C<F> a) {
    if (a.im != 0) return polar(sqrt_(hypot_(a.re, a.im)), atan2_(a.im, a.re) / 2);
    return a.re < 0 ? C<F>{0, copysign_(sqrt_(-a.re), a.im)} : C<F>{sqrt_(abs_(a.re)), a.im};
}

template <class F> C<F> pow_(C<F> base, C<F> exponent) {
    if (equals_(exponent, C<F>{0, 0})) return {1, 0};
    return equals_(base, C<F>{0, 0}) && exponent.re > 0 ? base : exp_(mul_(exponent, ln_(base)));
}

template <class F> C<F> sinh_(C<F> a) { return {sinh_(a.re) * cos_(a.im), cosh_(a.re) * sin_(a.im)}; }
template <class F> C<F> cosh_(C<F> a) { return {cosh_(a.re) * cos_(a.im), sinh_(a.re) * sin_(a.im)}; }

// Kahan's form, which neither cancels near a pole nor overflows far from one.
template <class F> C<F> tanh_(C<F> a) {
    if (abs_(a.re) > 20) return {copysign_(F(1), a.re), 0};
    const F tangent = tan_(a.im), sine = sinh_(a.re), secant_squared = 1 + tangent * tangent;
    const F scale = 1 + secant_squared * sine * sine;
    return {secant_squared * cosh_(a.re) * sine / scale, tangent / scale};
}

template <class F> C<F> times_i(C<F> a) { return {-a.im, a.re}; }
template <class F> C<F> sin_(C<F> a) { return neg_(times_i(sinh_(times_i(a)))); }
template <class F> C<F> cos_(C<F> a) { return cosh_(times_i(a)); }
template <class F> C<F> tan_(C<F> a) { return neg_(times_i(tanh_(times_i(a)))); }

}  // namespace step
