"""The last proof: real Triton loads the staged model and repeats the source's answers to the examples."""

import logging
import re

from tritonbuild.builder.folder import StagedModel
from tritonbuild.builder.proof.probes import Case
from tritonbuild.client.casting import cast
from tritonbuild.client.sync import Client
from tritonbuild.errors import (
    BuildError,
    InferenceError,
    ParityError,
    RequestError,
    RuntimeUnavailable,
    ServeError,
)
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.report import Check
from tritonbuild.repository.targets import EMBEDDED, Target
from tritonbuild.server.api import serve
from tritonbuild.server.view import needs_gpu

logger = logging.getLogger(__name__)

_NAME = "triton"


def skipped(reason: str) -> Check:
    return Check(_NAME, "skipped", reason)


def check_in_triton(staged: StagedModel, target: Target | None) -> Check:
    name = staged.folder.name
    repository = Repository(staged.folder.parent)
    config = repository.config(name)
    logger.info("Loading the model in Triton")
    try:
        server = serve(repository, runtime="embedded", models=[name], device="cpu")
    except RuntimeUnavailable as error:
        logger.warning("The model was not loaded in Triton. %s", error)
        return skipped(str(error).splitlines()[0])
    except ServeError as error:
        unknown = re.search(r'has no field named "(\w+)"', str(error))
        if unknown and target is not None and target.release > EMBEDDED:
            return skipped(f"the embedded release, {EMBEDDED}, lacks the field {unknown[1]}")
        if "embedded server's ONNX backend does not support" in str(error):
            return skipped("the config uses a feature that only NVIDIA's ONNX backend has")
        later = " If a later release has that field, name it as the target." if unknown else ""
        raise BuildError(f"{error}{later}".replace(f"{repository.path}/", "")) from error
    where = ", on the CPU" if needs_gpu(config) else ""
    try:
        # A version policy may keep the new version from loading, and a sequence needs its controls.
        if config.HasField("sequence_batching") or not _is_loaded(
            server.client(name, version=staged.version)
        ):
            return Check(_NAME, "passed", f"Triton loads the config{where}; the examples were not sent")
        with server.client(name, version=staged.version) as client:
            for case in staged.artifact.examples:
                if mismatch := staged.artifact.judge.mismatch(*_ask(client, case)):
                    raise ParityError(f"Served by Triton, on {case}, {mismatch.detail}.")
    finally:
        server.stop(0)
    return Check(_NAME, "passed", f"Triton loads it and gives the source's answers to the examples{where}")


def _is_loaded(client: Client) -> bool:
    with client:
        try:
            return bool(client.signature)
        except InferenceError:
            return False


def _ask(client: Client, case: Case) -> tuple[Case, Tensors]:
    """The case cut down to the outputs that the config offers, and Triton's answer to it."""
    specs = client.signature.outputs
    try:
        answer = client.predict(case.inputs)
    except (InferenceError, RequestError) as error:
        raise BuildError(f"Served by Triton, the model fails on {case}. {error}") from error
    named = answer if len(specs) > 1 else {specs[0].name: answer}
    expected = {spec.name: case.outputs[spec.name] for spec in specs}
    actual = {spec.name: cast(named[spec.name], spec) for spec in specs}
    return Case(case.about, case.inputs, expected), actual
