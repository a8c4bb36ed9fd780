"""Locates a model on the Hub, in S3 or in a folder, and reads its config."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tritonbuild._backends.common.steps import SETTINGS_FILE
from tritonbuild.builder.sources.huggingface.hub import fetch_file, parse_reference
from tritonbuild.errors import DeployError
from tritonbuild.host.files import decode_text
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
            f"The model {text} is an archive, but DJL loads a model's files individually and does not unpack them. "
            "Unpack it, and use the folder or the S3 prefix that contains the files."
        )
    if re.fullmatch(r"s3://[^/]+(/.*)?", text):
        return Location("s3", text.rstrip("/") + "/")
    if text and Path(text).is_dir():
        return Location("folder", str(Path(text).resolve()))
    if isinstance(model_id, str) and (reference := parse_reference(f"hf:{text.removeprefix('hf:')}")):
        return Location("hub", *reference)
    raise DeployError(
        f"The model '{text}' is not a Hugging Face Hub ID, an s3:// prefix or an existing folder. "
        "Check the path, or use a Hub ID such as 'distilbert/distilgpt2'."
    )


def read_config(location: Location, session: Any) -> dict[str, Any]:
    """Read the model's config.

    A Stable Diffusion pipeline is given a `model_type`. For a model that tritonbuild's handler has converted, the
    result contains only `converted_for`, which is the engine that it was converted for.
    """
    for name in _CONFIG_FILES:
        if (data := _read(location, name, session)) is None:
            continue
        origin = f"{name} of {location.address}"
        try:
            config = json.loads(decode_text(data, origin))
        except (ValueError, RecursionError) as error:
            raise DeployError(f"The file {origin} is not valid JSON: {error}.") from error
        if not isinstance(config, dict):
            raise DeployError(
                f"The file {origin} must contain a JSON object, but its value has the type {type(config).__name__}."
            )
        if name == SETTINGS_FILE:
            return {"converted_for": config.get("engine")}
        is_diffusion = str(config.get("_class_name")).startswith("StableDiffusion")
        return {**config, "model_type": "stable-diffusion"} if is_diffusion else config
    raise DeployError(
        f"The model {location.address} has neither a config.json nor a model_index.json. Use the folder, S3 prefix "
        "or Hub repository that has one of these files at its top level."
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
