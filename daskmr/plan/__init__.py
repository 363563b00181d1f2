"""What a job is: the steps that users write, and the stages of operators that they become."""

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
