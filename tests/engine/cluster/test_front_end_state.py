"""What the front ends do with state on a cluster."""

import os
from collections import defaultdict
from contextlib import nullcontext

import pytest

from daskmr import ClusterError, MapReduceTask, process
from daskmr.mrjob.compat import jobconf_from_env
from daskmr.mrjob.job import MRJob


def run_mr(cls, cluster, *arguments):
    job = cls(["--scheduler", cluster.scheduler.address, *map(str, arguments)])
    with job.make_runner() as runner:
        runner.run()
        return list(job.parse_output(runner.cat_output()))


@pytest.mark.parametrize("name", ["index", "rows"])
def test_a_hidden_change_is_refused_in_every_front_end(name, cluster, tmp_path):
    index, rows = defaultdict(list), []

    def look_up(key, word):
        index[word]

    def inside_with(key, word):
        with nullcontext(rows) as held:
            held.append(word)

    change = look_up if name == "index" else inside_with

    class Changing(MRJob):
        def mapper(self, key, word):
            change(key, word)

    words = tmp_path / "words"
    words.write_text("a\nb\nc\n")
    task, pipeline = MapReduceTask(verbose=False, client=cluster), process(client=cluster)
    task.map(change)
    pipeline.map(change)
    for run in task, pipeline.run, lambda path: run_mr(Changing, cluster, path):
        with pytest.raises(ClusterError, match=f"changes '{name}'"):
            run(words)
    assert not index and not rows


def test_a_combiner_sees_the_name_of_its_own_file(cluster, tmp_path):
    class ByFile(MRJob):
        def mapper(self, _, line):
            yield "lines", 1

        def combiner(self, key, ones):
            yield os.path.basename(jobconf_from_env("mapreduce.map.input.file")), sum(ones)

        def reducer(self, name, counts):
            total = sum(counts)
            yield name, max(total * share for share in (0.5, 1))

    (tmp_path / "a").write_text("1\n2\n")
    (tmp_path / "b").write_text("1\n2\n3\n")
    assert run_mr(ByFile, cluster, "--partitions=1", tmp_path) == [("a", 2), ("b", 3)]
