"""Five-minute candles for each symbol: open, high, low, close, volume and weighted price."""

from typing import Any, NamedTuple

from benchmarks.everyday.api import Job, Pairs

BAR_MS = 5 * 60 * 1000


class Trade(NamedTuple):
    ts: int
    price: float
    size: int


def to_bar(_path: str, line: str) -> Pairs:
    ts, symbol, price, size, _side = line.split(",")
    trade = Trade(int(ts), float(price), int(size))
    yield (symbol, trade.ts - trade.ts % BAR_MS), trade


def candle(bar: tuple[str, int], trades: Any) -> Pairs:
    prices = [t.price for t in trades]
    volume = sum(t.size for t in trades)
    vwap = sum(t.price * t.size for t in trades) / volume
    yield bar, (prices[0], max(prices), min(prices), prices[-1], volume, vwap)


job = Job("candles").map(to_bar).reduce(candle, sort_values=lambda t: t.ts)
