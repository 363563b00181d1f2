"""ABC analysis: the products that bring the first 80% of revenue, the next 15%, and the rest."""

import csv
from collections import defaultdict
from decimal import Decimal
from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MRStockClasses(MRJob):
    def start(self) -> None:
        self.cents: dict[tuple[str, str], int] = defaultdict(int)

    def add_order(self, _: None, line: str) -> None:
        row = next(csv.reader([line]))
        if len(row) == 8 and row[7] in ("delivered", "shipped"):
            self.cents[row[4], row[3]] += int(Decimal(row[6]) * 100) * int(row[5])

    def flush(self) -> Pairs:
        yield from self.cents.items()

    def product_total(self, key: Any, cents: Any) -> Pairs:
        category, product = key
        yield category, (sum(cents), product)

    def classify(self, category: str, products: Any) -> Pairs:
        ranked = sorted(products, reverse=True)
        total = sum(cents for cents, _ in ranked)
        running = 0
        for cents, product in ranked:
            letter = "A" if running < 0.8 * total else "B" if running < 0.95 * total else "C"
            running += cents
            yield product, (category, letter, cents)

    def steps(self) -> list[MRStep]:
        return [
            MRStep(
                mapper_init=self.start,
                mapper=self.add_order,
                mapper_final=self.flush,
                reducer=self.product_total,
            ),
            MRStep(reducer=self.classify),
        ]
