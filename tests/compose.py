"""Running the real docker-compose.yml, on a real engine."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

ROOT = Path(__file__).parents[1]
# Compose 1 is a Python program, and its warnings are not ours to fail on.
FOR_TOOLS = os.environ | {"PYTHONWARNINGS": "ignore"}


def works(*command):
    found = shutil.which(command[0])
    return found and not subprocess.run(command, capture_output=True, env=FOR_TOOLS).returncode


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


class Compose:
    def __init__(self, program, data):
        self.data = data
        port, self.dashboard_port = free_port(), free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self._command = [*program, "--project-name", f"daskmr-test-{uuid.uuid4().hex[:8]}"]
        self._environment = FOR_TOOLS | {
            "DASKMR_DATA": str(data),
            "DASKMR_PORT": str(port),
            "DASKMR_DASHBOARD_PORT": str(self.dashboard_port),
            "DASKMR_WORKER_MEMORY": "1g",
            "PYTHON_VERSION": "{}.{}".format(*sys.version_info),
            "EXTRA_PACKAGES": f"distributed=={version('distributed')}",
        }

    def __call__(self, *arguments, **variables):
        return output_of(*self._command, *arguments, cwd=ROOT, env=self._environment | variables)

    def containers(self, *services):
        return json.loads(output_of("docker", "inspect", *self("ps", "-q", *services).split()))

    def wait_until_healthy(self):
        deadline = time.monotonic() + 120
        while any(each["State"]["Health"]["Status"] != "healthy" for each in self.containers()):
            assert time.monotonic() < deadline, self("logs")
            time.sleep(0.5)

    def scale_with_private_disks(self, workers):
        """Start so many workers anew, none of which can see another's files."""
        override = self.data / "private.yml"
        override.write_text("services: {worker: {environment: {DASK_TEMPORARY_DIRECTORY: /tmp}}}")
        files = "-f", ROOT / "docker-compose.yml", "-f", override
        self(*files, "up", "-d", "--scale", f"worker={workers}")
        self.wait_until_healthy()

    def page(self, path):
        url = f"http://127.0.0.1:{self.dashboard_port}{path}"
        with build_opener(ProxyHandler({})).open(url) as response:
            return response.read().decode()


def compose_program():
    """Return the command of Compose, or None if there is none, or no engine."""
    programs = [p for p in (["docker", "compose"], ["docker-compose"]) if works(*p, "version")]
    return programs[0] if programs and works("docker", "info") else None


@contextmanager
def running_compose(data):
    data.chmod(0o755)
    compose = Compose(compose_program(), data)
    try:
        compose("up", "-d", "--build")
        compose.wait_until_healthy()
        yield compose
    finally:
        compose("--profile", "client", "down", "--volumes", "--rmi", "local", "--timeout", "2")
