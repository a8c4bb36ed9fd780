"""DJL's engines: which one suits a model, what selects it, and what it cannot do."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from packaging.version import Version

from tritonbuild.checks.parallelism import attention_heads, check_heads
from tritonbuild.djl.options import PARTITIONS
from tritonbuild.errors import DeployError

ENTRY_POINT = "option.entryPoint"
OUR_ENGINES = ("ctranslate2", "transformers")


class _Engine(NamedTuple):
    """`first` and `last` are the versions that have it."""

    runtime: str
    handler: str
    first: str = "0.19"
    last: str = "99"
    needs_gpu: bool = False


_ENGINES = {
    "vllm": _Engine("Python", "djl_python.huggingface", first="0.25", needs_gpu=True),
    "accelerate": _Engine("Python", "djl_python.huggingface"),
    "deepspeed": _Engine("DeepSpeed", "djl_python.deepspeed", last="0.27", needs_gpu=True),
    "stable-diffusion": _Engine("DeepSpeed", "djl_python.stable-diffusion", last="0.27", needs_gpu=True),
    "fastertransformer": _Engine("FasterTransformer", "djl_python.fastertransformer", "0.21", "0.24", True),
    **{name: _Engine("Python", "model.py", first="0.33") for name in OUR_ENGINES},
}
_ALIASES = {"huggingface": "accelerate", "huggingfaceaccelerate": "accelerate"}
_FOR_DEEPSPEED = ("bloom", "opt", "gpt_neox", "gptj", "gpt_neo", "gpt2", "xlm-roberta", "roberta", "bert")
_GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_FIRST_WITH_VLLM_AS_DEFAULT, _FIRST_ASYNCHRONOUS = Version("0.28"), Version("0.33")
# The engines that read a key. Where it is given without an engine, it asks for the first.
_READERS = {
    "option.max_tokens": ("deepspeed", "stable-diffusion"),
    "option.enable_cuda_graph": ("deepspeed", "stable-diffusion"),
    "option.triangular_masking": ("deepspeed", "stable-diffusion"),
    "option.return_tuple": ("deepspeed", "stable-diffusion"),
    "option.low_cpu_mem_usage": ("deepspeed", "stable-diffusion", "accelerate"),
    "option.device_id": ("accelerate", *OUR_ENGINES),
    "option.device_map": ("accelerate",),
    "option.load_in_8bit": ("accelerate",),
    "option.pipeline_parallel_degree": ("fastertransformer", "vllm"),
}
_TYPES = ("fp32", "fp16", "bf16", "int8", "auto")


def choose_engine(
    asked: str | None, config: Mapping[str, Any], given: Mapping[str, str], version: Version
) -> tuple[str, str]:
    """The engine and the reason. `given` are the properties from the arguments and from the user's file."""
    runtime = (asked or given.get("engine", "")).lower()
    name = _ALIASES.get(runtime, runtime)
    if config.get("model_type") == "stable-diffusion" and name in ("", "deepspeed"):
        return "stable-diffusion", "for a diffusion pipeline"
    if name in _ENGINES:
        return name, "as asked" if asked else "as serving.properties says"
    if asked and name != "python":
        raise DeployError(f"engine must be Python or one of {', '.join(_ENGINES)}, not '{asked}'.")
    if config.get("converted_for") in OUR_ENGINES:
        return config["converted_for"], "for which the model was converted"
    order = _in_order(config, given, version, may_leave_python=not name)
    return next(((name, reason) for name, reason in order if not _unread(name, given)), order[0])


def _unread(name: str, keys: Iterable[str]) -> list[str]:
    """The keys that only other engines read."""
    return [key for key in keys if key in _READERS and name not in _READERS[key]]


def _in_order(
    config: Mapping[str, Any], given: Mapping[str, str], version: Version, may_leave_python: bool
) -> list[tuple[str, str]]:
    """The best engine, and then the one to take where only that reads the options given."""
    second = ("accelerate", "since the options are Accelerate's")
    kind = config.get("model_type")
    if version >= _FIRST_WITH_VLLM_AS_DEFAULT:
        architectures = config.get("architectures") or _GENERATING
        if config.get("is_encoder_decoder") or not any(str(a).endswith(_GENERATING) for a in architectures):
            return [("accelerate", f"since vLLM does not generate text with '{kind}'")]
        return [("vllm", "for a model that generates text"), second]
    if not may_leave_python:
        return [("accelerate", "as asked")]
    if kind not in _FOR_DEEPSPEED:
        return [("accelerate", f"since DeepSpeed does not have the architecture '{kind}'")]
    if (heads := attention_heads(config)) and heads % (_partitions(given) or 1):
        return [("accelerate", f"since DeepSpeed cannot share {heads} heads among {given[PARTITIONS]} GPUs")]
    return [("deepspeed", f"since it has the architecture '{kind}'"), second]


