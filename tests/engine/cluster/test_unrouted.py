"""The preload of the Compose cluster. test_compose.py tries it from another network namespace."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import platform, socket, sys
platform.release = lambda: sys.argv[1]
import daskmr.engine.cluster.unrouted

with socket.create_server(("127.0.0.1", 0)) as server:
    with socket.create_connection(server.getsockname()) as outgoing, server.accept()[0] as accepted:
        for each in accepted, outgoing:
            print(each.getsockopt(socket.IPPROTO_IP, socket.IP_TTL))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it runs in Linux containers")
@pytest.mark.parametrize(
    ("kernel", "variable", "ttl"),
    [("6.1.0-18-amd64", "", 1), ("6.10.14-linuxkit", "", 64), ("6.1.0-18-amd64", "2", 2)],
)
def test_only_replies_are_kept_from_being_routed(kernel, variable, ttl):
    command, environment = [sys.executable, "-c", PROGRAM, kernel], {"DASKMR_TTL": variable}
    accepted, outgoing = subprocess.check_output(command, env=os.environ | environment).split()
    assert int(accepted) == ttl and int(outgoing) > 2
