- op: leaky_gate
  args: (Tensor x, Tensor gate, float slope = 0.25)
  output: Tensor(out)
  infer_meta: {func: broadcast, param: [x, gate]}
  kernel: {func: leaky_gate}
  data_transform: {support_trans_dtype: [x, gate]}
  samples:
    - {x: [2, 3, 4, 5], gate: [4, 1]}

- op: counted_negation
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: counted_negation}
  samples:
    - {x: [2, 3]}

- op: float_functions
  doc: Between them, the groups use each method of `Float` that no standard op does.
  args: (Tensor x, Tensor y, int group)
  output: Tensor(a), Tensor(b), Tensor(c), Tensor(d), Tensor(e), Tensor(f)
  infer_meta: {func: broadcast, param: [x, y]}
  kernel: {func: float_functions}
  samples:
    - {x: [3, 9], y: [9], group: 0}
    - {x: [3, 9], y: [9], group: 1}
    - {x: [3, 9], y: [9], group: 2}
    - {x: [3, 9], y: [9], group: 3}

- op: row_spread
  doc: The largest of each row less its mean.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: row_spread_meta}
  kernel: {func: row_spread}
  samples:
    - {x: [5, 300]}
    - {x: {values: [[1, 2, 6]]}, out: {values: [3]}}

- op: misbehave
  doc: On a GPU, it runs the function of this name.
  args: (Tensor x, str function, int threads = 1)
  output: Tensor(out)
  infer_meta: {func: unchanged, param: [x]}
  kernel: {func: misbehave}
  samples:
    - {x: [1], function: copy}

- op: first_by_address
  doc: The first element, which the GPU's kernel reads through a plain number, as a library would.
  args: (Tensor x)
  output: Tensor(out)
  shapes: {x: [4], out: []}
  kernel: {func: first_by_address}
  samples:
    - {x: [4]}
