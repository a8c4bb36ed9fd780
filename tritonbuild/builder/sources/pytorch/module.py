"""Opening a PyTorch module or exported program as a network."""

import contextlib
import copy
import inspect
import itertools
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tritonbuild._backends.python.arrays import as_array
from tritonbuild.builder.calls import match_calls, split_calls
from tritonbuild.builder.engines.network import Network
from tritonbuild.builder.sources.binding import Arrange, Layout, bind_calls
from tritonbuild.builder.sources.keras_inputs import keras_callee
from tritonbuild.builder.sources.made_up import MADE_UP, made_up_example
from tritonbuild.builder.sources.pytorch.export import FlatModule, dtype_of, exporters
from tritonbuild.builder.sources.pytorch.rounding import with_other_rounding
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import versions
from tritonbuild.parity.policy import coarsest
from tritonbuild.repository.dtypes import NUMPY_TYPES, Array, Tensors, dtype_name
from tritonbuild.repository.signature import TensorSpec

_ADVICE = (
    "An export keeps only the path that one input takes through Python code: write a branch on values "
    "with torch.where or torch.cond, and replace an operator that ONNX lacks. Or pass "
    'format="python", which serves the module as it is.'
)


@contextlib.contextmanager
def open_module(module: Any, examples: Any) -> Iterator[Network]:
    while isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)  # What torch.compile wraps.
    calls = split_calls(examples)
    if not calls:
        raise BuildError(
            "A torch module does not say what it takes, so give it examples: one input is enough, "
            "as in examples=[torch.randn(1, 3, 224, 224)]."
        )
    with borrowed(module) as working:
        yield _network(type(module).__name__, working, *bind_examples(working, calls))


@contextlib.contextmanager
def open_keras_on_torch(model: Any, examples: Any, description: str) -> Iterator[Network]:
    callee = keras_callee(model, examples)
    with borrowed(model) as working:
        calls, notes = callee.examples, list(callee.notes)
        if not calls:
            flat = FlatModule(working, list(callee.layout.paths), callee.layout, [])
            calls, notes = [made_up_example(flat.run, callee.declared, description)], [MADE_UP]
        yield replace(_network(description, working, calls, callee.layout, notes), free=callee.declared)


@contextlib.contextmanager
def open_program(program: Any, examples: Any, description: str) -> Iterator[Network]:
    nodes = {node.name: node for node in program.graph.nodes if node.op == "placeholder"}
    arguments = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    declared = []
    for argument in arguments:
        fake: Any = nodes[argument.name].meta.get("val") if argument.name in nodes else None
        if torch.is_tensor(fake):
            shape = tuple(size if isinstance(size, int) else -1 for size in fake.shape)
            declared.append(TensorSpec(argument.name, dtype_of(fake, f"Input '{argument.name}'"), shape))
    if examples is None:
        if program.example_inputs is None:
            raise BuildError(
                "This exported program was saved without its example inputs, so give it examples."
            )
        examples = tuple(
            leaf for leaf in torch.utils._pytree.tree_leaves(program.example_inputs) if torch.is_tensor(leaf)
        )

    def arrange(tensors: Mapping[str, Any]) -> tuple[Any, Any]:
        flat = [a.value if hasattr(a, "value") else tensors[a.name] for a in arguments]
        return torch.utils._pytree.tree_unflatten(flat, program.call_spec.in_spec)

    with borrowed(program.module()) as working:
        yield _network(description, working, match_calls(examples, declared), arrange, [], declared)


@contextlib.contextmanager
def borrowed(module: Any) -> Iterator[Any]:
    """The module in evaluation mode on the CPU. The caller's own is afterwards as it was before."""
    tensors = itertools.chain(module.parameters(), module.buffers())
    if any(tensor.device.type != "cpu" for tensor in tensors):
        if any(tensor.is_meta for tensor in module.parameters()):
            raise BuildError("The module has weights on the meta device. Load its real weights first.")
        # A probe's bad index would also end the caller's CUDA context.
        module = copy.deepcopy(module).cpu()
    modes = [(part, part.training) for part in module.modules()]
    buffers = [
        (part, name, b, b.clone())
        for part in module.modules()
        for name, b in part.named_buffers(recurse=False)
    ]
    fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        with contextlib.suppress(NotImplementedError):  # An exported program's mode is fixed.
            module.eval()
        # That path fills padded positions with zeros, which the layers' own definition does not.
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.random.fork_rng(devices=[]):
            yield module
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        for part, training in modes:
            part.training = training
        with torch.inference_mode():
            for part, name, buffer, saved in buffers:
                setattr(part, name, buffer.copy_(saved) if not torch.equal(buffer, saved) else buffer)


def bind_examples(module: Any, calls: list[Any]) -> tuple[list[Tensors], Layout, list[str]]:
    """The examples as named arrays, how to make `forward`'s arguments of such, and notes for the report."""
    found, layout, notes = bind_calls("forward", forward_signature(module), calls, _is_array)
    weights = {parameter.dtype for parameter in module.parameters() if parameter.is_floating_point()}
    # Lists and NumPy give float64 where nobody asked for it.
    usual = NUMPY_TYPES[
        dtype_of(torch.empty(0, dtype=next(iter(weights)) if len(weights) == 1 else None), "A weight")
    ]

    def array_of(name: str, leaf: Any) -> Array:
        try:
            array = as_array(leaf).copy()
        except (ValueError, TypeError) as error:
            raise BuildError(f"Input '{name}' of an example is not a dense array: {error}") from error
        if array.dtype.kind == "O":
            raise BuildError(
                f"Input '{name}' of an example holds text or objects. A torch module takes numbers."
            )
        if array.dtype != np.float64 or usual == np.float64 or torch.is_tensor(leaf):
            return array
        if isinstance(leaf, np.ndarray):
            if not weights or torch.float64 in weights:
                return array
            notes.append(f"input '{name}' is {dtype_name(usual)} like the weights; its example was float64")
        return array.astype(usual)

    examples = [{name: array_of(name, leaf) for name, leaf in call.items()} for call in found]
    return examples, layout, list(dict.fromkeys(notes))


def _network(
    description: str,
    module: Any,
    examples: list[Tensors],
    arrange: Arrange,
    notes: list[str],
    declared: list[TensorSpec] | None = None,
) -> Network:
    flat = FlatModule(module, list(examples[0]), arrange, notes)
    weights = (dtype_of(p, "A weight") for p in module.parameters() if p.is_floating_point())
    precision = coarsest([*weights, *(dtype_name(array.dtype) for array in examples[0].values())])
    tools = versions("torch", "onnxscript")
    ways = partial(exporters, flat)
    network = Network(description, examples, flat.run, ways, precision, tools, _ADVICE, declared, notes)
    return replace(network, rounded=lambda axes: with_other_rounding(flat.run))


def forward_signature(module: Any) -> inspect.Signature:
    if not hasattr(module.forward, "schema"):
        return inspect.signature(module.forward)
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD  # A TorchScript method.
    parameters = []
    for argument in module.forward.schema.arguments[1:]:
        default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
        parameters.append(inspect.Parameter(argument.name.replace(".", "_"), kind, default=default))
    return inspect.Signature(parameters)


def _is_array(value: Any) -> bool:
    """Whether a value is one tensor. A list of numbers is, and a list of tensors is not."""
    if isinstance(value, list) and value:
        return not isinstance(value[0], torch.Tensor | np.ndarray) and _is_array(value[0])
    return isinstance(value, torch.Tensor | np.ndarray | np.generic | numbers.Real)
