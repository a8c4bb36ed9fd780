"""Lists the engines and selects one for a build."""

from collections.abc import Iterator
from typing import TypeVar

from tritonbuild.builder.engines.base import Engine, GenerationEngine, LanguageModel, NetworkEngine
from tritonbuild.builder.engines.ctranslate2 import CTranslate2
from tritonbuild.builder.engines.onnxruntime.engine import OnnxRuntime
from tritonbuild.builder.engines.python.engine import Python
from tritonbuild.builder.engines.tensorrt.accelerator import Accelerator
from tritonbuild.builder.engines.tensorrt.plan import Plan
from tritonbuild.builder.engines.transformers import Transformers
from tritonbuild.builder.engines.vllm import Vllm
from tritonbuild.builder.settings import Conversion
from tritonbuild.errors import BuildError

_Kind = TypeVar("_Kind", bound=Engine)

# One list for each argument that selects an engine. By default, the first suitable format or generator is used.
FORMATS: list[NetworkEngine] = [OnnxRuntime(), Plan(), Python()]
ACCELERATORS: list[NetworkEngine] = [Accelerator()]
GENERATORS: list[GenerationEngine] = [Vllm(), CTranslate2(), Transformers()]


def network_engine(conversion: Conversion) -> NetworkEngine:
    engine = FORMATS[0] if conversion.format is None else _named(FORMATS, "format", conversion.format)
    if conversion.accelerator is None:
        return engine
    if not isinstance(engine, OnnxRuntime):
        raise BuildError(
            "The argument `accelerator` works only with the ONNX format, but the argument `format` is "
            f"'{engine.name}'. Remove one of the two."
        )
    return _named(ACCELERATORS, "accelerator", conversion.accelerator)


def generation_engines(model: LanguageModel, asked: str | None) -> Iterator[tuple[GenerationEngine, str]]:
    """Yield the engines to try in order, each with the reason for choosing it."""
    if asked is not None:
        yield _named(GENERATORS, "engine", asked), "as requested"
        return
    for engine in GENERATORS:
        if reason := engine.reason(model):
            yield engine, reason


def _named(engines: list[_Kind], argument: str, name: str) -> _Kind:
    for engine in engines:
        if engine.name == name:
            return engine
    choices = ", ".join(repr(engine.name) for engine in engines)
    raise BuildError(f"The argument `{argument}` is {name!r}, which is not supported. Use one of: {choices}.")
