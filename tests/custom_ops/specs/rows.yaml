- op: norm
  args: (Tensor x, Tensor weight)
  output: Tensor(out), Tensor(scale)
  optional: weight
  shapes: {x: [..., width], weight: [width], out: [..., width], scale: [...]}
  kernel: {func: norm}

- op: gate
  args: (Tensor x)
  output: Tensor(out)
  shapes: {x: [..., 2 * half], out: [..., half]}
  kernel: {func: gate}

- op: project
  args: (Tensor x, Tensor weight)
  output: Tensor(out)
  shapes: {x: [..., inputs], weight: [outputs, inputs], out: [..., outputs]}
  kernel: {func: project}

- op: shapeless
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: shapeless}
