// The gradients of the queries that are hidden from cuDNN. The grid's axes are the rows, the heads or groups, and the batch.
// Each thread of a block has one element of a row.

template <class T> struct Rows {
    T* first;
    Array<3> strides;
    i64 len;

    T* row(i64 head, i64 index) const { return first + blockIdx.z * strides[0] + head * strides[1] + index * strides[2]; }
    f32 own(i64 head, i64 index) const { return threadIdx.x < len ? cast<f32>(row(head, index)[threadIdx.x]) : 0.0f; }

    void add(i64 head, i64 index, f32 term) const {
        if (threadIdx.x < len) row(head, index)[threadIdx.x] = cast<T>(own(head, index) + term);
    }
};

// What the pass over the queries leaves for the one over the keys. A weight is `exp(score - largest) * share`, and `mean` is
// that of the weights' gradients. A query that has no part in this has a share of zero.
struct Note {
    f32 largest, share, mean;
};

template <class T, class Mask> struct Call {
    Rows<const T> q, k, v, out, out_grad;
    Rows<const Mask> mask;
    i64 heads, group_heads, queries, keys;
    bool causal;
    f32 scale;
    Note* notes;

    i64 number(i64 head, i64 query) const { return (blockIdx.z * heads + head) * queries + query; }

    f32 score(i64 head, i64 query, i64 key) const {
        const f32 product = block_sum(q.own(head, query) * k.own(head / group_heads, key));
        return product * scale + cast<f32>(mask.row(head, query)[key]);
    }

    f32 weight_grad(i64 head, i64 query, i64 key) const { return block_sum(out_grad.own(head, query) * v.own(head / group_heads, key)); }

    Note add_to_query(i64 head, i64 query, Rows<T> q_grad) const {
        const f32 gradient = out_grad.own(head, query);
        if (block_max(gradient != 0 ? 1.0f : 0.0f) == 0) return {};
        const f32 mean = block_sum(gradient * out.own(head, query));
        f32 largest = lowest<f32>(), total = 0, sum = 0;
        for (i64 key = 0; key < (causal ? smaller(query + 1, keys) : keys); ++key) {
            const f32 found = score(head, query, key);
            if (found == lowest<f32>()) continue;
            const f32 raised = larger(largest, found), kept = exp(largest - raised), weight = exp(found - raised);
            sum = sum * kept + weight * (weight_grad(head, query, key) - mean) * k.own(head / group_heads, key);
            total = total * kept + weight, largest = raised;
        }
        if (total == 0) return {};
        q_grad.add(head, query, sum / total * scale);
        return {largest, 1 / total, mean};
    }

    bool has_work(i64 group) const {
        f32 found = 0;
        for (i64 row = threadIdx.x; row < group_heads * queries; row += blockDim.x) {
            if (notes[number(group * group_heads, row)].share != 0) found = 1;
        }
        return block_max(found) != 0;
    }

    void add_to_key(i64 group, i64 key, Rows<T> k_grad, Rows<T> v_grad) const {
        f32 for_k = 0, for_v = 0;
        for (i64 head = group * group_heads; head < (group + 1) * group_heads; ++head) {
            for (i64 query = causal ? key : 0; query < queries; ++query) {
                const Note note = notes[number(head, query)];
                if (note.share == 0) continue;
                const f32 weight = exp(score(head, query, key) - note.largest) * note.share;
                for_k += weight * (weight_grad(head, query, key) - note.mean) * q.own(head, query);
                for_v += weight * out_grad.own(head, query);
            }
        }
        k_grad.add(group, key, for_k * scale);
        v_grad.add(group, key, for_v);
    }
};

// `sizes` are the heads, the groups, the queries, the keys, and the lengths of a row of `q` and of `v`.
template <class T, class Mask>
void add_coarse_gradients(bool of_keys, Array<6> sizes, bool causal, f64 scale, const f32* logsumexp, f32 least_coarse, f32* notes,
                          const T* q, Array<3> q_strides, const T* k, Array<3> k_strides, const T* v, Array<3> v_strides,
                          const Mask* mask, Array<3> mask_strides, const T* out, Array<3> out_strides,
                          const T* out_grad, Array<3> out_grad_strides, T* q_grad, Array<3> q_grad_strides,
                          T* k_grad, Array<3> k_grad_strides, T* v_grad, Array<3> v_grad_strides) {
    const i64 queries = sizes[2], keys = sizes[3], depth = sizes[4], width = sizes[5];
    const Call<T, Mask> call{{q, q_strides, depth}, {k, k_strides, depth}, {v, v_strides, width}, {out, out_strides, width},
                             {out_grad, out_grad_strides, width}, {mask, mask_strides, keys}, sizes[0], sizes[0] / sizes[1],
                             queries, keys, causal, f32(scale), reinterpret_cast<Note*>(notes)};
    if (of_keys) {
        if (!call.has_work(blockIdx.y)) return;
        for (i64 key = blockIdx.x; key < keys; key += gridDim.x) {
            call.add_to_key(blockIdx.y, key, {k_grad, k_grad_strides, depth}, {v_grad, v_grad_strides, width});
        }
        return;
    }
    for (i64 query = blockIdx.x; query < queries; query += gridDim.x) {
        const f32 found = logsumexp[call.number(blockIdx.y, query)];
        const bool is_coarse = found != lowest<f32>() && larger(found, -found) >= least_coarse;
        const Note note = is_coarse ? call.add_to_query(blockIdx.y, query, {q_grad, q_grad_strides, depth}) : Note{};
        if (threadIdx.x == 0) call.notes[call.number(blockIdx.y, query)] = note;
    }
}
