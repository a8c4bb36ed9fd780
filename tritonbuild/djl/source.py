"""Where a model is, and what its config says of it."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tritonbuild._backends.common.steps import SETTINGS_FILE
from tritonbuild.builder.sources.huggingface.hub import fetch_file, parse_reference
from tritonbuild.errors import DeployError
from tritonbuild.host.files import decode_typed_text
from tritonbuild.sagemaker import storage
from tritonbuild.sagemaker.aws import Aws, or_none, translated

_CONFIG_FILES = ("config.json", "model_index.json", SETTINGS_FILE)


@dataclass(frozen=True)
class Location:
    kind: Literal["hub", "s3", "folder"]
    address: str
    revision: str | None = None


def locate(model_id: str | os.PathLike[str]) -> Location:
    text = os.fspath(model_id)
    if text.rstrip("/").endswith((".tar.gz", ".tgz")):
        raise DeployError(
            f"{text} is an archive. DJL reads a large model's files one by one, and never unpacks them. "
            "Give a folder, or the S3 prefix of the unpacked files."
        )
    if re.fullmatch(r"s3://[^/]+(/.*)?", text):
        return Location("s3", text.rstrip("/") + "/")
    if text and Path(text).is_dir():
        return Location("folder", str(Path(text).resolve()))
    if isinstance(model_id, str) and (reference := parse_reference(f"hf:{text.removeprefix('hf:')}")):
        return Location("hub", *reference)
    raise DeployError(
        f"model_id must be a Hub id, an s3:// prefix or a folder, and '{text}' is none of them."
    )


def read_config(location: Location, session: Any) -> dict[str, Any]:
    """A diffusion pipeline gets a `model_type` too, and a model that our handler converted its `engine`."""
    for name in _CONFIG_FILES:
        if (data := _read(location, name, session)) is None:
            continue
        origin = f"{name} of {location.address}"
        try:
            config = json.loads(decode_typed_text(data, origin))
        except (ValueError, RecursionError) as error:
            raise DeployError(f"{origin} is not JSON: {error}.") from error
        if not isinstance(config, dict):
            raise DeployError(f"{origin} must hold a JSON object.")
        if name == SETTINGS_FILE:
            return {"converted_for": config.get("engine")}
        is_diffusion = str(config.get("_class_name")).startswith("StableDiffusion")
        return {**config, "model_type": "stable-diffusion"} if is_diffusion else config
    raise DeployError(
        f"{location.address} has neither config.json nor model_index.json. Give the folder or prefix that "
        "holds the model's own files."
    )


def _read(location: Location, name: str, session: Any) -> bytes | None:
    if location.kind == "s3":
        with translated(f"read {location.address}{name}"):
            found = or_none(Aws(session).s3.get_object, **storage.locate(location.address + name))
            return found["Body"].read() if found else None
    if location.kind == "hub":
        return fetch_file(location.address, location.revision, name)
    file = Path(location.address, name)
    return file.read_bytes() if file.is_file() else None
