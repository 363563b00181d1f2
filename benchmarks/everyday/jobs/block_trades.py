"""Pick out the trades that are large enough to report, in a readable form. No reducer."""

from datetime import UTC, datetime

from benchmarks.everyday.mrjob import MRJob, Pairs

SIDES = {"B": "buy", "S": "sell"}


class MRBlockTrades(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--min-value", type=float, default=50_000)

    def mapper(self, _: None, line: str) -> Pairs:
        millis, symbol, price, shares, side = line.split(",")
        value = float(price) * int(shares)
        if value < self.options.min_value:
            return
        when = datetime.fromtimestamp(int(millis) // 1000, UTC)
        self.increment_counter("reported", SIDES[side])
        report = {
            "time": when.strftime("%Y-%m-%d %H:%M:%S"),
            "side": SIDES[side],
            "shares": int(shares),
            "value": f"{value:,.2f}",
        }
        yield symbol, report
