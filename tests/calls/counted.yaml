- op: repeat_rows
  doc: Its shape rule counts its own calls.
  args: (Tensor x, int times = 1)
  output: Tensor(out)
  infer_meta: {func: repeat_rows_meta}
  kernel: {func: repeat_rows}

- op: copies
  doc: Its shape rule counts its own calls.
  args: (Tensor x, int count)
  output: Tensor[](out){count}
  infer_meta: {func: copies_meta}
  kernel: {func: copies, param: [x]}

- op: times_ranks
  doc: A vector with an element for each rank.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: times_ranks_meta}
  kernel: {func: times_ranks}
