title: Config fields
base: python
examples:
  unknown-field:
    base: batching
    mistake: {edit: {ranker/config.pbtxt: [max_batch_size, max_batchsize]}}

  missing-field:
    mistake: {edit: {ranker/config.pbtxt: ['"x" data_type: TYPE_FP32', '"x"']}}

  duplicate-field:
    base: batching
    mistake: {append: {ranker/config.pbtxt: "max_batch_size: 16"}}

  conflicting-fields:
    base: batching
    mistake: {append: {ranker/config.pbtxt: "sequence_batching { }"}}

  invalid-value:
    mistake: {edit: {ranker/config.pbtxt: ['"x" data_type: TYPE_FP32', '"x" data_type: TYPE_FLOAT32']}}

  invalid-parameter:
    valid:
      append: {ranker/config.pbtxt: 'parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value { string_value: "no" } }'}
    mistake: {edit: {ranker/config.pbtxt: ['"no"', '"false"']}}

  name-mismatch:
    valid: {edit: {ranker/config.pbtxt: [backend, "name: \"ranker\"\nbackend"]}}
    mistake: {edit: {ranker/config.pbtxt: [ranker, ranker_v2]}}

  no-backend:
    valid:
      edit: {ranker/config.pbtxt: ["input {", "default_model_filename: \"serve.py\"\ninput {"]}
      move: {ranker/1/model.py: ranker/1/serve.py}
    mistake: {edit: {ranker/config.pbtxt: ["backend: \"python\"\n", ""]}}

  unknown-platform:
    mistake: {edit: {ranker/config.pbtxt: [backend, platform]}}

  platform-mismatch:
    base: onnx
    valid: {edit: {ranker/config.pbtxt: [max_batch_size, "platform: \"onnxruntime_onnx\"\nmax_batch_size"]}}
    mistake: {edit: {ranker/config.pbtxt: [onnxruntime_onnx, pytorch_libtorch]}}

  tensorrt-only:
    mistake: {edit: {ranker/config.pbtxt: ["[4] }\noutput", "[4] is_shape_tensor: true }\noutput"]}}

  metric-control:
    valid:
      append:
        ranker/config.pbtxt: |
          model_metrics {
            metric_control {
              metric_identifier { family: "nv_inference_first_response_histogram_ms" }
              histogram_options { buckets: [10, 100, 1000] }
            }
          }
    mistake: {edit: {ranker/config.pbtxt: ["    histogram_options { buckets: [10, 100, 1000] }\n", ""]}}
