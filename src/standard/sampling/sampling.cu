// A thread block takes one row of logits, and reads it several times. It sorts nothing.

constexpr int MOST_THREADS = 512, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS;

struct Reached {
    i64 index;
    // The sum of the terms before that one, and of all.
    u64 before, total;
};

// Finds the first of `count` terms at which their running sum reaches `wanted(total)`, which is from 1 to the total.
// Every thread must call it.
template <class Term, class Wanted> Reached first_reaching(i64 count, Term term, Wanted wanted) {
    __shared__ u64 of_threads[MOST_THREADS];
    __shared__ Reached found;
    const i64 len = (count + blockDim.x - 1) / blockDim.x;
    u64 own = 0;
    for (i64 at = threadIdx.x * len; at < smaller(count, (threadIdx.x + 1) * len); ++at) own += term(at);
    const u64 total = block_reduce(own, [](u64 a, u64 b) { return a + b; });
    of_threads[threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.x == 0) {
        const u64 goal = wanted(total);
        u64 before = 0;
        i64 at = 0;
        for (u32 thread = 0; thread + 1 < blockDim.x && before + of_threads[thread] < goal; ++thread) before += of_threads[thread], at += len;
        while (at + 1 < count && before + term(at) < goal) before += term(at++);
        found = {smaller(at, count - 1), before, total};
    }
    __syncthreads();
    const Reached result = found;
    __syncthreads();
    return result;
}

// Ranks the logits, with the largest first.
inline u32 rank_of(f32 logit) {
    const u32 bits = __float_as_uint(logit + 0.0f);
    return bits >> 31 ? bits : ~bits & 0x7fffffff;
}

// The rank of the logit at which the sum of `term`, from the largest logit down, reaches `wanted(total)`. It is found a
// digit at a time, from the sums for each value of that digit.
template <class Logit, class Term, class Wanted> u32 rank_reaching(i64 classes, Logit logit, Term term, Wanted wanted) {
    // A sum is two words, since shared memory has no instruction that adds 64 bits.
    u32 *low = dynamic_shared<u32>(), *high = low + DIGITS;
    u64 prefix = 0, left = 0;
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        for (int digit = threadIdx.x; digit < DIGITS; digit += blockDim.x) low[digit] = high[digit] = 0;
        __syncthreads();
        for (i64 at = threadIdx.x; at < classes; at += blockDim.x) {
            const u32 digits = rank_of(logit(at)) >> shift;
            const u64 own = digits >> DIGIT_BITS == prefix ? term(at) : 0;
            if (own == 0) continue;
            const u32 carried = u32((own + atomicAdd(&low[digits % DIGITS], u32(own))) >> 32);
            if (carried) atomicAdd(&high[digits % DIGITS], carried);
        }
        __syncthreads();
        const auto goal = [&](u64 total) { return shift == 2 * DIGIT_BITS ? wanted(total) : left; };
        const Reached digit = first_reaching(DIGITS, [&](i64 at) { return u64(high[at]) << 32 | low[at]; }, goal);
        prefix = prefix << DIGIT_BITS | digit.index, left = goal(digit.total) - digit.before;
    }
    return u32(prefix);
}

// A `sharpness` of 0 asks for the first of the likeliest classes.
template <class T>
void multinomial(const T* logits, i64 classes, const f64* draws, f32 sharpness, f32 unit, i64 top_k, f64 top_p,
                 Failure no_distribution, Failure bad_draw, i64* out) {
    const auto logit = [&](i64 at) { return cast<f32>(logits[blockIdx.x * classes + at]); };
    f32 largest = lowest<f32>();
    for (i64 at = threadIdx.x; at < classes; at += blockDim.x) largest = larger(largest, logit(at));
    largest = block_max(largest);
    const f64 draw = draws[blockIdx.x];
    if (!(largest > lowest<f32>() && draw >= 0 && draw <= 1)) {
        if (threadIdx.x == 0) (largest > lowest<f32>() ? bad_draw : no_distribution).report(blockIdx.x), out[blockIdx.x] = 0;
        return;
    }

    u32 last = sharpness == 0 ? rank_of(largest) : ~0u;
    const auto weight = [&](i64 at) {
        const f32 own = logit(at);
        return rank_of(own) > last ? 0 : u64((own == largest ? 1 : exp((own - largest) * sharpness)) * unit);
    };
    if (sharpness > 0 && top_k > 0 && top_k < classes) {
        last = rank_reaching(classes, logit, [](i64) { return u64(1); }, [&](u64) { return u64(top_k); });
    }
    if (sharpness > 0 && top_p < 1) {
        last = rank_reaching(classes, logit, weight, [&](u64 total) { return smaller(larger<u64>(u64(ceil(top_p * f64(total))), 1), total); });
    }
    const auto goal = [&](u64 total) { return sharpness == 0 ? 1 : smaller(u64(draw * f64(total)), total - 1) + 1; };
    const i64 picked = first_reaching(classes, weight, goal).index;
    if (threadIdx.x == 0) out[blockIdx.x] = picked;
}
