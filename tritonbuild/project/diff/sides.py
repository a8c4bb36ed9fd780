"""The two sides of a comparison. Each is a repository, a running server or a deployment."""

import contextlib
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tritonbuild._backends.python.model import walk
from tritonbuild.builder.publish.model_config import WARMUP_FOLDER
from tritonbuild.client.discovery import is_url, served_models
from tritonbuild.client.measuring import served_config
from tritonbuild.client.sync import Client
from tritonbuild.errors import ServerError, TritonBuildError
from tritonbuild.project.digests import file_digest
from tritonbuild.project.file import Project, project_with_deployment, read_project, refuse_near_miss
from tritonbuild.repository.config import CONFIG_FILE, ModelConfig
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.examples import EXAMPLES_FILE, read_examples
from tritonbuild.repository.manifest import MANIFEST_FILE, Manifest, read_manifest
from tritonbuild.repository.project_file import PROJECT_FILE
from tritonbuild.repository.reader import Repository, as_repository, dependencies, latest_folder
from tritonbuild.server.api import Server, serve

if TYPE_CHECKING:
    from tritonbuild.sagemaker.endpoint import Endpoint


@dataclass(frozen=True)
class Folder:
    """What a side reveals about one model folder.

    Attributes:
        is_served: Whether the config comes from Triton, which fills in the fields that were left out.
        files: The digest of each file that can affect the answers, by its path.
    """

    config: ModelConfig
    is_served: bool = False
    manifest: Manifest | None = None
    files: Mapping[str, str] | None = None
    size: int | None = None


@dataclass
class Side(ABC):
    """One side.

    Attributes:
        folders: Every model that the side reveals, including parts.
        callable: The models that can be called, if that is not all of them.
        only: The models that the side is meant to have, if it is not a whole repository.
    """

    label: str
    folders: dict[str, Folder] = field(default_factory=dict)
    callable: set[str] | None = None
    only: set[str] | None = None

    @abstractmethod
    def client(self, name: str) -> AbstractContextManager[Client]: ...

    def examples(self, name: str) -> list[Tensors]:
        return []

    def called_by(self, name: str, leaving_out: Container[str] = ()) -> list[str]:
        """Return the models that `name` calls, directly or not, other than through those in `leaving_out`."""
        found = [name]
        for own in found:
            called = filter(self.folders.__contains__, dependencies(self.folders[own].config))
            found += [model for model in called if model not in found and model not in leaving_out]
        return found[1:]


class RepositorySide(Side):
    def __init__(self, repository: Repository, label: str, serving: Mapping[str, Any]) -> None:
        super().__init__(label, {name: _on_disk(repository, name) for name in repository.models})
        self._repository, self._serving = repository, serving

    @contextlib.contextmanager
    def client(self, name: str) -> Iterator[Client]:
        with serve(self._repository, models=[name], **self._serving) as server, server.client(name) as client:
            # A hand-written config may leave the signature to Triton.
            if not self.folders[name].config.input:
                self.folders[name] = replace(
                    self.folders[name], config=served_config(client, name), is_served=True
                )
            yield client
            server.stop(0)  # No request is in flight, so there is nothing to wait for.

    def examples(self, name: str) -> list[Tensors]:
        return _stored_examples(self._repository, name)


class ServerSide(Side):
    """A running Triton. Its files are not compared even if they are at hand, since they may be newer than it."""

    def __init__(
        self, label: str, names: list[str], connect: Callable[[str], Client], stored: Repository | None = None
    ) -> None:
        super().__init__(label)
        self._connect, self._stored = connect, stored
        if names:
            with connect(names[0]) as client:
                self._read_configs(client, names)

    def _read_configs(self, client: Client, names: list[str]) -> None:
        listed = len(names)
        for number, name in enumerate(names):
            try:
                self.folders[name] = Folder(served_config(client, name), is_served=True)
            except ServerError as error:
                if number < listed or error.status != 404:  # A gateway hides the parts of a model.
                    raise
            else:
                names += [own for own in dependencies(self.folders[name].config) if own not in names]

    def client(self, name: str) -> Client:
        return self._connect(name)

    def examples(self, name: str) -> list[Tensors]:
        return _stored_examples(self._stored, name) if self._stored and name in self._stored.models else []


