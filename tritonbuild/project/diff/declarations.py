"""Finds the changes to a model's config, and to its files and what they were built from."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tritonbuild.project.diff.result import Change
from tritonbuild.project.diff.sides import Folder
from tritonbuild.project.toml_text import KeyPath, dotted, literal
from tritonbuild.repository import config as configs
from tritonbuild.repository.environments import ENV_KEY
from tritonbuild.repository.manifest import Manifest

_IN_THE_SIGNATURE = re.compile(
    r"name|max_batch_size|model_transaction_policy.*"
    r"|(input|output)\.[^.]*\.(name|data_type|dims|optional|reshape)"
    r'|parameters\."tritonbuild\.(input|output|columns|optional)\..*'
)
# The fields that Triton fills in when a config leaves them out.
_FILLED_IN = re.compile(
    r"backend|platform|runtime|default_model_filename|version_policy\.latest\.num_versions"
    r"|instance_group\[\d+\]\.(kind|gpus)|optimization\.(input|output)_pinned_memory\.enable"
    r"|sequence_batching\.(max_sequence_idle_microseconds|oldest\.preferred_batch_size|direct)"
    r"|ensemble_scheduling\.step\[\d+\]\.model_namespace"
)
_GROUP_NAME = re.compile(r"instance_group\[\d+\]\.name")
_DIGEST_LENGTH = 8


def config_changes(old: Folder, new: Folder) -> Iterator[Change]:
    before, after = _fields(old), _fields(new)
    for key in {**before, **after}:
        was, now = before.get(key), after.get(key)
        if was == now or _IN_THE_SIGNATURE.fullmatch(key):
            continue
        if key == f"parameters.{ENV_KEY}" and was and now and (old.is_served or new.is_served):
            continue  # The embedded runtime points this at the unpacked environment.
        if was is None or now is None:
            if _is_filled_in(key, new if was is None else old, was or now):
                continue
            if any(own.startswith(f"{key}.") for own in (*before, *after)):
                continue  # An empty section gained a field.
        yield Change(key, was, now)


def _is_filled_in(key: str, folder: Folder, value: str | None) -> bool:
    if key == "dynamic_batching.preferred_batch_size":
        return folder.is_served and value == literal([folder.config.max_batch_size])
    if re.fullmatch(r"instance_group\[\d+\]\.count", key):
        # On a CPU, these backends get two instances by default.
        has_two = configs.backend_of(folder.config) in ("onnxruntime", "tensorflow")
        return folder.is_served and value in ("1", "2" if has_two else "1")
    return folder.is_served and bool(_FILLED_IN.fullmatch(key))


def _fields(folder: Folder) -> dict[str, str]:
    config = configs.to_dict(folder.config)
    for side in config.keys() & {"input", "output"}:
        config[side] = {tensor["name"].replace(".", "_"): tensor for tensor in config[side]}
    if "parameters" in config:
        config["parameters"] = {
            key: own.get("string_value", "") for key, own in sorted(config["parameters"].items())
        }
    fields = {dotted(path): literal(value) for path, value in _flat(config, ())}
    return {
        key: value for key, value in fields.items() if not (folder.is_served and _GROUP_NAME.fullmatch(key))
    }


def _flat(value: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _flat(item, (*path, key))
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for number, item in enumerate(value):
            yield from _flat(item, (*path, number))
    elif path:
        yield path, value


def file_changes(old: Folder, new: Folder) -> Iterator[Change]:
    return _differing(_short(old.files or {}), _short(new.files or {}), "built file {}")


def origin_changes(old: Folder, new: Folder) -> Iterator[Change]:
    """Yield the changes to what a model was built from. They matter only if its files differ."""
    if old.manifest and new.manifest:
        before, after = (own.project.get("files", {}) for own in (old.manifest, new.manifest))
        if old.manifest.project and new.manifest.project:
            yield from _differing(_short(before), _short(after), "{}")
        yield from _differing(_origin(old.manifest), _origin(new.manifest), "{}")


def _origin(manifest: Manifest) -> dict[str, str]:
    record = manifest.versions[max(manifest.versions)]
    target = {"target": record.target} if record.target else {}
    return {"origin": record.report.source, "artifact": record.report.artifact, **target, **record.tools}


def _short(digests: Mapping[str, str]) -> dict[str, str]:
    return {name: digest[:_DIGEST_LENGTH] for name, digest in digests.items()}


def _differing(old: Mapping[str, str], new: Mapping[str, str], about: str) -> Iterator[Change]:
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            yield Change(about.format(key), old.get(key), new.get(key))
