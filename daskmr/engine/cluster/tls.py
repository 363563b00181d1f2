"""TLS connections that do not fail because another one has. It is also a Dask preload.

With OpenSSL 3.4 or later, Python leaves the error of a broken connection in its thread's error
queue, and then reports it for healthy connections too. Dask serves all its connections from one
thread, so a peer that hangs up would cut off the others.
"""

from __future__ import annotations

import ssl
from contextlib import suppress
from typing import Any

from distributed import Security

_SCRATCH = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class _TidySocket(ssl.SSLSocket):
    def close(self) -> None:
        super().close()
        # Python has no call that only empties the queue, but it does so when it refuses this.
        with suppress(ssl.SSLError):
            _SCRATCH.set_ciphers("no such cipher")


def _tidy(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _TidySocket
    return arguments


class TidySecurity(Security):
    """Dask's TLS settings, with sockets that take their errors with them when they close."""

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _tidy(super().get_connection_args(role))  # type: ignore[no-untyped-call]

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _tidy(super().get_listen_args(role))  # type: ignore[no-untyped-call]


def dask_setup(server: object) -> None:
    """Give such sockets to the whole process of a scheduler, a nanny or a worker."""
    ssl.SSLContext.sslsocket_class = _TidySocket
