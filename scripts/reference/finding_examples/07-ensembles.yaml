title: Ensembles
base: ensemble
examples:
  not-an-ensemble:
    mistake: {edit: {pipeline/config.pbtxt: ['platform: "ensemble"', 'backend: "ensemble"']}}

  not-for-ensembles:
    valid: {append: {ranker/config.pbtxt: "instance_group { count: 2 }"}}
    mistake:
      append: {pipeline/config.pbtxt: "instance_group { count: 2 }"}
      edit: {ranker/config.pbtxt: ["instance_group { count: 2 }\n", ""]}

  unknown-step-model:
    mistake: {edit: {pipeline/config.pbtxt: ['"ranker"', '"rankr"']}}

  unknown-step-version:
    mistake: {edit: {pipeline/config.pbtxt: ["    model_version: -1\n", ""]}}

  unknown-step-tensor:
    show: [ranker/config.pbtxt]
    mistake: {edit: {pipeline/config.pbtxt: ['key: "y"', 'key: "output"']}}

  unmapped-step-input:
    show: [ranker/config.pbtxt]
    valid:
      edit:
        ranker/config.pbtxt: ["output {", "input { name: \"context\" data_type: TYPE_FP32 dims: [4] }\noutput {"]
        pipeline/config.pbtxt: ["    output_map", "    input_map { key: \"context\" value: \"features\" }\n    output_map"]
    mistake: {edit: {pipeline/config.pbtxt: ["    input_map { key: \"context\" value: \"features\" }\n", ""]}}

  step-type-mismatch:
    show: [ranker/config.pbtxt]
    mistake: {edit: {pipeline/config.pbtxt: ['"features" data_type: TYPE_FP32', '"features" data_type: TYPE_FP64']}}

  step-shape-mismatch:
    show: [ranker/config.pbtxt]
    mistake: {edit: {pipeline/config.pbtxt: ["[4] }\noutput", "[5] }\noutput"]}}

  step-batch-size:
    show: [ranker/config.pbtxt]
    mistake: {edit: {pipeline/config.pbtxt: ["max_batch_size: 8", "max_batch_size: 32"]}}

  unused-tensor:
    mistake:
      edit: {pipeline/config.pbtxt: ["output {", "input { name: \"user_id\" data_type: TYPE_INT64 dims: [1] }\noutput {"]}

  unproduced-tensor:
    mistake:
      edit:
        pipeline/config.pbtxt:
          - ensemble_scheduling
          - "output { name: \"labels\" data_type: TYPE_STRING dims: [4] }\nensemble_scheduling"

  tensor-written-twice:
    base: two-steps
    mistake:
      edit:
        pipeline/config.pbtxt:
          - ['"y" value: "scaled"', '"y" value: "scores"']
          - ['"x" value: "scaled"', '"x" value: "scores"']

  step-cycle:
    base: two-steps
    mistake: {edit: {pipeline/config.pbtxt: ['value: "features"', 'value: "scores"']}}

  recursive-ensemble:
    valid:
      edit:
        ranker/config.pbtxt: [['"x"', '"features"'], ['"y"', '"scores"']]
        pipeline/config.pbtxt: [['"x"', '"features"'], ['"y"', '"scores"']]
    mistake: {edit: {pipeline/config.pbtxt: ['"ranker"', '"pipeline"']}}

  mixed-streams:
    base: two-steps
    show: [ranker/config.pbtxt]
    valid: {append: {ranker/config.pbtxt: "model_transaction_policy { decoupled: true }"}}
    mistake:
      edit:
        pipeline/config.pbtxt:
          - ensemble_scheduling
          - "output { name: \"scaled\" data_type: TYPE_FP32 dims: [4] }\nensemble_scheduling"
    note: Remove the output that does not come from the decoupled step, or make that step return it too.
