"""Jobs that must give the same bytes under mrjob and daskmr. Each says what it runs on.

This file is written for mrjob. The tests load it a second time with daskmr's imports.
"""

import csv
import enum
import heapq
import io
import os
import re
from collections import Counter, defaultdict, namedtuple
from typing import ClassVar

import mrjob.protocol
from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.protocol import (
    BytesProtocol,
    BytesValueProtocol,
    JSONProtocol,
    JSONValueProtocol,
    PickleProtocol,
    PickleValueProtocol,
    RawProtocol,
    RawValueProtocol,
    ReprProtocol,
    ReprValueProtocol,
    TextValueProtocol,
)
from mrjob.step import MRStep

WORD = re.compile(r"[\w']+")
STARS = {"1": "awful", "2": "poor", "3": "fair", "4": "good", "5": "great"}


class Words(MRJob):
    ARGS = "prose.txt"

    def mapper(self, _, line):
        for word in WORD.findall(line):
            yield word.lower(), 1

    def reducer(self, word, counts):
        yield word, sum(counts)


class CombinedWords(Words):
    ARGS = "prose.txt prose.txt.gz prose.txt.bz2"

    def mapper(self, _, line):
        for word in line.split():
            yield word, 1

    def combiner(self, word, counts):
        yield word, sum(counts)


class Ratings(MRJob):
    ARGS = "ratings.tsv"

    def mapper(self, _, line):
        _user, _movie, stars, _time = line.split("\t")
        yield stars, 1

    def reducer(self, stars, ones):
        yield stars, sum(ones)


class NamedRatings(Ratings):
    def reducer(self, stars, ones):
        yield STARS[stars], len(list(ones))


class Oldest(Ratings):
    def mapper(self, _, line):
        fields = line.split("\t")
        yield int(fields[1]), int(fields[3])

    def reducer(self, movie, times):
        yield movie, min(times)

    combiner = reducer


class MoviesByCount(Ratings):
    def steps(self):
        return [
            MRStep(mapper=self.movies, combiner=self.add, reducer=self.pad),
            MRStep(reducer=self.unpad),
        ]

    def movies(self, _, line):
        yield line.split("\t")[1], 1

    def add(self, movie, counts):
        yield movie, sum(counts)

    def pad(self, movie, counts):
        yield str(sum(counts)).zfill(5), movie

    def unpad(self, count, movies):
        for movie in movies:
            yield movie, count


class MeanStars(Ratings):
    def mapper(self, _, line):
        _user, movie, stars, _time = line.split("\t")
        yield movie, (int(stars), 1)

    def combiner(self, movie, parts):
        yield movie, tuple(map(sum, zip(*parts)))

    def reducer(self, movie, parts):
        total, count = map(sum, zip(*parts))
        yield movie, total / count


class ValuesInInputOrder(Ratings):
    def mapper(self, _, line):
        user, movie, *_ = line.split("\t")
        yield int(user), movie

    def reducer(self, user, movies):
        first = next(movies)
        yield user, [first, list(movies), list(movies)]


class SortedValues(Ratings):
    SORT_VALUES = True

    def mapper(self, _, line):
        user, movie, stars, _time = line.split("\t")
        yield user, int(movie)
        yield user, (stars, movie)
        yield user, STARS[stars] + " é"

    def reducer(self, user, values):
        yield user, list(values)


class SortedFromOutside(ValuesInInputOrder):
    pass


SortedFromOutside.SORT_VALUES = True


class Pairs(Ratings):
    def steps(self):
        return [
            MRStep(mapper=self.by_user, reducer=self.collect),
            MRStep(mapper=self.pair_up, combiner=self.add, reducer=self.add),
            MRStep(mapper=lambda pair, count: [(pair[0], count)] if count > 1 else None),
        ]

    def by_user(self, _, line):
        yield line.split("\t")[0], int(line.split("\t")[1])

    def collect(self, user, movies):
        return [(user, sorted(set(movies))[:4])]

    def pair_up(self, user, movies):
        for first in movies:
            yield from (((first, second), 1) for second in movies if second > first)

    def add(self, pair, counts):
        assert isinstance(pair, list)
        yield pair, sum(counts)


class Colour(enum.IntEnum):
    RED = 9


class AwkwardKeys(Words):
    KEYS = ("B", "a b", "a", -1, 10, 9, (1, 2), [1, 2], None, True, 1, 0.5, {"k": 1}, "é", '"', "")

    def mapper(self, _, line):
        nested = ((1, "a"), [None])
        for key in (*self.KEYS, nested, Colour.RED, (Colour.RED, "x"), (9, "x"), (True, 1.5)):
            yield key, len(line)

    def reducer(self, key, lengths):
        yield repr(key), sum(lengths)


Point = namedtuple("Point", "x y")


class AwkwardValues(Words):
    def mapper(self, _, line):
        for value in ({1: 2}, Point(1, (2,)), Counter(line[:3]), float("inf"), None, True, 10**30):
            yield len(line) % 3, value

    def reducer(self, key, values):
        yield key, repr(list(values))


