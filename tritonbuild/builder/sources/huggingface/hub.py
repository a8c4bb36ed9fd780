"""Finds a Hugging Face model's files, either in a local folder or on the Hub at one pinned revision."""

import json
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.host.imports import require

logger = logging.getLogger(__name__)

_REFERENCE = re.compile(r"hf:(?P<id>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>[\w./-]+))?")
_WANTED = ["*.json", "*.txt", "*.model", "*.jinja", "*.safetensors", "[0-9]*_*/*.bin"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*", "original/*", "checkpoint-*", "runs/*"]


@dataclass(frozen=True)
class Snapshot:
    """A model's folder. For a Hub model, `on_hub` is its id and commit."""

    folder: Path
    on_hub: tuple[str, str] | None = None

    @property
    def description(self) -> str:
        return "hf:{}@{}".format(*self.on_hub) if self.on_hub else self.folder.resolve().name

    def read(self, name: str) -> Any:
        """Return a JSON file's content, or an empty dict if the file does not exist."""
        try:
            return json.loads((self.folder / name).read_bytes()) if (self.folder / name).is_file() else {}
        except ValueError as error:
            raise BuildError(
                f"The file {name} of {self.description} is not valid JSON: {error}. Fix the file, or download or "
                "save the model again."
            ) from error


def parse_reference(text: str) -> tuple[str, str | None] | None:
    """The id and the revision in "hf:org/name[@revision]"."""
    match = _REFERENCE.fullmatch(text)
    return (match["id"], match["revision"]) if match else None


def fetch(source: str | os.PathLike[str]) -> Snapshot:
    """Download a Hub model, or use a local folder. The Hub client reads the user's token, so this code never does."""
    if not str(source).startswith("hf:"):
        return Snapshot(Path(source))
    if (reference := parse_reference(str(source))) is None:
        raise BuildError(
            f"'{source}' is not a valid Hugging Face Hub reference. Write it as 'hf:org/name' or "
            "'hf:org/name@revision'."
        )
    hub, (name, asked) = require("huggingface_hub", "huggingface"), reference
    logger.info("Fetching %s", name)

    def download(revision: str | None, patterns: list[str]) -> Path:
        chosen = {"allow_patterns": patterns, "ignore_patterns": _OTHER_RUNTIMES}
        return Path(hub.snapshot_download(name, revision=revision, **chosen))

    try:
        folder = download(asked, _WANTED)
        if not any(folder.glob("*.safetensors")):
            download(folder.name, ["pytorch_model*.bin"])
    except Exception as error:  # The Hub client's errors share no base class with those of its HTTP library.
        raise BuildError(f"Cannot fetch {name} from the Hugging Face Hub. {_cause(error)}") from error
    return Snapshot(folder, (name, folder.name))


def fetch_file(name: str, revision: str | None, file: str) -> bytes | None:
    """Return the content of one file of a Hub model, or None if the model has no such file."""
    hub = require("huggingface_hub", "sagemaker")
    try:
        return Path(hub.hf_hub_download(name, file, revision=revision)).read_bytes()
    except Exception as error:
        if type(error).__name__ in ("EntryNotFoundError", "RemoteEntryNotFoundError"):
            return None
        raise TritonBuildError(f"Cannot fetch {name} from the Hugging Face Hub. {_cause(error)}") from error


def _cause(error: Exception) -> str:
    kind = type(error).__name__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if kind == "RevisionNotFoundError":
        return "The model has no such revision. Use one of its branches, tags or commit hashes."
    if kind == "GatedRepoError":
        return (
            "The model is gated. Accept its terms on the Hub, and then log in with `hf auth login` or set "
            "HF_TOKEN."
        )
    if kind == "RepositoryNotFoundError" or status in (401, 403, 404):
        return "Check the model's name and revision. If it is private, log in with `hf auth login` or set HF_TOKEN."
    return f"{kind}: {str(error).strip().splitlines()[0] if str(error).strip() else ''}"
