"""Where a worker in a container finds a path that was typed on its host."""

import os


def visible_path(path: str) -> str:
    """Return the name under which this process sees the driver's absolute local ``path``.

    ``DASKMR_HOST_DATA`` names a folder on the host, and ``DASKMR_DATA`` its mount point here.
    """
    host, mount = os.environ.get("DASKMR_HOST_DATA"), os.environ.get("DASKMR_DATA")
    if not host or not mount:
        return path
    folder, wanted = host.replace("\\", "/").rstrip("/"), path.replace("\\", "/")
    if wanted == folder or wanted.startswith(folder + "/"):
        return mount + wanted[len(folder) :]
    return path
