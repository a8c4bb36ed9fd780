"""Estimates the CPU, memory and GPUs that a pod needs for its models."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from tritonbuild._backends.common.parameters import THREADS_KEY
from tritonbuild.deploy.bundle import Bundle
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.environments import env_path
from tritonbuild.repository.reader import latest_folder
from tritonbuild.server.view import needs_gpu

_MIB = 2**20
_SERVER_MIB = 384  # Triton, the supervisor and the gateway.
_PROCESS_MIB = 128  # Each instance of a Python model is a process.
_GPU_MIB = 2048  # CUDA's libraries and Triton's pinned memory.
_COPIES = 2  # A model's files are read into memory and then converted.
_SHM_MIB, _SHM_MIB_PER_PROCESS = 1024, 64
# A request only reserves a minimum. There is no CPU limit, so the pod also uses the node's idle cores.
_MILLICORES_PER_THREAD = 250


@dataclass(frozen=True)
class Size:
    """The resources of one pod. Sizes are written as Kubernetes quantities."""

    cpu: str
    memory: str
    shm: str
    gpus: int


def estimate(bundle: Bundle) -> Size:
    memory, processes, threads, gpus = float(_SERVER_MIB), 0, 1, 0
    for name in bundle.names:
        config, folder = bundle.repository.config(name), latest_folder(bundle.repository, name)
        backend = configs.backend_of(config)
        if backend == "ensemble":
            continue
        instances = sum((g.count or 1) * (len(g.gpus) or 1) for g in config.instance_group) or 1
        memory += instances * _COPIES * _mebibytes(folder)
        if backend in ("python", "vllm"):
            processes += instances
        if environment := env_path(folder.parent, config):
            memory += instances * _mebibytes(environment)  # A stand-in for the libraries that are imported.
        threads = max(threads, instances * _threads(config))
        gpus = max(gpus, _gpus(config, folder))
    memory += processes * _PROCESS_MIB + gpus * _GPU_MIB
    shm = _SHM_MIB + processes * _SHM_MIB_PER_PROCESS
    return Size(f"{threads * _MILLICORES_PER_THREAD}m", f"{64 * math.ceil(memory / 64)}Mi", f"{shm}Mi", gpus)


def _mebibytes(path: Path) -> float:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / _MIB


def _threads(config: ModelConfig) -> int:
    text = configs.parameter(config, "intra_op_thread_count") or configs.parameter(config, THREADS_KEY) or ""
    return max(1, int(text)) if text.isdecimal() else 1


def _gpus(config: ModelConfig, folder: Path) -> int:
    backend = configs.backend_of(config)
    if backend == "vllm":
        return int(json.loads((folder / "model.json").read_bytes()).get("tensor_parallel_size", 1))
    accelerated = config.optimization.execution_accelerators.gpu_execution_accelerator
    on_cpu = any(group.kind == ModelInstanceGroup.KIND_CPU for group in config.instance_group)
    if needs_gpu(config) or backend == "tensorrt" or (accelerated and not on_cpu):
        return 1 + max((gpu for group in config.instance_group for gpu in group.gpus), default=0)
    return 0
