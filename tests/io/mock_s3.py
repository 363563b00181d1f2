"""A mock of S3, on loopback."""

import logging
from contextlib import contextmanager

import pytest
import s3fs
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

from daskmr import write_to


class Store:
    def __init__(self, port):
        self.options = {
            "key": "dummy",
            "secret": "not-a-real-secret",
            "endpoint_url": f"http://127.0.0.1:{port}",
            "client_kwargs": {"region_name": "eu-west-1"},
        }
        self.system = s3fs.S3FileSystem(use_listings_cache=False, **self.options)
        self.system.mkdir("bucket")

    def put(self, key, data):
        """Store an object without a request, since one test needs over a thousand."""
        s3_backends["123456789012"]["aws"].put_object("bucket", key, data)

    def keys(self, prefix):
        return [key.removeprefix("bucket/") for key in self.system.find(f"bucket/{prefix}")]

    def read(self, reader, key):
        return reader(f"s3://bucket/{key}", storage_options=self.options)

    def output(self, key):
        return write_to(f"s3://bucket/{key}", storage_options=self.options)


@contextmanager
def mock_s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3_backends["123456789012"]["aws"].reset()  # The servers of one process share their objects.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
        server.start()
        try:
            yield Store(server.get_host_and_port()[1])
        finally:
            server.stop()
