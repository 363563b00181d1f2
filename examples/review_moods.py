"""The mood of each product's reviews, from a model on each worker and a service that translates.

The service here is a small one on this machine. Like a real one it is slow, and some calls fail.
"""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from typing import Any

from daskmr import Job, agg, per_worker, read_jsonl

ENGLISH = {"bon": "good", "superbe": "great", "mauvais": "bad", "lent": "slow"}


def moods(model_file: str, port: int) -> Job:
    @per_worker
    def weights() -> Any:
        return json.loads(Path(model_file).read_text())

    def translated(text: str) -> str:
        connection = HTTPConnection("127.0.0.1", port)
        try:
            connection.request("POST", "/", text.encode())
            if (response := connection.getresponse()).status != 200:
                raise ConnectionError(f"the service said {response.status}")
            return response.read().decode()
        finally:
            connection.close()

    def mood(product: str, review: dict[str, str]) -> Iterator[tuple[str, float]]:
        yield product, sum(weights().get(word, 0) for word in translated(review["text"]).split())

    return Job("moods").map(mood, retries=8, timeout=30, concurrency=8).fold(agg.mean).sort()


@contextmanager
def translation_service() -> Iterator[int]:
    """Yield the port of a server that takes 20 ms for each call, and refuses every tenth."""
    calls = count(1)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            words = self.rfile.read(int(self.headers["Content-Length"])).decode().split()
            time.sleep(0.02)
            self.send_response(200 if next(calls) % 10 else 503)
            self.end_headers()
            self.wfile.write(" ".join(ENGLISH.get(word, word) for word in words).encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


if __name__ == "__main__":
    from sample_data import arguments_or, generated, mood_model, reviews

    with (
        arguments_or("reviews.jsonl", reviews) as paths,
        generated("model.json", mood_model) as model_file,
        translation_service() as port,
    ):
        for product, mean in moods(model_file, port).run(read_jsonl(paths, key="product")):
            print(f"{product}\t{mean:.2f}")
