# The valid repositories that the examples start from. ../finding_data.py describes the format of the examples.

python:
  ranker/config.pbtxt: &python-config |
    backend: "python"
    input { name: "x" data_type: TYPE_FP32 dims: [4] }
    output { name: "y" data_type: TYPE_FP32 dims: [4] }
  ranker/1/model.py: &code |
    import triton_python_backend_utils as pb_utils


    class TritonPythonModel:
        def execute(self, requests):
            return [pb_utils.InferenceResponse([]) for _ in requests]

batching: &batching
  ranker/config.pbtxt: &batching-config |
    backend: "python"
    max_batch_size: 8
    input { name: "x" data_type: TYPE_FP32 dims: [4] }
    output { name: "y" data_type: TYPE_FP32 dims: [4] }
    dynamic_batching { }
  ranker/1/model.py: *code

warmup:
  ranker/config.pbtxt: |
    backend: "python"
    input { name: "x" data_type: TYPE_FP32 dims: [4] }
    output { name: "y" data_type: TYPE_FP32 dims: [4] }
    model_warmup {
      name: "first"
      batch_size: 1
      inputs {
        key: "x"
        value { data_type: TYPE_FP32 dims: [4] input_data_file: "x.bin" }
      }
    }
  ranker/1/model.py: *code
  ranker/warmup/x.bin: <16 bytes>

ensemble:
  <<: *batching
  pipeline/config.pbtxt: |
    platform: "ensemble"
    max_batch_size: 8
    input { name: "features" data_type: TYPE_FP32 dims: [4] }
    output { name: "scores" data_type: TYPE_FP32 dims: [4] }
    ensemble_scheduling {
      step {
        model_name: "ranker"
        model_version: -1
        input_map { key: "x" value: "features" }
        output_map { key: "y" value: "scores" }
      }
    }
  pipeline/1/.keep: ""

two-steps:
  <<: *batching
  scaler/config.pbtxt: *batching-config
  scaler/1/model.py: *code
  pipeline/config.pbtxt: |
    platform: "ensemble"
    max_batch_size: 8
    input { name: "features" data_type: TYPE_FP32 dims: [4] }
    output { name: "scores" data_type: TYPE_FP32 dims: [4] }
    ensemble_scheduling {
      step {
        model_name: "scaler"
        model_version: -1
        input_map { key: "x" value: "features" }
        output_map { key: "y" value: "scaled" }
      }
      step {
        model_name: "ranker"
        model_version: -1
        input_map { key: "x" value: "scaled" }
        output_map { key: "y" value: "scores" }
      }
    }
  pipeline/1/.keep: ""

onnx: &onnx
  ranker/config.pbtxt: |
    backend: "onnxruntime"
    max_batch_size: 8
    input { name: "x" data_type: TYPE_FP32 dims: [4] }
    output { name: "y" data_type: TYPE_FP32 dims: [4] }
    dynamic_batching { }
    instance_group { count: 1 }
  ranker/1/model.onnx: |
    <ir_version: 9, opset_import: ["": 19]>
    ranker (float[batch, 4] x) => (float[batch, 4] y) {
      y = Relu(x)
    }

external-weights:
  <<: *onnx
  ranker/1/model.onnx: |
    <ir_version: 9, opset_import: ["": 19]>
    ranker (float[batch, 4] x) => (float[batch, 4] y)
    <float[4, 4] w = ["location": "weights.bin", "length": "64"]> {
      y = MatMul(x, w)
    }
  ranker/1/weights.bin: <64 bytes>

environment:
  ranker/config.pbtxt: |
    backend: "python"
    parameters {
      key: "EXECUTION_ENV_PATH"
      value { string_value: "$$TRITON_MODEL_DIRECTORY/env.tar.gz" }
    }
  ranker/1/model.py: *code
  ranker/env.tar.gz: |
    bin/activate
    bin/python3
    lib/python3.12/os.py
    lib/python3.12/site-packages/numpy-1.26.4.dist-info/METADATA

tensorrt:
  ranker/config.pbtxt: |
    backend: "tensorrt"
    instance_group { kind: KIND_GPU }
  ranker/1/model.plan: <1,000 bytes>

built-onnx:
  <<: *onnx
  ranker/tritonbuild.json: '{"format": 1, ...}'

# A version with the folder _tritonbuild only loads if its signature is valid.
signed:
  ranker/config.pbtxt: *python-config
  ranker/tritonbuild.json: '{"format": 1, ...}'
  ranker/1/model.py: *code
  ranker/1/spec.pkl: <1,000 bytes>
  ranker/1/_tritonbuild/: ""
