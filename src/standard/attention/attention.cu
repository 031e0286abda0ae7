// The softmax of one row of scores for each block. `sizes` are the rows of each group that are here, the
// first of those, all the rows of a group, the queries of a head, and the keys.
template <class C, class Mask, class MaskRows, class T>
void weigh(const C* scores, const Mask* mask, MaskRows mask_rows, i64 mask_step, Array<5> sizes, bool causal, f64 scale,
           f64 boost, T* weights, C* logsumexp) {
    const i64 row = blockIdx.x / sizes[0] * sizes[2] + sizes[1] + blockIdx.x % sizes[0], keys = sizes[4];
    const i64 visible = causal ? row % sizes[3] + 1 : keys, mask_start = mask_rows.offset(row);
    scores += blockIdx.x * keys, weights += blockIdx.x * keys;

    const auto score = [&](i64 key) -> C {
        if (key >= visible) return lowest<C>();
        const C scaled = scores[key] * C(scale);
        if (!mask) return scaled;
        const C entry = cast<C>(mask[mask_start + key * mask_step]);
        return scaled + (!is_same<Mask, Bool> ? entry : entry != 0 ? C(0) : lowest<C>());
    };

    C largest = lowest<C>();
    for (i64 key = threadIdx.x; key < keys; key += blockDim.x) largest = larger(largest, score(key));
    largest = block_max(largest);

    C total = 0;
    for (i64 key = threadIdx.x; key < keys; key += blockDim.x) total += exp(score(key) - largest);
    total = block_sum(total);

    if (threadIdx.x == 0) logsumexp[row] = largest == lowest<C>() ? largest : largest + log(total);

    // A query that may look nowhere gives zeros.
    for (i64 key = threadIdx.x; key < keys; key += blockDim.x) {
        weights[key] = cast<T>(largest == lowest<C>() ? C(0) : exp(score(key) - largest) / total * C(boost));
    }
}
