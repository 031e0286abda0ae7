- op: random_body
  doc: The body that `seed` draws. It has an input of each role, and an output of each.
  args: (Tensor x, Tensor y, Tensor column, Tensor scalar, int64_t seed)
  output: Tensor(elements), Tensor(rows)
  shapes: {x: [..., width], y: [..., width], column: [width], scalar: [...], elements: [..., width], rows: [...]}
  kernel: {func: random_body, data_type: x}
  backward: derive

- op: every_function
  doc: Each function that has a loop of machine code, by its number `which`.
  args: (Tensor x, Tensor y, int which)
  output: Tensor(out)
  infer_meta: {func: broadcast, param: [x, y]}
  kernel: {func: every_function}

- op: unpack
  doc: The low or the high four bits of each of `codes`, less 8 and times `scale`, or zero outside `mask`.
  args: (Tensor codes, Tensor scale, Tensor mask, bool high = false)
  output: Tensor(out), Tensor(nibbles)
  optional: mask
  infer_meta: {func: broadcast, param: [codes, scale, mask]}
  kernel: {func: unpack, data_type: scale}
  data_transform: {support_trans_dtype: codes}
  backward: derive
  samples:
    - {codes: {shape: [3, 37], range: [0, 255], dtype: uint8}, scale: [3, 1], mask: {shape: [37], dtype: bool}}
    - {codes: {values: [163], dtype: int64}, scale: {values: [2]}, high: true, out: {values: [4]}, nibbles: {values: [10]}}

- op: gray_code
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: gray_code}
  samples:
    - {x: [3, 37]}
    - {x: {values: [0, 1, 2, 3, 4]}, out: {values: [0, 1, 3, 2, 6]}}

- op: masked_mean
  doc: The mean of the elements of each row that lie before its `length` and inside `mask`, and their number.
  args: (Tensor x, Tensor mask, Tensor length)
  output: Tensor(mean), Tensor(count)
  optional: mask
  shapes: {x: [..., width], mask: [width], length: [...], mean: [...], count: [...]}
  kernel: {func: masked_mean, data_type: x}
  backward: derive
  samples:
    - {x: [3, 37], mask: {shape: [37], dtype: bool}, length: {shape: [3], range: [20, 37], dtype: int32}}
    - {x: {values: [[1, 3, 8]]}, length: {values: [2], dtype: int64}, mean: {values: [2]}, count: {values: [2]}}

- op: halve
  doc: A general kernel, whose shapes have arithmetic and an attribute.
  args: (Tensor x, Tensor table, int extra = 1)
  output: Tensor(out)
  shapes: {x: [..., 2 * half], table: [half + extra, 3], out: [..., half, extra - 1]}
  kernel: {func: halve}

- op: hidden_mistake
  args: (Tensor x)
  output: Tensor(out)
  shapes: {x: [..., width], out: [...]}
  kernel: {func: hidden_mistake}
  samples:
    - {x: [3, 5]}

- op: reversed
  doc: A mistake, since `row::at` takes one position for a whole row.
  args: (Tensor x)
  output: Tensor(out)
  shapes: {x: [..., width], out: [..., width]}
  kernel: {func: reversed}

- op: share_of_first
  args: (Tensor x)
  output: Tensor(out)
  shapes: {x: [..., width], out: [..., width]}
  kernel: {func: share_of_first}
  backward: derive

- op: scaled_element
  args: (Tensor x, Tensor position, double scale)
  output: Tensor(out)
  shapes: {x: [..., width], position: [...], out: [...]}
  kernel: {func: scaled_element, data_type: x}

- op: dot_with_cube
  args: (Tensor x, Tensor y)
  output: Tensor(out)
  shapes: {x: [..., width], y: [..., width], out: [...]}
  kernel: {func: dot_with_cube}
  backward: derive
