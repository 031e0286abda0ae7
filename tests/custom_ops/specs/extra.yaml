# The same op and kernel names as in the root, with another meaning.
- op: affine
  args: (Tensor x)
  output: Tensor
  infer_meta: {func: extra::Same}
  kernel: {func: affine}
  samples: [{x: {values: [1, 2]}, out: {values: [-1, -2]}}]
