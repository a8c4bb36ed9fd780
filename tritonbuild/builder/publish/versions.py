"""Adding a version to a model that has others, with which it must share a config and an environment."""

import filecmp
from dataclasses import replace
from pathlib import Path

from tritonbuild._backends.python.frames import without_notes
from tritonbuild.builder.artifact import Artifact
from tritonbuild.errors import BuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.environments import ENV_FILE, ENV_KEY
from tritonbuild.repository.manifest import Manifest
from tritonbuild.repository.signature import Signature, TensorSpec


def beside(old: Signature, artifact: Artifact) -> Artifact:
    """A new version, fitted to the signature that the model's other versions have."""
    new = artifact.signature
    signature = replace(new, inputs=_like(old.inputs, new.inputs), outputs=_like(old.outputs, new.outputs))
    warnings = artifact.report.warnings
    if old.max_batch_size and signature.keeps_batch_axis:
        warnings += (
            "versions share one config, so the earlier ones no longer merge requests either. If none of them mixes "
            f"rows, build again with max_batch_size={old.max_batch_size}",
        )
    return replace(artifact.reporting(warnings=warnings), signature=signature)


def check_shared(present: Manifest, artifact: Artifact, destination: Path, others: list[int]) -> None:
    old, new = present.signature, artifact.signature
    before = configs.parse(present.generated_config)
    fix = "Build it under another name, or remove the other versions."
    which = f"version {', '.join(map(str, others))}"
    only_stops_batching = old.max_batch_size and new == replace(old, max_batch_size=0, keeps_batch_axis=True)
    if old != new and not only_stops_batching:
        raise BuildError(
            f"The versions of a model share one config, and {which} has\n{old}\nwith max_batch_size "
            f"{old.max_batch_size}, while the new one has\n{new}\nwith max_batch_size {new.max_batch_size}. {fix}"
        )
    backend = configs.backend_of(artifact.config)
    if backend == "ensemble":
        raise BuildError(
            f"A pipeline's steps are in its config, so it has one version, and there is {which}. {fix}"
        )
    streams = [configs.STREAM_KEY in config.parameters for config in (before, artifact.config)]
    if configs.backend_of(before) != backend or streams[0] != streams[1]:
        raise BuildError(
            f"The versions of a model share one config, and {which} is another kind of model. {fix}"
        )
    for number in others:
        theirs = present.versions[number].requires.get("tensorrt") if number in present.versions else None
        if theirs and theirs["version"] != artifact.requires["tensorrt"]["version"]:
            raise BuildError(
                f"One server loads all versions, and version {number} is for another TensorRT. {fix}"
            )
    env, had = artifact.shared_files.get(ENV_FILE), ENV_KEY in before.parameters
    if (env is not None) != had or (env and not filecmp.cmp(env, destination / ENV_FILE, shallow=False)):
        raise BuildError(f"The versions of a model share one environment, and {which} has another. {fix}")


def _like(old: tuple[TensorSpec, ...], new: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
    """An earlier release's code reads a frame only by the schema that it wrote."""
    plain = tuple(replace(spec, schema=spec.schema and without_notes(spec.schema)) for spec in new)
    return old if plain == old else new
