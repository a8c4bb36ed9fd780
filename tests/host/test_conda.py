"""Creating environments from channels on a local server, which can only be found through the user's conda settings."""

import base64
import contextlib
import hashlib
import http.server
import io
import json
import os
import re
import ssl
import tarfile
import threading
from functools import partial
from urllib.parse import urlsplit

import pytest
import trustme
import yaml

from tritonbuild.host.conda import create_environment
from tritonbuild.host.tools import ToolError

CLOSED = "http://127.0.0.1:1"


class Files(http.server.SimpleHTTPRequestHandler):
    """Serves the channels, and also acts as an HTTP proxy for them. The channel "private" needs a password."""

    def send_head(self):
        self.path = urlsplit(self.path).path
        login = f"Basic {base64.b64encode(b'ann:open').decode()}"
        if self.path.startswith("/private") and self.headers["Authorization"] != login:
            return self.send_error(401)
        return super().send_head()

    def log_message(self, *arguments):
        pass


def write_channel(folder, version, digest=None):
    """Write a channel with one package, "tiny", which installs a file that contains the channel's name."""
    record = {"name": "tiny", "version": version, "build": "0", "build_number": 0, "subdir": "noarch"}
    paths = {"paths": [{"_path": "origin", "path_type": "hardlink"}], "paths_version": 1}
    files = {
        "info/index.json": json.dumps(record),
        "info/paths.json": json.dumps(paths),
        "origin": folder.name,
    }
    package = folder / "noarch" / f"tiny-{version}-0.tar.bz2"
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    record["sha256"] = digest or hashlib.sha256(package.read_bytes()).hexdigest()
    (package.parent / "repodata.json").write_text(json.dumps({"packages": {package.name: record}}))


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    folder = tmp_path_factory.mktemp("channels")
    for name, version in {"conda-forge": "1", "other": "2", "private": "3"}.items():
        write_channel(folder / name, version)
    write_channel(folder / "damaged", "4", digest="0" * 64)
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    found = {"CA": str(folder / "ca.pem")}
    with contextlib.ExitStack() as stack:
        for scheme in ("http", "https"):
            server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder))
            if scheme == "https":
                server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=stack.enter_context(server).serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            found[scheme.upper()] = f"{scheme}://127.0.0.1:{server.server_port}"
        yield found


@pytest.fixture
def install(tmp_path, monkeypatch, places):
    """A function that installs a package and returns its channel. Settings refer to the servers by variable."""
    for name in list(os.environ):
        if name.startswith(("CONDA", "MAMBA")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in {**places, "HOME": tmp_path, "TRITONBUILD_CACHE": tmp_path / "cache"}.items():
        monkeypatch.setenv(name, str(value))

    def install(settings, channels=("conda-forge",), package="tiny"):
        (tmp_path / ".condarc").write_text(yaml.dump({"channel_alias": "$HTTP", **settings}))
        create_environment(tmp_path / "env", [package], channels)
        return (tmp_path / "env" / "origin").read_text()

    return install


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "channels", "origin"),
    [
        ({}, ["conda-forge", "other"], "conda-forge"),
        ({"channel_priority": "disabled"}, ["conda-forge", "other"], "other"),
        ({"default_channels": ["$HTTP/other"]}, ["defaults"], "other"),
        ({"custom_multichannels": {"mine": ["other"]}}, ["mine"], "other"),
        ({"channel_alias": CLOSED, "custom_channels": {"other": "$HTTP"}}, ["other"], "other"),
        ({"mirrored_channels": {"conda-forge": ["$HTTP/other"]}}, ["conda-forge"], "other"),
        ({"channel_alias": CLOSED, "proxy_servers": {"http": "$HTTP"}}, ["other"], "other"),
        ({"channel_alias": "$HTTPS", "ssl_verify": "$CA"}, ["other"], "other"),
        ({"channel_alias": "$HTTPS", "ssl_verify": False}, ["other"], "other"),
    ],
)
def test_the_users_settings_choose_the_channel(install, settings, channels, origin):
    assert install(settings, channels) == origin


def test_an_environment_variable_overrides_the_file(install, places, monkeypatch):
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", places["HTTP"])
    assert install({"channel_alias": CLOSED}) == "conda-forge"


@pytest.mark.parametrize("package", ["other::tiny", "tiny=2"])
def test_a_package_may_need_a_later_channel(install, package):
    assert install({}, ["conda-forge"] if "::" in package else ["conda-forge", "other"], package) == "other"


def test_a_password_in_the_url(install, places):
    assert install({}, [places["HTTP"].replace("//", "//ann:open@") + "/private"]) == "private"


def test_a_password_in_netrc(install, tmp_path):
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login ann password open")
    assert install({}, ["private"]) == "private"


@pytest.mark.parametrize(
    ("settings", "channel", "package", "named"),
    [
        ({}, "conda-forge", "tiny=99", "SolverError.*tiny.*99"),
        ({}, "damaged", "tiny", "tiny-4-0"),
        pytest.param({"channel_alias": "$HTTPS"}, "other", "tiny", "(?i)certificate", marks=pytest.mark.slow),
    ],
)
def test_a_failure_reports_rattlers_reason(install, settings, channel, package, named):
    with pytest.raises(ToolError) as raised:
        install(settings, [channel], package)
    assert re.search(named, raised.value.output)
