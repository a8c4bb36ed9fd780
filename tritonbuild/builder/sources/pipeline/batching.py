"""How many rows a pipeline takes, and what that asks of its steps."""

from collections.abc import Sequence
from dataclasses import replace

from tritonbuild._backends.common.parameters import CALLS_KEY
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.bundle.runtime import ship_step
from tritonbuild.builder.ensemble import part_artifact
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.pipeline.members import Member
from tritonbuild.errors import BuildError
from tritonbuild.parity.rows import Batching
from tritonbuild.repository.signature import ANY_BATCH_SIZE, Signature, is_padded


def batching_of(members: Sequence[Member], asked: int | None) -> Batching:
    """A client splits a call that is over the limit, so a pipeline has one only if all its steps batch."""
    least = min(
        members, key=lambda member: (member.signature.max_batch_size, member.signature.keeps_batch_axis)
    )
    size = least.signature.max_batch_size
    if asked and asked > size:
        raise BuildError(f"max_batch_size is {asked}, but that of step '{least.step}' is {size}.")
    if asked == 0:
        return Batching(0, "off, as asked")
    if size:
        return Batching(asked or size, f"up to {asked or size} rows; every step takes that many")
    why = least.artifact.report.batching if least.artifact else "off"
    reason = f"a request is never split, because in step '{least.step}' batching is {why}"
    return Batching(0, reason, least.signature.keeps_batch_axis)


def fitted(member: Member, whole: Batching, job: Job) -> Member:
    """The step, able to take every request that the pipeline takes."""
    signature, artifact = member.signature, member.artifact
    if whole.max_batch_size or (whole.keeps_batch_axis and not signature.max_batch_size):
        return member
    # Tensors with one value a row travel differently in a pipeline without a batch axis.
    may_batch = whole.keeps_batch_axis or (job.serving.max_batch_size is None and not _padded(signature))
    if artifact and artifact.takes_any_batch and may_batch:
        artifact.config.dynamic_batching.preferred_batch_size.append(signature.max_batch_size)
        reason = f"requests are merged {artifact.report.batching}. One request may have more rows"
        return _changed(member, artifact, replace(signature, max_batch_size=ANY_BATCH_SIZE), reason)
    if whole.keeps_batch_axis:
        return _in_pieces(member, job.step(f"{member.step}_pieces"))
    if artifact and (signature.max_batch_size or signature.keeps_batch_axis):
        reason = "off, because another step of its pipeline cannot batch"
        return _changed(member, artifact, Signature(signature.inputs, signature.outputs), reason)
    if _padded(signature) != _padded(Signature(signature.inputs, signature.outputs)):
        raise BuildError(
            f"Model '{member.model}' has a batch axis, so its tensor '{_padded(signature)[0]}' travels with a further "
            "axis, which a pipeline without batching cannot give it. Build that model with max_batch_size=0."
        )
    return member


def _padded(signature: Signature) -> list[str]:
    specs = (*signature.inputs, *signature.outputs)
    return [spec.name for spec in specs if is_padded(spec, signature.config_batch_size)]


def _changed(member: Member, artifact: Artifact, signature: Signature, reason: str) -> Member:
    artifact = replace(artifact.reporting(batching=reason), signature=signature)
    return replace(member, signature=signature, artifact=artifact)


def _in_pieces(member: Member, job: Job) -> Member:
    """Put a model in front of a step whose limit must stay, to hand it a large request in pieces."""
    limit = member.signature.max_batch_size
    settings = {"model": member.model, "limit": limit, "padded": _padded(member.signature)}
    ship_step(job.workspace.folder, {"step": "common.pieces.Pieces", **settings})
    signature = replace(member.signature, max_batch_size=ANY_BATCH_SIZE)
    batching = f"any number of rows, which it passes on {limit} at a time"
    front = part_artifact(job, signature, member.run, f"pieces for {member.model}", batching, instances=1)
    front.config.parameters[CALLS_KEY].string_value = member.model
    front.config.dynamic_batching.preferred_batch_size.append(limit)
    return replace(member, front=front)
