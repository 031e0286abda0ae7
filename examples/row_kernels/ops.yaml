- op: rms_norm
  doc: Divides each row by its root mean square, then scales by `weight`.
  args: (Tensor x, Tensor weight, double epsilon = 1e-6)
  output: Tensor(out)
  shapes: {x: [..., width], weight: [width], out: [..., width]}
  kernel: {func: rms_norm, data_type: x}
  backward: derive

- op: add_rms_norm
  doc: The sum of `x` and `residual`, and the `rms_norm` of that.
  args: (Tensor x, Tensor residual, Tensor weight, double epsilon = 1e-6)
  output: Tensor(sum), Tensor(out)
  shapes: {x: [..., width], residual: [..., width], weight: [width], sum: [..., width], out: [..., width]}
  kernel: {func: add_rms_norm, data_type: x}
  backward: derive

- op: layer_norm
  doc: Normalises each row to mean 0 and variance 1, then scales by `weight` and adds `bias`.
  args: (Tensor x, Tensor weight, Tensor bias, double epsilon = 1e-5)
  output: Tensor(out)
  optional: weight, bias
  shapes: {x: [..., width], weight: [width], bias: [width], out: [..., width]}
  kernel: {func: layer_norm, data_type: x}
  backward: derive

- op: softmax
  doc: The exponentials of `x`, scaled to add up to one along `axis`.
  args: (Tensor x, int axis = -1)
  output: Tensor(out)
  shapes: {x: [..., width], out: [..., width]}
  rows: {axes: axis}
  kernel: {func: softmax}
  backward: derive

- op: cross_entropy
  doc: The loss of each row of `logits`. It is zero where the label is `ignore_index`.
  args: (Tensor logits, Tensor label, int64_t ignore_index = -100, double smoothing = 0)
  output: Tensor(loss)
  shapes: {logits: [..., classes], label: [...], loss: [...]}
  kernel: {func: cross_entropy, data_type: logits}
  backward: derive
  samples:
    - {logits: [2, 3, 70], label: {shape: [2, 3], range: [0, 69], dtype: int64}, smoothing: 0.1}
    - {logits: {values: [[0, 0], [1, 5]]}, label: {values: [1, -100], dtype: int64}, loss: {values: [0.693147, 0]}}

- op: kl_divergence
  doc: The Kullback-Leibler divergence of the `softmax` of each row of `logits` from the probabilities `target`.
  args: (Tensor logits, Tensor target)
  output: Tensor(loss)
  shapes: {logits: [..., classes], target: [..., classes], loss: [...]}
  kernel: {func: kl_divergence}
  backward: derive
  samples:
    - {logits: [2, 3, 70], target: {shape: [2, 3, 70], range: [0.01, 1]}}
    - {logits: {values: [0, 0]}, target: {values: [1, 0]}, loss: {values: 0.693147}}

- op: rotary
  doc: Turns each pair of elements, one from each half of a row, by the angle whose cosine and sine are given.
  args: (Tensor x, Tensor cos, Tensor sin)
  output: Tensor(out)
  shapes: {x: [..., 2 * half], cos: [..., half], sin: [..., half], out: [..., 2 * half]}
  kernel: {func: rotary, data_type: x}
  backward: derive

- op: geglu
  doc: The GELU of the first half of each row, times the second half.
  args: (Tensor x)
  output: Tensor(out)
  shapes: {x: [..., 2 * half], out: [..., half]}
  kernel: {func: geglu}
  backward: derive

- op: swiglu
  doc: The SiLU of `gate`, times `up`.
  args: (Tensor gate, Tensor up)
  output: Tensor(out)
  shapes: {gate: [...], up: [...], out: [...]}
  kernel: {func: swiglu}
  backward: derive
