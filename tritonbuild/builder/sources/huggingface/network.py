"""Builds the network of a Hugging Face model like any other torch module, and fits it to the serving machine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.fitting import Fitting, Samples
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.huggingface.layout import Layout
from tritonbuild.builder.sources.huggingface.tasks.base import Axis
from tritonbuild.builder.sources.pytorch.adapter import ModuleAdapter
from tritonbuild.parity.policy import Tolerances, accuracy_limits
from tritonbuild.repository.dtypes import Tensors


class _HubNetwork(ModuleAdapter):
    """Its code is not the user's, so errors do not advise changing it."""

    is_from_hub = True


def build_network(
    module: Any,
    calls: list[Tensors],
    axes: Sequence[Axis],
    layout: Layout,
    job: Job,
    is_text: bool,
    samples: Callable[[], Samples] | None,
    **own: Any,
) -> Artifact:
    """`axes` are dynamic in every input, and `own` has further arguments for `Job.step`."""
    engine = network_engine(job.conversion)
    if axes:
        own["dynamic"] = {name: {axis.number: axis.label for axis in axes} for name in calls[0]}
        if engine.is_bounded:
            own["bounds"] = {**{axis.label: axis.sizes for axis in axes}, **job.conversion.bounds}
    step = job.step(
        "network", is_network=True, config=job.serving.config, examples=calls, instances=layout.groups, **own
    )
    if samples is None and job.conversion.is_auto:  # Without them, its quality cannot be judged.
        step = step.changed(precision="fp32")
    fitting = Fitting(layout.on_gpu, layout.threads, is_text, samples, _limits(job.checking.tolerance))
    [network] = _HubNetwork(module).build(replace(step, fitting=fitting))
    if not layout.on_gpu:
        network.config.parameters[engine.threads_key].string_value = str(layout.threads)
    return engine.fit_transformer(network, layout.on_gpu)


def _limits(tolerance: Tolerances) -> Tolerances:
    """Keep only the limits for reduced precision, since `rtol` and `atol` are about the outputs of the whole task."""
    if isinstance(tolerance, Mapping):
        return {name: limits for name, own in tolerance.items() if (limits := accuracy_limits(own))}
    return accuracy_limits(tolerance)
