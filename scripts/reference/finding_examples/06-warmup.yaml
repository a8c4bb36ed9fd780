title: Warm-up
base: warmup
examples:
  warmup-skipped:
    mistake: {edit: {ranker/config.pbtxt: ["  batch_size: 1\n", ""]}}

  warmup-mismatch:
    mistake: {edit: {ranker/config.pbtxt: ["[4] input_data_file", "[1, 4] input_data_file"]}}

  missing-data-file:
    mistake: {move: {ranker/warmup/x.bin: ranker/x.bin}}

  invalid-data-file:
    mistake: {write: {ranker/warmup/x.bin: <8 bytes>}}
    note: Write four FP32 values, for example with `np.ones(4, np.float32).tofile("models/ranker/warmup/x.bin")`.
