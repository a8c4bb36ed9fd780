"""Decides a pipeline's batch limit, and adapts its steps to that limit."""

from collections.abc import Sequence
from dataclasses import replace

from tritonbuild._backends.common.parameters import CALLS_KEY
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.bundle.runtime import copy_step_runtime
from tritonbuild.builder.ensemble import part_artifact
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.pipeline.members import Member
from tritonbuild.errors import BuildError
from tritonbuild.parity.rows import Batching
from tritonbuild.repository.signature import ANY_BATCH_SIZE, Signature, is_padded


def batching_of(members: Sequence[Member], asked: int | None) -> Batching:
    """The pipeline has a batch limit only if all of its steps batch, because a client splits any larger request."""
    smallest = min(
        members, key=lambda member: (member.signature.max_batch_size, member.signature.keeps_batch_axis)
    )
    size = smallest.signature.max_batch_size
    if asked and asked > size:
        raise BuildError(
            f"The argument `max_batch_size` is {asked}, but step '{smallest.step}' has a maximum batch size of "
            f"{size}. Use `tb.build(max_batch_size={size})`, or raise the limit of that step."
        )
    if asked == 0:
        return Batching(0, "off, as requested")
    if size:
        return Batching(asked or size, f"up to {asked or size} rows, which every step accepts")
    why = smallest.artifact.report.batching if smallest.artifact else "off"
    reason = f"requests are never split, because batching in step '{smallest.step}' is {why}"
    return Batching(0, reason, smallest.signature.keeps_batch_axis)


def fitted(member: Member, whole: Batching, job: Job) -> Member:
    """Adapt a step so that it accepts every request that the pipeline accepts."""
    signature, artifact = member.signature, member.artifact
    if whole.max_batch_size or (whole.keeps_batch_axis and not signature.max_batch_size):
        return member
    # A tensor with one value per row is sent with an extra axis only if its model has a batch axis, so such a step
    # cannot batch in a pipeline that has no batch axis.
    may_batch = whole.keeps_batch_axis or (job.serving.max_batch_size is None and not _padded(signature))
    if artifact and artifact.takes_any_batch and may_batch:
        artifact.config.dynamic_batching.preferred_batch_size.append(signature.max_batch_size)
        reason = f"requests are merged into batches of {artifact.report.batching}. A single request may have more rows"
        return _changed(member, artifact, replace(signature, max_batch_size=ANY_BATCH_SIZE), reason)
    if whole.keeps_batch_axis:
        return _with_splitter(member, job.step(f"{member.step}_pieces"))
    if artifact and (signature.max_batch_size or signature.keeps_batch_axis):
        reason = "off, because another step in the pipeline does not support batching"
        return _changed(member, artifact, Signature(signature.inputs, signature.outputs), reason)
    if _padded(signature) != _padded(Signature(signature.inputs, signature.outputs)):
        raise BuildError(
            f"Model '{member.model}' has a batch axis, so its tensor '{_padded(signature)[0]}' is sent with an "
            "extra axis, which a pipeline without batching does not have. Build that model again with "
            "`tb.build(max_batch_size=0)`."
        )
    return member


def _padded(signature: Signature) -> list[str]:
    specs = (*signature.inputs, *signature.outputs)
    return [spec.name for spec in specs if is_padded(spec, signature.config_batch_size)]


def _changed(member: Member, artifact: Artifact, signature: Signature, reason: str) -> Member:
    artifact = replace(artifact.reporting(batching=reason), signature=signature)
    return replace(member, signature=signature, artifact=artifact)


def _with_splitter(member: Member, job: Job) -> Member:
    """For a step whose batch limit cannot be raised, adds a model that splits large requests into smaller batches."""
    limit = member.signature.max_batch_size
    settings = {"model": member.model, "limit": limit, "padded": _padded(member.signature)}
    copy_step_runtime(job.workspace.folder, {"step": "common.pieces.Pieces", **settings})
    signature = replace(member.signature, max_batch_size=ANY_BATCH_SIZE)
    batching = f"any number of rows, which are forwarded in batches of {limit}"
    splitter = part_artifact(
        job, signature, member.run, f"request splitter for {member.model}", batching, instances=1
    )
    splitter.config.parameters[CALLS_KEY].string_value = member.model
    splitter.config.dynamic_batching.preferred_batch_size.append(limit)
    return replace(member, splitter=splitter)
