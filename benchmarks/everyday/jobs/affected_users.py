"""How many users met a failed request each day, and how soon they next had one that worked."""

import statistics
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

MARKER = " request done "


def seconds_of(clock: str) -> int:
    hours, minutes, seconds = clock.split(",")[0].split(":")
    return int(hours) * 3_600 + int(minutes) * 60 + int(seconds)


class MRAffectedUsers(MRJob):
    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_requests, reducer=self.reducer_user),
            MRStep(reducer=self.reducer_service),
        ]

    def mapper_requests(self, _: None, line: str) -> Pairs:
        if MARKER not in line:
            return
        head, tail = line.split(MARKER)
        day, clock, _level, service = head.split()
        fields = dict(field.split("=", 1) for field in tail.split())
        request = (seconds_of(clock), service.strip("[]"), int(fields["status"]))
        yield (day, fields["user"]), request

    def reducer_user(self, key: Any, requests: Any) -> Pairs:
        day, user = key
        failing_since: dict[str, int] = {}
        for second, service, status in sorted(requests):
            if status >= 500:
                failing_since.setdefault(service, second)
            elif status < 400 and service in failing_since:
                yield (day, service), (user, second - failing_since.pop(service))
        for service in failing_since:
            yield (day, service), (user, None)

    def reducer_service(self, key: Any, episodes: Any) -> Pairs:
        users, lost, waits = set(), set(), []
        for user, wait in episodes:
            users.add(user)
            if wait is None:
                lost.add(user)
            else:
                waits.append(wait)
        report = {
            "affected": len(users),
            "did_not_recover": len(lost),
            "median_wait": statistics.median(waits) if waits else None,
            "within_a_minute": sum(1 for wait in waits if wait <= 60),
        }
        yield key, report
