# What a graph runs in place of `linear` and `conv2d`, on the CPU and in floats of up to 32 bits, where the weight is constant.

- op: panels
  doc: >
    The rows of `weight`, which is `[..., out, depth]`, in panels of 16: `[..., ceil(out / 16), depth, 16]`.
    The last panel is filled up with zeros.
  args: (Tensor weight)
  output: Tensor(out)
  infer_meta: {func: panels_meta}
  kernel: {func: panels}
  samples:
    - {weight: [2, 19, 5]}
    - {weight: {values: [[7]]}, out: {values: [[[7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]]]}}

- op: winograd_filters
  doc: >
    The 3 by 3 filters of `weight` for Winograd's algorithm with `tile` by `tile` results, which is 2, 3 or 4:
    `[(tile + 2)^2, out, C]`.
  args: (Tensor weight, int tile)
  output: Tensor(out)
  infer_meta: {func: winograd_filters_meta}
  kernel: {func: winograd_filters}
  samples:
    - {weight: [5, 2, 3, 3], tile: 4}
    - weight: {values: [[[[4, 0, 0], [0, 0, 0], [0, 0, 0]]]]}
      tile: 2
      out: {values: [[[4]], [[-2]], [[-2]], [[0]], [[-2]], [[1]], [[1]], [[0]], [[-2]], [[1]], [[1]], [[0]], [[0]], [[0]], [[0]], [[0]]]}

- op: winograd_gains
  doc: >
    The largest magnitude among the taps of each channel of the 3 by 3 filters of `weight`. If the taps of some filter all
    have one sign, Winograd's algorithm must not be used, and the result is all NaN.
  args: (Tensor weight)
  output: Tensor(out)
  infer_meta: {func: winograd_gains_meta}
  kernel: {func: winograd_gains}
  samples:
    - {weight: [5, 2, 3, 3]}
    - {weight: {values: [[[[1, 0, 0], [0, -3, 0], [0, 0, 2]]]]}, out: {values: [3]}}

- op: linear
  doc: "`linear` with the `panels` of a weight of `outputs` rows."
  args: (Tensor x, Tensor panels, Tensor bias, int64_t outputs)
  output: Tensor(out)
  optional: bias
  infer_meta: {func: linear_meta}
  kernel: {func: linear, param: [x, panels, bias]}
  data_transform: {support_trans_dtype: [x, panels, bias]}
  samples:
    - {x: [2, 7, 19], panels: [5, 19, 16], bias: [70], outputs: 70}
    - {x: [3, 4], panels: [9, 4, 16], outputs: 144}

- op: conv2d
  doc: >
    `conv2d` with the `panels` of a channels-last `weight`, of which it reads only the shape. `transformed` are the
    panels of the same weight's `winograd_filters`, for speed, and `gains` are its `winograd_gains`. They are used only in
    float32, and not for a tile with a pixel far above another.
  args: >
    (Tensor x, Tensor weight, Tensor panels, Tensor transformed, Tensor gains, Tensor bias,
     int[] strides = {1, 1}, int[] padding = {0, 0}, int[] dilations = {1, 1})
  output: Tensor(out)
  optional: transformed, gains, bias
  infer_meta: {func: conv2d_meta}
  kernel: {func: conv2d}
  data_transform: {support_trans_dtype: [x, panels, transformed, gains, bias]}
  samples:
    - {x: [2, 3, 7, 6], weight: [18, 3, 3, 2], panels: [2, 18, 16], bias: [18], strides: [2, 1], padding: [1, 2]}
    - {x: [1, 4, 7, 5], weight: [6, 4, 2, 2], panels: [1, 16, 16], dilations: [2]}
