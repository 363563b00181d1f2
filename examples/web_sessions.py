"""Web logs to a Parquet table of sessions, with a folder for each day and bad lines set aside."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

from daskmr import Job, Result, agg, read_parquet, read_text, write_to

REQUEST = re.compile(r'(\S+) \S+ \S+ \[([^]]+)\] "\S+ ([^ ?]+)[^"]*" \d{3} (\d+|-)')
#: A visitor's session ends at a longer pause than this.
PAUSE = timedelta(minutes=30)

#: When it came, the page, and the bytes that were sent.
Request = tuple[datetime, str, int]


def by_visitor(path: str, line: str) -> Iterator[tuple[str, Request]]:
    match = REQUEST.match(line)
    if match is None:
        raise ValueError("this is not a request in the Common Log Format")
    visitor, when, page, size = match.groups()
    moment = datetime.strptime(when, "%d/%b/%Y:%H:%M:%S %z").astimezone(UTC)
    yield visitor, (moment, page, 0 if size == "-" else int(size))


def sessions(
    visitor: str, requests: Sequence[Request]
) -> Iterator[tuple[tuple[date, str], dict[str, Any]]]:
    session: dict[str, Any] = {}
    for moment, page, size in requests:
        if session and moment - session["ended"] > PAUSE:
            yield (session["began"].date(), visitor), session
            session = {}
        if not session:
            session = {"began": moment, "ended": moment, "entry": page, "pages": 0, "bytes": 0}
        session["ended"] = moment
        session["pages"] += 1
        session["bytes"] += size
    yield (session["began"].date(), visitor), session


job = Job("sessions").map(by_visitor).reduce(sessions, sort_values=True)


def write_sessions(logs: list[str], folder: Path) -> Result:
    """Write ``sessions/`` and ``bad_lines.jsonl`` in ``folder``. One line in 100 may be bad."""
    table = write_to(
        folder / "sessions", format="parquet", key=("day", "visitor"), partition_by="day"
    )
    return job.run(
        read_text(logs), output=table, skip_errors=0.01, rejects=folder / "bad_lines.jsonl"
    )


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    from sample_data import arguments_or, visits

    with arguments_or("access.log", visits) as paths, TemporaryDirectory() as name:
        result = write_sessions(paths, Path(name))
        print(f"{len(result):,} sessions, {result.skipped:,} bad lines")
        # The folders' names come back as dates.
        daily = Job().fold({"sessions": agg.count, "pages": agg.mean.of("pages")}).sort()
        days = daily.run(read_parquet(Path(name, "sessions"), key="day"))
        print(days.to_pandas(key="day").to_string(index=False))
