# Each op has one planted fault, of a kind that other runtimes have shipped. Most take their signature
# and their sample from `map` or `reduction`.

- &map
  op: ignores_step
  args: (Tensor x)
  output: Tensor
  infer_meta: {func: unchanged}
  kernel: {func: ignores_step}
  samples: [{x: [9]}]

- op: misreads_stride_zero
  <<: *map
  kernel: {func: misreads_stride_zero}

- op: guesses_layout
  <<: *map
  kernel: {func: guesses_layout}
  samples: [{x: [2, 3, 4, 5]}]

- &reduction
  op: swallows_nan
  args: (Tensor x)
  output: Tensor
  infer_meta: {func: one_number}
  kernel: {func: swallows_nan}
  samples: [{x: [9]}]

- op: overflows
  <<: *reduction
  kernel: {func: overflows}
  samples: [{x: {shape: [9], range: [90, 100]}}]

- op: cancels
  <<: *reduction
  kernel: {func: cancels}
  samples: [{x: {shape: [64], range: [9999, 10001]}}]

- op: stalls
  <<: *reduction
  kernel: {func: stalls}
  samples: [{x: {shape: [4096], range: [1, 1]}}]

- op: adds_to_stale_output
  <<: *reduction
  kernel: {func: adds_to_stale_output}

- op: panics_on_empty
  <<: *reduction
  kernel: {func: panics_on_empty}

- op: skips_the_tail
  <<: *map
  kernel: {func: skips_the_tail}
  samples: [{x: [37]}]

- op: outgrows_its_rule
  <<: *map
  kernel: {func: outgrows_its_rule}

- op: hides_a_bad_index
  args: (Tensor x, Tensor index)
  output: Tensor
  infer_meta: {func: one_number, param: [x]}
  kernel: {func: hides_a_bad_index, data_type: x}
  samples: [{x: [9], index: {shape: [], range: [5, 8]}}]

- op: is_plainly_wrong
  <<: *map
  kernel: {func: is_plainly_wrong}
  samples: [{x: {values: [3]}, out: {values: [9]}}]

- op: changes_its_input
  args: (Tensor x)
  output: Tensor
  invoke: zero_after_copying(x)
  samples: [{x: [9]}]

- op: writes_before_checking
  args: (Tensor x)
  output: Tensor(out)
  infer_meta: {func: unchanged}
  kernel: {func: writes_before_checking, param: [], data_type: x}
  inplace: (x -> out)
  samples: [{x: [9]}]

- op: has_no_samples
  args: (Tensor x)
  output: Tensor
  invoke: is_plainly_wrong(x)

- op: forgets_its_first_row
  <<: *map
  kernel: {func: forgets_its_first_row}

- op: loses_small_values
  <<: *map
  kernel: {func: loses_small_values}
  samples: [{x: {values: [1, 2]}, out: {values: [0.00001, 0.00002]}}]

- op: never_allocates
  args: (Tensor x)
  output: Tensor
  infer_meta: {func: unknown_length}
  kernel: {func: never_allocates}
  samples: [{x: [9]}]

- op: correlate
  doc: The sum of `weight[tap] * x[index + tap - 1]`, with zeros around `x`. `fault` is that of the tuned kernel.
  args: (Tensor x, Tensor weight, str fault)
  output: Tensor
  infer_meta: {func: unchanged, param: [x]}
  kernel: {func: correlate}
  samples:
    - {x: [6], weight: [3], fault: none}
    - {x: [6], weight: [3], fault: drops}
    - {x: [6], weight: [3], fault: spreads}
