"""TensorRT: a plan built ahead of time, or the accelerator that ONNX Runtime offers."""
