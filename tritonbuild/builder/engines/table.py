"""The engines, and which of them a build takes."""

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

# By the argument that selects them. Where it is not given, the first that suits is taken.
FORMATS: list[NetworkEngine] = [OnnxRuntime(), Plan(), Python()]
ACCELERATORS: list[NetworkEngine] = [Accelerator()]
GENERATORS: list[GenerationEngine] = [Vllm(), CTranslate2(), Transformers()]


def network_engine(conversion: Conversion) -> NetworkEngine:
    engine = FORMATS[0] if conversion.format is None else _named(FORMATS, "format", conversion.format)
    if conversion.accelerator is None:
        return engine
    if not isinstance(engine, OnnxRuntime):
        raise BuildError(f"An accelerator is for the ONNX format, so leave it out with '{engine.name}'.")
    return _named(ACCELERATORS, "accelerator", conversion.accelerator)


def generation_engines(model: LanguageModel, asked: str | None) -> Iterator[tuple[GenerationEngine, str]]:
    """The engines to try, each with the reason for it."""
    if asked is not None:
        yield _named(GENERATORS, "engine", asked), "as asked"
        return
    for engine in GENERATORS:
        if reason := engine.reason(model):
            yield engine, reason


def _named(engines: list[_Kind], argument: str, name: str) -> _Kind:
    for engine in engines:
        if engine.name == name:
            return engine
    raise BuildError(f"{argument} must be one of {', '.join(own.name for own in engines)}, not {name!r}.")
