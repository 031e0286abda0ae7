# What the fused layers run on a device whose kernels have an epilogue, and what a graph runs for products of few rows.
# Each rounds only once.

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

- op: project
  doc: >
    Up to 8 rows of `x` times each of up to 3 `weights`, plus its bias and the `residual`. Before that `x` goes through
    `rms_norm` if the call `normalizes`, and is multiplied by `gain`. Each weight has the name of its format, which is
    empty if it is not quantised. `exact` is as for `quantized_linear`.
  args: >
    (Tensor x, Tensor gain, Tensor[] weights, Tensor[] biases, Tensor residual, str[] formats, bool normalizes = false,
     double epsilon = 0, bool exact = false)
  output: Tensor[](out){weights.size()}
  optional: gain, biases, residual
  infer_meta: {func: project_meta, param: [x, gain, weights, biases, residual, formats]}
  kernel: {func: project, data_type: x}
  samples:
    - {x: [3, 32], gain: {shape: [32], dtype: float32}, formats: ["", q4_0, ""], normalizes: true, epsilon: 0.01, exact: true,
       weights: [{shape: [9, 32], dtype: bfloat16}, {shape: [130, 18], range: [0, 45], dtype: uint8}, {shape: [2, 32], dtype: float32}]}
    - {x: [1, 1, 1100], weights: [{shape: [3, 1100], range: [-0.1, 0.1], dtype: float32}], biases: [[3]], residual: [1, 1, 3], formats: [""]}
    - {x: {values: [1, 7]}, weights: [{values: [[5, 10]], dtype: float32}], formats: [""], normalizes: true, out: [{values: [15]}]}

- op: project_gated
  doc: "`swiglu` of the two results of `project`."
  args: >
    (Tensor x, Tensor gain, Tensor[] weights, Tensor[] biases, str[] formats, bool normalizes = false, double epsilon = 0,
     bool exact = false)
  output: Tensor(out)
  optional: gain, biases
  infer_meta: {func: project_gated_meta, param: [x, gain, weights, biases, formats]}
  kernel: {func: project_gated, data_type: x}
  samples:
    - {x: {shape: [2, 32], range: [-2, 2]}, gain: {shape: [32], range: [-2, 2], dtype: float32}, biases: [[5], [5]], formats: [q8_0, ""], exact: true,
       weights: [{shape: [5, 34], range: [0, 35], dtype: uint8}, {shape: [5, 32], range: [-1, 1], dtype: float16}], normalizes: true, epsilon: 0.01}
    - {x: {values: [2]}, weights: [{values: [[1]], dtype: float32}, {values: [[1.5]], dtype: float32}], formats: ["", ""], out: {values: [5.284782]}}
