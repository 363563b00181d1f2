"""Where daskmr differs from mrjob on purpose: the table in docs/mrjob.md."""

import gzip
import logging
import lzma
import sys
import threading
from typing import ClassVar

import pytest

from daskmr import JobError, PlanError
from daskmr.mrjob.job import MRJob
from daskmr.mrjob.protocol import JSONValueProtocol, RawProtocol, ReprProtocol
from daskmr.mrjob.step import JarStep, MRStep, SparkScriptStep
from tests.mrjob.both_libraries import pairs, run

INLINE = ("-r", "inline")
COMPARATOR = (
    "-Dmapreduce.job.output.key.comparator.class="
    "org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator"
)
NUMBERS = b"".join(b"%d\n" % (n * 37 % 200) for n in range(200))


class Count(MRJob):
    def mapper(self, _, line):
        yield line, 1

    def reducer(self, key, ones):
        yield key, sum(ones)


class Numbers(Count):
    def mapper(self, _, line):
        yield int(line), 1


class Fields(MRJob):
    INPUT_PROTOCOL = INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = RawProtocol

    def reducer(self, key, values):
        yield key, ",".join(values)


def parts(folder):
    return [path.read_text() for path in sorted(folder.glob("part-*"))]


def test_keys_are_in_order_across_parts_and_into_the_next_step(tmp_path, flags):
    class Gathered(Numbers):
        def steps(self):
            return [MRStep(mapper=self.mapper, reducer=self.pass_on), MRStep(reducer=self.gather)]

        def pass_on(self, number, ones):
            yield None, number

        def gather(self, _, numbers):
            yield None, list(numbers)

    in_order = sorted(range(200), key=str)
    assert pairs(Gathered, "--partitions=3", *flags, stdin=NUMBERS) == [(None, in_order)]
    run(Numbers, "-o", tmp_path, "--partitions=3", *flags, stdin=NUMBERS)
    assert "".join(parts(tmp_path)) == "".join(f"{n}\t1\n" for n in in_order)


@pytest.mark.parametrize("setting", ["mapreduce.job.reduces", "mapred.reduce.tasks"])
def test_the_number_of_reducers_is_honoured(setting, tmp_path):
    output, _ = run(Numbers, f"-D{setting}=3", "-o", tmp_path, *INLINE, stdin=NUMBERS)
    assert len(parts(tmp_path)) == 3
    assert output == run(Numbers, *INLINE, stdin=NUMBERS)[0]


def test_no_reducers_leaves_the_mappers_output():
    found = pairs(Count, "-Dmapreduce.job.reduces=0", *INLINE, stdin=b"b\na\nb\n")
    assert found == [("b", 1), ("a", 1), ("b", 1)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-n", [-3, 2, 9, 10]),
        ("-nr", [10, 9, 2, -3]),
        ("-k1,1nr", [10, 9, 2, -3]),
        ("-r", [9, 2, 10, -3]),
    ],
)
def test_comparator_options(options, expected):
    setting = f"-Dmapreduce.partition.keycomparator.options={options}"
    found = pairs(Numbers, COMPARATOR, setting, *INLINE, stdin=b"9\n10\n-3\n2\n9\n")
    assert [key for key, _ in found] == expected
    assert dict(found)[9] == 2


def test_comparator_options_without_their_class_are_ignored_aloud(caplog):
    found = pairs(Numbers, "-Dmapred.text.key.comparator.options=-n", *INLINE, stdin=b"9\n10\n")
    assert found == [(10, 1), (9, 1)]
    assert "ignoring the key comparator options" in caplog.text


def test_secondary_sort_by_key_fields(tmp_path):
    class Secondary(Fields):
        SORT_VALUES = True
        JOBCONF: ClassVar = {"mapreduce.partition.keycomparator.options": "-k1,1 -k2,2nr"}

    data = b"a\t9\nb\t1\na\t10\nc\t5\nb\t20\na\t-1\n"
    assert run(Secondary, COMPARATOR, stdin=data)[0] == b"a\t10,9,-1\nb\t20,1\nc\t5\n"
    run(Secondary, COMPARATOR, "-Dmapreduce.job.reduces=2", "-o", tmp_path, stdin=data)
    # Hadoop's hash of a one-letter field is its code: 97, 98 and 99.
    assert parts(tmp_path) == ["b\t20,1\n", "a\t10,9,-1\nc\t5\n"]


