# What the fused layers run on a device whose kernels have an epilogue. Each rounds only once.

- op: linear
  doc: "`linear`, plus a `residual` of the result's shape, and then `relu` if asked."
  args: (Tensor x, Tensor weight, Tensor bias, Tensor residual, bool relu = false)
  output: Tensor(out)
  optional: bias, residual
  infer_meta: {func: linear_meta, param: [x, weight, bias, residual]}
  kernel: {func: linear}
  samples:
    - {x: [2, 7, 19], weight: [10, 19], bias: [10], residual: [2, 7, 10], relu: true}
    - {x: [5], weight: [3, 5], residual: [3]}
    - {x: {values: [[1, 2]]}, weight: {values: [[3, 4], [-3, 1]]}, relu: true, out: {values: [[11, 0]]}}

- op: conv2d_relu
  doc: "`conv2d`, plus a `residual` of the result's shape, and then `relu`."
  args: (Tensor x, Tensor weight, Tensor bias, Tensor residual, int[] strides, int[] padding, int[] dilations, int groups)
  output: Tensor(out)
  optional: bias, residual
  infer_meta: {func: conv2d_relu_meta}
  kernel: {func: conv2d_relu}
  samples:
    - {x: [2, 3, 7, 6], weight: [5, 3, 3, 2], bias: [5], residual: [2, 5, 4, 9], strides: [2, 1], padding: [1, 2], dilations: [1], groups: 1}
    - {x: [1, 4, 7, 5], weight: [6, 2, 2, 2], bias: [6], strides: [1], padding: [0], dilations: [2], groups: 2}
    - {x: {values: [[[[1, 2]]]]}, weight: {values: [[[[3]]]]}, residual: {values: [[[[-4, 1]]]]}, strides: [1], padding: [0],
       dilations: [1], groups: 1, out: {values: [[[[0, 7]]]]}}
