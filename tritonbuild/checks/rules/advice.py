"""What loads but hurts, and files that have changed since their build."""

import hashlib
from collections.abc import Iterator

from tritonbuild._backends.python.model import sha256_file, walk
from tritonbuild.checks.findings import Fault, Severity
from tritonbuild.checks.model import Model, is_file
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.manifest import MANIFEST_FILE, read_manifest
from tritonbuild.repository.signature import ANY_BATCH_SIZE
from tritonbuild.repository.signing import is_signed

_ALWAYS_HASHED = 32 << 20  # A larger file is hashed only if it is newer than its manifest.


def speed(model: Model, cores: int) -> Iterator[Fault]:
    config = model.config
    # A build or `tune` chose these settings on purpose.
    chosen = model.manifest is not None and model.manifest.files.get(CONFIG_FILE) == _config_hash(model)
    completes = model.was_completed or not model.is_complete
    if (
        1 < config.max_batch_size < ANY_BATCH_SIZE
        and config.WhichOneof("scheduling_choice") is None
        and not (chosen or completes or model.is_ensemble)
    ):
        message = (
            f"The model takes {config.max_batch_size} rows, but without a batcher requests are never merged."
        )
        yield Fault(
            ("max_batch_size",),
            message,
            "Add `dynamic_batching {}`, or let `tritonbuild tune` decide.",
            "warning",
        )
    if config.backend != "onnxruntime":
        return
    on_cpu = [
        group
        for group in config.instance_group
        if group.kind in (group.KIND_CPU, group.KIND_AUTO) and not group.gpus
    ]
    count = sum(group.count if group.count > 0 else 2 for group in on_cpu) if config.instance_group else 2
    given = configs.parameter(config, "intra_op_thread_count") or "0"
    threads = int(given) if given.isdecimal() and len(given) < 10 else 0
    if count > 1 and not threads:
        message = f"On a CPU it has {count} instances, and each starts a thread for every core."
    elif count * threads > cores and not chosen:
        message = f"Its {count} instances of {threads} threads are more than this machine's {cores} cores."
    else:
        return
    fix = "Set the parameter intra_op_thread_count so that instances times threads is the number of cores."
    yield Fault(("instance_group",), message, fix, "warning")


def manifest(model: Model) -> Iterator[Fault]:
    """A signed model refuses to load once a file has changed. Its key is not needed to see that."""
    signed = is_signed(model.folder)
    severity: Severity = "error" if signed else "warning"
    fix = (
        "If that was meant, run `tritonbuild sign`."
        if signed
        else "Build it again, so that the proof covers it."
    )
    try:
        found = read_manifest(model.folder)
    except TritonBuildError as error:
        yield Fault(MANIFEST_FILE, str(error), "Restore it, or upgrade tritonbuild.", severity)
        return
    if found is None:
        if signed:
            yield Fault(
                MANIFEST_FILE,
                "The signed model has lost its manifest.",
                "Restore it, or build the model anew.",
            )
        return
    listed = {
        **found.files,
        **{f"{n}/{name}": own for n, record in found.versions.items() for name, own in record.files.items()},
    }
    written = (model.folder / MANIFEST_FILE).stat().st_mtime
    for name, expected in listed.items():
        if not is_file(path := model.folder / name):
            yield Fault(name, "The file is in the manifest, and is missing.", fix, severity)
        elif (path.stat().st_size <= _ALWAYS_HASHED or path.stat().st_mtime > written) and sha256_file(
            path
        ) != expected:
            yield Fault(name, "The file no longer matches its manifest.", fix, severity)
    for path in walk(model.folder) if signed else ():
        if (name := path.relative_to(model.folder).as_posix()) not in listed and name != MANIFEST_FILE:
            yield Fault(name, "The file was added after the model was signed.", fix)


def _config_hash(model: Model) -> str | None:
    path = model.folder / CONFIG_FILE
    return hashlib.sha256(path.read_bytes()).hexdigest() if is_file(path) else None
