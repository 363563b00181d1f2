"""An MRJob's methods are spliced too, and their pairs pass through its protocol in columns."""

from collections import Counter

import pytest

from daskmr.engine import one_process
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.protocol import JSONValueProtocol, TextProtocol


class Tagged(MRJob):
    def mapper(self, _, line):
        n = int(line)
        if n % 3:
            yield (n % 70, "k"), ("left", n)
        else:
            yield [n % 70, "k"], ("right", n / 2, {n: (n,)} if n > 250 else None)

    def reducer(self, key, values):
        yield key, {"all": list(values), "again": list(values), "key": repr(key)}


class Numbering(MRJob):
    def mapper_init(self):
        self.seen = []
        yield "start", [0]

    def mapper(self, _, line):
        self.seen.append(line)
        self.increment_counter("lines", "read")
        return len(self.seen) % 2 and [(line, self.seen[-2:])]

    def mapper_final(self):
        yield "end", [len(self.seen)]

    def combiner(self, key, values):
        yield key, max(values)

    def reducer(self, key, values):
        yield key, repr(list(values))


class FromJsonToText(MRJob):
    INPUT_PROTOCOL, INTERNAL_PROTOCOL, OUTPUT_PROTOCOL = (
        JSONValueProtocol,
        TextProtocol,
        TextProtocol,
    )

    def mapper(self, _, n):
        yield str(n % 90), "a\nb" if n == 200 else str(n)

    def reducer(self, key, values):
        yield key, repr(list(values))


class LateSet(MRJob):
    def mapper(self, _, line):
        yield line, {1} if line == "250" else [1] * (len(line) + int(line) % 2)

    def reducer(self, key, values):
        yield key, len(list(values))


class Nested(MRJob):
    def mapper_init(self):
        self.state = {"seen": [], "last": None}

    def mapper(self, _, line):
        n = int(line)
        self.state["seen"][:] = [(line, n / 2)] * (n % 3)
        self.state["last"] = {n: [True]} if n % 50 == 49 else {"n": (n, [None])}
        if line == self.options.spoil:
            self.state["seen"].append(self.state)
        yield n % 70, self.state

    def reducer(self, key, values):
        yield key, [repr(value) for value in values]

    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--spoil")


def run(job, *arguments):
    with job([*arguments, "-r", "inline"]).make_runner() as runner:
        runner.run()
        tallies = sum((task.tallies for task in runner.result.figures.tasks()), Counter())
        return (b"".join(runner.cat_output()), runner.counters()), tallies


@pytest.mark.parametrize("is_ranked", [False, True])
@pytest.mark.parametrize("job", [Tagged, Numbering, FromJsonToText, Nested])
def test_the_bytes_are_those_of_plain_calls(job, is_ranked, text, monkeypatch):
    if is_ranked:  # On several workers, the keys are grouped by hash and the output is sorted.
        monkeypatch.setattr(one_process, "with_one_reducer", lambda steps: steps)
    files = text(range(300)), text(range(100, 200))
    output, tallies = run(job, *files)
    assert output == run(job, *files, "--no-compile")[0]
    assert tallies["callbacks spliced into a loop"] >= 2
    assert tallies["tasks whose rows became columns"] or job in (Numbering, Nested)


def test_a_pair_that_the_protocol_refuses_names_its_record(text):
    with pytest.raises(TypeError, match="not JSON serializable") as caught:
        run(LateSet, text(range(300)))
    assert ".txt:251" in "".join(caught.value.__notes__)


def test_so_does_a_nested_value_that_holds_itself(text):
    with pytest.raises(ValueError, match="Circular reference") as caught:
        run(Nested, text(range(300)), "--spoil=250")
    assert ".txt:251" in "".join(caught.value.__notes__)
