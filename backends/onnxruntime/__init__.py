"""A Python-based `onnxruntime` backend for the embedded server, whose wheel lacks NVIDIA's."""
