"""Reading, rewriting and running ONNX graphs."""
