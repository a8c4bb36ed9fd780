"""Decides whether a mutant really returns different outputs. This module shares no code with tritonbuild."""

import copy
import threading
import warnings

import numpy as np
import onnx
import onnxruntime

from mutation_score.shipped_spec import compile_function

SHARE = 0.01
_TIED = 1e-6  # Scores with a relative difference below this value differ only by rounding.
_TIMEOUT_SECONDS = 10  # A fault in a loop's condition can make the loop infinite.
_RANKING = ("ArgMax", "ArgMin", "TopK")


def run_graph(model, calls):
    """Return the graph's outputs by name, for each request."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    running = onnxruntime.RunOptions()
    running.log_severity_level = 4
    watchdog = threading.Timer(_TIMEOUT_SECONDS, setattr, (running, "terminate", True))
    watchdog.start()
    try:
        return [dict(zip(names, session.run(None, call, running), strict=True)) for call in calls]
    finally:
        watchdog.cancel()


def trace_graph(model, calls):
    """Return every value in the main graph by name, for each request."""
    exposed = copy.deepcopy(model)
    known = {output.name for output in exposed.graph.output}
    for node in exposed.graph.node:
        exposed.graph.output.extend(onnx.ValueInfoProto(name=n) for n in node.output if n and n not in known)
    return [{**call, **values} for call, values in zip(calls, run_graph(exposed, calls), strict=True)]


def ranked_scores(model, calls):
    """Return the scores that each index output (such as an ArgMax) ranks, by output name, for each request."""
    producers = {name: node for node in model.graph.node for name in node.output}
    sources = {}
    for output in model.graph.output:
        name = output.name
        while name in producers and producers[name].op_type in ("Cast", "Identity"):
            name = producers[name].input[0]
        if name in producers and producers[name].op_type in _RANKING and name == producers[name].output[-1]:
            sources[output.name] = producers[name].input[0]
    return [
        {name: values[source] for name, source in sources.items()} for values in trace_graph(model, calls)
    ]


def argument(call):
    """Return the value that a spec receives for a request: its only input, or a dict of its inputs."""
    return copy.deepcopy(next(iter(call.values())) if len(call) == 1 else call)


def run_spec(text, calls, **names):
    """Return the function's result as a dict of arrays, for each request."""
    function = compile_function(text, **names)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [_fields(function(argument(call))) for call in calls]


def _fields(result):
    if isinstance(result, list):
        return {key: np.array([record[key] for record in result]) for key in result[0]}
    if isinstance(result, dict) or hasattr(result, "columns"):
        return {key: np.asarray(result[key]) for key in result}
    return {"output": np.asarray(result)}


class Oracle:
    """Compares a mutant's outputs with the correct model's outputs on the held-out data.

    Args:
        expected: The correct model's outputs by name, for each request.
        scores: For each request, the scores that are ranked by the outputs that contain indices into a last axis.
        noise: An absolute difference that is ignored in every column, because rounding alone can cause it.
    """

    def __init__(self, expected, scores, noise=0.0):
        self._expected, self._scores, self._noise = expected, scores, noise
        self._typical = {
            name: _typical_magnitude([result[name] for result in expected])
            for name, array in expected[0].items()
            if array.dtype.kind == "f"
        }

    def effect(self, results):
        """Describe how these results differ from the correct ones, or return None if no difference is significant."""
        changed = rows = 0
        for expected, scores, result in zip(self._expected, self._scores, results, strict=True):
            if {n: a.shape for n, a in result.items()} != {n: a.shape for n, a in expected.items()}:
                return "changes a shape"
            wrong = [self._wrong(name, expected[name], result[name], scores.get(name)) for name in expected]
            by_row = np.any([cells.reshape(len(cells), -1).any(1) for cells in wrong], 0)
            changed += by_row.sum()
            rows += len(by_row)
        return f"changes {changed} of {rows} rows" if changed else None

    def _wrong(self, name, expected, got, scores):
        if expected.dtype.kind == "f" and got.dtype.kind in "fiub":
            with np.errstate(all="ignore"):
                allowed = np.maximum(SHARE * np.maximum(np.abs(expected), self._typical[name]), self._noise)
                close = np.isfinite(expected) & (np.abs(got.astype(np.float64) - expected) <= allowed)
            return ~(close | (got == expected) | (np.isnan(got) & np.isnan(expected)))
        differs = expected.astype(object) != got.astype(object)
        return differs if scores is None else differs & ~_tied(scores, expected, got)


def _typical_magnitude(arrays):
    """Return the mean magnitude of each column. If the last axis is the batch or a length, it counts as one column."""
    has_columns = arrays[0].ndim > 1 and len({array.shape[-1] for array in arrays}) == 1
    width = arrays[0].shape[-1] if has_columns else 1
    cells = np.abs(np.concatenate([array.reshape(-1, width) for array in arrays]).astype(np.float64))
    return np.ma.masked_invalid(cells).mean(0).filled(0)


def _tied(scores, expected, got):
    """Return a mask of the indices in `got` whose score is tied with the score of the expected index.

    A row that repeats an index is not just a different order of tied scores, so it never counts as tied.
    """
    if got.dtype.kind != "i" or got.min() < 0 or got.max() >= scores.shape[-1]:
        return np.zeros(expected.shape, bool)
    wanted, picked = (indices.reshape(*scores.shape[:-1], -1) for indices in (expected, got))
    equal = np.isclose(
        np.take_along_axis(scores, picked, -1), np.take_along_axis(scores, wanted, -1), _TIED, 0
    )
    distinct = (np.diff(np.sort(picked, -1)) != 0).all(-1, keepdims=True)
    return (equal & distinct).reshape(expected.shape)
