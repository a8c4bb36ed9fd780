"""An ONNX model's files, and its config against its graph."""

from collections.abc import Iterator

from tritonbuild._backends.onnxruntime import onnx_rules
from tritonbuild.checks.findings import Fault
from tritonbuild.checks.model import Model, is_file
from tritonbuild.checks.onnx_header import Header
from tritonbuild.checks.rules.layout import is_pointer
from tritonbuild.repository import config as configs

_WHOLE_NUMBERS = ("intra_op_thread_count", "inter_op_thread_count", "execution_mode")


def onnx_model(model: Model) -> Iterator[Fault]:
    config = model.config
    if config.backend != "onnxruntime" or config.runtime:
        return
    if config.model_transaction_policy.decoupled:
        yield Fault(
            ("model_transaction_policy",), "The ONNX backend cannot be decoupled.", "Remove `decoupled`."
        )
    for key in _WHOLE_NUMBERS:
        value = configs.parameter(config, key)
        if value is not None and not value.strip()[:1].isdecimal():
            yield Fault(
                ("parameters", f"[{key}]"), f"The parameter {key} is '{value}'.", "Give it a whole number."
            )
    for version in model.versions:
        path, header = model.file(version), model.header(version)
        if not is_file(path) or is_pointer(path):
            continue
        name = path.relative_to(model.folder).as_posix() if path.is_relative_to(model.folder) else str(path)
        if isinstance(header, str):
            yield Fault(name, f"ONNX Runtime cannot load the file: {header}.", "Export or copy it again.")
            continue
        for location, needed in header.external.items():
            weights = path.parent / location
            if location.startswith("/") or ".." in location.split("/") or not is_file(weights):
                yield Fault(
                    name,
                    f"Its weights are in '{location}', which is not a file in its folder.",
                    "Copy that file beside it.",
                )
            elif weights.stat().st_size < needed:
                yield Fault(
                    name,
                    f"Its weights in '{location}' end before byte {needed:,}.",
                    "Copy that file again, whole.",
                )
        yield from _against_graph(model, header, version)


def _against_graph(model: Model, header: Header, version: int) -> Iterator[Fault]:
    which = f" in version {version}" if len(model.versions) > 1 else ""
    for name, tensor in {**header.graph.inputs, **header.graph.outputs}.items():
        if not tensor.data_type.startswith("TYPE_") and not model.is_complete:
            yield Fault(
                (),
                f"'{name}'{which} is {tensor.data_type}.",
                "For a scikit-learn classifier, export with zipmap=False.",
            )
    for fault in (
        onnx_rules.located_faults(configs.to_dict(model.config), header.graph, header.unshaped)
        if model.is_complete
        else ()
    ):
        yield Fault(fault.field, f"{fault.message[0].upper()}{fault.message[1:]}{which}.", fault.fix)
