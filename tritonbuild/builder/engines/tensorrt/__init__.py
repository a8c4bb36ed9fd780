"""The two TensorRT engines: a plan that is built ahead of time, and ONNX Runtime's TensorRT accelerator."""
