- op: blend
  args: (Tensor x, Tensor y, float weight = 0.5)
  output: Tensor(out)
  infer_meta: {func: blend_meta, param: [x, y]}
  kernel: {func: blend}

- op: load
  args: (str path)
  output: Tensor(out)
  invoke: load_file(path)
