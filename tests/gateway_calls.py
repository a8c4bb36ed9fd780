"""Calls a gateway over HTTP, as its users do."""

import contextlib
import html
import json
import re
import socket
import subprocess
from urllib.parse import urlsplit

import urllib3
from naming import names

KEY = "a-key-for-the-tests-only"
AUTHORIZED = {"Authorization": f"Bearer {KEY}"}


def url_of(server):
    return getattr(server, "gateway_url", server)


def request(server, method, path, headers=AUTHORIZED, **options):
    url = url_of(server) + path
    return urllib3.request(method, url, headers=dict(headers), retries=False, timeout=120, **options)


def get(server, path, **options):
    return request(server, "GET", path, **options)


def post(server, path, body, **options):
    """Send bytes as they are, and anything else as JSON."""
    return request(
        server, "POST", path, body=body if isinstance(body, bytes) else json.dumps(body), **options
    )


def predict(server, model, inputs, **fields):
    response = post(server, f"/predict/{model}", {"inputs": inputs, **fields})
    assert response.status == 200, response.data
    return json.loads(response.data, parse_constant=_not_json)["outputs"]


def events(response):
    assert response.status == 200, response.data
    assert response.headers["Content-Type"].startswith("text/event-stream")
    return [json.loads(event.removeprefix(b"data: ")) for event in response.data.split(b"\n\n")[:-1]]


def assert_refused(response, status, *named):
    """Check an error's status and the values that its message names, and return the message."""
    assert response.status == status, response.data
    error = response.json()["error"]
    message = error if isinstance(error, str) else error["message"]
    assert names(message, *named), message
    return message


@contextlib.contextmanager
def raw_request(server, line, body=b"", headers=None):
    """Send a request without any library changing it, and yield the open socket."""
    address = urlsplit(url_of(server))
    sent = {
        "Host": address.netloc,
        **AUTHORIZED,
        **({"Content-Length": len(body)} if headers is None else headers),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in sent.items())
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall(f"{line} HTTP/1.1\r\n{head}\r\n".encode() + body)
        yield connection


def status_of(connection):
    return int(connection.recv(4096).split()[1])


def metric(server, series):
    text = get(server, "/metrics", headers={}).data.decode()
    return sum(float(value) for value in re.findall(rf"^{re.escape(series)}\S* (\S+)$", text, re.M))


def run_examples(server):
    """Run each curl command on the /docs page, assert that it succeeds, and return what they print by their URLs."""
    printed = {}
    for escaped in re.findall(r'<pre class="example">(.*?)</pre>', get(server, "/docs").data.decode(), re.S):
        command = html.unescape(escaped)
        script = f"TRITONBUILD_API_KEY={KEY}\n{command} --silent --fail-with-body --noproxy '*'"
        result = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
        assert result.returncode == 0 and '"error"' not in result.stdout, (command, result.stdout)
        printed[re.findall(r"http://[^/]+(/[^\s']+)", command)[-1]] = result.stdout
    return printed


def fuzz(server, examples):
    """Send seeded valid and invalid requests to each route in the schema. Return the statuses of each route."""
    import hypothesis
    import schemathesis
    from schemathesis import GenerationMode

    schema = schemathesis.openapi.from_dict(get(server, "/openapi.json").json())
    schema.validate()
    statuses = {}

    def check(operation, mode):
        @hypothesis.settings(max_examples=examples, suppress_health_check=list(hypothesis.HealthCheck))
        @hypothesis.given(operation.as_strategy(generation_mode=mode))
        def send(case):
            response = case.call(base_url=url_of(server), headers=AUTHORIZED, timeout=120)
            statuses.setdefault(operation.path, set()).add(response.status_code)
            assert response.status_code < 500, (operation.path, case.body, response.text)
            assert '"server_error"' not in response.text and "Traceback" not in response.text
            case.validate_response(response, checks=[schemathesis.checks.response_schema_conformance])

        send()

    for found in schema.get_all_operations():
        operation = found.ok()
        for mode in GenerationMode if operation.method == "post" else [GenerationMode.POSITIVE]:
            check(operation, mode)
    return statuses


def _not_json(word):
    raise AssertionError(f"The response contains {word}, which is not JSON.")
