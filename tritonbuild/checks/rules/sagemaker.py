"""What SageMaker asks of a repository as a whole."""

from collections.abc import Iterator, Mapping

from tritonbuild.checks.findings import Finding
from tritonbuild.checks.model import Model
from tritonbuild.checks.rules.ensembles import is_decoupled
from tritonbuild.repository.archive import DEFAULT_MODEL, SHARED_MEMORY
from tritonbuild.repository.reader import dependencies

_INSTANCES_THAT_FIT = 4  # Each takes 16 MB by default, of 64.


def sagemaker(models: Mapping[str, Model]) -> Iterator[Finding]:
    called = {name for model in models.values() for name in dependencies(model.config)}
    mains = [model for name, model in models.items() if name not in called]
    # For our own models, `package` and `deploy` set the variables.
    is_ours = all(model.manifest for model in models.values())
    if len(models) > 1 and not is_ours:
        message = (
            f"There are {len(models)} models, and SageMaker's image exits unless it is told which to serve."
        )
        fix = f"Set {DEFAULT_MODEL} in the container's environment."
        yield Finding("warning", None, ".", message, fix, code="sagemaker-default-model")
    if len(mains) == 1 and is_decoupled(mains[0], models):
        message = "The model is decoupled, and SageMaker's /invocations refuses such a model."
        fix = "Put a plain model in front of it, or from release 25.03 set SAGEMAKER_TRITON_INFERENCE_TYPE."
        name = mains[0].name
        yield Finding("warning", name, f"{name}/config.pbtxt", message, fix, code="sagemaker-decoupled")
    instances = sum(
        max(1, sum(max(1, group.count) for group in model.config.instance_group)) * len(model.versions)
        for model in models.values()
        if model.config.backend == "python"
    )
    if instances > _INSTANCES_THAT_FIT and not is_ours:
        message = (
            f"Its {instances} Python instances take 16 MB of shared memory each, and an endpoint has 64 MB."
        )
        fix = f"Set {SHARED_MEMORY}=1048576, or deploy with tritonbuild, which does."
        yield Finding("warning", None, ".", message, fix, code="sagemaker-shared-memory")
