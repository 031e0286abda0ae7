- op: library_double
  doc: Twice `x`, as a library would give it.
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: library_double}
  traits: fixed_address
  samples:
    - {x: [3, 5]}
