"""Shares the value of each purchase among the pages that its buyer viewed in the days before."""

from datetime import datetime, timedelta
from typing import Any

from benchmarks.everyday.mrjob import JSONValueProtocol, MRJob, MRStep, Pairs


class MRAttribution(MRJob):
    INPUT_PROTOCOL = JSONValueProtocol
    SORT_VALUES = True

    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--window-days", type=int, default=7)

    def mapper_events(self, _: None, event: dict[str, Any]) -> Pairs:
        user = event["user"]["id"]
        if event["type"] == "page_view":
            yield user, (event["time"], "view", event["page"]["path"])
        elif event["type"] == "purchase":
            order = event["order"]
            value = sum(item["price"] * item["quantity"] for item in order["items"])
            yield user, (event["time"], "purchase", value * (1 - order.get("discount", 0)))

    def reducer_journeys(self, user: str, events: Any) -> Pairs:
        window = timedelta(days=self.options.window_days)
        views = []
        for time, kind, detail in events:
            when = datetime.fromisoformat(time.removesuffix("Z"))
            if kind == "view":
                views.append((when, detail))
                continue
            pages = [page for seen, page in views if when - seen <= window] or ["(direct)"]
            for page in pages:
                yield page, ("even", detail / len(pages))
            yield pages[0], ("first", detail)
            yield pages[-1], ("last", detail)
            views = []

    def reducer_credit(self, page: str, credits: Any) -> Pairs:
        totals = {"first": 0.0, "last": 0.0, "even": 0.0}
        for model, amount in credits:
            totals[model] += amount
        yield page, totals

    def steps(self) -> list[MRStep]:
        return [
            MRStep(mapper=self.mapper_events, reducer=self.reducer_journeys),
            MRStep(reducer=self.reducer_credit),
        ]
