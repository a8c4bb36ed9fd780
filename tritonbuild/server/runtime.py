"""What `serve` asks of a runtime, and what it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.reader import Repository

# Triton takes just over a second to unload idle models. After this long it is killed.
STOP_SECONDS = 1.5


class Ports(NamedTuple):
    """Loopback ports. In a request for them, 0 is any free one."""

    http: int
    grpc: int
    metrics: int


@dataclass(frozen=True)
class Launch:
    """What to serve.

    Attributes:
        configs: By model name. Empty for a model whose config we cannot read, which is for Triton to judge.
        digests: Those of the signed models' manifests, which have been verified. For the rest, see `serve`.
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


class Running(Protocol):
    """A Triton that has been started, and may not be ready yet."""

    ports: Ports
    id: str | None

    def exit_code(self) -> int | None:
        """None while it runs."""

    def logs(self, start: int = 0) -> bytes:
        """Its output from byte `start` on. Also after it has stopped."""

    def refresh(self, launch: Launch, changed: Sequence[str]) -> None:
        """Make its view that of `launch`, in which these models are new or differ."""

    def release(self) -> None:
        """Let it outlive this process."""

    def stop(self, grace: float) -> None:
        """Stop it and remove all that it made. Safe to repeat."""
