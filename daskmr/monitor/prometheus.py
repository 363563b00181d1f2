"""The ``daskmr_`` metrics of a scheduler's Prometheus endpoint."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from prometheus_client import REGISTRY
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from daskmr.monitor.wording import clipped, visible

#: Names come from users, and could grow without end. Past so many series, new ones share a label.
#: Counters have an allowance of their own, so that they cannot crowd out the metrics of jobs.
MOST_SERIES = 5000
_OTHER = "(other)"
#: The largest counters of a long job may be different ones each time that it reports.
_MOST_OF_ONE_JOB = 1000

#: For each total: its metric, the label that it has besides the job's name, and its meaning.
_METRICS = {
    "ended": ("jobs_ended", "state", "Jobs that have finished, failed or lost their driver"),
    "records_in": ("records_in", "stage", "Records read from a source or a shuffle"),
    "records_out": ("records_out", "stage", "Pairs given to a shuffle or to the result"),
    "skipped": ("records_skipped", "stage", "Records that skip_errors has set aside"),
    "bytes_shuffled": ("shuffled_bytes", "stage", "Bytes sent to the next stage"),
    "bytes_spilled": ("spilled_bytes", "stage", "Bytes written to disk for lack of memory"),
    "counter": ("counter", "counter", "The counters of callbacks, which may also go down"),
}


class Totals:
    """What all jobs have done, by their names. It grows while they run."""

    def __init__(self) -> None:
        self._series: dict[tuple[str, str, str], float] = {}
        self._counters: dict[tuple[str, str, str], float] = {}
        #: What has been added so far for each job that may yet report more.
        self._added: dict[str, dict[tuple[str, str], float]] = {}
        self._live: Callable[[], Sequence[Any]] = list

    def serve(self, live: Callable[[], Sequence[Any]]) -> None:
        """Become the totals that this process exports. ``live`` gives the jobs that are on."""
        self._live = live
        if _EXPORTER.totals is None:
            REGISTRY.register(_EXPORTER)
        _EXPORTER.totals = self

    def add(self, job: str, name: str, work: Iterable[tuple[str, str, float]]) -> None:
        """Count what a job has done since its last figures."""
        added = self._added.setdefault(job, {})
        for metric, label, value in work:
            if (metric, label) not in added and len(added) >= _MOST_OF_ONE_JOB:
                continue
            more = value - added.get((metric, label), 0)
            # A task that runs again takes its progress back, which Prometheus would misread.
            if metric in _METRICS and (more >= 0 or metric == "counter"):
                added[metric, label] = value
                self._count(metric, name, label, more)

    def ended(self, name: str, state: str) -> None:
        """Count a job that has ended."""
        self._count("ended", name, state, 1)

    def forget(self, job: str) -> None:
        """Expect no more figures of ``job``."""
        self._added.pop(job, None)

    def _count(self, metric: str, name: str, label: str, more: float) -> None:
        key = metric, clipped(visible(name), 100), clipped(visible(label), 100)
        series = self._counters if metric == "counter" else self._series
        if key not in series and len(series) >= MOST_SERIES:
            key = metric, _OTHER, _OTHER if metric == "counter" else label
        series[key] = series.get(key, 0.0) + more

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics."""
        live = self._live()
        jobs = GaugeMetricFamily("daskmr_jobs", "Jobs that are on now", labels=["state"])
        for state in "queued", "running":
            jobs.add_metric([state], sum(entry.state == state for entry in live))
        yield jobs
        stuck = sum(entry.stuck > 0 for entry in live)
        yield GaugeMetricFamily("daskmr_jobs_stuck", "Jobs with a stuck or silent task", stuck)
        for total, (metric, label, meaning) in _METRICS.items():
            is_counter = total == "counter"
            kind = GaugeMetricFamily if is_counter else CounterMetricFamily
            family = kind(f"daskmr_{metric}", meaning, labels=["name", label])
            for (its_total, *labels), value in (
                self._counters if is_counter else self._series
            ).items():
                if its_total == total:
                    family.add_metric(labels, value)
            yield family


class _Exporter(Collector):
    """A process has one registry, so as with Dask's own metrics, its latest scheduler wins."""

    totals: Totals | None = None

    def collect(self) -> Iterable[Metric]:
        return self.totals.collect() if self.totals else ()


_EXPORTER = _Exporter()