def selecting(name: str, version: Version) -> dict[str, str]:
    """The properties that make DJL use an engine."""
    found = {"engine": _ENGINES[name].runtime, ENTRY_POINT: _ENGINES[name].handler}
    if name in OUR_ENGINES:
        found["option.generation_engine"] = name
    if version >= _FIRST_WITH_VLLM_AS_DEFAULT:  # From here on DJL would choose for itself.
        found["option.rolling_batch"] = "disable"
    if version >= _FIRST_ASYNCHRONOUS:
        found["option.async_mode"] = str(name == "vllm").lower()
    if name == "vllm" and version >= _FIRST_ASYNCHRONOUS:
        found[ENTRY_POINT] = "djl_python.lmi_vllm.vllm_async_service"
    elif name == "vllm":
        found["option.rolling_batch"] = "vllm"
    return found


def check_engine(name: str, version: Version) -> None:
    engine, minor = _ENGINES[name], Version(f"{version.major}.{version.minor}")
    if minor < Version(engine.first):
        raise DeployError(
            f"DJL {version} cannot run {name}, which needs djl_version {engine.first}.0 or later."
        )
    if minor > Version(engine.last):
        raise DeployError(
            f"DJL {version} no longer has {name}. The last that does is djl_version='{engine.last}.0'."
        )


def check_properties(
    name: str, config: Mapping[str, Any], found: Mapping[str, str], version: Version
) -> None:
    for key in _unread(name, found):
        raise DeployError(
            f"{key} is for {_READERS[key][0]}, and the engine is {name}, with DJL {version}. Leave it out."
        )
    several, dtype = _partitions(found) != 1, found.get("option.dtype")
    if name in ("vllm", "deepspeed", "fastertransformer"):
        check_heads(attention_heads(config), _partitions(found) or 1, DeployError)
    if dtype not in (None, *_TYPES):
        raise DeployError(f"data_type must be one of {', '.join(_TYPES)}, not '{dtype}'.")
    if dtype == "int8" and name in ("vllm", "transformers"):
        raise DeployError(
            f"{name} has no data_type 'int8'. Take a model that is quantised already, or engine='ctranslate2'."
        )
    if _is_on(found, "option.load_in_8bit") and dtype != "int8":
        raise DeployError("load_in_8bit needs data_type='int8'.")
    if several and _is_on(found, "option.enable_cuda_graph"):
        raise DeployError("enable_cuda_graph works only on one GPU, so leave it or the partitions out.")
    if several and "option.device_id" in found:
        raise DeployError("device_id names one GPU, so leave it or the partitions out.")
    if several and name in OUR_ENGINES:
        raise DeployError(f"{name} runs on one GPU. For several, take engine='vllm'.")
    if found.get("option.rolling_batch") in ("lmi-dist", "scheduler") and version >= _FIRST_ASYNCHRONOUS:
        raise DeployError(
            f"DJL {version} no longer has that rolling_batch. The last that does is djl_version='0.32.0'."
        )
    if _is_on(found, "option.async_mode") and version < _FIRST_ASYNCHRONOUS:
        raise DeployError(f"DJL {version} has no option.async_mode, which needs djl_version 0.33.0 or later.")
    if name == "vllm" and "option.pipeline_parallel_degree" in found and version < Version("0.30"):
        raise DeployError(
            f"In DJL {version}, vLLM has no pipeline_parallel_degree, which needs djl_version 0.30.0 or later."
        )
    if "option.prediction_timeout" in found:
        raise DeployError("DJL does not read option.prediction_timeout. Write option.predict_timeout.")
    if _whole(found, "minWorkers", 0) > _whole(found, "maxWorkers", 2**31):
        raise DeployError("min_workers must not be above max_workers.")


def gpu_need(name: str, found: Mapping[str, str]) -> str | None:
    """What needs a GPU, if anything does."""
    needs = {
        f"The engine {name}": _ENGINES[name].needs_gpu,
        "device_id": _whole(found, "option.device_id", -1) >= 0,
        "load_in_8bit": _is_on(found, "option.load_in_8bit"),
        "Having several partitions": _partitions(found) != 1,
    }
    return next((what for what, is_so in needs.items() if is_so), None)


def _partitions(found: Mapping[str, str]) -> int | None:
    """None for all the GPUs that there are."""
    return None if found.get(PARTITIONS, "").strip() == "max" else max(1, _whole(found, PARTITIONS, 1))


def _whole(found: Mapping[str, str], key: str, default: int) -> int:
    try:
        return int(found.get(key, default))
    except ValueError:
        raise DeployError(f"{key} must be a whole number, not '{found[key]}'.") from None


def _is_on(found: Mapping[str, str], key: str) -> bool:
    return found.get(key, "").strip().lower() == "true"
