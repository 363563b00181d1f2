"""One broken TLS connection must not break the others of its thread."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Security

from daskmr.engine.cluster import tls


def connected(security):
    """Return the server's end and the client's end of a new connection."""
    server = security.get_listen_args("scheduler")["ssl_context"]
    client = security.get_connection_args("client")["ssl_context"]
    one, other = socket.socketpair()
    with ThreadPoolExecutor(1) as thread:
        calling = thread.submit(client.wrap_socket, other)
        return server.wrap_socket(one, server_side=True), calling.result()


@pytest.mark.parametrize("preloaded", [False, True])
def test_a_peer_that_hangs_up_leaves_other_connections_alone(preloaded, monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "sslsocket_class", ssl.SSLSocket)
    if preloaded:
        tls.dask_setup(None)
    security = (Security if preloaded else tls.TidySecurity).temporary()
    (healthy, its_peer), (broken, gone) = connected(security), connected(security)
    gone.close()
    with broken, pytest.raises(OSError):
        while True:
            broken.send(b"anyone there?")
    with healthy, its_peer, pytest.raises(ssl.SSLWantReadError):
        healthy.setblocking(False)
        healthy.recv(1)
