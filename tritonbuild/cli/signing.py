"""The `sign` and `verify` commands."""

from pathlib import Path
from typing import Annotated

import typer

import tritonbuild as tb
from tritonbuild.cli.output import Json, Verbose, print_json, progress

Directory = Annotated[Path, typer.Argument(metavar="DIR", help="The model repository.")]
Name = Annotated[
    str | None, typer.Option("--name", "--model", "-m", help="Only this model and those that it calls.")
]
KeyFile = Annotated[
    Path | None, typer.Option(help="By default TRITONBUILD_KEY_FILE, else the key in your config folder.")
]

_NONE = "No model here holds pickled code, so none is signed."


def sign(
    directory: Directory,
    name: Name = None,
    key_file: KeyFile = None,
    old_key_file: Annotated[
        Path | None, typer.Option(help="Move from this key: verify under it first.")
    ] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Sign Python models as they are now, after an edit or for a new key."""
    with progress():
        changes = tb.sign(directory, name, key_file=key_file, old_key_file=old_key_file)
    if json:
        print_json({"signed": changes})
    else:
        lines = [
            f"{model}: signed; {', '.join(found) or 'no file had changed'}"
            for model, found in changes.items()
        ]
        print("\n".join(lines) or _NONE)


def verify(
    directory: Directory,
    name: Name = None,
    key_file: KeyFile = None,
    env: Annotated[
        bool, typer.Option("--env", help="Print the variable that lets a container load them.")
    ] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Check that Python models are what was signed."""
    from tritonbuild.repository.signing import digest_variables

    digests = tb.verify(directory, name, key_file=key_file)
    variables = digest_variables(digests.values())
    if json:
        print_json({"digests": digests, "env": variables})
    elif env:
        print("\n".join(f"{key}={value}" for key, value in variables.items()))
    else:
        print("\n".join(f"{model}: verified, {digest}" for model, digest in digests.items()) or _NONE)
