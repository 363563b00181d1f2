import dask.bag as db
import pytest
from dask.callbacks import Callback
from dask.utils import key_split

from daskmr import Job, agg
from daskmr.engine import graphs


def total(key, values):
    yield key, sum(values)


def by_ten(index, number):
    yield number % 10, number


class Executed(Callback):
    """Collects the names of the tasks that Dask's local schedulers run."""

    def __init__(self):
        super().__init__()
        self.names = []

    def _posttask(self, key, result, graph, state, worker):
        self.names.append(key_split(key))


CASES = [
    (Job().map(by_ten).fold(agg.sum), "foldby-b", "shuffle-join"),
    (Job().map(by_ten).reduce(total), "shuffle-join", "foldby-b"),
]


@pytest.mark.parametrize(("job", "used", "unused"), CASES, ids=["foldby", "groupby"])
def test_foldby_and_groupby_really_run(job, used, unused, cluster):
    from distributed import get_task_stream

    with Executed() as executed:
        job.run(range(100), workers=2)
    with get_task_stream(cluster) as stream:
        job.run(range(100), client=cluster)
    for names in executed.names, [key_split(task["key"]) for task in stream.data]:
        assert used in names
        assert unused not in names


@pytest.mark.parametrize(("keys", "lanes"), [(5, 1), (500, 2)])
def test_a_shuffle_of_a_few_blocks_has_one_lane(keys, lanes):
    with Executed() as executed:
        result = Job().reduce(total).run(range(keys), workers=2, partitions=4)
    assert result.to_dict() == {n: n for n in range(keys)}
    assert executed.names.count("shuffle-group") == lanes


def test_many_combined_keys_stay_partitioned():
    job = Job().map(lambda index, n: [(f"{n:0>3000}", 1)]).fold(agg.sum)
    last = job.run(range(4000), workers=2).figures.stages[-1]
    assert last.arrival == "groupby"
    assert [task.records_out > 1500 for task in last.tasks] == [True, True]


def test_the_requested_number_of_partitions_is_kept(where):
    result = Job().fold(agg.count).run(range(100), partitions=4, **where)
    assert [task.records_out > 10 for task in result.figures.stages[-1].tasks] == [True] * 4


@pytest.mark.parametrize("count", [100, 500])
def test_the_graph_grows_about_linearly(count):
    bag = Job().reduce(total).to_bag(range(2000), partitions=count)
    assert bag.npartitions == count
    assert len(bag.dask) < 45 * count


@pytest.mark.parametrize("count", [1, 2, 7, 16, 17, 27, 100])
def test_labels_land_in_their_own_partition_of_a_groupby(count):
    """Dask does not document where a key lands, so this pins what the shuffle relies on."""
    labels = graphs._labels(count)
    bag = db.from_sequence(labels, partition_size=1)
    grouped = bag.groupby(int, shuffle="tasks", max_branch=graphs._MAX_BRANCH)
    found = grouped.map_partitions(lambda groups: [[key for key, _ in groups]])
    assert found.compute(scheduler="sync")[:count] == [[label] for label in labels]


def test_a_groupby_cuts_up_its_partitions_first():
    """This pins the name of Dask's tasks. Without it a cluster spills several times as much."""
    graph = Job().reduce(total).to_bag(range(9), partitions=3).dask
    assert sum(map(graphs._urgency, graph)) == 3 * 3


def test_to_bag_runs_nothing(tmp_path):
    def marking(index, number):
        (tmp_path / "ran").touch()
        yield number % 2, number

    bag = Job().map(marking).fold(agg.sum).sort().to_bag(db.range(6, npartitions=3))
    assert not (tmp_path / "ran").exists()
    assert bag.compute(scheduler="sync") == [(0, 6), (1, 9)]


def test_explain_gives_the_stages_and_the_reasons(tmp_path, capsys):
    (tmp_path / "in.txt").write_text("1\n")
    Job("tens").map(by_ten).combine(total).reduce(total).top(3).explain(tmp_path / "in.txt")
    text = capsys.readouterr().out
    assert "stage 1: map by_ten, combine total" in text
    assert "Bag.foldby gathers the combined pairs" in text
    assert "nothing is sorted in full" in text
