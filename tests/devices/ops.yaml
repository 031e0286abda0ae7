- op: twice
  doc: Doubles a tensor of each form. It has only a CPU kernel.
  args: (Tensor x, Tensor maybe, Tensor[] list)
  output: Tensor(out), Tensor(maybe_out), Tensor[](list_out){list.size()}
  optional: maybe, maybe_out
  infer_meta: {func: twice_meta}
  kernel: {func: twice}
  data_transform: {support_trans_dtype: [x, maybe, list]}
  inplace: (x -> out), (maybe -> maybe_out), (list -> list_out)
  samples:
    - {x: [2, 3], maybe: [4], list: [[2], [3, 2]]}

- op: join
  doc: Two vectors, one after the other.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta: {func: join_meta}
  kernel: {func: join}
  samples:
    - {x: [3], y: [5]}

- op: head
  doc: As many leading elements of `x` as `count` says.
  args: (Tensor x, Tensor count)
  output: Tensor(out)
  infer_meta: {func: head_meta}
  kernel: {func: head, data_type: x}
  samples:
    - {x: {values: [4, 5, 6]}, count: {values: [2], dtype: int64}, out: {values: [4, 5]}}

- op: same_coo
  doc: A copy of `x`.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel:
    func: same_coo {sparse_coo -> sparse_coo}
  samples:
    - {x: {shape: [3, 4], kind: sparse_coo}}
