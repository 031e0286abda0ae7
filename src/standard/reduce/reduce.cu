// Each reducer is an associative and commutative fold, with a total of at most 16 bytes.

// It adds in the widest type of the family, so that a long sum neither stalls nor overflows.
template <class T> struct Sum {
    static auto lift(T value, i64) {
        if constexpr (is_complex<T>) return cast<c128>(value);
        else if constexpr (is_float<Compute<T>>) return cast<f64>(value);
        else return cast<i64>(value);
    }

    static auto identity() { return lift(T{}, 0); }
    static i64 combine(i64 a, i64 b) { return i64(u64(a) + u64(b)); }
    static f64 combine(f64 a, f64 b) { return a + b; }
    static c128 combine(c128 a, c128 b) { return {a.re + b.re, a.im + b.im}; }
    template <class Total> static Total finish(Total total, i64) { return total; }
};

template <class T> struct Mean : Sum<T> {
    static f64 finish(f64 total, i64 count) { return total / f64(count); }
    static c128 finish(c128 total, i64 count) { return {total.re / f64(count), total.im / f64(count)}; }
};

template <class T> struct Max {
    using C = Compute<T>;

    static C lift(T value, i64) { return widen(value); }
    static C identity() { return lowest<C>(); }
    static C combine(C a, C b) { return larger(a, b); }
    static C finish(C total, i64) { return total; }
};

template <class T> struct Min : Max<T> {
    using C = Compute<T>;

    static C identity() { return highest<C>(); }
    static C combine(C a, C b) { return smaller(a, b); }
};

// NaN ranks above every number, and of equals the first wins.
template <class T> struct ArgMax {
    struct Total { Compute<T> value; i64 index; };

    static bool outranks(Total a, Total b) { return a.value > b.value || (a.value != a.value && b.value == b.value); }
    static Total lift(T value, i64 index) { return {widen(value), index}; }
    static Total identity() { return {lowest<Compute<T>>(), highest<i64>()}; }
    static Total combine(Total a, Total b) { return outranks(a, b) || (!outranks(b, a) && a.index < b.index) ? a : b; }
    static i64 finish(Total total, i64) { return total.index; }
};

// `sizes` are the results, the elements of each, the threads of a block that share one, and the blocks
// that do. Several blocks leave their totals in `scratch`, and a second launch `joins` those.
template <template <class> class Reducer, class T, class Kept, class Reduced, class Out>
void reduce(const T* x, Kept kept, Reduced reduced, Array<4> sizes, bool is_along, c128* scratch, bool joins, Out* out) {
    using R = Reducer<T>;
    using Total = decltype(R::identity());
    __shared__ Total totals[256];
    Total* const partials = reinterpret_cast<Total*>(scratch);

    const i64 results = sizes[0], count = sizes[1];
    const u32 team = u32(sizes[2]), teams = 256 / team, parts = u32(sizes[3]), sharers = joins ? 1 : parts;
    const u32 member = is_along ? threadIdx.x % team : threadIdx.x / teams, part = blockIdx.x % sharers;
    const i64 result = i64(blockIdx.x / sharers) * teams + (is_along ? threadIdx.x / team : threadIdx.x % teams);

    Total total = R::identity();
    if (result < results && joins) {
        for (u32 at = member; at < parts; at += team) total = R::combine(total, partials[result * parts + at]);
    } else if (result < results) {
        const i64 start = kept.offset(result);
#pragma unroll 4
        for (i64 at = i64(part) * team + member; at < count; at += i64(parts) * team) {
            total = R::combine(total, R::lift(x[start + reduced.offset(at)], at));
        }
    }
    for (u32 half = team / 2; half > 0; half /= 2) {
        if (half <= member && member < 2 * half) totals[threadIdx.x] = total;
        __syncthreads();
        if (member < half) total = R::combine(total, totals[threadIdx.x + half * (is_along ? 1 : teams)]);
    }
    if (member != 0 || result >= results) return;
    if (sharers > 1) partials[result * parts + part] = total;
    else out[result] = cast<Out>(R::finish(total, count));
}
