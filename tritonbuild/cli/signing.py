"""The `sign` and `verify` commands."""

from pathlib import Path
from typing import Annotated

import typer

import tritonbuild as tb
from tritonbuild.cli.output import Json, Verbose, print_json, progress

Directory = Annotated[Path, typer.Argument(metavar="DIR", help="The model repository.")]
Name = Annotated[
    str | None,
    typer.Option(
        "--name",
        "--model",
        "-m",
        metavar="NAME",
        help="Only this model and the models that it calls. By default, all.",
    ),
]
KeyFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="The signing key. By default, the file that TRITONBUILD_KEY_FILE names, or signing.key in your user "
        "config folder.",
    ),
]

_NONE = "None of these models contains pickled Python code, so none needs a signature."


def sign(
    directory: Directory,
    name: Name = None,
    key_file: KeyFile = None,
    old_key_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The previous key, when you change keys. Nothing is signed unless all the models pass verification "
            "with it.",
        ),
    ] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Sign Python models after an edit, or with a new key.

    Signing marks the files as trusted in their current state, and lists the ones that changed since they were
    last signed.

    \b
    Examples:
      tritonbuild sign models
      tritonbuild sign models --key-file new.key --old-key-file old.key
    """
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
        bool,
        typer.Option(
            "--env", help="Print the environment variable that a container needs to load these models."
        ),
    ] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Check that Python models are unchanged since they were signed.

    \b
    Examples:
      tritonbuild verify models
      tritonbuild verify models --env > digests.env
    """
    from tritonbuild.repository.signing import digest_variables

    digests = tb.verify(directory, name, key_file=key_file)
    variables = digest_variables(digests.values())
    if json:
        print_json({"digests": digests, "env": variables})
    elif env:
        print("\n".join(f"{key}={value}" for key, value in variables.items()))
    else:
        print("\n".join(f"{model}: verified, {digest}" for model, digest in digests.items()) or _NONE)