class EndpointSide(Side):
    """A SageMaker endpoint. Its archives begin with the configs, manifests and examples, so no weights are read."""

    def __init__(self, endpoint: "Endpoint", scratch: Path) -> None:
        from tritonbuild.sagemaker.endpoint import stored_models

        self._endpoint = endpoint
        self._stored, takes_several = stored_models(endpoint, scratch)
        super().__init__(f"sagemaker://{endpoint.name}", callable=set(self._stored))
        self.only = None if takes_several else self.callable
        for name, (repository, own) in self._stored.items():
            self.folders |= {name if n == own else n: _in_archive(repository, n) for n in repository.models}

    def client(self, name: str) -> Client:
        return self._endpoint.client(name, repository=self._stored[name][0])

    def examples(self, name: str) -> list[Tensors]:
        return _stored_examples(*self._stored[name])


def open_side(
    given: Any,
    name: str | None,
    connection: Mapping[str, Any],
    serving: Mapping[str, Any],
    stack: contextlib.ExitStack,
) -> Side:
    """`name` is the only model of interest, if there is one. `connection` holds the arguments of a URL's client."""
    from tritonbuild.kubernetes.deployment import Deployment, deployed_models
    from tritonbuild.sagemaker.endpoint import Endpoint

    only = None
    if isinstance(given, str) and (project := project_with_deployment(given)):
        only, given = project.deployments[given].get("models"), _deployment_in(project, given)
    elif isinstance(given, str) and given.startswith("sagemaker://"):
        given = Endpoint(given.removeprefix("sagemaker://"))
    elif isinstance(given, str) and given.startswith("kubernetes://"):
        namespace, _, own = given.removeprefix("kubernetes://").rpartition("/")
        given = Deployment(own, namespace=namespace or None)
    side: Side
    if isinstance(given, Endpoint):
        side = EndpointSide(given, Path(stack.enter_context(tempfile.TemporaryDirectory())))
    elif isinstance(given, Deployment):
        side = ServerSide(
            f"kubernetes://{given.namespace}/{given.name}", deployed_models(given), given.client
        )
    elif isinstance(given, Server):
        side = ServerSide(given.url, list(given.models), given.client, given._repository)
    elif isinstance(given, str) and is_url(given):
        names = served_models(given, **connection)
        if name and names == ["model"]:  # This is also the guess for a server that does not list its models.
            names = [name]
        side = ServerSide(given, names, lambda own: Client(given, own, **connection))
    elif isinstance(given, str | os.PathLike):
        refuse_near_miss(os.fspath(given))
        if Path(given, PROJECT_FILE).is_file():
            repository = read_project(Path(given, PROJECT_FILE).resolve()).repository
            raise TritonBuildError(
                f"{given} is the folder of a project. Compare its repository, {repository}."
            )
        side = RepositorySide(as_repository(given), os.fspath(given), serving)
    else:
        raise TritonBuildError(
            f"Cannot compare an object of type {type(given).__name__}. Pass a repository or its path, a server or its "
            "URL, or a deployment."
        )
    side.only = side.only or (set(only) if only else None)
    return side


def _deployment_in(project: Project, name: str) -> Any:
    from tritonbuild.kubernetes.deployment import Deployment
    from tritonbuild.sagemaker.aws import open_session
    from tritonbuild.sagemaker.endpoint import Endpoint

    table, deployed = project.deployments[name], project.deployed_name(name)
    if table["to"] == "sagemaker":
        return Endpoint(deployed, open_session(table.get("region"), table.get("profile")))
    kubeconfig = project.kubeconfig(name)
    return Deployment(
        deployed, namespace=table.get("namespace"), kubeconfig=kubeconfig, context=table.get("context")
    )


def _on_disk(repository: Repository, name: str) -> Folder:
    folder = repository.path / name
    paths = {path.relative_to(folder).as_posix(): path for path in walk(folder)}
    paths = {own: path for own, path in paths.items() if _can_affect_answers(own)}
    files = {own: file_digest(path) for own, path in paths.items()}
    size = sum(path.stat().st_size for path in paths.values())
    return Folder(repository.config(name), False, read_manifest(folder), files, size)


def _in_archive(repository: Repository, name: str) -> Folder:
    if (manifest := read_manifest(repository.path / name)) is None:
        return Folder(repository.config(name))
    versions = {f"{n}/{own}": digest for n, v in manifest.versions.items() for own, digest in v.files.items()}
    files = {
        own: digest for own, digest in {**manifest.files, **versions}.items() if _can_affect_answers(own)
    }
    return Folder(repository.config(name), False, manifest, files)


def _can_affect_answers(file: str) -> bool:
    first, _, rest = file.partition("/")
    return first not in (CONFIG_FILE, MANIFEST_FILE, WARMUP_FOLDER) and rest != EXAMPLES_FILE


def _stored_examples(repository: Repository, name: str) -> list[Tensors]:
    if not repository.versions(name):
        return []
    return [example.inputs for example in read_examples(latest_folder(repository, name))]
