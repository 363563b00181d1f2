"""Distinct visitors by day and browser."""

import re
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs

# The first match wins, since Chrome also calls itself Safari.
BROWSERS = [
    ("bot", "Robot"),
    ("curl", "Robot"),
    ("firefox", "Firefox"),
    ("chrome", "Chrome"),
    ("safari", "Safari"),
    ("iphone", "Safari"),
]


class BrowserShare(MRJob):
    def compile_pattern(self) -> None:
        self.pattern = re.compile(r'(\S+) \S+ \S+ \[([^:]+):.*?\] ".*?" \d+ \S+ ".*?" "(.*?)"')

    def classify(self, agent: str) -> str:
        agent = agent.lower()
        for needle, name in BROWSERS:
            if needle in agent:
                return name
        return "Other"

    def visitors(self, _: None, line: str) -> Pairs:
        match = self.pattern.match(line)
        if match is None:
            return
        ip, day, agent = match.groups()
        yield "|".join([day, self.classify(agent), ip]), None

    def once_each(self, key: str, _: Any) -> Pairs:
        day, browser, _ip = key.split("|")
        yield day + " " + browser, 1

    def count(self, key: str, ones: Any) -> Pairs:
        yield key, sum(ones)

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper_init=self.compile_pattern, mapper=self.visitors, reducer=self.once_each),
            MRStep(reducer=self.count),
        ]
