title: Target release or image
base: python
examples:
  field-too-new:
    valid: {target: "23.12"}
    mistake: {append: {ranker/config.pbtxt: 'runtime: ""'}}

  unknown-backend:
    base: onnx
    valid: {target: "25.09"}
    mistake: {edit: {ranker/config.pbtxt: [onnxruntime, onnx_runtime]}}

  backend-in-other-image:
    show: [ranker/config.pbtxt]
    valid:
      write: {ranker/config.pbtxt: 'backend: "vllm"'}
      move: {ranker/1/model.py: ranker/1/model.json}
      target: nvcr.io/nvidia/tritonserver:25.09-vllm-python-py3
    mistake: {target: "nvcr.io/nvidia/tritonserver:25.09-py3"}

  backend-removed:
    valid:
      write: {ranker/config.pbtxt: 'backend: "tensorflow"', ranker/1/model.savedmodel/saved_model.pb: ""}
      remove: [ranker/1/model.py]
      target: "25.02"
    mistake: {target: "25.09"}

  unknown-runtime:
    valid: {target: "25.09"}
    mistake: {append: {ranker/config.pbtxt: 'runtime: "python3.12"'}}

  onnx-too-new:
    base: onnx
    valid: {target: "24.09"}
    mistake: {edit: {ranker/1/model.onnx: [["ir_version: 9", "ir_version: 11"], ["19", "23"]]}}
    note: Build or export the model again for the older release.

  release-too-old:
    base: onnx
    show: [ranker/config.pbtxt]
    valid:
      edit:
        ranker/config.pbtxt:
          - ['"x" data_type: TYPE_FP32', '"x" data_type: TYPE_BF16']
          - ['"y" data_type: TYPE_FP32', '"y" data_type: TYPE_BF16']
        ranker/1/model.onnx: [["(float[batch, 4] x", "(bfloat16[batch, 4] x"], ["(float", "(bfloat16"]]
      target: "26.03"
    mistake: {target: "25.09"}
    intro: For example, an ONNX model with BF16 inputs or outputs needs release 26.03 or later.

  python-version:
    base: signed
    valid:
      write: {ranker/tritonbuild.json: '{"requires": {"python": null}}'}
      target: "25.09"
    mistake: {edit: {ranker/tritonbuild.json: ["null", '"3.11"']}}
    note: >-
      Move the class from the notebook or script to its own file, and build the model again. The new build is not
      tied to a Python version. Do not edit the manifest yourself.

  cuda-version:
    show: [ranker/tritonbuild.json]
    valid:
      write: {ranker/tritonbuild.json: '{"requires": {"cuda": 12}}'}
      append: {ranker/config.pbtxt: "instance_group { kind: KIND_GPU }"}
      target: "25.07"
    mistake: {target: "25.09"}
    intro: This applies to text generation models that run in CTranslate2.

  tensorrt-version:
    base: tensorrt
    show: [ranker/tritonbuild.json]
    valid:
      write: &plan {ranker/tritonbuild.json: '{"requires": {"tensorrt": {"version": "10.13.3", "release": "25.09"}}}'}
      target: "25.09"
    mistake: {target: "25.04"}
    note: Build the plan again for the target, or use the release that it was built for.

  unknown-plan:
    base: tensorrt
    valid: {write: *plan, target: "25.09"}
    mistake: {remove: [ranker/tritonbuild.json]}
    note: >-
      Build the plan with tritonbuild, which records its TensorRT version in a manifest. If you built the plan in
      the serving image yourself, use `--ignore unknown-plan`.
