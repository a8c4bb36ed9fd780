"""Rules for ONNX models: their settings, their files, and their config against their graph."""

from collections.abc import Iterator

from tritonbuild._backends.onnxruntime import onnx_rules
from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Context, Model, is_file
from tritonbuild.checks.onnx_header import NOT_A_TENSOR, Header
from tritonbuild.checks.rules.layout import is_pointer
from tritonbuild.repository import config as configs

_WHOLE_NUMBERS = ("intra_op_thread_count", "inter_op_thread_count", "execution_mode")
_EXPORT_TENSORS = (
    "Export the model again with plain tensors instead of sequences, maps or complex numbers. "
    'For a scikit-learn classifier, export it with the skl2onnx option `{"zipmap": False}`.'
)


def settings(model: Model, context: Context) -> Iterator[Fault]:
    if not is_onnx(model):
        return
    if model.config.model_transaction_policy.decoupled:
        message = "The model is configured as decoupled, but the ONNX Runtime backend does not support that."
        yield Fault("decoupled-onnx", ("model_transaction_policy",), message, "Remove `decoupled: true`.")
    for key in _WHOLE_NUMBERS:
        value = configs.parameter(model.config, key)
        if value is not None and not value.strip()[:1].isdecimal():
            message = f"The parameter '{key}' must be a whole number, but it is '{value}'."
            fix = 'Change it to a number, or to `string_value: "0"` for the default behavior.'
            yield Fault("invalid-parameter", ("parameters", f"[{key}]"), message, fix)


def files(model: Model, context: Context) -> Iterator[Fault]:
    for version in model.versions if is_onnx(model) else ():
        path, header = model.file(version), model.header(version)
        if not is_file(path) or is_pointer(path):
            continue
        name = path.relative_to(model.folder).as_posix() if path.is_relative_to(model.folder) else str(path)
        if isinstance(header, str):
            message = f"ONNX Runtime cannot load the file: {header}."
            yield Fault(
                "invalid-onnx", name, message, "Copy the complete file again, or export the model again."
            )
            continue
        for location, needed in header.external.items():
            weights = path.parent / location
            if location.startswith("/") or ".." in location.split("/"):
                message = f"The model's weights are in '{location}', but they must be inside the folder of {path.name}."
                fix = f"Export the model again, with its external weights file next to {path.name}."
                yield Fault("missing-weights", name, message, fix)
            elif not is_file(weights):
                message = f"The model's weights are in the external file '{location}', which does not exist."
                yield Fault(
                    "missing-weights", name, message, f"Copy {location} into the same folder as {path.name}."
                )
            elif (size := weights.stat().st_size) < needed:
                message = f"The weights file '{location}' has {size:,} bytes, but the model needs {needed:,}."
                yield Fault("truncated-weights", name, message, f"Copy the complete file {location} again.")
        yield from _against_graph(model, header, version)


def is_onnx(model: Model) -> bool:
    return model.config.backend == "onnxruntime" and not model.config.runtime


def _against_graph(model: Model, header: Header, version: int) -> Iterator[Fault]:
    which = f" in version {version}" if len(model.versions) > 1 else ""
    if model.is_complete:
        for fault in onnx_rules.located_faults(configs.to_dict(model.config), header.graph, header.unshaped):
            message = f"{fault.message[0].upper()}{fault.message[1:]}{which}."
            # No `data_type` in the config can match such a tensor, so the rule's usual fix does not apply.
            is_unsupported = fault.code == "graph-type-mismatch" and _has_unsupported_type(
                model, header, fault.field
            )
            yield Fault(fault.code, fault.field, message, _EXPORT_TENSORS if is_unsupported else fault.fix)
        return
    for name, tensor in {**header.graph.inputs, **header.graph.outputs}.items():
        if tensor.data_type == NOT_A_TENSOR:
            message = f"The type of '{name}' in the ONNX graph{which} is {NOT_A_TENSOR}."
            yield Fault("not-a-tensor", (), message, _EXPORT_TENSORS)


def _has_unsupported_type(model: Model, header: Header, at: Field) -> bool:
    """Whether the graph gives the config's tensor at `at`, such as ("output", 0), a type that Triton does not have."""
    if at[0] not in ("input", "output"):
        return False
    name = getattr(model.config, str(at[0]))[at[1]].name
    tensors = {**header.graph.inputs, **header.graph.overridable, **header.graph.outputs}
    return tensors[name].data_type == NOT_A_TENSOR