class ChangesWhatItYielded(Words):
    def mapper(self, _, line):
        seen, record = [], {}
        for word in line.split():
            seen.append(word)
            record["word"] = word
            yield seen[:2], seen
            yield None, record

    def reducer(self, key, values):
        kept = []
        for value in values:
            kept.append(value)
            if len(kept) < 4:
                yield key, kept


class MapOnly(MRJob):
    ARGS = "odd.txt"

    def mapper(self, key, line):
        yield key, line


class ReducerOnly(MRJob):
    ARGS = "odd.txt"

    def reducer(self, key, lines):
        yield key, list(lines)


class InMapperCombining(Words):
    def mapper_init(self):
        self.counts = defaultdict(int)

    def mapper(self, _, line):
        for word in line.split():
            self.counts[word] += 1

    def mapper_final(self):
        return self.counts.items()


class OnEmptyInput(MRJob):
    ARGS = "empty.txt"

    def mapper_init(self):
        yield "mapper", "init"

    def mapper_final(self):
        yield "mapper", "final"

    def combiner_init(self):
        yield "combiner", "init"

    def combiner_final(self):
        yield "combiner", "final"

    def reducer(self, role, hooks):
        yield role, sorted(set(hooks))


class CombinerChangesKey(Words):
    def combiner(self, word, counts):
        yield word[0], sum(counts)


class CombinerWithoutReducer(MRJob):
    ARGS = "prose.txt.gz"
    mapper = Words.mapper

    def combiner(self, word, counts):
        yield word, sum(counts)


class TopThreeOfOneKey(Words):
    def steps(self):
        return [
            MRStep(mapper=self.mapper, reducer=self.to_one_key),
            MRStep(reducer_init=self.start, reducer=self.keep, reducer_final=self.finish),
        ]

    def to_one_key(self, word, counts):
        yield None, (sum(counts), word)

    def start(self):
        self.best = []

    def keep(self, _, pairs):
        self.best = heapq.nlargest(3, pairs)

    def finish(self):
        yield from self.best


class JsonLines(MRJob):
    ARGS = "records.jsonl"
    INPUT_PROTOCOL = OUTPUT_PROTOCOL = JSONValueProtocol

    def mapper(self, _, record):
        yield record["author"], record

    def reducer(self, author, records):
        yield None, {"author": author, "scores": [record["score"] for record in records]}


class JsonPairs(MRJob):
    ARGS = "pairs.tsv"
    INPUT_PROTOCOL = JSONProtocol

    def reducer(self, key, values):
        yield key, max(values)


class Raw(MRJob):
    ARGS = "odd.txt ratings.tsv"
    INPUT_PROTOCOL = INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = RawProtocol

    def mapper(self, key, rest):
        if key:
            yield key, rest
            yield f"tab\t{key}", "line\nfeed\r"

    def reducer(self, key, rests):
        yield key, "|".join(map(str, rests))


class RawSorted(Raw):
    SORT_VALUES = True


class RawOnlySorted(Raw):
    def reducer(self, key, rests):
        for rest in rests:
            yield key, rest


class OnlySorted(AwkwardKeys):
    reducer = RawOnlySorted.reducer


class OnlySortedTwice(AwkwardValues):
    OUTPUT_PROTOCOL = ReprProtocol

    def steps(self):
        return [MRStep(mapper=self.mapper, reducer=self.same), MRStep(reducer=self.same)]

    same = RawOnlySorted.reducer


class Swapped(Ratings):
    def reducer(self, stars, ones):
        for one in ones:
            yield one, stars


class Bytes(MRJob):
    ARGS = "odd.txt"
    INPUT_PROTOCOL = BytesValueProtocol
    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = BytesProtocol

    def mapper(self, _, line):
        for word in line.split():
            yield word, b"x"

    def reducer(self, word, marks):
        yield word, b"".join(marks)


class Pickled(Words):
    INTERNAL_PROTOCOL = PickleProtocol
    OUTPUT_PROTOCOL = ReprProtocol

    def mapper(self, _, line):
        for word in line.split():
            yield len(word), {word.encode()}

    def combiner(self, length, sets):
        yield length, set().union(*sets)

    def reducer(self, length, sets):
        yield (length,), sorted(set().union(*sets))


class Reprs(Pickled):
    INTERNAL_PROTOCOL = ReprProtocol
    OUTPUT_PROTOCOL = PickleValueProtocol


class ValueProtocolInside(MRJob):
    ARGS = "prose.txt"
    INTERNAL_PROTOCOL = ReprValueProtocol
    OUTPUT_PROTOCOL = TextValueProtocol

    def mapper(self, _, line):
        yield "lost", (len(line), line)

    def reducer(self, key, values):
        for length, line in values:
            yield None, f"{key} {length} {line}"


class CsvProtocol:
    def read(self, line):
        key, *rest = next(csv.reader([line.decode()]))
        return key, rest

    def write(self, key, value):
        text = io.StringIO()
        csv.writer(text, lineterminator="").writerow([key, *value])
        return text.getvalue().encode()


class OwnProtocol(Ratings):
    def output_protocol(self):
        return CsvProtocol()

    def reducer(self, stars, ones):
        yield stars, [sum(ones), "a, b"]


