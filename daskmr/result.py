"""What a run returns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from numbers import Integral
from typing import TYPE_CHECKING, Any

from daskmr.core.generics import K, OfPairs, V
from daskmr.core.metrics import JobMetrics, Rejected
from daskmr.core.records import Source
from daskmr.engine import launch
from daskmr.errors import DaskmrError, shorten
from daskmr.io.objects import Blocks
from daskmr.options import Options

if TYPE_CHECKING:
    import pandas as pd
    from dask.bag.core import Bag

    from daskmr.io.naming import NamesOption, Naming
    from daskmr.monitor.report import Report


class Result(OfPairs[K, V]):
    """The pairs that a job gave. Iterate over it as often as you like, or feed it to a job.

    Large results wait on disk, or on the cluster, and are read as you go. They are removed
    when the object is. Each iteration gives fresh copies, and a pickle holds all the pairs.
    """

    def __init__(self, pairs: Source | None, metrics: JobMetrics, output: object = None) -> None:
        self._pairs = pairs
        self._output = output
        #: All that the run measured. ``report`` presents it.
        self.figures = metrics
        if isinstance(pairs, Blocks):
            pairs.fields = metrics.expected_fields

    @property
    def source(self) -> Source[K, V]:
        """The pairs, as a source that the next job reads where they are."""
        if self._pairs is None:
            raise DaskmrError(
                f"the {len(self):,} pairs were written to {self._output}, and were too many to "
                "keep as well; read them from there, or run the job without output="
            )
        return self._pairs

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy must outlive the cluster, and has no use for the output's credentials.
        download = getattr(self._pairs, "download", None)
        output = None if self._output is None else str(self._output)
        return Result, (download() if download else self._pairs, self.figures, output)

    def __iter__(self) -> Iterator[tuple[K, V]]:
        assert isinstance(self.source, Iterable)
        return iter(self.source)

    def __len__(self) -> int:
        return sum(task.records_out for task in self.figures.stages[-1].tasks)

    def __repr__(self) -> str:
        if self._pairs is None:
            return f"<Result: {len(self):,} pairs in {self._output}>"
        shown = [*map(shorten, islice(self, 5)), *["..."] * (len(self) > 5)]
        return f"<Result: {len(self):,} pairs [{', '.join(shown)}]>"

    def _repr_html_(self) -> str:
        from daskmr.monitor.pages import render

        first = () if self._pairs is None else islice(self, 10)
        pairs = [(shorten(key), shorten(value)) for key, value in first]
        known = {"metrics": self.figures, "length": len(self), "output": self._output}
        return render("notebook_result", pairs=pairs, **known)

    @property
    def report(self) -> Report:
        """What the run measured, to print, to show in a notebook, or to ``save``."""
        from daskmr.monitor.report import Report

        return Report(self.figures)

    @property
    def counters(self) -> Counter[Any]:
        """What callbacks added up with ``daskmr.count``."""
        return self.figures.counters()

    @property
    def rejected(self) -> list[Rejected]:
        """The records that ``skip_errors`` set aside, each with its place and its error."""
        kept = [record for task in self.figures.tasks() for record in task.rejected]
        if len(kept) < self.skipped:
            raise DaskmrError(
                f"the {self.skipped:,} records that were set aside were too many to keep in "
                "memory; rejects= names a file that gets them all"
            )
        return kept

    @property
    def skipped(self) -> int:
        """How many records ``skip_errors`` set aside."""
        return self.figures.skipped()

    def head(self, n: int = 10) -> list[tuple[K, V]]:
        """Return the first ``n`` pairs, reading only the blocks that hold them."""
        if not isinstance(n, int | Integral) or n < 0:
            raise ValueError(f"head takes a count of 0 or more, got {shorten(n)}")
        return list(islice(self, n))

    def to_dict(self) -> dict[K, V]:
        """Return the pairs as a dict. A key that comes twice is an error, not a lost pair."""
        try:
            found = dict(iter(self))
        except TypeError as error:
            raise ValueError(f"a dict cannot hold these keys ({error}); use list(result)") from None
        if len(found) < len(self):
            [(key, times)] = Counter(key for key, _ in self).most_common(1)
            raise ValueError(
                f"the key {shorten(key)} comes {times:,} times, and a dict would keep only the "
                "last; use list(result), or end the job with a reduce"
            )
        return found

    def to_pandas(self, *, key: NamesOption = ..., value: NamesOption = ...) -> pd.DataFrame:
        """Return a DataFrame with a ``key`` column, and ``value`` or the fields of dict values.

        ``key`` and ``value`` name, spread or drop those columns, as they do for ``write_to``.
        """
        from daskmr.io.frames import stored_frame, to_frame

        naming, source = self._naming(key, value), self.source
        frame = stored_frame(source.blocks, naming) if isinstance(source, Blocks) else None
        return to_frame(self, naming) if frame is None else frame

    def _naming(self, key: NamesOption, value: NamesOption) -> Naming:
        from daskmr.io.naming import Naming

        return Naming.of(key, value).expecting(self.figures.expected_fields)

    def to_bag(self) -> Bag:
        """Return the pairs as a Dask Bag."""
        return launch.to_bag(self.figures.name, (), self.source, Options())

    def to_dask_dataframe(self, *, key: NamesOption = ..., value: NamesOption = ...) -> Any:
        """Return a Dask DataFrame with the columns of ``to_pandas``."""
        from daskmr.engine.dataframes import to_dask_dataframe

        naming = self._naming(key, value)
        return to_dask_dataframe(self.to_bag(), getattr(self.source, "client", None), naming)
