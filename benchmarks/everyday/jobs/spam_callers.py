"""Score each subscriber on the signs of a nuisance caller, and report the suspects."""

from collections import Counter, namedtuple
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs

Record = namedtuple("Record", "caller callee time kind seconds mast")

WEIGHTS = {"strangers": 40, "short": 30, "night": 15, "abroad": 15}
FEWEST_CALLS = 15
THRESHOLD = 48


class MRSpamCallers(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        record = Record(*line.split("|"))
        if record.kind != "VOICE":
            return
        call = {"to": record.callee, "hour": int(record.time[9:11]), "seconds": int(record.seconds)}
        yield record.caller, call
        if record.callee.startswith("07"):
            yield record.callee, {"from": record.caller}

    def reducer(self, number: str, calls: Any) -> Pairs:
        dialled: Counter[str] = Counter()
        heard_from = set()
        signs = dict.fromkeys(WEIGHTS, 0)
        for call in calls:
            if "from" in call:
                heard_from.add(call["from"])
                continue
            dialled[call["to"]] += 1
            if call["seconds"] < 15:
                signs["short"] += 1
            if not 7 <= call["hour"] < 22:
                signs["night"] += 1
            if call["to"].startswith("00"):
                signs["abroad"] += 1
        made = dialled.total()
        if made < FEWEST_CALLS:
            return
        signs["strangers"] = len(dialled.keys() - heard_from)
        score = sum(WEIGHTS[sign] * n for sign, n in signs.items()) / made
        if score >= THRESHOLD:
            yield number, {"score": round(score, 1), "calls": made, **signs}
