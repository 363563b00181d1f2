"""Requests, visitors, traffic and server errors for each page in a web server's log."""

import re
from typing import Any

from daskmr import count, emit, process, read_text

REQUEST = re.compile(r'(\S+) \S+ \S+ \[[^]]*\] "\S+ ([^ ?]+)[^"]*" (\d{3}) (\d+|-)')

Totals = dict[str, Any]

# Outside a with block a pipeline waits to be run, so `daskmr run` can give it an input too.
pipeline = process()


@pipeline.map
def by_page(line: str) -> None:
    match = REQUEST.match(line)
    if match is None:
        count("lines that are not requests")
        return
    visitor, page, status, size = match.groups()
    sent = 0 if size == "-" else int(size)
    emit(page, requests=1, errors=int(status >= "500"), bytes=sent, visitors={visitor})


@pipeline.reduce
@pipeline.combine
def add_up(page: str, parts: list[Totals]) -> Totals:
    totals = {name: sum(part[name] for part in parts) for name in ("requests", "errors", "bytes")}
    return {**totals, "visitors": set().union(*(part["visitors"] for part in parts))}


@pipeline.translate
def summary(page: str, totals: Totals) -> Totals:
    return {**totals, "visitors": len(totals["visitors"])}


if __name__ == "__main__":
    from sample_data import access_log, arguments_or

    with arguments_or("access.log", access_log) as paths:
        result = pipeline.run(read_text(paths))
    print(result.to_pandas().sort_values("errors", ascending=False).to_string(index=False))
    for name, total in result.counters.items():
        print(f"{name}: {total}")
