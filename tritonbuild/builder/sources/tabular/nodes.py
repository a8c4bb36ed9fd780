"""A list of ONNX nodes that is written one operator at a time."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tritonbuild.builder.sources.tabular.estimators import NotExportable

OPSETS = {"": 17, "ai.onnx.ml": 3}  # Every supported Triton release has these.
IR_VERSION = 8


@dataclass
class Nodes:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    constants: list[onnx.TensorProto] = field(default_factory=list)

    def add(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its output. An input is a tensor's name or a constant array."""
        names = [own if isinstance(own, str) else self._constant(own) for own in inputs]
        output = output or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def converted(self, step: Any, source: str, width: int) -> list[str]:
        """Add skl2onnx's nodes for a step that reads FP64 rows, and return the names of its outputs."""
        from skl2onnx import convert_sklearn
        from skl2onnx.common.data_types import DoubleTensorType

        name = type(step).__name__
        options = {id(step): {"zipmap": False}} if hasattr(step, "predict_proba") else None
        try:
            model = convert_sklearn(
                step, name, [("x", DoubleTensorType([None, width]))], "", OPSETS, options=options
            )
        except Exception as error:
            raise NotExportable(f"skl2onnx cannot convert {name}") from error
        graph = onnx.compose.add_prefix(model, f"s{len(self.nodes)}_").graph
        # A step that compares FP32 numbers can jump to another answer at a value that no probe is likely to hit.
        rounds = any(constant.data_type == onnx.TensorProto.FLOAT for constant in graph.initializer)
        if rounds or any(node.domain and node.op_type != "ArrayFeatureExtractor" for node in graph.node):
            raise NotExportable(f"skl2onnx converts {name} to operators that compute in FP32")
        if any(node.op_type in ("Scan", "Loop") for node in graph.node):
            raise NotExportable(f"skl2onnx converts {name} to a loop, which is slower than the library")
        self.add("Identity", source, output=graph.input[0].name)
        self.nodes += graph.node
        self.constants += graph.initializer
        return [output.name for output in graph.output]

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name
