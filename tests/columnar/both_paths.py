"""Running a job compiled and not, and comparing all that a user can see."""

from collections import Counter
from itertools import zip_longest

from daskmr import JobError


def tallies(result):
    return sum((task.tallies for task in result.figures.tasks()), Counter())


def outcome(job, source, **options):
    """Return the outcome as text, which tells 1 from 1.0 and 0.0 from -0.0, and the tallies."""
    try:
        result = job.run(source, progress=False, **{"workers": 1, **options})
    except JobError as error:
        return ["error", str(error), repr(error.__cause__)], Counter(errors=1)
    read = sum(task.records_in for task in result.figures.stages[0].tasks)
    mapped = sum(task.records_mapped for task in result.figures.stages[0].tasks)
    facts = [read, mapped, list(result.counters.items()), result.rejected]
    return list(map(repr, [*facts, *result])), tallies(result)


def same(job, source, **options):
    """Assert that both paths give the same, and return the compiled run's tallies."""
    compiled, counts = outcome(job, source, **options)
    plain, plain_counts = outcome(job, source, compile=False, **options)
    for ours, pythons in zip_longest(compiled, plain):
        assert ours == pythons, f"compiled: {ours}\nby rows: {pythons}"
    assert "batches compiled" not in plain_counts
    # Falling back would hide a bug in a kernel.
    assert not [reason for reason in counts if "unexpected" in reason]
    return counts


def same_and_compiled(job, source, **options):
    counts = same(job, source, **options)
    assert counts["batches compiled"], counts
    assert not counts["batches fell back"] and not counts["records fell back"], counts
