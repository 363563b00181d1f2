"""A Dask preload that keeps a container's servers from answering anyone beyond its host.

Docker before 28 forwards packets from the host's network to a container, even for a port that is
published on 127.0.0.1. So every listening socket of this process gets a time to live of 1. Its
replies reach the host and the other containers, but the host may not forward them, and no other
machine can complete a connection. Outgoing connections, such as those to S3, are not affected.

It acts on import, since the scheduler is already listening when it calls ``dask_setup``.
"""

from __future__ import annotations

import os
import platform
import socket

# Words in the kernel's release. These engines run in a virtual machine that the network cannot
# reach, and it is the user's own connections that are forwarded to the container.
_DESKTOPS = ("linuxkit", "microsoft", "orbstack")
_USUAL_TTL = 64
_OPTIONS = {
    socket.AF_INET: (socket.IPPROTO_IP, socket.IP_TTL),
    socket.AF_INET6: (socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS),
}

_on_desktop = any(word in platform.release().lower() for word in _DESKTOPS)
_ttl = int(os.environ.get("DASKMR_TTL") or (_USUAL_TTL if _on_desktop else 1))


def _listen(server: socket.socket, *backlog: int) -> None:
    if server.family in _OPTIONS:
        server.setsockopt(*_OPTIONS[server.family], _ttl)
    socket.SocketType.listen(server, *backlog)


# Dask has no setting for the options of its sockets, and no hook between making one and using it.
socket.socket.listen = _listen  # type: ignore[method-assign,assignment]
