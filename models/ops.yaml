- op: rotary
  doc: >
    The rotary position embedding of `x`, which is `[heads, tokens, D]` at `positions`.
    Elements `i` and `i + D/2` turn by the token's position times `theta` to the `-2i/D`.
  args: (Tensor x, Tensor positions, double theta = 10000)
  output: Tensor(out)
  infer_meta: {func: rotary_meta, param: [x, positions]}
  kernel: {func: rotary, data_type: x}
  samples:
    - {x: [3, 5, 8], positions: [5]}
    - x: {values: [[[1, 1, 0, 0]]]}
      positions: {values: [1]}
      theta: 4
      out: {values: [[[0.540302, 0.877583, 0.841471, 0.479426]]]}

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
