"""Reads the decision trees of scikit-learn, XGBoost and LightGBM into one form.

The libraries' ONNX converters round thresholds and sums to FP32, which sends rows down the wrong branch. Here every
number stays as exact as the library has it.
"""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritonbuild.builder.sources.tabular.estimators import NotExportable, is_a, library_of
from tritonbuild.repository.dtypes import Array

_CATEGORICAL = "its trees split on sets of categories, which ONNX's tree operator cannot express"
_LIGHTGBM_ZERO = float(np.float32(1e-35))  # LightGBM reads values up to this size as zero.
_XGBOOST_LINKS = {
    **dict.fromkeys(["binary:logistic", "reg:logistic"], "Sigmoid"),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], "Softmax"),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], "Exp"),
}
_LIGHTGBM_LINKS = {
    **dict.fromkeys(["binary", "cross_entropy"], "Sigmoid"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "Exp"),
    "multiclass": "Softmax",
}


@dataclass(frozen=True)
class Tree:
    """One entry per node in each array. A row goes left if its feature is at most the threshold.

    Attributes:
        left: The left child, or -1 for a leaf.
        values: What a leaf adds to the scores, from the score `first_score` on.
    """

    feature: Array
    threshold: Array
    left: Array
    right: Array
    missing_goes_left: Array
    values: Array
    first_score: int = 0


@dataclass(frozen=True)
class Forest:
    """Trees whose result is `link(scale * (base + the sum of the leaves))`, where `link` is an ONNX operator.

    Attributes:
        reads_float32: Whether the library rounds the features to FP32 before it compares them.
    """

    trees: list[Tree]
    base: Array
    reads_float32: bool
    link: str = "Identity"
    scale: float = 1.0


def read_forest(model: Any) -> Forest | None:
    """Return the model's trees, or None if it is not a tree model."""
    if library_of(model) == "xgboost":
        return _xgboost(model)
    if library_of(model) == "lightgbm":
        return _lightgbm(getattr(model, "booster_", model))
    for read, families in (
        (_averaged, ("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees")),
        (_boosted, ("GradientBoosting",)),
        (_histogram, ("HistGradientBoosting",)),
    ):
        if is_a(model, *(family + role for family in families for role in ("Classifier", "Regressor"))):
            return read(model)
    return None


def _scikit_learn_tree(tree: Any, values: Array, first_score: int = 0) -> Tree:
    children = tree.children_left, tree.children_right
    return Tree(tree.feature, tree.threshold, *children, tree.missing_go_to_left, values, first_score)


def _averaged(model: Any) -> Forest:
    members = [member.tree_ for member in getattr(model, "estimators_", [model])]
    trees = [_scikit_learn_tree(tree, tree.value.reshape(tree.node_count, -1)) for tree in members]
    return Forest(trees, np.zeros(trees[0].values.shape[1]), True, scale=1 / len(trees))


def _boosted(model: Any) -> Forest:
    trees = [
        _scikit_learn_tree(member.tree_, member.tree_.value[:, 0] * model.learning_rate, score)
        for (_, score), member in np.ndenumerate(model.estimators_)
    ]
    base = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]
    return Forest(trees, base, True, _class_link(model), 2.0 if model.loss == "exponential" else 1.0)


def _histogram(model: Any) -> Forest:
    if model.is_categorical_ is not None:
        raise NotExportable(_CATEGORICAL)
    trees = []
    for iteration in model._predictors:
        for score, nodes in enumerate(predictor.nodes for predictor in iteration):
            left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64))
            splits = nodes["feature_idx"], nodes["num_threshold"], left, nodes["right"]
            trees.append(Tree(*splits, nodes["missing_go_to_left"], nodes["value"][:, None], score))
    link = "Exp" if model.loss in ("poisson", "gamma") else _class_link(model)
    return Forest(trees, model._baseline_prediction.ravel(), False, link)


def _class_link(model: Any) -> str:
    classes = len(getattr(model, "classes_", ()))
    return "Identity" if not classes else "Sigmoid" if classes == 2 else "Softmax"


def _xgboost(model: Any) -> Forest:
    booster = model
    if not is_a(model, "Booster"):
        if model.missing is not None and not np.isnan(model.missing):
            raise NotExportable(f"it reads the number {model.missing} as a missing value")
        booster = model.get_booster()
        if (best := booster.attr("best_iteration")) is not None:  # Only the wrapper stops there by default.
            booster = booster[: int(best) + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    if (kind := learner["gradient_booster"]["name"]) != "gbtree":
        raise NotExportable(f"it uses XGBoost's {kind} booster")
    if "c" in learner["feature_types"]:
        raise NotExportable(_CATEGORICAL)
    trees, saved = [], learner["gradient_booster"]["model"]
    for tree, score in zip(saved["trees"], saved["tree_info"], strict=True):
        if int(tree["tree_param"]["size_leaf_vector"]) > 1:
            raise NotExportable("its leaves hold vectors")
        numbers = np.array(tree["split_conditions"], np.float32)  # A leaf has its value here.
        threshold = np.nextafter(numbers, np.float32(-np.inf))  # XGBoost compares with <, not <=.
        feature, *rest = (
            np.array(tree[k]) for k in ("split_indices", "left_children", "right_children", "default_left")
        )
        trees.append(
            Tree(feature, threshold.astype(np.float64), rest[0], rest[1], rest[2], numbers[:, None], score)
        )
    settings = learner["learner_model_param"]
    link = _XGBOOST_LINKS.get(learner["objective"]["name"], "Identity")
    base = np.array(json.loads(settings["base_score"]), np.float64)  # From release 3.1 on, this is a list.
    base = np.log(base / (1 - base)) if link == "Sigmoid" else np.log(base) if link == "Exp" else base
    return Forest(
        trees, base + np.zeros(max(int(settings["num_class"]), int(settings["num_target"]))), True, link
    )


def _lightgbm(booster: Any) -> Forest:
    dump = booster.dump_model()
    scores = dump["num_tree_per_iteration"]
    trees = [_lightgbm_tree(tree["tree_structure"], i % scores) for i, tree in enumerate(dump["tree_info"])]
    objective, *options = dump.get("objective", "custom").split()
    scale = next((float(option[8:]) for option in options if option.startswith("sigmoid:")), 1.0)
    scale /= len(trees) // scores if dump["average_output"] else 1
    return Forest(trees, np.zeros(scores), False, _LIGHTGBM_LINKS.get(objective, "Identity"), scale)


def _lightgbm_tree(root: dict[str, Any], score: int) -> Tree:
    nodes, entries = [root], []
    for node in nodes:  # The loop also visits the children that it appends.
        if "leaf_const" in node:
            raise NotExportable("its leaves hold linear models")
        if "leaf_value" in node:
            entries.append((0, 0.0, -1, -1, False, [node["leaf_value"]]))
            continue
        if node["decision_type"] != "<=":
            raise NotExportable(_CATEGORICAL)
        if node["missing_type"] == "Zero":
            raise NotExportable("it reads zero as a missing value")
        threshold = node["threshold"]
        threshold = np.nextafter(threshold, -np.inf) if threshold == -_LIGHTGBM_ZERO else threshold
        # A split that saw no missing value in training reads one as zero.
        missing_goes_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
        entries.append(
            (node["split_feature"], threshold, len(nodes), len(nodes) + 1, missing_goes_left, [0.0])
        )
        nodes += [node["left_child"], node["right_child"]]
    feature, thresholds, left, right, missing, values = map(np.array, zip(*entries, strict=True))
    return Tree(feature, thresholds, left, right, missing, values, score)
