- op: every_function
  doc: Function number `which` of the trait `Float`.
  args: (Tensor x, Tensor y, int which)
  output: Tensor(out)
  infer_meta: {func: broadcast, param: [x, y]}
  kernel: {func: every_function}
  backward: derive

- op: polar
  doc: It has a mask, two outputs, and an input that its kernel takes twice.
  args: (Tensor flips, Tensor radius, Tensor angle, float turn = 0.5)
  output: Tensor(x), Tensor(y)
  infer_meta: {func: broadcast, param: [flips, radius, angle]}
  kernel: {func: polar, param: [flips, radius, radius, angle, turn]}
  data_transform: {support_trans_dtype: [radius, angle]}
  backward: derive
  samples:
    - {flips: [5], radius: [3, 5], angle: [3, 1]}

- op: cube
  args: (Tensor x, double scale = 1)
  output: Tensor(out), Tensor(square)
  intermediate: square
  infer_meta: {func: unchanged, param: [x]}
  kernel: {func: cube}
  inplace: (x -> out)
  backward: cube_grad
  samples:
    - {x: [2, 3], scale: 0.5}

- backward_op: cube_grad
  forward: cube (Tensor input, double factor) -> Tensor(result), Tensor(squared)
  args: (Tensor squared, Tensor result_grad, Scalar factor, double slope = 3)
  output: Tensor(input_grad)
  infer_meta: {func: unchanged, param: [squared]}
  kernel: {func: cube_grad}
  backward: cube_double_grad
  samples:
    - {squared: [5], result_grad: [5], factor: 0.5}

- backward_op: cube_double_grad
  forward: cube_grad (Tensor squared, Tensor grad, Scalar factor, double slope) -> Tensor(out)
  args: (Tensor squared, Tensor grad, Tensor out_grad, Scalar factor, double slope)
  output: Tensor(squared_grad), Tensor(grad_grad)
  composite: cube_double_grad(squared, grad, out_grad, factor, slope, squared_grad, grad_grad)

- op: reverse_gradient
  doc: It gives its input itself.
  args: (Tensor x)
  output: Tensor(out)
  invoke: identity(x)
  backward: reverse_gradient_grad
  samples:
    - {x: [3]}

- backward_op: reverse_gradient_grad
  forward: reverse_gradient (Tensor x) -> Tensor(out)
  args: (Tensor x, Tensor out_grad)
  output: Tensor(x_grad)
  no_need_buffer: x
  composite: negated(x, out_grad)

- op: weigh
  doc: Only `x` and `out` have gradients.
  args: (Tensor x, Tensor weight)
  output: Tensor(out), Tensor(both)
  infer_meta: {func: broadcast}
  kernel: {func: weigh}
  backward: weigh_grad
  samples:
    - {x: [5], weight: [5]}

- backward_op: weigh_grad
  forward: weigh (Tensor x, Tensor weight) -> Tensor(out), Tensor(both)
  args: (Tensor weight, Tensor out_grad)
  output: Tensor(x_grad)
  composite: product(weight, out_grad)

- op: masked
  doc: The float input `mask` has no gradient, and may not be cast.
  args: (Tensor a, Tensor mask)
  output: Tensor(out)
  infer_meta: {func: broadcast}
  kernel: {func: masked}
  backward: masked_grad
  samples:
    - {a: [5], mask: [5]}

- backward_op: masked_grad
  forward: masked (Tensor a, Tensor mask) -> Tensor(out)
  args: (Tensor mask, Tensor out_grad)
  output: Tensor(a_grad)
  composite: product(mask, out_grad)

- op: gain
  doc: Each of its kernels takes `factor` as float32.
  args: (Tensor x, Tensor factor)
  output: Tensor(out)
  infer_meta: {func: gain_meta}
  kernel: {func: gain, data_type: x}
  backward: gain_grad
  samples:
    - {x: [5], factor: [5]}

- backward_op: gain_grad
  forward: gain (Tensor x, Tensor factor) -> Tensor(out)
  args: (Tensor x, Tensor factor, Tensor out_grad)
  output: Tensor(x_grad), Tensor(factor_grad)
  composite: gain_grad(x, factor, out_grad)

- op: single_only
  doc: It has no kernel of its own, and the op that it calls has none for float64.
  args: (Tensor x, Tensor weight)
  output: Tensor(out), Tensor(both)
  invoke: weigh(x, weight)
  backward: single_only_grad
  samples:
    - {x: [5], weight: [5]}

- backward_op: single_only_grad
  forward: single_only (Tensor x, Tensor weight) -> Tensor(out), Tensor(both)
  args: (Tensor weight, Tensor out_grad)
  output: Tensor(x_grad)
  composite: product(weight, out_grad)

- op: opaque
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: opaque}

- op: row_dot
  doc: The dot product of each row of `x` with `y`.
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  infer_meta: {func: row_dot_meta, spmd_rule: crate::kernels::row_dot_sharding}
  kernel: {func: row_dot}
