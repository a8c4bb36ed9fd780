"""The gateway's own Prometheus metrics."""

from typing import Any

import prometheus_client as prometheus

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """A route's label is its pattern and never the caller's path, so that callers cannot add series."""

    def __init__(self) -> None:
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        own: dict[str, Any] = {"namespace": "tritonbuild_gateway", "registry": self._registry}
        self._requests = prometheus.Counter("requests", "Finished requests.", ["route", "status"], **own)
        self._seconds = prometheus.Histogram(
            "request_seconds", "The time to finish a request.", ["route"], buckets=_SECONDS, **own
        )
        self._series: dict[tuple[str, int], tuple[Any, Any]] = {}
        self.in_flight = prometheus.Gauge("requests_in_flight", "Requests that are being served.", **own)

    def record(self, route: str, status: int, seconds: float) -> None:
        if (route, status) not in self._series:
            self._series[route, status] = self._requests.labels(route, status), self._seconds.labels(route)
        requests, times = self._series[route, status]
        requests.inc()
        times.observe(seconds)

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)
