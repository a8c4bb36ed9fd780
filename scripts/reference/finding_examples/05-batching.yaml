title: Batching and instances
base: batching
examples:
  no-batcher:
    mistake: {edit: {ranker/config.pbtxt: ["dynamic_batching { }\n", ""]}}

  preferred-batch-size:
    valid: {edit: {ranker/config.pbtxt: ["{ }", "{ preferred_batch_size: [4, 8] }"]}}
    mistake: {edit: {ranker/config.pbtxt: ["[4, 8]", "[4, 8, 16]"]}}

  priority-level:
    valid: {edit: {ranker/config.pbtxt: ["{ }", "{ priority_levels: 2 default_priority_level: 2 }"]}}
    mistake: {edit: {ranker/config.pbtxt: [" default_priority_level: 2", ""]}}

  sequence-control:
    base: python
    valid:
      append:
        ranker/config.pbtxt: |
          sequence_batching {
            control_input {
              name: "START"
              control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] }
            }
          }
    mistake: {edit: {ranker/config.pbtxt: [" int32_false_true: [0, 1]", ""]}}

  initial-state-mismatch:
    base: python
    valid:
      append:
        ranker/config.pbtxt: |
          sequence_batching {
            state {
              input_name: "state_in" output_name: "state_out" data_type: TYPE_FP32 dims: [16]
              initial_state { name: "zeros" data_type: TYPE_FP32 dims: [16] zero_data: true }
            }
          }
    mistake: {edit: {ranker/config.pbtxt: ["[16] zero_data", "[8] zero_data"]}}

  missing-gpu:
    intro: In this example, the target is a CPU-only image.
    base: python
    valid:
      append: {ranker/config.pbtxt: "instance_group { kind: KIND_AUTO }"}
      target: 763104351884.dkr.ecr.us-west-2.amazonaws.com/sagemaker-tritonserver:25.09-py3-cpu
    mistake: {edit: {ranker/config.pbtxt: [KIND_AUTO, KIND_GPU]}}

  plan-on-cpu:
    base: tensorrt
    mistake: {edit: {ranker/config.pbtxt: [KIND_GPU, KIND_CPU]}}

  too-many-threads:
    base: onnx
    valid:
      append: {ranker/config.pbtxt: 'parameters { key: "intra_op_thread_count" value { string_value: "2" } }'}
      edit: {ranker/config.pbtxt: ["count: 1", "count: 4 kind: KIND_CPU"]}
    mistake:
      edit: {ranker/config.pbtxt: ["parameters { key: \"intra_op_thread_count\" value { string_value: \"2\" } }\n", ""]}
