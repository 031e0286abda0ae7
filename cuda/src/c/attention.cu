// `mask_rows` finds the start of each query's row of the mask, and `mask_step` leads along it.

// What an element of a mask adds to a score.
template <class C, class Mask> C addend(Mask element) {
    if constexpr (is_same<Mask, Bool>) return element.bits ? C(0) : lowest<C>();
    else return cast<C>(element);
}

// The row of scores that a thread block works on. `sizes` are the rows of each group that are in memory, the first of
// those, all the rows of a group, the queries of a head, and the keys.
template <class C, class Mask> struct Row {
    i64 number, keys, visible, mask_step;
    const Mask* mask;
    C scale;

    template <class MaskRows>
    Row(const Mask* masks, MaskRows mask_rows, i64 mask_step, Array<5> sizes, bool causal, f64 scale)
        : number(blockIdx.x / sizes[0] * sizes[2] + sizes[1] + blockIdx.x % sizes[0]), keys(sizes[4]),
          visible(causal ? number % sizes[3] + 1 : keys), mask_step(mask_step),
          mask(masks ? masks + mask_rows.offset(number) : masks), scale(C(scale)) {}

    C score(const C* products, i64 key) const {
        if (key >= visible) return lowest<C>();
        return mask ? products[key] * scale + addend<C>(mask[key * mask_step]) : products[key] * scale;
    }
};

// The exponential of `score` less `shift`. A query that may look nowhere has a shift of minus infinity, and no weights.
template <class C> C weight(C score, C shift) { return exp(score - (shift == lowest<C>() ? infinity<C>() : shift)); }

// Turns the products of a query and the keys into their softmax, times `boost`.
template <class Mask, class MaskRows, class C, class T>
void weigh(const Mask* mask, MaskRows mask_rows, i64 mask_step, Array<5> sizes, bool causal, f64 scale, const C* products, f64 boost,
           T* weights, C* logsumexp) {
    const Row<C, Mask> row(mask, mask_rows, mask_step, sizes, causal, scale);
    products += blockIdx.x * row.keys, weights += blockIdx.x * row.keys;

    C largest = lowest<C>();
    for (i64 key = threadIdx.x; key < row.keys; key += blockDim.x) largest = larger(largest, row.score(products, key));
    largest = block_max(largest);

    C total = 0;
    for (i64 key = threadIdx.x; key < row.keys; key += blockDim.x) total += weight(row.score(products, key), largest);
    total = block_sum(total);
    if (threadIdx.x == 0) logsumexp[row.number] = largest + log(total);

    const C factor = total == 0 ? C(0) : C(boost) / total;
    for (i64 key = threadIdx.x; key < row.keys; key += blockDim.x) weights[key] = cast<T>(weight(row.score(products, key), largest) * factor);
}

// Turns a query's products with the keys into its `weights`, and their gradients into those of the products, in place.
template <class Mask, class MaskRows, class C>
void weigh_backward(const Mask* mask, MaskRows mask_rows, i64 mask_step, Array<5> sizes, bool causal, f64 scale, const C* logsumexp,
                    const C* out, const C* out_grad, i64 width, C* weights, C* slopes) {
    const Row<C, Mask> row(mask, mask_rows, mask_step, sizes, causal, scale);
    weights += blockIdx.x * row.keys, slopes += blockIdx.x * row.keys;

    C mean = 0;
    for (i64 at = threadIdx.x; at < width; at += blockDim.x) mean += out[row.number * width + at] * out_grad[row.number * width + at];
    mean = block_sum(mean);

    // Rounding has taken the logarithm of the sum out of a large log-sum-exp, as under a mask of -1e9.
    const C shift = logsumexp[row.number], magnitude = shift < 0 ? -shift : shift;
    C share = 1;
    if (magnitude >= 256 && -magnitude != lowest<C>()) {
        C total = 0;
        for (i64 key = threadIdx.x; key < row.keys; key += blockDim.x) total += weight(row.score(weights, key), shift);
        total = block_sum(total);
        share = total == 0 ? total : 1 / total;
    }

    for (i64 key = threadIdx.x; key < row.keys; key += blockDim.x) {
        weights[key] = weight(row.score(weights, key), shift) * share;
        slopes[key] = weights[key] * (slopes[key] - mean) * row.scale;
    }
}

// The rest prepares and mends the calls of cuDNN.

// `sizes` are the elements of `out`, those of one of its rows, and the keys, after which a row is padded.
template <class Mask, class MaskRows, class T> void make_additive(const Mask* mask, MaskRows mask_rows, i64 mask_step, Array<3> sizes, T* out) {
    const i64 at = thread_index(), key = at % sizes[1];
    if (at < sizes[0]) out[at] = cast<T>(key < sizes[2] ? addend<f32>(mask[mask_rows.offset(at / sizes[1]) + key * mask_step]) : lowest<f32>());
}

// Writes the results of each query that may look nowhere. `sizes` are all rows, the queries of a head, the keys, and
// the width of `out`.
template <class Mask, class MaskRows, class OutRows, class T>
void clear_blind_rows(const Mask* mask, MaskRows mask_rows, i64 mask_step, Array<4> sizes, bool causal, OutRows out_rows, T* out, f32* logsumexp) {
    const i64 row = thread_index(), visible = causal ? smaller(row % sizes[1] + 1, sizes[2]) : sizes[2];
    if (row >= sizes[0]) return;
    mask += mask_rows.offset(row), out += out_rows.offset(row);
    for (i64 key = 0; key < visible; ++key) {
        if (addend<f32>(mask[key * mask_step]) != lowest<f32>()) return;
    }
    for (i64 at = 0; at < sizes[3]; ++at) out[at] = cast<T>(0.0f);
    logsumexp[row] = lowest<f32>();
}

// Where a log-sum-exp has a magnitude of at least `limit`, it gives the query one under which its weights are zero, and not NaN.
inline void hide_queries(const f32* logsumexp, i64 len, f32 limit, f32* out) {
    if (thread_index() >= len) return;
    const f32 found = logsumexp[thread_index()];
    out[thread_index()] = larger(found, -found) >= limit ? 1e30f : found;
}
