"""An ONNX model's files, and its config against its graph."""

from collections.abc import Iterator

from tritonbuild._backends.onnxruntime import onnx_rules
from tritonbuild.checks.findings import Fault
from tritonbuild.checks.model import Context, Model, is_file
from tritonbuild.checks.onnx_header import NOT_A_TENSOR, Header
from tritonbuild.checks.rules.layout import is_pointer
from tritonbuild.repository import config as configs

_WHOLE_NUMBERS = ("intra_op_thread_count", "inter_op_thread_count", "execution_mode")


def settings(model: Model, context: Context) -> Iterator[Fault]:
    if not _is_onnx(model):
        return
    if model.config.model_transaction_policy.decoupled:
        message = "The ONNX backend cannot be decoupled."
        yield Fault("decoupled-onnx", ("model_transaction_policy",), message, "Remove `decoupled`.")
    for key in _WHOLE_NUMBERS:
        value = configs.parameter(model.config, key)
        if value is not None and not value.strip()[:1].isdecimal():
            message = f"The parameter {key} is '{value}'."
            yield Fault("invalid-parameter", ("parameters", f"[{key}]"), message, "Give it a whole number.")


def files(model: Model, context: Context) -> Iterator[Fault]:
    for version in model.versions if _is_onnx(model) else ():
        path, header = model.file(version), model.header(version)
        if not is_file(path) or is_pointer(path):
            continue
        name = path.relative_to(model.folder).as_posix() if path.is_relative_to(model.folder) else str(path)
        if isinstance(header, str):
            message = f"ONNX Runtime cannot load the file: {header}."
            yield Fault("invalid-onnx", name, message, "Export or copy it again.")
            continue
        for location, needed in header.external.items():
            weights = path.parent / location
            if location.startswith("/") or ".." in location.split("/") or not is_file(weights):
                message = f"Its weights are in '{location}', which is not a file in its folder."
                yield Fault("missing-weights", name, message, "Copy that file beside it.")
            elif weights.stat().st_size < needed:
                message = f"Its weights in '{location}' end before byte {needed:,}."
                yield Fault("truncated-weights", name, message, "Copy that file again, whole.")
        yield from _against_graph(model, header, version)


def _is_onnx(model: Model) -> bool:
    return model.config.backend == "onnxruntime" and not model.config.runtime


def _against_graph(model: Model, header: Header, version: int) -> Iterator[Fault]:
    which = f" in version {version}" if len(model.versions) > 1 else ""
    if model.is_complete:
        for fault in onnx_rules.located_faults(configs.to_dict(model.config), header.graph, header.unshaped):
            message = f"{fault.message[0].upper()}{fault.message[1:]}{which}."
            yield Fault(fault.code, fault.field, message, fault.fix)
        return
    for name, tensor in {**header.graph.inputs, **header.graph.outputs}.items():
        if tensor.data_type == NOT_A_TENSOR:
            fix = "For a scikit-learn classifier, export with zipmap=False."
            yield Fault("not-a-tensor", (), f"'{name}'{which} is {NOT_A_TENSOR}.", fix)
