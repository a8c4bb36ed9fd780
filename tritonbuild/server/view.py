"""A repository as one server sees it: links to the chosen models, with configs changed where asked.

The user's files are never edited. The links also give every model a path without spaces, which Triton's
Python backend needs because it starts its stubs through a shell.
"""

from collections.abc import Mapping
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from tritonbuild.errors import ServeError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import CONFIG_FILE, ModelConfig


def write_view(view: Path, repository: Path, changed: Mapping[str, ModelConfig | None]) -> None:
    """Link each model in `changed` into `view`, with the config given for it in place of its own."""
    view.mkdir()
    for name, config in changed.items():
        if config is None:
            (view / name).symlink_to(repository / name)
            continue
        (view / name).mkdir()
        for entry in (repository / name).iterdir():
            if entry.name != CONFIG_FILE:
                (view / name / entry.name).symlink_to(entry)
        (view / name / CONFIG_FILE).write_text(configs.render(config), encoding="utf-8")


def needs_gpu(config: ModelConfig) -> bool:
    return any(group.kind == ModelInstanceGroup.KIND_GPU or group.gpus for group in config.instance_group)


def moved_to_cpu(config: ModelConfig) -> ModelConfig | None:
    """The config with every instance on the CPU, or None where that changes nothing."""
    if configs.backend_of(config) in ("", "ensemble"):
        return None
    moved = type(config)()
    moved.CopyFrom(config)
    for group in moved.instance_group or [moved.instance_group.add()]:
        if group.kind != ModelInstanceGroup.KIND_MODEL:
            group.kind = ModelInstanceGroup.KIND_CPU
            group.ClearField("gpus")
    return None if moved == config else moved


def check_gpus(models: Mapping[str, ModelConfig], count: int, where: str) -> None:
    """Refuse models that ask for a GPU which `where`, with `count` GPUs, does not have."""
    for name, config in models.items():
        highest = max((gpu for group in config.instance_group for gpu in group.gpus), default=0)
        if needs_gpu(config) and highest >= count:
            raise ServeError(
                f"Model '{name}' is configured for {f'GPU {highest}' if count else 'a GPU'}, and {where} has "
                f'{count or "none"}. Serve with device="cpu" (--device cpu), which leaves its files as they are.'
            )
