"""Loads the examples in finding_examples/, writes their repositories and runs `tb.check` on them.

Each numbered file is a group with a `title`, a default `base` and `examples`, by code. An example starts from a
repository in bases.yaml. Its `valid` changes create the fixed repository, and its `mistake` changes turn that into
the failing repository. It can also have a `base`, an `intro` to the example, a `note` about the fix, and a list of
extra files to `show`.

These changes are available, and are applied in this order:

    write: {PATH: TEXT}         A path that ends with "/" is an empty folder.
    append: {PATH: TEXT}
    edit: {PATH: [OLD, NEW]}    Or a list of such pairs.
    move: {OLD_PATH: NEW_PATH}  A file or a folder.
    remove: [PATH]              A file or a folder.
    unreadable: PATH            Opening this file raises PermissionError.
    path: PATH                  What to check: "models" (the default), a folder in it, or "model.tar.gz".
    target: RELEASE_OR_IMAGE

Every file is described as text. `_write` and `_encode` create the manifests and the binary files from that text.
"""

import hashlib
import io
import json
import os
import re
import shutil
import tarfile
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest import mock

import onnx.parser
import yaml

import tritonbuild as tb
from tritonbuild.repository.manifest import MANIFEST_FILE, Manifest, VersionRecord, write_manifest
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature

FOLDER = Path(__file__).with_name("finding_examples")
ROOT, ARCHIVE = "models", "model.tar.gz"
CORES = 8  # The machine's real core count would change the text of some findings.
ONNX_TEXT = "<ir_version"  # A file that starts like this is in ONNX's text format.
REQUIRES = '{"requires"'  # A file that starts like this stands for a manifest with these requirements.

_PLAIN_MANIFEST = '{"format": 1, ...}'  # This stands for a manifest without requirements.
_X86_64_PROGRAM = b"\x7fELF" + bytes(14) + b"\x3e\x00"


@dataclass(frozen=True)
class State:
    """A repository's files, and the arguments to check it with."""

    files: dict[str, str] = field(default_factory=dict)
    unreadable: str | None = None
    path: str = ROOT
    target: str | None = None


@dataclass(frozen=True)
class Example:
    code: str
    failing: State
    fixed: State
    intro: str
    note: str
    show: list[str]

    def check(self, state: State) -> list[tb.Finding]:
        """Run `tb.check` on `failing` or `fixed`, with results that do not depend on the machine or the user."""
        with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ):
            os.environ.pop("TRITONBUILD_IMAGES", None)
            root = Path(scratch, ROOT)
            _write(state, self.fixed, root)
            if state.path == ARCHIVE:
                shutil.make_archive(str(Path(scratch, "model")), "gztar", root)
            with (
                mock.patch("tritonbuild.checks.rules.advice.usable_cores", return_value=CORES),
                mock.patch.object(Path, "open", _denying(state.unreadable)),
            ):
                findings = tb.check(Path(scratch, state.path), state.target)
        return [replace(found, message=found.message.replace(f"{scratch}/", "")) for found in findings]


def load_groups() -> dict[str, list[Example]]:
    """The examples, by the title of their group."""
    bases = yaml.safe_load((FOLDER / "bases.yaml").read_bytes())
    groups = {}
    for file in sorted(FOLDER.glob("[0-9]*.yaml")):
        group = yaml.safe_load(file.read_bytes())
        groups[group["title"]] = [
            _example(code, bases[entry.pop("base", group["base"])], **entry)
            for code, entry in group["examples"].items()
        ]
    return groups


def _example(
    code: str,
    base: dict[str, str],
    mistake: dict[str, Any],
    valid: dict[str, Any] | None = None,
    intro: str = "",
    note: str = "",
    show: list[str] | None = None,
) -> Example:
    fixed = _changed(State(base), valid or {})
    return Example(code, _changed(fixed, mistake), fixed, intro, note, show or [])


def _changed(state: State, changes: dict[str, Any]) -> State:
    changes = dict(changes)
    files = {**state.files, **changes.pop("write", {})}
    for name, text in changes.pop("append", {}).items():
        files[name] += text.rstrip("\n") + "\n"
    for name, edits in changes.pop("edit", {}).items():
        for old, new in edits if isinstance(edits[0], list) else [edits]:
            if files[name].count(old) != 1:
                raise ValueError(f"{name} must contain {old!r} exactly once.")
            files[name] = files[name].replace(old, new)
    for old, new in changes.pop("move", {}).items():
        files = {new + name[len(old) :] if _is_in(name, old) else name: text for name, text in files.items()}
    for old in changes.pop("remove", []):
        files = {name: text for name, text in files.items() if not _is_in(name, old)}
    return replace(state, files=files, **changes)


def _is_in(name: str, path: str) -> bool:
    return name == path or name.startswith(f"{path}/")


def _write(state: State, built: State, root: Path) -> None:
    """Write the repository. An abbreviated manifest is completed with the hashes of the files in `built`."""
    root.mkdir()
    for name, text in state.files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir(exist_ok=True)
        elif text == _PLAIN_MANIFEST or text.startswith(REQUIRES):
            requires = {} if text == _PLAIN_MANIFEST else json.loads(text)["requires"]
            write_manifest(path.parent, _manifest(path.parent.name, requires, built))
        else:
            path.write_bytes(_encode(name, text))


def _manifest(model: str, requires: dict[str, Any], built: State) -> Manifest:
    hashes = {
        name.removeprefix(f"{model}/"): hashlib.sha256(_encode(name, text)).hexdigest()
        for name, text in built.files.items()
        if _is_in(name, model) and not name.endswith(("/", MANIFEST_FILE))
    }
    record = VersionRecord(Report("", "", "", "", (), (), ()), {}, None, requires)
    return Manifest(Signature((), (), 0), "", {1: record}, hashes)


def _encode(name: str, text: str) -> bytes:
    """ONNX text becomes an ONNX file, a list of paths becomes an archive, and "<N bytes>" becomes N bytes."""
    if text.startswith(ONNX_TEXT):
        return onnx.parser.parse_model(text).SerializeToString()
    if name.endswith(".tar.gz"):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for line in text.splitlines():
                member = tarfile.TarInfo(line)
                member.size = len(_X86_64_PROGRAM)  # Only the content of bin/python3 is read.
                archive.addfile(member, io.BytesIO(_X86_64_PROGRAM))
        return buffer.getvalue()
    return re.sub(r"<([\d,]+) bytes>", lambda size: "0" * int(size[1].replace(",", "")), text).encode()


def _denying(name: str | None) -> Any:
    """A replacement for `Path.open` that cannot open one file. File permissions would not stop root."""
    real_open = Path.open

    def open_file(path: Path, *args: Any, **kwargs: Any) -> Any:
        if name is not None and path.match(name):
            raise PermissionError(13, "Permission denied", str(path))
        return real_open(path, *args, **kwargs)

    return open_file
