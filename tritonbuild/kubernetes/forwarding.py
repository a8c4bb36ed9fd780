"""A client that reaches a pod through the API server, so that it also works from outside the cluster."""

import time
from collections.abc import Callable
from dataclasses import replace

from urllib3.connection import HTTPConnection

from tritonbuild.client.connections import ConnectionPool
from tritonbuild.client.http import HttpTransport
from tritonbuild.client.sync import Client
from tritonbuild.client.transport import Address, Deadline, Transport, parse_address
from tritonbuild.errors import DeployError, Unreachable
from tritonbuild.kubernetes.cluster import Cluster
from tritonbuild.kubernetes.keys import api_key_of
from tritonbuild.kubernetes.objects import DRAIN_SECONDS, HTTP_PORT, Object

# The client must leave a pod that is being removed before that pod stops serving.
_RECHECK_SECONDS = DRAIN_SECONDS / 5
# The address as the pod sees it. Requests to it never go through an HTTP proxy.
_IN_POD = parse_address(f"http://localhost:{HTTP_PORT}", {})


class _Tunnels(ConnectionPool):
    def __init__(self, address: Address, cluster: Cluster, pod: str) -> None:
        super().__init__(address)
        self._cluster, self._pod = cluster, pod

    def _new(self, deadline: Deadline) -> HTTPConnection:
        connection = HTTPConnection("localhost", HTTP_PORT)
        try:
            connection.sock = self._cluster.tunnel(self._pod, HTTP_PORT)
        except DeployError as error:
            raise Unreachable(str(error)) from None
        return connection


class PodClient(Client):
    """Calls one of the pods that `ready_pods` returns, and moves to another when that one is no longer among them."""

    def __init__(
        self,
        url: str,
        cluster: Cluster,
        ready_pods: Callable[[], list[Object]],
        model: str,
        timeout: float | None,
    ) -> None:
        super().__init__(url, model, timeout=timeout)
        self._cluster, self._ready_pods = cluster, ready_pods
        self._pod, self._checked = "", 0.0

    def _transport(self, address: Address) -> Transport:
        with self._lock:
            if not self._transports or time.monotonic() - self._checked > _RECHECK_SECONDS:
                try:
                    self._follow()
                except DeployError as error:
                    raise Unreachable(str(error)) from None
            return self._transports[self.url]

    def _follow(self) -> None:
        pods = {pod["metadata"]["name"]: pod for pod in self._ready_pods()}
        if not self._transports or self._pod not in pods:
            name = max(pods, key=lambda own: pods[own]["metadata"]["creationTimestamp"])
            key = api_key_of(self._cluster, pods[name]["spec"])
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            address = replace(_IN_POD, url=f"the pod '{name}'", headers=headers)
            transport = HttpTransport(address, "")
            transport._pool = _Tunnels(address, self._cluster, name)
            # The previous pool closes its connections when the requests that still use it have finished.
            self._pod, self._transports, self._codecs = name, {self.url: transport}, {}
        self._checked = time.monotonic()


def has_gateway(cluster: Cluster, pod: Object) -> bool:
    """Return whether a pod's HTTP port belongs to a gateway. Triton itself does not have the route that is tried."""
    pool = _Tunnels(_IN_POD, cluster, pod["metadata"]["name"])
    with pool.request("/health/live", None, "Connection: close\r\n", Deadline(60)) as response:
        response.read()
        return response.status_code == 200
