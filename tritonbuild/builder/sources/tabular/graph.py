"""Writes a tabular model as one ONNX graph, from the preprocessed features to the outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tritonbuild.builder.sources.tabular.estimators import NotExportable
from tritonbuild.builder.sources.tabular.nodes import IR_VERSION, OPSETS, Nodes
from tritonbuild.builder.sources.tabular.preprocessing import Matrix
from tritonbuild.builder.sources.tabular.trees import Forest
from tritonbuild.repository.dtypes import NUMPY_TYPES
from tritonbuild.repository.signature import BATCH, TensorSpec

_DOUBLE = onnx.TensorProto.DOUBLE
_MAX_NODES = 2_000_000


def add_estimator(
    nodes: Nodes, model: Any, forest: Forest | None, features: Matrix, outputs: Sequence[TensorSpec]
) -> None:
    """Add the last step of the model, whose trees are `forest` if it has any, and the graph's outputs."""
    is_classifier = outputs[0].name == "label"
    if is_classifier and len(outputs[0].shape) > 1:
        raise NotExportable("it predicts several labels for each row")
    if forest is None:
        [*_, result] = nodes.converted(model, features.name, features.width)
        scores = result
    else:
        scores = _scores(nodes, forest, features.name)
        result = nodes.add(forest.link, scores)
        if is_classifier and forest.link == "Sigmoid":  # There is one score, which is for the second class.
            result = nodes.add("Concat", nodes.add("Sub", np.float64(1), result), result, axis=1)
            scores = nodes.add("Concat", nodes.add("Neg", scores), scores, axis=1)
    for spec in outputs:
        if spec.name == "label":
            classes = np.asarray(model.classes_).astype(NUMPY_TYPES[spec.dtype])
            nodes.add("Gather", classes, nodes.add("ArgMax", scores, axis=1, keepdims=0), output=spec.name)
        else:
            shaped = nodes.add("Reshape", result, np.array(spec.shape, np.int64))
            nodes.add("Cast", shaped, output=spec.name, to=_element_type(spec))


def finished(nodes: Nodes, source: TensorSpec, outputs: Sequence[TensorSpec]) -> onnx.ModelProto:
    def declared(spec: TensorSpec) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(spec.name, _element_type(spec), [BATCH, *spec.shape[1:]])

    graph = helper.make_graph(
        nodes.nodes, "graph", [declared(source)], [*map(declared, outputs)], nodes.constants
    )
    opsets = [helper.make_opsetid(*entry) for entry in OPSETS.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def _element_type(spec: TensorSpec) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(NUMPY_TYPES[spec.dtype]))


def _scores(nodes: Nodes, forest: Forest, features: str) -> str:
    trees = forest.trees
    if (size := sum(len(tree.left) for tree in trees)) > _MAX_NODES:
        raise NotExportable(
            f"its trees have {size:,} nodes, and more than {_MAX_NODES:,} load slowly in ONNX"
        )
    if forest.reads_float32:
        features = nodes.add("Cast", nodes.add("Cast", features, to=onnx.TensorProto.FLOAT), to=_DOUBLE)
    tree_ids = np.concatenate([np.full(len(tree.left), number) for number, tree in enumerate(trees)])
    node_ids = np.concatenate([np.arange(len(tree.left)) for tree in trees])
    is_leaf = np.concatenate([tree.left for tree in trees]) < 0
    values = np.concatenate([tree.values for tree in trees]).astype(np.float64)
    # Most of a forest's class probabilities are zero, and add nothing.
    leaf, offset = np.nonzero(is_leaf[:, None] & ((values != 0) | (np.arange(values.shape[1]) == 0)))

    def splits(name: str, dtype: Any = np.int64) -> Any:
        return np.where(is_leaf, 0, np.concatenate([getattr(tree, name) for tree in trees])).astype(dtype)

    total = nodes.add(
        "TreeEnsembleRegressor",
        features,
        domain="ai.onnx.ml",
        n_targets=len(forest.base),
        base_values_as_tensor=numpy_helper.from_array(forest.base.astype(np.float64)),
        nodes_treeids=tree_ids.tolist(),
        nodes_nodeids=node_ids.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=splits("feature").tolist(),
        nodes_values_as_tensor=numpy_helper.from_array(splits("threshold", np.float64)),
        nodes_truenodeids=splits("left").tolist(),
        nodes_falsenodeids=splits("right").tolist(),
        nodes_missing_value_tracks_true=splits("missing_goes_left").tolist(),
        target_treeids=tree_ids[leaf].tolist(),
        target_nodeids=node_ids[leaf].tolist(),
        target_ids=(np.array([tree.first_score for tree in trees])[tree_ids[leaf]] + offset).tolist(),
        target_weights_as_tensor=numpy_helper.from_array(values[leaf, offset]),
    )
    return nodes.add("Mul", nodes.add("Cast", total, to=_DOUBLE), np.float64(forest.scale))
