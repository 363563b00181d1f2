"""What a job is: the steps that users write, and the stages of operators that they become.

Read ``steps`` first, then ``operators``, and then ``stages``, which turns the one into the other.
"""

from daskmr.plan.steps import (
    Aggregate,
    Barrier,
    Callback,
    Combine,
    Hooks,
    Join,
    Map,
    MapBatches,
    MapPartitions,
    PerTask,
    PlainForm,
    Reduce,
    Seed,
    Sort,
    Step,
    Top,
)

__all__ = [
    "Aggregate",
    "Barrier",
    "Callback",
    "Combine",
    "Hooks",
    "Join",
    "Map",
    "MapBatches",
    "MapPartitions",
    "PerTask",
    "PlainForm",
    "Reduce",
    "Seed",
    "Sort",
    "Step",
    "Top",
]
