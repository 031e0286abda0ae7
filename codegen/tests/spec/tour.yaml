- op: scale
  doc: Multiplies by a number.
  args: (Tensor x, Scalar by = 1, int64_t repeat = 2 << 1, DataType dtype = DataType::UNDEFINED)
  output: Tensor
  infer_meta:
    func: unchanged
    spmd_rule: ElementwiseSpmd
  kernel:
    func: scale {dense -> dense}
          scale_rows {selected_rows -> selected_rows}
    data_type: dtype > float(x)
    backend: x
    layout: x
  inplace: (x -> out)
  backward: scale_grad
  interfaces: paddle::dialect::InferSymbolicShapeInterface
  support_dygraph_mode: true
  samples:
    - {x: [2, 3], dtype: float64}
    - {x: {values: [[1, .inf]], dtype: float32}, by: 2.5, out: {values: [[2.5, .inf]]}}

- backward_op: scale_grad
  forward: scale (Tensor input, Scalar by, int64_t repeat, DataType dtype) -> Tensor(result)
  args: (Tensor input, Tensor result_grad, Scalar by)
  output: Tensor(input_grad)
  invoke: scale(result_grad, by, 1, input.dtype())
  composite: scale_grad(result_grad, by=1, input_grad)
  no_need_buffer: input

- op: unstack
  args: (Tensor x, Tensor y, Tensor[] state, int axis = -1, int[] sizes = {1, 2})
  output: Tensor[](parts){axis<0 ? x.dims()[x.dims().size()+axis]:sizes[0]},
          Tensor[](new_state){state.size()}, Tensor(scratch)
  infer_meta: {func: shapes::Unstack, param: [x, axis, false, "rows"]}
  kernel: {func: unstack, param: [axis, x, y, state]}
  data_transform: {skip_transform: x, support_trans_dtype: [y]}
  optional: y, state
  intermediate: scratch
  view: (state -> new_state)
  traits: [random, pir::SideEffectTrait, paddle::dialect::ForwardOnlyTrait]

- op: scaled_relu
  args: (Tensor x, float by)
  output: Tensor
  composite: scaled_relu_impl(x, by * 2)
  fuses: relu(scale(x, by, 3))
