"""A repository as one server sees it: links to the chosen models, with configs changed where asked.

The user's files are never edited. The links also give every model a path without spaces, which Triton's
Python backend needs because it starts its stubs through a shell.
"""

from collections.abc import Mapping
from pathlib import Path, PurePath

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from tritonbuild.errors import ServeError
from tritonbuild.host.gpus import Gpu
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import CONFIG_FILE, ModelConfig
from tritonbuild.server.runtime import Launch


def write_view(view: Path, repository: Path, changed: Mapping[str, ModelConfig | None]) -> None:
    """Link each model in `changed` into `view`, with the config given for it in place of its own."""
    view.mkdir()
    for name, config in changed.items():
        if config is None:
            (view / name).symlink_to(repository / name)
        else:
            write_changed(view / name, repository / name, config, repository / name)


def write_changed(folder: Path, model: Path, config: ModelConfig, seen_at: PurePath) -> None:
    """A model with another config. `seen_at` is where the server finds the model's own folder."""
    folder.mkdir(parents=True)
    for entry in model.iterdir():
        if entry.name != CONFIG_FILE:
            (folder / entry.name).symlink_to(seen_at / entry.name)
    (folder / CONFIG_FILE).write_text(configs.render(config), encoding="utf-8")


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


def choose_gpus(launch: Launch, present: list[Gpu], where: str) -> list[Gpu]:
    """The GPUs to serve on, out of those that `where` has. Refuses models that ask for more."""
    if launch.device == "cpu":
        return []
    fix = 'Serve with device="cpu" (--device cpu), which leaves the files as they are.'
    chosen = present
    if launch.device != "auto":
        by_index = {gpu.index: gpu for gpu in present}
        wanted = list(by_index) if isinstance(launch.device, str) else launch.device
        if not wanted or not set(wanted) <= set(by_index):
            has = f"the GPUs {list(by_index)}" if present else "no GPU"
            raise ServeError(f"device is {launch.device!r}, and {where} has {has}. {fix}")
        chosen = [by_index[index] for index in wanted]
    for name, config in launch.configs.items():
        highest = max((gpu for group in config.instance_group for gpu in group.gpus), default=0)
        if needs_gpu(config) and highest >= len(chosen):
            needs = f"GPU {highest}" if chosen else "a GPU"
            raise ServeError(
                f"Model '{name}' is configured for {needs}, and {where} has {len(chosen) or 'none'}. {fix}"
            )
    return chosen
