"""The baseline servers: a handwritten Triton model repository, and a LitServe process with a client."""

import base64
import contextlib
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import urllib3

from benchmarks.rivals import library
from benchmarks.rivals.processes import Rival, free_port, running

_PYTHON_MODEL = """
import triton_python_backend_utils as pb
import library

class TritonPythonModel:
    def initialize(self, args):
        self.run = {load}

    def execute(self, requests):
        answers = [self.run(list(request.inputs()[0].as_numpy())) for request in requests]
        return [pb.InferenceResponse([pb.Tensor(name, array) for name, array in {named}]) for answer in answers]
"""
_INPUT = 'input { name: "input" data_type: TYPE_STRING dims: [-1] }'
_OUTPUT = 'output { name: "output" data_type: TYPE_FP32 dims: [-1, -1] }'


def write_triton_rivals(model: str, sample: list[bytes], repository: Path) -> Path:
    """Write the two Triton baselines, and return the path of the exported ONNX file.

    The model "plain" runs the library in the Python backend. The model "handmade" is an ensemble of a preprocessing
    step and a plain ONNX export.
    """
    _python_model(repository / "plain", f"library.predictor({model!r})", '[("output", answer)]', _OUTPUT)
    inputs = library.preprocessor(model, "pt")(sample)
    kind, dims = ("FP32", "-1, 3, 224, 224") if model == "resnet" else ("INT64", "-1, -1")
    tensors = "\n".join(
        f'output {{ name: "{name}" data_type: TYPE_{kind} dims: [{dims}] }}' for name in inputs
    )
    _python_model(repository / "prepare", f"library.preprocessor({model!r}, 'np')", "answer.items()", tensors)
    graph = repository / "graph" / "1" / "model.onnx"
    graph.parent.mkdir(parents=True)
    _export(model, inputs, graph)
    (repository / "graph" / "config.pbtxt").write_text(
        'backend: "onnxruntime" max_batch_size: 0 instance_group { count: 1 kind: KIND_CPU }\n'
        + tensors.replace("output", "input")
        + f'\noutput {{ name: "output" data_type: TYPE_FP32 dims: [-1, {_WIDTHS[model]}] }}'
    )
    passed = [
        " ".join(f'{side}_map {{ key: "{n}" value: "{n}" }}' for n in inputs) for side in ("output", "input")
    ]
    (repository / "handmade" / "1").mkdir(parents=True)
    (repository / "handmade" / "config.pbtxt").write_text(
        f"""platform: "ensemble" {_INPUT} {_OUTPUT} ensemble_scheduling {{
        step {{ model_name: "prepare" model_version: -1 input_map {{ key: "input" value: "input" }} {passed[0]} }}
        step {{ model_name: "graph" model_version: -1 {passed[1]} output_map {{ key: "output" value: "output" }} }}
        }}"""
    )
    return graph


_WIDTHS = {"minilm": 384, "distilbert": 2, "resnet": 1000}


@contextlib.contextmanager
def litserve(model: str, workers: int, batch: int) -> Iterator[Rival]:
    port = free_port()
    command = [
        sys.executable,
        Path(__file__).with_name("litserve_app.py"),
        model,
        *map(str, (port, workers, batch)),
    ]
    pool = urllib3.HTTPConnectionPool("127.0.0.1", port, maxsize=16, retries=False)

    def call(row: bytes) -> Any:
        response = pool.request("POST", "/predict", json={"input": base64.b64encode(row).decode()})
        return np.float32(json.loads(response.data)["output"])

    with running(command, port, call) as rival:
        yield rival


def _python_model(folder: Path, load: str, named: str, outputs: str) -> None:
    (folder / "1").mkdir(parents=True)
    shutil.copy(library.__file__, folder / "1")
    (folder / "1" / "model.py").write_text(_PYTHON_MODEL.format(load=load, named=named))
    (folder / "config.pbtxt").write_text(
        f'backend: "python" instance_group {{ kind: KIND_CPU }} {_INPUT} {outputs}'
    )


def _export(model: str, inputs: dict[str, Any], path: Path) -> None:
    class Whole(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = library.network(model)

        def forward(self, *tensors: Any) -> Any:
            named = dict(zip(inputs, tensors, strict=True))
            return (
                self.inner(named)["sentence_embedding"] if model == "minilm" else self.inner(**named).logits
            )

    axes = dict.fromkeys([0] if model == "resnet" else [0, 1], torch.export.Dim.DYNAMIC)
    torch.onnx.export(
        Whole().eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["output"],
        dynamic_shapes=((axes,) * len(inputs),),
        verbose=False,
    )