class HexProtocol(mrjob.protocol._KeyCachingProtocol):
    def _loads(self, data):
        return int(data, 16)

    def _dumps(self, number):
        return b"%x" % number


class PickedProtocols(Oldest):
    def pick_protocols(self, step_num, step_type):
        read, write = super().pick_protocols(step_num, step_type)
        hexadecimal = HexProtocol()
        return read if step_type == "mapper" else hexadecimal.read, (
            write if step_type == "reducer" else hexadecimal.write
        )


class Arguments(Words):
    ARGS = "--limit 3 prose.txt --skip=-a --skip the --upper --unseen 5 --stop side/stop.txt"

    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--limit", type=int, required=True)
        self.add_passthru_arg("--skip", action="append", default=[])
        self.add_passthru_arg("--upper", action="store_true")
        self.add_file_arg("--stop")
        self.arg_parser.add_argument("--unseen", default="default")

    def load_args(self, args):
        super().load_args(args)
        self.options.limit *= 2

    def mapper_init(self):
        with open(self.options.stop) as file:
            self.stop = {*file.read().split(), *self.options.skip}

    def mapper(self, _, line):
        options = self.options
        for word in line.split()[: options.limit]:
            if word not in self.stop:
                yield word.upper() if options.upper else word, 1
        yield [options.stop, options.unseen, options.skip, bool(self.is_task())], 1


class WorkingFolder(Ratings):
    ARGS = "ratings.tsv --files side/stop.txt#renamed.txt --dirs side --archives side.zip#unpacked"
    FILES: ClassVar = ["jobs_for_both.py#copy.py"]

    def reducer(self, stars, ones):
        paths = ("renamed.txt", "side/stop.txt", "unpacked/stop.txt", "copy.py")
        yield stars, [os.path.getsize(path) > 0 for path in paths] + [os.path.exists("ratings.tsv")]


class Join(MRJob):
    ARGS = "folder/*.txt folder/deep"

    def mapper(self, _, line):
        names = [os.environ[name] for name in ("map_input_file", "mapreduce_map_input_file")]
        yield line, [jobconf_from_env("map.input.file"), *names]

    def reducer(self, line, names):
        yield line, sorted(names)


class LinesInEachFile(Join):
    def mapper_init(self):
        self.name, self.lines = jobconf_from_env("mapreduce.map.input.file"), 0

    def mapper(self, _, line):
        self.lines += 1

    def mapper_final(self):
        yield self.name, self.lines

    reducer = Words.reducer


class WholeFiles(MRJob):
    ARGS = "prose.txt odd.txt prose.txt.gz"

    def mapper_raw(self, path, uri):
        yield os.path.basename(uri), [os.path.getsize(path), os.path.isabs(uri)]


class Settings(Ratings):
    ARGS = "ratings.tsv -D b=given --jobconf c=given --cmdenv COLOUR=red -c mrjob.conf"
    JOBCONF: ClassVar = {"a": True, "b": "class", "c": "class", "mapred.job.name": "named"}

    def steps(self):
        return [
            MRStep(mapper=self.mapper, reducer=self.look, jobconf={"c": "step"}),
            MRStep(mapper=self.look),
        ]

    def look(self, key, before):
        names = ("a", "b", "c", "d", "mapreduce.job.name", "mapreduce.task.ismap", "COLOUR")
        yield key, [[jobconf_from_env(name) for name in names], list(before)[:1]]


class Counting(MoviesByCount):
    def movies(self, _, line):
        self.increment_counter("lines", "read")
        self.increment_counter("a,b", 7, 0)
        self.set_status("reading")
        yield from super().movies(_, line)

    def unpad(self, count, movies):
        self.stderr.write(b"reporter:counter:by hand,groups,2\n")
        return super().unpad(count, movies)


class LabelledStep(MRStep):
    def __init__(self, label, **functions):
        super().__init__(**functions)
        self.label = label


class OwnInit(MRJob):
    ARGS = "prose.txt"
    OUTPUT_PROTOCOL = RawValueProtocol

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.longest = ""

    def steps(self):
        return [LabelledStep("x", mapper=self.see, mapper_final=self.tell, reducer=self.pick)]

    def see(self, _, line):
        self.longest = max(self.longest, line, key=len)

    def tell(self):
        yield None, self.longest

    def pick(self, _, lines):
        yield None, max(lines, key=len)


class OwnPairMethods(Words):
    def map_pairs(self, pairs, step_num=0):
        return super().map_pairs(((key, line[::-1]) for key, line in pairs), step_num)

    def reduce_pairs(self, pairs, step_num=0):
        return ((word, -count) for word, count in super().reduce_pairs(pairs, step_num))


class ClassVariable(Words):
    total = Counter()  # noqa: RUF012

    def mapper(self, _, line):
        for word in line.split():
            self.total["words"] += 1
            yield word, 1

    def reducer(self, word, counts):
        yield word, sum(counts) / self.total["words"]


lines_seen = 0


class GlobalVariable(Words):
    def mapper(self, _, line):
        global lines_seen
        lines_seen += 1
        yield lines_seen % 7, lines_seen
