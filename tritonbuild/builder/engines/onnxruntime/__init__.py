"""ONNX Runtime: exporting a network, and reducing its precision."""
