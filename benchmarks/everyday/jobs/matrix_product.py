"""The product of two sparse matrices, in two steps."""

from typing import Any

from benchmarks.everyday.mrjob import MRJob, MRStep, Pairs


class MatrixProduct(MRJob):
    def emit_cells(self, _: None, line: str) -> Pairs:
        matrix, i, j, value = line.split()
        if matrix == "A":
            yield int(j), ["A", int(i), float(value)]
        else:
            yield int(i), ["B", int(j), float(value)]

    def multiply(self, k: int, values: Any) -> Pairs:
        a_column = []
        b_row = []
        for matrix, index, value in values:
            if matrix == "A":
                a_column.append((index, value))
            else:
                b_row.append((index, value))

        for i, a in a_column:
            for j, b in b_row:
                yield (i, j), a * b

    def add(self, cell: Any, products: Any) -> Pairs:
        yield cell, sum(products)

    def steps(self) -> list[MRStep]:
        return [MRStep(mapper=self.emit_cells, reducer=self.multiply), MRStep(reducer=self.add)]
