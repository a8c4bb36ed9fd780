"""Runs a real one-node Kubernetes cluster and an image registry for the tests. No image is pulled from outside.

When the cluster is ready, this prints one line of JSON with its kubeconfig, registry and containerd socket.
It runs until it is interrupted or its standard input is closed, and then removes everything. It requires root,
cgroup v1, and the Debian packages that .ci/run installs.

The cluster has its own namespaces and no link to other networks. This process relays two loopback ports into it,
for the API server and the registry. To call a Service, run a program with `nsenter --net --target THIS_PID`.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from tritonbuild.host.cache import cached
from tritonbuild.host.conda import create_environment

VERSION = "1.34"
PROGRAMS = ("containerd", "docker-registry", "gcc", "ip", "iptables", "runc", "/usr/lib/cni/bridge")
CLONE_NEWNET = 0x40000000


def main() -> None:
    if os.geteuid() != 0 or not Path("/sys/fs/cgroup/memory").is_dir():
        sys.exit("The test cluster requires root and cgroup v1.")
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"The test cluster requires {', '.join(missing)}. Install the packages that .ci/run lists.")
    packages = [f"kubernetes-{part}={VERSION}" for part in ("server", "node", "client")] + ["etcd"]
    programs = cached(f"kubernetes-{VERSION}", lambda folder: create_environment(folder / "env", packages))
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    # These sockets stay in the host's network. Those that are opened afterwards are in the cluster's.
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    api_port, registry_port = (str(listener.getsockname()[1]) for listener in listeners)
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        sys.exit("The test cluster requires permission to create namespaces.")

    with tempfile.TemporaryDirectory(prefix="cluster-") as home, own_cgroups(Path(home).name) as cgroups:
        namespaces = [
            "--mount",
            "--pid",
            "--uts",
            "--ipc",
            "--cgroup",
            "--fork",
            "--mount-proc",
            "--kill-child",
        ]
        script = [Path(__file__).with_name("node.sh"), home, api_port, registry_port]
        node = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "unshare", *namespaces, *script],
            env={"PATH": f"{programs}/env/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": home},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            preexec_fn=lambda: [(folder / "cgroup.procs").write_text("0") for folder in cgroups],
        )
        try:
            if not node.stdout.readline():
                for log in sorted(Path(home).glob("*.log")):
                    lines = log.read_text(errors="replace").splitlines()
                    print(f"--- {log.name}", *lines[-10:], sep="\n", file=sys.stderr)
                sys.exit("The test cluster did not start.")
            for listener in listeners:
                threading.Thread(target=relay, args=(listener,), daemon=True).start()
            found = {"kubeconfig": f"{home}/admin.conf", "registry": f"127.0.0.1:{registry_port}"}
            print(json.dumps({**found, "containerd": f"{home}/containerd.sock"}), flush=True)
            select.select([sys.stdin, node.stdout], [], [])
        finally:
            node.kill()
            node.wait()


@contextlib.contextmanager
def own_cgroups(name: str) -> Iterator[list[Path]]:
    """Create a cgroup below this process's own in each hierarchy, and remove it when its processes have ended."""
    folders = []
    try:
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            parent = Path("/sys/fs/cgroup", controllers.removeprefix("name=") or "unified", path.lstrip("/"))
            if parent.is_dir():
                (parent / name).mkdir()
                folders.append(parent / name)
                for file in ("cpuset.cpus", "cpuset.mems") if controllers == "cpuset" else ():
                    (parent / name / file).write_text((parent / file).read_text())
        yield folders
    finally:
        deadline = time.monotonic() + 30
        while (left := [folder for folder in folders if folder.exists()]) and time.monotonic() < deadline:
            for folder, _, _ in (entry for top in left for entry in os.walk(top, topdown=False)):
                with contextlib.suppress(OSError):
                    Path(folder).rmdir()
            time.sleep(0.1)


def relay(listener: socket.socket) -> None:
    """Connect each caller to the same port in the cluster's network."""
    while True:
        outside, _ = listener.accept()
        with contextlib.suppress(OSError):
            inside = socket.create_connection(listener.getsockname())
            for pair in ((outside, inside), (inside, outside)):
                threading.Thread(target=copy, args=pair, daemon=True).start()


def copy(source: socket.socket, destination: socket.socket) -> None:
    with contextlib.suppress(OSError):
        destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            destination.sendall(data)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
