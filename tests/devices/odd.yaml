# Ops whose kernels disagree or go wrong on purpose.

- op: which
  doc: The number of the kernel that ran.
  args: (Tensor x, Tensor ignored, Place place = {})
  output: Tensor(out)
  optional: ignored
  infer_meta: {func: which_meta, param: [x]}
  kernel: {func: which, param: [x], backend: place}
  data_transform: {skip_transform: ignored}

- op: beside
  doc: As `which`, in the place of the first of `xs`.
  args: (Tensor x, Tensor[] xs)
  output: Tensor(out)
  infer_meta: {func: which_meta, param: [x]}
  kernel: {func: which, param: [x], backend: xs}

- op: misbehave
  doc: Copies `x`, after doing what `how` says.
  args: (Tensor x, str how)
  output: Tensor(out)
  infer_meta: {func: unchanged, param: [x]}
  kernel: {func: misbehave}

- op: bad_rows
  doc: Selected rows with the row number `row`, or with nothing allocated if that is -2.
  args: (Tensor x, int64_t row)
  output: Tensor(out)
  infer_meta: {func: unchanged, param: [x]}
  kernel:
    func: bad_rows {dense -> selected_rows}

- op: square_coo
  doc: Its kernel forgets that repeated entries add up.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel:
    func: square_coo {sparse_coo -> sparse_coo}
  samples:
    - {x: {values: [0, 3], kind: sparse_coo}}

- op: stray
  doc: A copy of `x`. Its kernel for sim ignores the stream of its launch.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: stray}
  samples:
    - {x: [3]}
