"""The public `diff` function."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.errors import TritonBuildError
from tritonbuild.parity.policy import Policy, Tolerances
from tritonbuild.project.diff.display import as_markdown, as_text
from tritonbuild.project.diff.model import Questions, compare_model, size_of
from tritonbuild.project.diff.result import ModelDiff
from tritonbuild.project.diff.sides import Side, open_side


@dataclass(frozen=True)
class Diff:
    """The result of `diff`. Print it for a table with the details below it.

    Attributes:
        old: The path, URL or name of the old side.
        new: That of the new side.
        models: The result for each model, in alphabetical order.
    """

    old: str
    new: str
    models: tuple[ModelDiff, ...]

    @property
    def same(self) -> bool:
        """Whether nothing differs, in which case `tritonbuild diff` exits with status 0."""
        return all(model.status == "same" for model in self.models)

    @property
    def breaking(self) -> bool:
        """Whether a model was removed, or its signature changed in a way that can break callers."""
        return any(model.breaking for model in self.models)

    def __str__(self) -> str:
        return as_text(self.models)

    def markdown(self) -> str:
        """Format the result for a pull request.

        Returns:
            GitHub-flavored Markdown, with a table of the models and the details of those that differ.

        Examples:
            >>> print(tb.diff(repo, repo).markdown())
            **Nothing differs.** This compares ...
        """
        return as_markdown(self.old, self.new, self.models)


def diff(
    old: Any,
    new: Any,
    name: str | None = None,
    inputs: Any = None,
    *,
    parameters: Mapping[str, Any] | None = None,
    tolerance: Tolerances = None,
    speed: bool = False,
    headers: Mapping[str, str] | None = None,
    ca_cert: str | os.PathLike[str] | None = None,
    **serving: Any,
) -> Diff:
    """Compare the models of two repositories, servers or deployments, in any mix.

    For each model, this finds the changes to its signature, config, source and size. It also sends both sides the
    same requests and compares the answers, unless the files and configs are identical. A repository is served on
    this machine for that. The steps of a pipeline and other parts count as the model that they belong to.

    Args:
        old: The side that callers use now. It can be:

            - A `Repository`, or its path.
            - A `Server`, or the URL of a Triton server or a gateway.
            - A SageMaker `Endpoint`, or `"sagemaker://NAME"`.
            - A Kubernetes `Deployment`, `"kubernetes://NAME"` or `"kubernetes://NAMESPACE/NAME"`.
            - The name of a deployment in the project file of the current folder.
        new: The side that would replace it, in any of the same forms.
        name: The model to compare. By default, all models are compared, except that a deployment of only some
            models limits the comparison to those.
        inputs: The requests to send, in any form that `bench` accepts. This needs `name` if there are several
            models. The default is the stored examples of both sides, and probes that are derived from them.
        parameters: The request parameters to send with every request.
        tolerance: The `rtol` and `atol` within which two values count as the same, as a `Tolerance` or a dict of
            them by output name. By default, floats may differ by rounding, and other values must be equal.
        speed: Whether to also measure both sides, with 1 and with 8 callers. This takes about 15 seconds for each
            model, and does not affect `same`.
        headers: The headers to send to a side that is a URL, such as a gateway's API key.
        ca_cert: A PEM file with the certificate authority to trust for a side that is a URL.
        **serving: Arguments for `serve`, such as `image` or `device`, for a side that is a repository.

    Returns:
        A `Diff`, whose `same` says whether nothing differs.

    Raises:
        TritonBuildError: A side or a model does not exist, or no difference was found but a model could not be
            compared at all.
        RequestError: One of `inputs` does not match the old model's signature.
        ServeError: A repository could not be served.
        InferenceError: A server could not be reached, or did not answer in time.

    Examples:
        >>> tb.diff(repo, repo).same
        True
        >>> retrained = tb.build(torch.nn.Linear(4, 2), "retrained", examples=[x])
        >>> result = tb.diff(repo, retrained)
        >>> result.same, result.breaking
        (False, False)
        >>> result.models[0].answers.differing > 0
        True
    """
    Policy(tolerance).check(tolerance if isinstance(tolerance, Mapping) else ())
    if isinstance(inputs, str | os.PathLike) and not Path(inputs).exists():
        raise TritonBuildError(f"The argument `inputs` names {inputs}, which does not exist. Check the path.")
    questions = Questions(inputs, parameters or {}, tolerance, speed)
    connection = {"headers": headers, "ca_cert": ca_cert}
    with contextlib.ExitStack() as stack:
        before, after = (open_side(side, name, connection, serving, stack) for side in (old, new))
        listed = _listed(before, after)
        names = _chosen(name, listed, before, after)
        if inputs is not None and len(names) > 1:
            raise TritonBuildError(
                "The argument `inputs` holds the requests of one model, but there are several. Set the argument "
                f"`name` to one of them: {', '.join(names)}."
            )
        models = tuple(_compare(own, before, after, [] if name else listed, questions) for own in names)
    result = Diff(before.label, after.label, models)
    for model in models if result.same else ():
        if model.source is None and model.answers and not model.answers.requests:
            raise TritonBuildError(
                f"It is not known whether model '{model.name}' differs, because neither its files nor its answers "
                f"could be compared: {model.answers.not_compared[0].rstrip('.')}. Provide requests with "
                "`tb.diff(inputs=...)` or, if the model samples, turn that off with `tb.diff(parameters=...)`."
            )
    return result


def _compare(name: str, old: Side, new: Side, listed: list[str], questions: Questions) -> ModelDiff:
    if name not in old.folders:
        return ModelDiff(name, "added", size=(None, size_of(name, new, listed)))
    if name not in new.folders:
        return ModelDiff(name, "removed", True, size=(size_of(name, old, listed), None))
    return compare_model(name, old, new, listed, questions)


def _listed(old: Side, new: Side) -> list[str]:
    """Return the models that get a result of their own."""
    sides = (old, new)
    calls = [{name: side.called_by(name) for name in side.folders} for side in sides]

    def is_listed(name: str) -> bool:
        callers = [[own for own in found if name in found[own]] for found in calls if name in found]
        is_part = all(any(name.startswith(f"{caller}_") for caller in own) for own in callers)
        # A server does not say whether a model is a part, so its name must tell. A manifest does.
        manifests = [side.folders[name].manifest for side in sides if name in side.folders]
        is_part &= all(manifest.owner for manifest in manifests if manifest)
        is_out_of_reach = any(side.callable is not None and name not in side.callable for side in sides)
        is_wanted = all(side.only is None or name in side.only for side in sides)
        return is_wanted and not is_part and not (is_out_of_reach and any(callers))

    names = sorted({*old.folders, *new.folders})
    # Two deployments of different models have nothing in common, which must not pass for no difference.
    return list(filter(is_listed, names)) or sorted({*(old.only or ()), *(new.only or ())} & set(names))


def _chosen(name: str | None, listed: list[str], old: Side, new: Side) -> list[str]:
    if not listed:
        raise TritonBuildError(
            f"Neither {old.label} nor {new.label} has a model. Check the paths or addresses."
        )
    if name is not None and name not in old.folders and name not in new.folders:
        raise TritonBuildError(
            f"Neither {old.label} nor {new.label} has a model named '{name}'. Use one of these: {', '.join(listed)}."
        )
    return listed if name is None else [name]
