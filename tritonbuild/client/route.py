"""How to reach an HTTP server: its TLS settings, and the proxy that the environment variables select for it."""

import ssl
from urllib.parse import unquote

from requests.utils import get_environ_proxies
from urllib3.util import Url, make_headers, parse_url

from tritonbuild.client.transport import Address
from tritonbuild.errors import TritonBuildError


class Route:
    """The connection settings for one server. A proxy forwards plain HTTP requests, and opens a tunnel for HTTPS.

    Attributes:
        proxy: The proxy's URL without its credentials, so that they cannot appear in an error message.
        headers: The headers to send with each request.
        tunnel_headers: The headers to send only to the proxy, when opening the tunnel.
    """

    def __init__(self, address: Address) -> None:
        self.origin = f"{'https' if address.secure else 'http'}://{address.authority}"
        proxy = None if address.is_local else _find_proxy(self.origin)
        self.proxy = proxy and proxy._replace(auth=None)
        self.tls = _tls_context(address) if address.secure or (proxy and proxy.scheme == "https") else None
        login = make_headers(proxy_basic_auth=unquote(proxy.auth)) if proxy and proxy.auth else {}
        self.headers = {**address.headers} if address.secure else {**login, **address.headers}
        self.tunnel_headers = login if address.secure else {}


def _find_proxy(origin: str) -> Url | None:
    scheme = origin.partition(":")[0]
    if not (value := get_environ_proxies(origin).get(scheme)):
        return None
    try:
        proxy = parse_url(value if "://" in value else f"http://{value}")
    except ValueError:
        proxy = Url()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        # The value is not shown, because it may contain a password.
        raise TritonBuildError(
            f"The environment variable {scheme.upper()}_PROXY (or {scheme}_proxy) is not a valid HTTP or HTTPS proxy "
            "URL. Set it to a URL such as http://proxy:3128. SOCKS proxies are not supported."
        )
    return proxy


def _tls_context(address: Address) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=address.ca_cert)
        if address.client_cert is not None:
            context.load_cert_chain(address.client_cert, address.client_key)
    except ssl.SSLError as error:
        files = ", ".join(
            str(path) for path in (address.ca_cert, address.client_cert, address.client_key) if path
        )
        raise TritonBuildError(
            f"Cannot load the TLS files {files}: {error}. They must be in PEM format, and a client certificate "
            "needs its matching private key."
        ) from error
    return context