def test_field_separators_and_partitioner_options(tmp_path):
    settings = {
        "stream.map.output.field.separator": ".",
        "stream.num.map.output.key.fields": 2,
        "mapreduce.map.output.key.field.separator": ".",
        "mapreduce.partition.keypartitioner.options": "-k1,1",
        "mapreduce.job.reduces": 2,
    }
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    run(Fields, *flags, "-o", tmp_path, *INLINE, stdin=b"1.2.x\n2.1.y\n1.1.z\n1.2.w\n")
    assert parts(tmp_path) == ["2.1\ty\n", "1.1\tz\n1.2\tx,w\n"]


class Running(Numbers):
    def reducer_init(self):
        self.total = 0

    def reducer(self, number, ones):
        self.total += 1
        yield number, self.total


class Totalled(Running):
    def reducer_final(self):
        yield "total", self.total


class Headed(Numbers):
    def reducer_init(self):
        yield "header", None


def test_a_reducer_with_state_gets_one_task_unless_the_job_asks_for_more():
    many = ("--num-cores=2", "--partitions=4")
    assert [total for _, total in pairs(Running, *many, stdin=NUMBERS)] == list(range(1, 201))
    assert pairs(Totalled, *many, stdin=NUMBERS)[200:] == [("total", 200)]
    assert len(pairs(Headed, *many, stdin=NUMBERS)) == 201
    asked = pairs(Totalled, *many, "-Dmapreduce.job.reduces=2", stdin=NUMBERS)
    totals = [total for key, total in asked if key == "total"]
    assert (len(totals), sum(totals)) == (2, 200)


def test_a_reducer_that_only_reads_what_it_set_up_runs_in_parallel():
    class Named(Numbers):
        def reducer_init(self):
            self.names = {0: "zero"}

        def reducer(self, number, ones):
            yield self.names.get(number, number), sum(ones)

    job = Named(["--num-cores=2", "--partitions=4"]).sandbox(stdin=NUMBERS.splitlines())
    with job.make_runner() as runner:
        runner.run()
        assert runner.result.figures.stages[1].task_count == 4


def test_shared_variables_run_in_one_process_and_one_line_says_why(capsys):
    class Distinct(MRJob):
        seen: ClassVar = set()

        def mapper(self, _, line):
            if line not in self.seen:
                self.seen.add(line)
                yield line, None

    assert pairs(Distinct, "--num-cores=2", stdin=b"a\nb\n" * 50) == [("a", None), ("b", None)]
    assert Distinct.seen == {"a", "b"}
    assert capsys.readouterr().err == (
        "daskmr: running in one process, because mapper() changes 'Distinct.seen'\n"
    )


def test_a_class_attribute_that_each_task_replaces_is_not_shared(capsys):
    class Replaces(MRJob):
        lines: ClassVar = []

        def steps(self):
            return [MRStep(mapper=self.keep, mapper_init=self.start)]

        def start(self):
            self.lines = []

        def keep(self, _, line):
            self.lines.append(line)
            yield line, len(self.lines)

    assert pairs(Replaces, "--num-cores=2", "--partitions=1", stdin=b"a\nb") == [("a", 1), ("b", 2)]
    assert capsys.readouterr().err == ""


def test_a_job_that_cannot_be_pickled_runs_in_one_process(capsys):
    lock = threading.Lock()

    class Locking(Count):
        def mapper(self, _, line):
            with lock:
                yield line, 1

    assert pairs(Locking, "--num-cores=2", stdin=b"a\na\n") == [("a", 2)]
    assert "one process, because 'lock', a lock, cannot be sent" in capsys.readouterr().err


def test_print_and_logging_go_to_stderr(capsys):
    class Noisy(Count):
        def mapper(self, _, line):
            print("printed", line)
            sys.stdout.write("written\n")
            sys.stderr.write(b"bytes\n")
            self.stdout.write(b"own stream\n")
            logging.getLogger("noisy").warning("logged")
            yield line, 1

    logger, handler = logging.getLogger("noisy"), logging.StreamHandler(sys.stdout)
    logger.addHandler(handler)
    assert pairs(Noisy, *INLINE, stdin=b"a\n") == [("a", 1)]
    logger.removeHandler(handler)
    assert capsys.readouterr() == ("", "printed a\nwritten\nbytes\nown stream\nlogged\n")


