"""Choosing what builds a plan, and on which GPU. A plan loads only in the TensorRT that built it."""

import contextlib

from tritonbuild.builder.engines.tensorrt.local import LocalTensorRT, find_local
from tritonbuild.builder.engines.tensorrt.trtexec import Trtexec
from tritonbuild.builder.settings import Serving
from tritonbuild.checks.images import confirmed_targets, needed_driver, nvidia_uri
from tritonbuild.checks.plans import same_version
from tritonbuild.errors import BuildError, RuntimeUnavailable
from tritonbuild.host.gpus import Gpu, find_gpus
from tritonbuild.server.container.engine import connect, engine_gpus

_FIRST_WITH_TENSORRT_10 = "24.05"
_INSTEAD = (
    "Without one, pass accelerator='tensorrt' (--accelerator tensorrt) in place of the format: ONNX Runtime "
    "then compiles the model with TensorRT on the GPU that serves it."
)


def choose_builder(serving: Serving) -> tuple[Trtexec | LocalTensorRT, Gpu]:
    target = serving.target
    if target is not None and target.release < _FIRST_WITH_TENSORRT_10:
        raise BuildError(
            f"Plans are built strongly typed, which takes TensorRT 10 and so release {_FIRST_WITH_TENSORRT_10} or "
            f"later. The target is {target.release}. Raise it, or pass accelerator='tensorrt' in place of the format."
        )
    gpu = _gpu(serving)
    local = find_local()
    if local and (target is None or same_version(local.version, target.tensorrt)):
        return local, gpu
    usable = [t for t in confirmed_targets() if t.release >= _FIRST_WITH_TENSORRT_10]
    target = target or ([t for t in usable if needed_driver(t) <= gpu.driver_branch] or usable[:1])[-1]
    image = target.image or nvidia_uri(target.release)
    if needed_driver(target) > gpu.driver_branch:
        raise BuildError(
            f"The plan is built in {image}, which needs NVIDIA driver {needed_driver(target)} or later, and this "
            f"machine has {gpu.driver}. Upgrade it, or name an earlier target."
        )
    why = f"The plan must be built in {image}" + (
        f", since tensorrt here is {local.version}" if local else ""
    )
    try:
        with contextlib.closing(connect()) as engine:
            if not engine_gpus(engine):
                raise RuntimeUnavailable("Docker cannot use the GPU. Install the NVIDIA Container Toolkit.")
    except RuntimeUnavailable as error:
        raise BuildError(f"{why}. {error} Or pass accelerator='tensorrt' in place of the format.") from error
    return Trtexec(image), gpu


def _gpu(serving: Serving) -> Gpu:
    present = {gpu.index: gpu for gpu in find_gpus()}
    if not present:
        raise BuildError(
            f"A TensorRT plan is built on a GPU like the one that will serve it, and here is none. {_INSTEAD}"
        )
    named = [index for group in serving.groups if not isinstance(group.device, str) for index in group.device]
    for index in set(named) - set(present):
        raise BuildError(f"The plan is for GPU {index}, and this machine has the GPUs {list(present)}.")
    chosen = [present[index] for index in named or present]
    if len({gpu.compute_capability for gpu in chosen}) > 1:
        kinds = ", ".join(f"{gpu.index}: {gpu.name}" for gpu in chosen)
        raise BuildError(
            f"A plan runs on one kind of GPU, and these differ ({kinds}). Choose among them with `device`."
        )
    return chosen[0]
