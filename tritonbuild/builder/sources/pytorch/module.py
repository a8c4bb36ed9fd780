"""Opens a PyTorch module or exported program as a `Network`."""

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

from tritonbuild._backends.python import nesting
from tritonbuild._backends.python.arrays import as_array
from tritonbuild.builder.engines.network import Network
from tritonbuild.builder.examples import match_examples, split_examples
from tritonbuild.builder.sources.advice import ExportAdvice
from tritonbuild.builder.sources.binding import Arrange, Layout, bind_calls, example_advice
from tritonbuild.builder.sources.generated_inputs import NO_EXAMPLES_NOTE, generate_example
from tritonbuild.builder.sources.keras_inputs import CONVERT_KERAS, keras_callee, keras_precision
from tritonbuild.builder.sources.pytorch.export import FlatModule, dtype_of, exporters, to_tensor
from tritonbuild.builder.sources.pytorch.rounding import with_rounding_noise
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import versions
from tritonbuild.parity.policy import coarsest
from tritonbuild.repository.dtypes import FLOATS, NUMPY_TYPES, Array, Tensors, dtype_name
from tritonbuild.repository.signature import TensorSpec

HALF_TYPES = (torch.float16, torch.bfloat16)
_CONVERT_MODULE = "Convert the module to float32 with `model.float()`, and use float32 examples."
_CONVERT_PROGRAM = (
    "Convert the original module to float32 with `model.float()`, and export it again with float32 examples."
)


def unwrapped(module: Any) -> Any:
    while isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    return getattr(module, "_orig_mod", module)  # Unwrap a module from torch.compile.


@contextlib.contextmanager
def open_module(
    module: Any, examples: Any, is_from_hub: bool, description: str | None = None
) -> Iterator[Network]:
    module = unwrapped(module)
    description = description or type(module).__name__
    calls = split_examples(examples)
    if not calls:
        raise BuildError(
            f"The torch module {description} does not declare its inputs, and no examples were given. "
            f"Provide at least one with `tb.build(examples=...)`. {example_advice(forward_signature(module))}"
        )
    with in_eval_mode_on_cpu(module) as working:
        tensors, layout, notes = bind_examples(working, calls)
        # The Python format saves TorchScript or pickles other modules, so it cannot store a mix of the two.
        is_mixed = len({isinstance(part, torch.jit.ScriptModule) for part in working.modules()}) > 1
        advice = ExportAdvice(
            _conversion_advice(working), can_be_python=not is_mixed, is_from_hub=is_from_hub
        )
        network = _network(description, working, tensors, layout, notes, advice)
        yield replace(network, defaults=layout.inputs_with_defaults)


@contextlib.contextmanager
def open_keras_on_torch(model: Any, examples: Any, description: str) -> Iterator[Network]:
    callee = keras_callee(model, examples)
    with in_eval_mode_on_cpu(model) as working:
        calls, notes = callee.examples, list(callee.notes)
        if not calls:
            flat = FlatModule(working, list(callee.layout.paths), callee.layout, [])
            calls, notes = [generate_example(flat.run, callee.declared, description)], [NO_EXAMPLES_NOTE]
        advice = ExportAdvice(CONVERT_KERAS, can_be_python=True, weights={keras_precision(model)})
        yield replace(
            _network(description, working, calls, callee.layout, notes, advice), free=callee.declared
        )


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
                f"The exported program {description} was saved without its example inputs. Provide at least one "
                "example with `tb.build(examples=...)`."
            )
        examples = tuple(
            leaf for leaf in torch.utils._pytree.tree_leaves(program.example_inputs) if torch.is_tensor(leaf)
        )

    def arrange(tensors: Mapping[str, Any]) -> tuple[Any, Any]:
        flat = [a.value if hasattr(a, "value") else tensors[a.name] for a in arguments]
        return torch.utils._pytree.tree_unflatten(flat, program.call_spec.in_spec)

    with in_eval_mode_on_cpu(program.module()) as working:
        advice = ExportAdvice(_CONVERT_PROGRAM, can_be_python=False)
        yield _network(
            description, working, match_examples(examples, declared), arrange, [], advice, declared
        )


