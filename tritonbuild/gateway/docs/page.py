"""Writes the /docs page. It has no scripts and loads nothing, so it also works on a network without internet."""

import json
import shlex
from html import escape
from urllib.parse import quote

from tritonbuild.client.codec import Codec
from tritonbuild.gateway.docs.examples import Example
from tritonbuild.gateway.docs.tensor_schemas import request_schema, response_schema
from tritonbuild.gateway.openai.roles import ROLES, Role
from tritonbuild.gateway.settings import KEY_VARIABLE
from tritonbuild.gateway.values import FILE_KINDS

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Models</title>
<style>
:root { color-scheme: light dark }
body { font: 1rem/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
section { border-top: 1px solid #8886; margin-top: 2rem }
pre { background: #8882; border-radius: .4rem; padding: .8rem; white-space: pre-wrap; overflow-wrap: anywhere }
summary { cursor: pointer }
</style>
<h1>Models</h1>
<p>Send <code>{"inputs": ..., "parameters": {...}, "stream": false}</code> to a model's <code>/predict</code> route.
Files are base64, and a table is a list of records. All routes are in <a href="openapi.json">openapi.json</a>.</p>
"""


class Page:
    """`origin` is the gateway's address as the reader sees it."""

    def __init__(self, origin: str, has_key: bool) -> None:
        self._origin = origin
        self._key = f' -H "Authorization: Bearer ${KEY_VARIABLE}"' if has_key else ""

    def render(self, models: dict[Codec, Example | None]) -> str:
        links = ", ".join(f'<a href="#{quote(model.name)}">{escape(model.name)}</a>' for model in models)
        sections = [self._section(model, example) for model, example in models.items()]
        return "\n".join([_HEAD, f"<nav>{links or 'No model is ready.'}</nav>", *sections, "</html>\n"])

    def _section(self, model: Codec, example: Example | None) -> str:
        name = quote(model.name, safe="")
        parts = [f"<h2>{escape(model.name)}</h2>", f"<pre>{escape(str(model.signature))}</pre>"]
        parts += [self._openai(role, model) for role in ROLES if role.objection(model) is None]
        if example:
            parts.append(self._predict(name, example))
        if [spec.kind in FILE_KINDS for spec in model.signature.inputs] == [True]:
            upload = f"{self._curl(f'/predict/{name}')} -F file=@FILE"
            parts.append(f"<p>Upload a file:</p><pre>{escape(upload)}</pre>")
        for title, schema in (("Request", request_schema(model)), ("Response", response_schema(model))):
            text = escape(json.dumps(schema, indent=2, ensure_ascii=False))
            parts.append(f"<details><summary>{title} schema</summary><pre>{text}</pre></details>")
        return f'<section id="{escape(model.name)}">\n' + "\n".join(parts) + "\n</section>"

    def _openai(self, role: Role, model: Codec) -> str:
        if role.is_upload:
            upload = f"{self._curl(role.path)} -F {shlex.quote(f'model={model.name}')} -F file=@FILE"
            return f"<p>{role.summary}:</p><pre>{escape(upload)}</pre>"
        body = json.dumps({"model": model.name, **role.example})
        return _command(f"{role.summary}:", self._post(role.path, shlex.quote(body)))

    def _predict(self, name: str, example: Example) -> str:
        origin = (
            "an example from its build" if example.is_stored else "values that are made up from its signature"
        )
        command = self._post(
            f"/predict/{name}", shlex.quote(example.body.decode()) if example.is_short else "@-"
        )
        source = "" if example.is_short else f"{self._curl(f'/docs/{name}.json')} -s |\n"
        return _command(f"Call it with {origin}:", source + command)

    def _curl(self, path: str) -> str:
        return f"curl {shlex.quote(self._origin + path)}{self._key}"

    def _post(self, path: str, data: str) -> str:
        return f"{self._curl(path)} -H 'Content-Type: application/json' \\\n  -d {data}"


def _command(caption: str, command: str) -> str:
    return f'<p>{caption}</p><pre class="example">{escape(command)}</pre>'
