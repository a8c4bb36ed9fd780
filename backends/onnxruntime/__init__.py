"""A Python-based `onnxruntime` backend for the embedded runtime, whose Triton wheel does not include NVIDIA's."""
