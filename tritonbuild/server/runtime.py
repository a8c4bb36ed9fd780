"""The interface between `serve` and a runtime: the launch settings, and the running server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.reader import Repository

# Triton takes just over a second to unload idle models. It is killed if it has not stopped after this long.
STOP_SECONDS = 1.5
USE_CONTAINER = 'To serve in a Triton container instead, use `tb.serve(runtime="container")`.'


class Ports(NamedTuple):
    """Ports on the loopback interface. When requesting ports, 0 means any free port."""

    http: int
    grpc: int
    metrics: int


@dataclass(frozen=True)
class Launch:
    """The models to serve and the settings to serve them with. Most fields are arguments of `serve`.

    Attributes:
        configs: The config of each model, by name. A config that tritonbuild cannot parse is empty here,
            and Triton decides whether it is valid.
        digests: The manifest digest of each signed model, by name. These models have been verified.
        rehearsal: Whether this is a SageMaker rehearsal, which serves the configs without changes.
    """

    repository: Repository
    configs: Mapping[str, ModelConfig]
    digests: Mapping[str, str]
    device: str | Sequence[int]
    image: str | None
    ports: Ports
    env: Mapping[str, str]
    args: Sequence[str]
    detach: bool
    watch: bool = False
    rehearsal: bool = False


class Running(Protocol):
    """A Triton server that has been started but may not be ready yet."""

    ports: Ports
    id: str | None

    def exit_code(self) -> int | None:
        """Return the exit code, or None while the server is running."""

    def logs(self, start: int = 0) -> bytes:
        """Return the server's output from byte `start` on. This also works after it has stopped."""

    def refresh(self, launch: Launch, changed: Sequence[str]) -> None:
        """Update the served models to match `launch`. `changed` names the new and modified models."""

    def release(self) -> None:
        """Let the server keep running after this process exits."""

    def stop(self, grace: float) -> None:
        """Stop the server and remove everything that it created. It is safe to call this again."""
