- op: row_softmax_of_product
  doc: It has a kernel, and its pattern has a standard op with a literal.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta: {func: broadcast}
  kernel: {func: row_softmax_of_product}
  fuses: softmax(multiply(x, y), 1)
  samples:
    - {x: [3, 5], y: [3, 5]}

- op: clipped_square
  args: (Tensor x, double low, double high = 100)
  output: Tensor(out)
  infer_meta: {func: unchanged, param: [x]}
  kernel: {func: clipped_square}
  fuses: clip(multiply(x, x), low, high)
  samples:
    - {x: [3, 5], low: 0.5, high: 2}

- op: residual_norm
  args: (Tensor x, Tensor residual, Tensor weight, double epsilon = 1e-6)
  output: Tensor(sum), Tensor(out)
  shapes: {x: [..., width], residual: [..., width], weight: [width], sum: [..., width], out: [..., width]}
  kernel: {func: residual_norm}
  fuses: add(x, residual), rms_norm(add(x, residual), weight, epsilon)

- op: tally
  doc: A copy of `x`. Its kernel counts its calls.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: tally}
  traits: pir::SideEffectTrait

- op: pause
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: pause}
  samples:
    - {x: [3]}
