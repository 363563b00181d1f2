"""Split each address's page views into visits, wherever half an hour passes without one."""

from datetime import datetime
from typing import Any

from benchmarks.everyday.api import Job, Pairs

TIMEOUT = 30 * 60
ASSETS = (".png", ".js", ".css", ".ico")


def page_views(path: str, line: str) -> Pairs:
    parts = line.split()
    if len(parts) < 10 or "bot" in line.lower():
        return
    ip, url = parts[0], parts[6]
    if url.endswith(ASSETS):
        return
    when = datetime.strptime(parts[3][1:] + parts[4][:-1], "%d/%b/%Y:%H:%M:%S%z")
    yield ip, (int(when.timestamp()), url)


def split_visits(ip: str, views: Any) -> Pairs:
    visits: list[list[tuple[int, str]]] = []
    last = None
    for time, url in views:
        if last is None or time - last > TIMEOUT:
            visits.append([])
        visits[-1].append((time, url))
        last = time
    for visit in visits:
        start, landing = visit[0]
        seconds = visit[-1][0] - start
        yield ip, {"start": start, "seconds": seconds, "pages": len(visit), "landing": landing}


job = Job("visits").map(page_views).reduce(split_visits, sort_values=True)
