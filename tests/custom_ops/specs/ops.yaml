- op: affine
  doc: |
    Text stays text: "quotes", {braces}, */, <b>, [links] and a fence.
    ```
    compile_error!("a doc became a test");
    ```

        compile_error!("an indented doc became a test");
  args: (Tensor x, Scalar scale = 2, float shift = 1.0f/2, bool negate = false, int limit = 100)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: affine}
  inplace: (x -> out)
  samples: [{x: [2, 3], shift: 1, negate: true}]

- op: order
  args: (Tensor x, Tensor y)
  output: Tensor(low), Tensor(high), Tensor(swapped)
  infer_meta: {func: broadcast}
  kernel: {func: order}
  inplace: (x -> low), (y -> high)
  samples: [{x: [2, 3], y: [2, 3]}]

- op: type
  args: >
    (Tensor in, Tensor self, str type = "\"}{\\", int gen = 3, int call = 4, str[] Some = {"a"},
     DataLayout layout = DataLayout::NHWC, Place place = GPUPlace(1), double[] item = {INFINITY})
  output: Tensor(match)
  optional: self
  infer_meta: {func: text_meta, param: [type, gen, call, Some, layout, place, item]}
  kernel: {func: fn, param: [in, type, gen, call, Some, layout, place, item], data_type: in}
  samples: [{in: [1]}]

# One kernel, under each flag.
- op: total
  args: (Tensor x)
  output: Tensor
  infer_meta: {func: total_meta}
  kernel: {func: total, data_type: DataType::FLOAT32}
  samples: [{x: [2, 3, 2, 2]}]

- op: total_casting
  args: (Tensor x, DataType dtype = DataType::FLOAT32)
  output: Tensor
  infer_meta: {func: total_meta, param: [x]}
  kernel: {func: total, param: [x], data_type: dtype}
  data_transform: {support_trans_dtype: x}
  samples: [{x: [2, 3]}]

- op: total_as
  args: (Tensor x, DataType dtype = {})
  output: Tensor
  infer_meta: {func: total_meta, param: [x]}
  kernel: {func: total, param: [x], data_type: dtype > complex(x)}
  samples: [{x: [2, 3]}]

- op: total_skipping
  args: (Tensor x, DataType dtype = DataType::FLOAT32)
  output: Tensor
  infer_meta: {func: total_meta, param: [x]}
  kernel: {func: total, param: [x], data_type: dtype}
  data_transform: {skip_transform: x}
  samples: [{x: [2, 3, 2, 2]}]

# The tests add kernels to it from their own crate, each of which writes another number.
- op: which
  args: (Tensor x, Tensor like)
  output: Tensor
  infer_meta: {func: which_meta, param: []}
  kernel: {func: which}
  data_transform: {skip_transform: like}
  samples: [{x: {shape: [1], dtype: float32}, like: [1]}]

- op: spread
  args: (Tensor[] xs, Tensor[] offsets, int dropped = 0)
  output: Tensor[](ys){(xs.size() << 0) - dropped}, Tensor(count), Tensor(scratch)
  optional: offsets, count
  intermediate: scratch
  infer_meta: {func: spread_meta, param: [xs, offsets]}
  kernel: {func: spread, param: [xs, offsets, 10]}
  data_transform: {support_trans_dtype: [xs, offsets]}
  inplace: (xs -> ys)
  samples: [{xs: [[2], [3, 2]], offsets: [[], []]}, {xs: [[2]]}]

- op: flat
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: flat_meta}
  kernel: {func: flat}
  inplace: (x -> out)
  view: (x -> out)
  samples: [{x: [2, 3]}]

- op: tally
  args: (Tensor x, Tensor calls)
  output: Tensor(out), Tensor(calls_out)
  infer_meta: {func: tally_meta}
  kernel: {func: tally, param: [x], data_type: x}
  view: (calls -> calls_out)
  samples: [{x: [3], calls: {shape: [1], dtype: int64}}]

- op: to_bytes
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: bytes_meta}
  kernel: {func: convert}
  inplace: (x -> out)
  samples: [{x: {shape: [3], range: [0, 9]}}]

- op: scale_by_rank
  args: (Tensor x, int axis = 0)
  output: Tensor(out)
  invoke: affine(x, x.dims().size() * x.dims()[axis], 0)
  inplace: (x -> out)
  samples: [{x: {values: [[1], [2]]}, out: {values: [[4], [8]]}}]

- op: pick
  args: (Tensor[] xs, int[] positions)
  output: Tensor[](picked), Tensor(first)
  invoke: pick_tensors(xs, positions, "positions")
  samples: [{xs: [[2], [3]], positions: [1, 0]}]

# Right kernels that plain comparison with float64 would fail: one has steps, and one wraps.
- op: quantize
  args: (Tensor x, float step = 0.1)
  output: Tensor
  infer_meta: {func: unchanged}
  kernel: {func: quantize}
  samples: [{x: [40, 50]}]

- op: excess
  args: (Tensor x)
  output: Tensor
  infer_meta: {func: unchanged}
  kernel: {func: excess}
  samples: [{x: [40]}]
