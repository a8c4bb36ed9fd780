"""What loads but hurts, and files that have changed since their build."""

from collections.abc import Iterator

from tritonbuild._backends.python.model import sha256_file, walk
from tritonbuild.checks.findings import Fault, Severity
from tritonbuild.checks.model import Context, Model, is_file
from tritonbuild.errors import TritonBuildError
from tritonbuild.host.cores import usable_cores
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.manifest import MANIFEST_FILE, read_manifest
from tritonbuild.repository.signature import ANY_BATCH_SIZE
from tritonbuild.repository.signing import is_signed

_ALWAYS_HASHED = 32 << 20  # A larger file is hashed only if it is newer than its manifest.


def batcher(model: Model, context: Context) -> Iterator[Fault]:
    limit, scheduler = model.config.max_batch_size, model.config.WhichOneof("scheduling_choice")
    if model.was_completed or not model.is_complete or model.is_ensemble:
        return
    if 1 < limit < ANY_BATCH_SIZE and scheduler is None and not _is_chosen(model):
        message = f"The model takes {limit} rows, but without a batcher requests are never merged."
        fix = "Add `dynamic_batching {}`, or let `tritonbuild tune` decide."
        yield Fault("no-batcher", ("max_batch_size",), message, fix, "warning")


def threads(model: Model, context: Context) -> Iterator[Fault]:
    groups = model.config.instance_group
    if model.config.backend != "onnxruntime":
        return
    on_cpu = [group for group in groups if group.kind in (group.KIND_CPU, group.KIND_AUTO) and not group.gpus]
    count = sum(group.count if group.count > 0 else 2 for group in on_cpu) if groups else 2
    given = configs.parameter(model.config, "intra_op_thread_count") or "0"
    each = int(given) if given.isdecimal() and len(given) < 10 else 0
    if count > 1 and not each:
        message = f"On a CPU it has {count} instances, and each starts a thread for every core."
    elif count * each > (cores := usable_cores()) and not _is_chosen(model):
        message = f"Its {count} instances of {each} threads are more than this machine's {cores} cores."
    else:
        return
    fix = "Set the parameter intra_op_thread_count so that instances times threads is the number of cores."
    yield Fault("too-many-threads", ("instance_group",), message, fix, "warning")


def manifest(model: Model, context: Context) -> Iterator[Fault]:
    """A signed model refuses to load once a file has changed. Its key is not needed to see that."""
    if not context.compare_hashes:
        return
    signed = is_signed(model.folder)
    severity: Severity = "error" if signed else "warning"
    try:
        found = read_manifest(model.folder)
    except TritonBuildError as error:
        fix = "Restore it, or upgrade tritonbuild."
        yield Fault("invalid-manifest", MANIFEST_FILE, str(error), fix, severity)
        return
    if found is None:
        if signed:
            message = "The signed model has lost its manifest."
            yield Fault("missing-manifest", MANIFEST_FILE, message, "Restore it, or build the model anew.")
        return
    listed = dict(found.files)
    for version, record in found.versions.items():
        listed.update({f"{version}/{name}": digest for name, digest in record.files.items()})
    written = (model.folder / MANIFEST_FILE).stat().st_mtime
    rebuild = "Build it again, so that the proof covers it."
    fix = "If that was meant, run `tritonbuild sign`." if signed else rebuild
    for name, expected in listed.items():
        if not is_file(path := model.folder / name):
            yield Fault("file-removed", name, "The file is in the manifest, and is missing.", fix, severity)
            continue
        worth_hashing = path.stat().st_size <= _ALWAYS_HASHED or path.stat().st_mtime > written
        if worth_hashing and sha256_file(path) != expected:
            yield Fault("file-changed", name, "The file no longer matches its manifest.", fix, severity)
    for path in walk(model.folder) if signed else ():
        if (name := path.relative_to(model.folder).as_posix()) not in listed and name != MANIFEST_FILE:
            yield Fault("file-added", name, "The file was added after the model was signed.", fix)


def _is_chosen(model: Model) -> bool:
    """Whether the config is as a build or `tune` wrote it, which chose its settings on purpose."""
    path = model.folder / CONFIG_FILE
    digest = sha256_file(path) if is_file(path) else None
    return model.manifest is not None and model.manifest.files.get(CONFIG_FILE) == digest
