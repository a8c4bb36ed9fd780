"""The `gateway` command, and the gateway's options for `serve`."""

import contextlib
import signal
from typing import Annotated, Any

import typer

import tritonbuild as tb
from tritonbuild.cli.building import split_pairs
from tritonbuild.cli.output import Json, Verbose, print_json, stderr

Host = Annotated[
    str,
    typer.Option(
        metavar="ADDRESS",
        help="The address for the gateway to listen on. Use 0.0.0.0 to accept other machines, which needs a key in "
        "TRITONBUILD_API_KEY, or --no-auth.",
    ),
]
NoAuth = Annotated[
    bool, typer.Option("--no-auth", help="Let anyone who can reach the gateway call it, without a key.")
]
Limit = Annotated[
    list[str] | None,
    typer.Option(
        "--limit",
        metavar="NAME=NUMBER",
        help="Change one of the gateway's limits: body_bytes, nesting, elements, rows, text_bytes, pixels, in_flight "
        "or seconds. Repeatable.",
    ),
]


def port_option(service: str, *names: str) -> Any:
    text = f"The {service} port. By default, a free port is chosen."
    return typer.Option(*names, min=0, max=65535, metavar="PORT", show_default=False, help=text)


def gateway(
    url: Annotated[str, typer.Argument(metavar="URL", help="Triton's HTTP address, or its gRPC address.")],
    grpc_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The gRPC address of the same Triton. With it, requests are canceled when their caller disconnects.",
        ),
    ] = None,
    host: Host = "127.0.0.1",
    gateway_port: Annotated[int, port_option("gateway's", "--gateway-port", "--port")] = 0,
    no_auth: NoAuth = False,
    limits: Limit = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Put plain JSON routes and OpenAI's API in front of a Triton server that is already running.

    The gateway runs until you press Ctrl-C. To start Triton and the gateway together, use `serve --gateway`.

    \b
    Examples:
      tritonbuild gateway http://127.0.0.1:8000 --port 8080
      tritonbuild gateway http://127.0.0.1:8000 --grpc-url grpc://127.0.0.1:8001 --host 0.0.0.0
    """
    from tritonbuild.client.discovery import served_models
    from tritonbuild.gateway.settings import read_settings, read_triton

    settings = read_settings(host, gateway_port, False if no_auth else None, parse_limits(limits))
    triton = read_triton(url, grpc_url)
    from tritonbuild.gateway.listener import Listener

    listener = Listener(settings, triton)
    try:
        served_models(url, timeout=5)
    except tb.InferenceError as error:
        stderr(f"warning: {error} Until Triton answers, the gateway responds with 503.")
    if not triton.grpc_url:
        stderr("warning: Without --grpc-url, Triton finishes a request even if its caller has disconnected.")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        if json:
            print_json({"gateway_url": listener.url})
        else:
            print(f"gateway  {listener.url}", flush=True)
        stderr(f"{listener.url}/docs shows how to call each model. Press Ctrl-C to stop.")
        listener.run()


def parse_limits(pairs: list[str] | None) -> dict[str, int]:
    try:
        return {
            name.replace("-", "_"): int(value) for name, value in split_pairs(pairs, "=", "--limit").items()
        }
    except ValueError:
        raise typer.BadParameter(
            "Each limit must be a whole number, as in body_bytes=100000000.", param_hint="--limit"
        ) from None
