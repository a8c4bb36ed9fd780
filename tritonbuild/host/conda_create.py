"""A script that solves and installs a conda environment.

rattler does not read .condarc files, so this script reads the user's settings and passes them to rattler.
"""

import asyncio
import glob
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
import yaml

# Where conda and mamba look for settings. Later files override earlier ones.
_FOLDERS = "/etc/conda $CONDA_ROOT $MAMBA_ROOT_PREFIX ~/.config/conda ~/.conda ~ $CONDA_PREFIX"
_NAMES = (".condarc", "condarc", "condarc.d/*.y*ml", ".mambarc")
_FILES = [*(f"{folder}/{name}" for folder in _FOLDERS.split() for name in _NAMES), "$CONDARC", "$MAMBARC"]
_DEFAULTS = {
    "channel_alias": "https://conda.anaconda.org",
    "channel_priority": "flexible",
    "default_channels": ["https://repo.anaconda.com/pkgs/main", "https://repo.anaconda.com/pkgs/r"],
    "ssl_verify": True,
}
_PRIORITIES = {"strict": rattler.ChannelPriority.Strict, "disabled": rattler.ChannelPriority.VersionFirst}


def read_settings() -> dict[str, Any]:
    if program := os.environ.get("CONDA_EXE"):
        os.environ.setdefault("CONDA_ROOT", str(Path(program).parent.parent))
    settings: dict[str, Any] = dict(_DEFAULTS)
    for pattern in _FILES:
        for file in sorted(glob.glob(os.path.expanduser(os.path.expandvars(pattern)))):  # noqa: PTH111, PTH207
            found = yaml.safe_load(os.path.expandvars(Path(file).read_bytes())) or {}
            settings.update({key: value for key, value in found.items() if value is not None})
    for key in ("channel_alias", "channel_priority", "ssl_verify"):
        if value := os.environ.get(f"CONDA_{key.upper()}") or os.environ.get(f"MAMBA_{key.upper()}"):
            settings[key] = value
    return settings


def locate(name: str, settings: dict[str, Any]) -> list[rattler.Channel]:
    """Return the channels that a name such as "conda-forge" or "defaults" refers to."""
    groups = {"defaults": settings["default_channels"], **settings.get("custom_multichannels", {})}
    channels = []
    for member in groups.get(name, [name]):
        server = settings.get("custom_channels", {}).get(member.split("/")[0], settings["channel_alias"])
        channels.append(rattler.Channel(member, rattler.ChannelConfig(f"{server.rstrip('/')}/")))
    return channels


def connect(settings: dict[str, Any]) -> rattler.Client:
    config = rattler.Config()
    for name, mirrors in settings.get("mirrored_channels", {}).items():
        config.set(f'mirrors."{locate(name, settings)[0].base_url}"', json.dumps(mirrors))
    for scheme, proxy in settings.get("proxy_servers", {}).items():
        os.environ[f"{scheme.upper()}_PROXY"] = proxy or ""
    if str(settings["ssl_verify"]).lower() in ("false", "no", "0"):
        config.set("tls-no-verify", "true")
    for bundle in (os.environ.get("REQUESTS_CA_BUNDLE", ""), str(settings["ssl_verify"])):
        if Path(bundle).is_file():
            os.environ["SSL_CERT_FILE"] = bundle
    return rattler.Client.from_config(config)


async def create(prefix: str, cache: str, channels: str, *packages: str) -> None:
    settings = read_settings()
    client = connect(settings)
    sources = [channel for name in channels.splitlines() for channel in locate(name, settings)]
    specs = []
    for package in packages:
        name, _, spec = package.rpartition("::")
        own = locate(name, settings) if name else []
        sources += own
        specs.append(rattler.MatchSpec(f"{own[0].base_url}::{spec}" if own else spec))
    records = await rattler.solve(
        sources,
        specs,
        rattler.Gateway(Path(cache, "indexes"), client=client),
        virtual_packages=rattler.VirtualPackage.detect(),
        channel_priority=_PRIORITIES.get(settings["channel_priority"], rattler.ChannelPriority.Flexible),
        add_pip_as_python_dependency=True,
    )
    downloads = Path(cache, "packages")
    await rattler.install(records, prefix, downloads, execute_link_scripts=True, client=client)


if __name__ == "__main__":
    # rattler's threads often crash the interpreter during shutdown, so exit with os._exit, which skips the shutdown.
    try:
        asyncio.run(create(*sys.argv[1:]))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", flush=True)
        os._exit(1)
    os._exit(0)