def test_files_as_people_save_them(tmp_path):
    (tmp_path / "members.gz").write_bytes(gzip.compress(b"a\n") + gzip.compress(b"b\n"))
    (tmp_path / "c.xz").write_bytes(lzma.compress(b"c\n"))
    (tmp_path / "marked.txt").write_bytes(b"\xef\xbb\xbfa\n")
    (tmp_path / "_SUCCESS").write_bytes(b"x\n")
    (tmp_path / ".part.crc").write_bytes(b"x\n")
    assert pairs(Count, tmp_path, *INLINE) == [("a", 2), ("b", 1), ("c", 1)]


def test_a_reused_output_folder_holds_only_the_new_output(tmp_path):
    run(Numbers, "-Dmapreduce.job.reduces=3", "-o", tmp_path, *INLINE, stdin=NUMBERS)
    assert run(Numbers, "-o", tmp_path, *INLINE, stdin=b"7\n")[0] == b"7\t1\n"
    assert parts(tmp_path) == ["7\t1\n"]


def test_removed_names_give_their_replacement():
    class Options(Count):
        def configure_options(self):
            pass

    class Steps(Count):
        def steps(self):
            return [self.mr(mapper=self.mapper)]

    with pytest.raises(PlanError, match="no longer has configure_options; use configure_args"):
        Options([])
    with pytest.raises(PlanError, match="no longer has mr; use MRStep"):
        run(Steps)
    with pytest.raises(PlanError, match="no longer has stream_output; use cat_output"):
        Count([]).make_runner().stream_output()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (JarStep("a.jar"), "step 1 is a JarStep, which needs Hadoop"),
        (SparkScriptStep("a.py", args=["x"]), "which needs Spark"),
    ],
)
def test_steps_for_other_systems_are_refused(step, message):
    class Foreign(MRJob):
        def steps(self):
            return [step]

    with pytest.raises(PlanError, match=message):
        run(Foreign)


def test_one_and_one_point_zero_are_two_keys():
    class Ones(Count):
        def mapper(self, _, line):
            yield from ((key, 1) for key in (1, 1.0, True))

    assert run(Ones, *INLINE, stdin=b"x\n")[0] == b"1\t1\n1.0\t1\ntrue\t1\n"


def test_a_protocol_without_a_key_field_gets_one_reducer():
    class Keyless(Numbers):
        INTERNAL_PROTOCOL = JSONValueProtocol

    assert pairs(Keyless, "--partitions=4", *INLINE, stdin=NUMBERS) == [(None, 200)]


def test_repr_protocol_reads_literals_and_runs_no_code():
    assert ReprProtocol().read(b"set()\t[range(0, 2), {1}]") == (set(), [range(2), {1}])
    with pytest.raises(ValueError, match="malformed"):
        ReprProtocol().read(b"1\t().__class__")


def test_settings_for_mrjobs_own_processes_are_ignored_aloud(caplog):
    assert pairs(Count, "--setup", "true", *INLINE, stdin=b"a\n") == [("a", 1)]
    assert "ignoring --setup" in caplog.text


def test_a_string_of_two_characters_is_not_a_pair():
    class Letters(MRJob):
        def mapper(self, _, line):
            yield line

    with pytest.raises(JobError, match="but gave the str 'ab'"):
        run(Letters, *INLINE, stdin=b"ab\n")


def test_the_part_of_a_key_after_a_tab_reaches_the_next_reducer_in_order():
    class Tabbed(MRJob):
        INTERNAL_PROTOCOL = RawProtocol

        def steps(self):
            return [MRStep(mapper=self.split, reducer=self.mark), MRStep(reducer=self.gather)]

        def split(self, _, line):
            yield line, ""

        def mark(self, letter, _):
            yield f"all\t{letter}", "1"

        def gather(self, key, values):
            yield key, "".join(value[0] for value in values)

    assert pairs(Tabbed, "--workers=2", stdin=b"d\nb\nf\na\ne\nc\n") == [("all", "abcdef")]
