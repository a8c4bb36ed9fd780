"""The ONNX Runtime engine, which exports a network to ONNX and can reduce its precision."""
