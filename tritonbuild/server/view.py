"""A repository as one server sees it: links to the chosen models, with configs changed where asked.

The user's files are never edited. The links also give every model a path without spaces, which Triton's
Python backend needs because it starts its stubs through a shell.
"""

import os
from collections.abc import Container
from pathlib import Path, PurePath

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from tritonbuild.checks.plans import gpu_faults
from tritonbuild.errors import ServeError
from tritonbuild.host.files import exchange, remove_tree
from tritonbuild.host.gpus import Gpu
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import CONFIG_FILE, ModelConfig
from tritonbuild.repository.manifest import is_version
from tritonbuild.server.runtime import Launch


def write_view(
    folder: Path, model: Path, config: ModelConfig | None, seen_at: PurePath, signed: bool = False
) -> None:
    """Make `folder` stand for a model, with `config` if one is given. The server finds the model at `seen_at`.

    A `signed` model's versions are linked file by file, which leaves out __pycache__: no signature covers
    that, and Triton would run model.py's bytecode from there.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    if config is None and not signed:
        folder.symlink_to(seen_at)
        return
    folder.mkdir()
    for entry in model.iterdir():
        if entry.name == CONFIG_FILE and config is not None:
            (folder / CONFIG_FILE).write_text(configs.render(config), encoding="utf-8")
        elif signed and is_version(entry):
            write_view(folder / entry.name, entry, None, seen_at / entry.name, signed)
        elif entry.name != "__pycache__":
            (folder / entry.name).symlink_to(seen_at / entry.name)


def update_views(folder: Path, drafts: Path, names: Container[str]) -> None:
    """Swap the views in `drafts` into `folder`, each in one step, and remove those that are not in `names`."""
    folder.mkdir(exist_ok=True)
    drafts.mkdir(exist_ok=True)
    for draft in list(drafts.iterdir()):
        view = folder / draft.name
        if not os.path.lexists(view):
            draft.rename(view)
        elif not exchange(draft, view):
            view.rename(drafts / f".{view.name}")
            draft.rename(view)
    for view in [view for view in folder.iterdir() if view.name not in names]:
        view.rename(drafts / view.name)
    remove_tree(drafts)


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
    plans = [name for name, config in launch.configs.items() if configs.backend_of(config) == "tensorrt"]
    if plans and (launch.device == "cpu" or not present):
        raise ServeError(
            f"Model '{plans[0]}' is a TensorRT plan, which runs only on a GPU, and "
            + ('device is "cpu".' if present else f"{where} has none.")
            + " Build it as ONNX to serve it on the CPU."
        )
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
        groups = config.instance_group
        for place, gpu in enumerate(chosen if name in plans else ()):
            if not groups or any(place in group.gpus or not group.gpus for group in groups):
                about = f"GPU {gpu.index}, {gpu.name},"
                for fault in gpu_faults(launch.repository, [name], gpu.compute_capability, about):
                    raise ServeError(fault)
    return chosen