@contextlib.contextmanager
def in_eval_mode_on_cpu(module: Any) -> Iterator[Any]:
    """Yield the module in evaluation mode on the CPU, and restore the caller's module afterward."""
    tensors = itertools.chain(module.parameters(), module.buffers())
    if any(tensor.device.type != "cpu" for tensor in tensors):
        if any(tensor.is_meta for tensor in module.parameters()):
            raise BuildError(
                f"The module {type(module).__name__} has weights on the meta device, so they contain no values. "
                "Load its real weights before you build it."
            )
        # Work on a CPU copy. On a GPU, a probe with an invalid index would break the caller's CUDA context.
        module = copy.deepcopy(module).cpu()
    modes = [(part, getattr(part, "training", False)) for part in module.modules()]
    buffers = [
        (part, name, b, b.clone())
        for part in module.modules()
        for name, b in part.named_buffers(recurse=False)
    ]
    fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        with contextlib.suppress(NotImplementedError):  # An exported program's mode is fixed.
            module.eval()
        # The attention fast path fills padded positions with zeros, unlike the layers' regular implementation.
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
    """Return the examples as named arrays, the layout of `forward`'s arguments, and notes for the report."""
    found, layout, notes = bind_calls(
        "forward", forward_signature(module), calls, _is_array, keep_defaults=True
    )
    weights = {parameter.dtype for parameter in module.parameters() if parameter.is_floating_point()}
    # Python lists and NumPy default to float64, so a float64 example rarely means that the user wants it.
    usual = NUMPY_TYPES[
        dtype_of(torch.empty(0, dtype=next(iter(weights)) if len(weights) == 1 else None), "A weight")
    ]

    def array_of(name: str, leaf: Any) -> Array:
        try:
            array = as_array(leaf).copy()
        except (ValueError, TypeError) as error:
            raise BuildError(
                f"Input '{name}' of an example is not a dense array. Convert it to a dense tensor, padding the "
                f"rows to equal length if necessary. The conversion failed with: {error}"
            ) from error
        if array.dtype.kind == "O":
            raise BuildError(
                f"Input '{name}' of an example contains text or Python objects, but a torch module accepts only "
                "numbers. Convert it to a tensor, or do the conversion in the first step of a `tb.Pipeline`."
            )
        if array.dtype != np.float64 or usual == np.float64 or torch.is_tensor(leaf):
            return array
        if isinstance(leaf, np.ndarray):
            if not weights or torch.float64 in weights:
                return array
            notes.append(
                f"input '{name}' is {dtype_name(usual)} to match the weights, although its example was float64"
            )
        return array.astype(usual)

    examples = [{name: array_of(name, leaf) for name, leaf in call.items()} for call in found]
    _check_float_types(module, examples[0], layout, weights)
    return examples, layout, list(dict.fromkeys(notes))


def check_python_format(module: Any, example: Tensors, layout: Layout) -> None:
    """Reject a module with bfloat16 weights if its inputs or outputs are bfloat16 too."""
    if not any(parameter.dtype == torch.bfloat16 for parameter in module.parameters()):
        return
    tensors = {name: to_tensor(array) for name, array in example.items()}
    values = nesting.leaves([tensors, _try_forward(module, tensors, layout)], torch.is_tensor)
    if any(torch.is_tensor(value) and value.dtype == torch.bfloat16 for _, value in values):
        raise BuildError(
            f"{type(module).__name__} has bfloat16 weights and bfloat16 inputs or outputs, which Triton's Python "
            f"backend does not support. {_conversion_advice(module)}"
        )


def runs_on(module: Any, call: Any) -> bool:
    """Whether the module accepts an example."""
    with contextlib.suppress(BuildError), in_eval_mode_on_cpu(module) as working:
        (example,), layout, _ = bind_examples(working, [call])
        tensors = {name: to_tensor(array) for name, array in example.items()}
        return _try_forward(working, tensors, layout) is not None
    return False


def _conversion_advice(module: Any) -> str:
    if any(parameter.dtype in HALF_TYPES for parameter in module.parameters()):
        return f'{_CONVERT_MODULE} Alternatively, `tb.build(precision="fp32")` converts a copy of the module.'
    return _CONVERT_MODULE


def _check_float_types(module: Any, example: Tensors, layout: Layout, weights: set[Any]) -> None:
    """Reject an example that the module fails on only because its float type differs from the weights'."""
    types = {name: dtype_name(array.dtype) for name, array in example.items()}
    if None in types.values():
        return
    for dtype in sorted(weights, key=str):
        tensors = {name: to_tensor(array) for name, array in example.items()}
        if not (other := [name for name in types if types[name] in FLOATS and tensors[name].dtype != dtype]):
            continue
        if _try_forward(module, tensors, layout) is not None:
            return
        if _try_forward(module, {**tensors, **{n: tensors[n].to(dtype) for n in other}}, layout) is not None:
            fix = "Use float32 examples." if weights == {torch.float32} else _conversion_advice(module)
            raise BuildError(
                f"{type(module).__name__} has {str(dtype).removeprefix('torch.')} weights, and fails on example 1 "
                f"because input '{other[0]}' is {example[other[0]].dtype}. {fix}"
            )


def _try_forward(module: Any, tensors: Mapping[str, Any], layout: Layout) -> Any:
    """Return the module's result, or None if it raises. The parity check reports such an error later."""
    args, kwargs = layout(tensors)
    with contextlib.suppress(Exception), torch.no_grad():
        return module(*args, **kwargs)
    return None


def _network(
    description: str,
    module: Any,
    examples: list[Tensors],
    arrange: Arrange,
    notes: list[str],
    advice: ExportAdvice,
    declared: list[TensorSpec] | None = None,
) -> Network:
    flat = FlatModule(module, list(examples[0]), arrange, notes)
    weights = {dtype_of(p, "A weight") for p in module.parameters() if p.is_floating_point()}
    advice.weights |= weights
    precision = coarsest([*weights, *(dtype_name(array.dtype) for array in examples[0].values())])
    tools = versions("torch", "onnxscript")
    make_exporters = partial(exporters, flat, advice.frozen)
    run = advice.recording(flat.run)
    network = Network(description, examples, run, make_exporters, precision, tools, advice, declared, notes)
    return replace(network, rounded=lambda axes: with_rounding_noise(flat.run))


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
    """Whether a value is a single tensor. A list of numbers is one tensor, but a list of tensors is not."""
    if isinstance(value, list) and value:
        return not isinstance(value[0], torch.Tensor | np.ndarray) and _is_array(value[0])
    return isinstance(value, torch.Tensor | np.ndarray | np.generic | numbers.Real)
