- op: squared_relu
  doc: The square of `x` where it is positive, and else zero.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: squared_relu}
  backward: derive
  samples:
    - {x: [3, 37]}
    - {x: {values: [-1, 3]}, out: {values: [0, 9]}}
