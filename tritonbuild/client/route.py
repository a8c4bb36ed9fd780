"""The way to an HTTP server: its TLS settings, and the proxy that the environment names for it."""

import ssl
from urllib.parse import unquote

from requests.utils import get_environ_proxies
from urllib3.util import Url, make_headers, parse_url

from tritonbuild.client.transport import Address
from tritonbuild.errors import TritonBuildError


class Route:
    """A proxy forwards plain requests, and opens a tunnel for those with TLS.

    Attributes:
        proxy: Its URL without the credentials, so that no error can show them.
        headers: Sent with each request.
        tunnel_headers: Sent only to the proxy, to open the tunnel.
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
        raise TritonBuildError(f"{scheme.upper()}_PROXY must be a URL such as http://proxy:3128.")
    return proxy


def _tls_context(address: Address) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=address.ca_cert)
        if address.client_cert is not None:
            context.load_cert_chain(address.client_cert, address.client_key)
    except ssl.SSLError as error:
        raise TritonBuildError(f"Certificates and keys must be PEM files: {error}") from error
    return context
