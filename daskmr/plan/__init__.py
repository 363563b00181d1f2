"""What a job is: the steps that users write, and the stages of operators that they become.

Read ``steps`` first, then ``operators``, and then ``stages``, which turns the one into the other.
"""

from daskmr.plan.steps import Aggregate as Aggregate
from daskmr.plan.steps import Barrier as Barrier
from daskmr.plan.steps import Callback as Callback
from daskmr.plan.steps import Combine as Combine
from daskmr.plan.steps import Distinct as Distinct
from daskmr.plan.steps import Hooks as Hooks
from daskmr.plan.steps import Join as Join
from daskmr.plan.steps import Map as Map
from daskmr.plan.steps import MapBatches as MapBatches
from daskmr.plan.steps import MapPartitions as MapPartitions
from daskmr.plan.steps import OnMany as OnMany
from daskmr.plan.steps import PerTask as PerTask
from daskmr.plan.steps import PlainForm as PlainForm
from daskmr.plan.steps import Reduce as Reduce
from daskmr.plan.steps import Seed as Seed
from daskmr.plan.steps import Sort as Sort
from daskmr.plan.steps import Step as Step
from daskmr.plan.steps import Top as Top
