"""The entry point that DJL Serving loads. The model package contains the generation code next to this file."""

from __future__ import annotations

import importlib
import json
import queue
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from djl_python import Input, Output

_HERE = Path(__file__).parent
sys.path.insert(0, str(_HERE))
_RUNTIME = "_tritonbuild_tasks"
steps = importlib.import_module(f"{_RUNTIME}.common.steps")

_generator: Any = None
_BAD_REQUEST = 424


def handle(inputs: Input) -> Output | None:
    """Handle a request of the form {"inputs": string or strings, "parameters": {...}, "stream": bool}.

    An empty request only loads the model.
    """
    global _generator
    if _generator is None:
        _generator = _load(inputs.get_properties())
    if inputs.is_empty():
        return None
    output = Output()
    try:
        rows, streams = _read(inputs)
    except ValueError as error:
        return output.error(str(error), code=_BAD_REQUEST)
    if streams:
        output.add_property("content-type", "application/jsonlines")
        output.add_stream_content(_lines(rows[0]), output_formatter=None)
        return output
    _generator.run(rows)
    output.add_property("content-type", "application/json")
    return output.add_as_json([_result(row) for row in rows])


def partition(inputs: Input) -> None:
    """Convert the model ahead of time into `save_mp_checkpoint_path`, which can later be used as the `model_id`."""
    properties = inputs.get_properties()
    _prepare(properties, Path(properties["save_mp_checkpoint_path"]))


def _load(properties: dict[str, Any]) -> Any:
    folder = Path(_source(properties))
    if not (folder / steps.SETTINGS_FILE).is_file():
        _prepare(properties, folder := Path(tempfile.mkdtemp(prefix="tritonbuild-")))
    gpu = int(properties.get("device_id", -1))
    settings = json.loads((folder / steps.SETTINGS_FILE).read_bytes())
    return _generation("generator").Generator(settings, folder, "cpu" if gpu < 0 else f"cuda:{gpu}")


def _prepare(properties: dict[str, Any], folder: Path) -> None:
    preparing, source = _generation("preparing"), _source(properties)
    if "revision" in properties and not Path(source).is_dir():
        source = importlib.import_module("huggingface_hub").snapshot_download(
            source, revision=properties["revision"]
        )
    engine, precision = properties.get("generation_engine", "ctranslate2"), properties.get("dtype", "fp32")
    preparing.convert(source, preparing.describe(source, engine, precision, folder), folder)


def _source(properties: dict[str, Any]) -> str:
    """Return the model's Hub ID or folder. DJL has already replaced an S3 URL with the download folder."""
    return properties.get("model_id") or properties["model_dir"]


def _generation(module: str) -> Any:
    return importlib.import_module(f"{_RUNTIME}.generation.{module}")


def _read(inputs: Input) -> tuple[list[Any], bool]:
    request = inputs.get_as_json()
    if not isinstance(request, dict) or not isinstance(request.get("parameters") or {}, dict):
        raise ValueError(
            'The request body must be a JSON object of the form {"inputs": ..., "parameters": {...}}, '
            f"but it is {request!r:.80}"
        )
    prompts = [request["inputs"]] if isinstance(request.get("inputs"), str) else request.get("inputs")
    if not isinstance(prompts, list) or not prompts or not all(isinstance(prompt, str) for prompt in prompts):
        raise ValueError(
            f"The field 'inputs' must be a string or a non-empty list of strings, but it is {prompts!r:.80}"
        )
    if request.get("stream") and len(prompts) > 1:
        raise ValueError(
            f"A streaming request accepts one prompt, but 'inputs' has {len(prompts)}. Send one request for each "
            "prompt, or set 'stream' to false"
        )
    return _generator.rows(prompts, request.get("parameters") or {}), bool(request.get("stream"))


def _result(row: Any) -> dict[str, Any]:
    return {
        "generated_text": row.text,
        **({"logprobs": row.logprobs} if row.decoding.logprobs else {}),
        **({"details": row.details()} if row.has_details else {}),
    }


def _lines(row: Any) -> Iterator[str]:
    """Yield DJL's JSON lines: one for each chunk, and a final one with the whole text or the error."""
    lines: queue.Queue[dict[str, Any]] = queue.Queue()
    disconnected = threading.Event()
    row.emit = lambda text, logprobs: lines.put(
        {"token": {"id": row.tokens[-1], "text": text, "log_prob": sum(logprobs)}}
    )
    row.is_abandoned = disconnected.is_set

    def work() -> None:
        try:
            _generator.run([row])
            lines.put({"token": {"id": -1, "text": "", "log_prob": 0}, **_result(row)})
        except Exception as error:
            lines.put(
                {"generated_text": row.text, "error": str(error), "details": {"finish_reason": "error"}}
            )

    worker = threading.Thread(target=work)
    worker.start()
    try:
        while "generated_text" not in (line := lines.get()):
            yield json.dumps(line) + "\n"
        yield json.dumps(line) + "\n"
    finally:
        disconnected.set()
        worker.join()
