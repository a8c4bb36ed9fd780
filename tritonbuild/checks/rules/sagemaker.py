"""Rules for SageMaker, which apply to the repository as a whole."""

from collections.abc import Iterator, Mapping

from tritonbuild.checks.findings import Finding
from tritonbuild.checks.model import Model
from tritonbuild.checks.rules.ensembles import is_decoupled
from tritonbuild.repository.archive import DEFAULT_MODEL, SHARED_MEMORY
from tritonbuild.repository.reader import dependencies

_INSTANCES_THAT_FIT = (
    4  # By default, each Python instance uses 16 MB of the endpoint's 64 MB of shared memory.
)


def sagemaker(models: Mapping[str, Model]) -> Iterator[Finding]:
    called = {name for model in models.values() for name in dependencies(model.config)}
    top_level = [model for name, model in models.items() if name not in called]
    # For models that tritonbuild built, `package` and `deploy` set the environment variables.
    all_built = all(model.manifest for model in models.values())
    if len(models) > 1 and not all_built:
        message = f"There are {len(models)} models, and SageMaker's image exits unless it is told which one to serve."
        served = top_level[0].name if len(top_level) == 1 else "MODEL_NAME"
        fix = f"Set {DEFAULT_MODEL}={served} in the container's environment. `sagemaker.deploy()` sets it for you."
        yield Finding("warning", None, ".", message, fix, code="sagemaker-default-model")
    if len(top_level) == 1 and is_decoupled(top_level[0], models):
        message = (
            "The model is decoupled, and SageMaker's /invocations route rejects decoupled models by default."
        )
        fix = (
            "Serve a model that is not decoupled, such as a Python model that calls this one and collects its "
            "responses. In release 25.03 or later, you can instead set "
            "SAGEMAKER_TRITON_INFERENCE_TYPE=generate_stream in the container's environment."
        )
        name = top_level[0].name
        yield Finding("warning", name, f"{name}/config.pbtxt", message, fix, code="sagemaker-decoupled")
    instances = sum(
        max(1, sum(max(1, group.count) for group in model.config.instance_group)) * len(model.versions)
        for model in models.values()
        if model.config.backend == "python"
    )
    if instances > _INSTANCES_THAT_FIT and not all_built:
        message = (
            f"The repository has {instances} Python model instances, which need 16 MB of shared memory each, "
            "but a SageMaker endpoint has only 64 MB."
        )
        fix = (
            f"Reduce the number of instances to {_INSTANCES_THAT_FIT}, or set {SHARED_MEMORY}=1048576 in the "
            "container's environment. `sagemaker.deploy()` sets it for you."
        )
        yield Finding("warning", None, ".", message, fix, code="sagemaker-shared-memory")
