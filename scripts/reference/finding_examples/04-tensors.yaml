title: Inputs and outputs
base: python
examples:
  duplicate-tensor:
    valid: {append: {ranker/config.pbtxt: 'output { name: "rank" data_type: TYPE_INT32 dims: [4] }'}}
    mistake: {edit: {ranker/config.pbtxt: ['"rank"', '"y"']}}

  invalid-dims:
    valid: {edit: {ranker/config.pbtxt: ["[4] }\noutput", "[-1, 4] }\noutput"]}}
    mistake: {edit: {ranker/config.pbtxt: ["[-1, 4]", "[0, 4]"]}}

  invalid-reshape:
    valid: {edit: {ranker/config.pbtxt: ["[4] }\noutput", "[4] reshape { shape: [2, 2] } }\noutput"]}}
    mistake: {edit: {ranker/config.pbtxt: ["[2, 2]", "[2, 3]"]}}

  format-dims:
    base: batching
    valid: {edit: {ranker/config.pbtxt: ["dims: [4] }\noutput", "format: FORMAT_NCHW dims: [3, 224, 224] }\noutput"]}}
    mistake: {edit: {ranker/config.pbtxt: ["[3, 224", "[1, 3, 224"]}}

  batch-source:
    base: batching
    valid:
      append:
        ranker/config.pbtxt: |
          batch_input {
            kind: BATCH_ELEMENT_COUNT
            target_name: "lengths"
            data_type: TYPE_INT32
            source_input: "x"
          }
    mistake: {edit: {ranker/config.pbtxt: ['source_input: "x"', 'source_input: "features"']}}

  batch-target:
    base: batching
    valid:
      append:
        ranker/config.pbtxt: |
          batch_output {
            kind: BATCH_SCATTER_WITH_INPUT_SHAPE
            target_name: "y"
            source_input: "x"
          }
    mistake: {edit: {ranker/config.pbtxt: ['target_name: "y"', 'target_name: "scores"']}}
