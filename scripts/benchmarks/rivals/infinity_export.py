"""Exports a model for Infinity's ONNX engine, in FP32 and in INT8. It runs in Infinity's own environment.

Usage: infinity_export.py MODEL FOLDER [--no-vnni]
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import torch
from onnxruntime.quantization import quantize_dynamic
from optimum.exporters.onnx import main_export

model, folder, *flags = sys.argv[1:]
full, reduced = Path(folder, "FP32"), Path(folder, "INT8")
# This release of Optimum needs the older exporter.
torch.onnx.export = partial(torch.onnx.export, dynamo=False)
main_export(model, full, "feature-extraction", library_name="transformers")
shutil.copytree(full, reduced, ignore=shutil.ignore_patterns("*.onnx"))
# Without VNNI, 8-bit weights would overflow.
quantize_dynamic(
    full / "model.onnx", reduced / "model_quantized.onnx", per_channel=True, reduce_range=bool(flags)
)
