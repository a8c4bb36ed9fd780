"""Adding a version to a model that already has other versions. All versions share one config and environment."""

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


def match_existing_signature(old: Signature, artifact: Artifact) -> Artifact:
    """Return the new version's artifact, adapted to the signature `old` of the model's other versions."""
    new = artifact.signature
    signature = replace(
        new,
        inputs=_keep_old_schemas(old.inputs, new.inputs),
        outputs=_keep_old_schemas(old.outputs, new.outputs),
    )
    warnings = artifact.report.warnings
    required = {spec.name for spec in old.inputs if not spec.optional}
    if kept := [spec.name for spec in signature.inputs if spec.optional and spec.name in required]:
        inputs = tuple(replace(s, optional=False) if s.name in kept else s for s in signature.inputs)
        if all(set(kept) <= case.inputs.keys() for case in artifact.expectation.examples):
            signature = replace(signature, inputs=inputs)
            probes = [case for case in artifact.expectation.probes if set(kept) <= case.inputs.keys()]
            artifact = artifact.expecting(probes=probes)
            warnings += tuple(
                f"input '{name}' has a default, but it stays required, because all versions share one config and the "
                "earlier versions require it"
                for name in kept
            )
    if old.max_batch_size and signature.keeps_batch_axis:
        warnings += (
            "the new version does not batch requests, and all versions share one config, so the earlier versions no "
            "longer batch requests either. If no version's output for one row depends on other rows in the batch, "
            f"turn batching back on with `tb.build(max_batch_size={old.max_batch_size})`",
        )
    return replace(artifact.reporting(warnings=warnings), signature=signature)


def check_shared(existing: Manifest, artifact: Artifact, destination: Path, others: list[int]) -> None:
    """Raise an error if the new version cannot share a config and an environment with the versions in `others`."""
    old, new = existing.signature, artifact.signature
    before = configs.parse(existing.generated_config)
    fix = (
        "Build the model under another name with `tb.build(name=...)`, or remove the other version folders from "
        f"{destination}."
    )
    model = f"model '{artifact.name}'"
    which = f"the existing version{'s' if len(others) > 1 else ''} {', '.join(map(str, others))}"
    only_stops_batching = old.max_batch_size and new == replace(old, max_batch_size=0, keeps_batch_axis=True)
    backend = configs.backend_of(artifact.config)
    # A spec is given every input of a request, so an earlier version could not ignore a new one.
    ignores_options = backend in ("python", "vllm") and not artifact.signed
    only_adds_options = ignores_options and old == _without_added_options(old, new)
    if old != new and not only_stops_batching and not only_adds_options:
        raise BuildError(
            f"All versions of {model} share one config, but the new version has a different signature.\n"
            f"Signature of {which}, with `max_batch_size: {old.max_batch_size}`:\n{old}\n"
            f"Signature of the new version, with `max_batch_size: {new.max_batch_size}`:\n{new}\n{fix}"
        )
    if backend == "ensemble":
        raise BuildError(
            f"Cannot add a version to {model} next to {which}. A pipeline can have only one version, because its "
            f"steps are defined in the config that all versions share. {fix}"
        )
    streams = [configs.STREAM_KEY in config.parameters for config in (before, artifact.config)]
    if configs.backend_of(before) != backend:
        raise BuildError(
            f"All versions of {model} share one config, but the backend is '{backend}' for the new version and "
            f"'{configs.backend_of(before)}' for {which}. {fix}"
        )
    if streams[0] != streams[1]:
        raise BuildError(
            f"All versions of {model} share one config, but the new version "
            f"{'streams' if streams[1] else 'does not stream'} its output, unlike {which}. {fix}"
        )
    for number in others:
        tensorrt = existing.versions[number].requires.get("tensorrt") if number in existing.versions else None
        if tensorrt and tensorrt["version"] != artifact.requires["tensorrt"]["version"]:
            raise BuildError(
                f"One server loads all versions of {model}, but version {number} requires TensorRT "
                f"{tensorrt['version']} and the new version requires {artifact.requires['tensorrt']['version']}. {fix}"
            )
    env, had = artifact.shared_files.get(ENV_FILE), ENV_KEY in before.parameters
    if (env is not None) != had or (env and not filecmp.cmp(env, destination / ENV_FILE, shallow=False)):
        raise BuildError(
            f"All versions of {model} share one packed environment, but the new version's environment differs from "
            f"that of {which}. {fix}"
        )


def _without_added_options(old: Signature, new: Signature) -> Signature:
    """Remove the optional tensors that only `new` has. A model written in Python can leave those unused."""
    inputs, outputs = (
        tuple(spec for spec in after if spec in before or not spec.optional)
        for before, after in ((old.inputs, new.inputs), (old.outputs, new.outputs))
    )
    return replace(new, inputs=inputs, outputs=outputs)


def _keep_old_schemas(old: tuple[TensorSpec, ...], new: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
    """Return `old` if `new` differs only by the notes in its DataFrame schemas, and otherwise return `new`.

    A version built by an earlier tritonbuild release can only read a DataFrame with the schema that it wrote.
    """
    plain = tuple(replace(spec, schema=spec.schema and without_notes(spec.schema)) for spec in new)
    return old if plain == old else new
