"""A risk report: each share's deepest fall from a peak, and the volatility of its trades."""

import math
from datetime import UTC, datetime
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs


def clock(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S")


class MRDrawdowns(MRJob):
    SORT_VALUES = True

    def mapper(self, _: None, line: str) -> Pairs:
        time, symbol, price, *_rest = line.split(",")
        yield symbol, (int(time), float(price))

    def reducer(self, symbol: str, trades: Any) -> Pairs:
        peak_time, peak = next(trades)
        first = previous = peak
        deepest, span = 0.0, None
        returns = []
        for time, price in trades:
            returns.append(math.log(price / previous))
            previous = price
            if price > peak:
                peak_time, peak = time, price
            elif 1 - price / peak > deepest:
                deepest, span = 1 - price / peak, (peak_time, time)
        if span is None:
            return
        risk = {
            "return": previous / first - 1,
            "drawdown": deepest,
            "from": clock(span[0]),
            "to": clock(span[1]),
            "realised_volatility": math.sqrt(sum(r * r for r in returns)),
            "value_at_risk": -sorted(returns)[len(returns) // 100],
        }
        yield symbol, risk
