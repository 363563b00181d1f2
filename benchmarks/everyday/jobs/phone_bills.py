"""Price each call and text by a tariff, and add up every subscriber's bill."""

import math
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs

# All prices are in cents.
LINE_RENTAL = 999
SMS = 4
PEAK, OFF_PEAK = 12, 5
ABROAD = {"0033": 30, "0049": 30, "001": 45}
ABROAD_ELSEWHERE = 90


class MRPhoneBills(MRJob):
    def rate(self, number: str, hour: int) -> int:
        """The price of a minute."""
        if number.startswith("00"):
            return ABROAD.get(number[:4]) or ABROAD.get(number[:3], ABROAD_ELSEWHERE)
        return PEAK if 8 <= hour < 19 else OFF_PEAK

    def mapper(self, _: None, record: str) -> Pairs:
        caller, callee, started, kind, seconds, _mast = record.split("|")
        if kind == "SMS":
            yield caller, (0, 1, SMS)
        elif int(seconds) > 0:
            minutes = math.ceil(int(seconds) / 60)
            yield caller, (minutes, 0, minutes * self.rate(callee, int(started[9:11])))
        else:
            self.increment_counter("calls", "unanswered")

    def reducer(self, subscriber: str, usage: Any) -> Pairs:
        minutes, texts, cents = map(sum, zip(*usage))
        yield subscriber, f"{minutes} min, {texts} texts, {(cents + LINE_RENTAL) / 100:.2f} due"
