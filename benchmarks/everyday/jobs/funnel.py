"""How many users view a page, then log in, then buy, by the system that they first used."""

from typing import Any

from benchmarks.everyday.api import Job, Pairs, agg, read_jsonl

STAGES = ["page_view", "login", "purchase"]

source = read_jsonl


def by_user(path: str, event: dict[str, Any]) -> Pairs:
    yield event["user"]["id"], (event["time"], event["type"], event["device"]["os"])


def stages_reached(user: str, events: Any) -> Pairs:
    first_os = None
    stage = 0
    for _time, kind, system in events:
        if first_os is None:
            first_os = system
        if kind == STAGES[stage]:
            yield (first_os, kind), 1
            stage += 1
            if stage == len(STAGES):
                break


job = Job("funnel").map(by_user).reduce(stages_reached, sort_values=True).fold(agg.sum)
