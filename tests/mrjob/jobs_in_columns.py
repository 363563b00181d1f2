"""Jobs written for mrjob in the styles that people use, all of whose first mappers compile."""

import csv
import heapq
import json
import os
import re
from collections import Counter
from datetime import datetime

from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.protocol import JSONProtocol, JSONValueProtocol, RawProtocol, RawValueProtocol
from mrjob.step import MRStep


class StopWords(MRJob):
    ARGS = "prose.txt prose.txt.gz --stop side/stop.txt"

    def configure_args(self):
        super().configure_args()
        self.add_file_arg("--stop")

    def mapper_init(self):
        self.pattern = re.compile(r"[\w']+")
        with open(self.options.stop, encoding="utf-8") as file:
            self.stop = {line.strip() for line in file}
        yield "files", 1

    def mapper(self, _, line):
        self.set_status("reading")
        for word in self.pattern.findall(line):
            if word.lower() not in self.stop:
                yield word.lower(), 1

    def mapper_final(self):
        yield "ends", 1

    def combiner(self, word, counts):
        yield word, sum(counts)

    def combiner_final(self):
        yield "combiners", 0

    def reducer(self, word, counts):
        yield word, min(sum(counts), 2) if word in ("files", "ends") else sum(counts)


class OwnInit(MRJob):
    ARGS = "ratings.tsv"

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.least = 3

    def mapper(self, _, line):
        _, movie, stars, _ = line.split("\t")
        if int(stars) >= self.least:
            yield movie, (float(stars), 1)

    def combiner(self, movie, values):
        total = count = 0
        for stars, n in values:
            total += stars
            count += n
        yield movie, (total, count)

    def reducer(self, movie, values):
        values = list(values)
        yield movie, round(sum(v[0] for v in values) / sum(v[1] for v in values), 2)


class MapOnly(MRJob):
    ARGS = "ratings.tsv"

    def mapper(self, _, line):
        user, movie, stars, _ = line.split()
        if stars != "1":
            yield (int(user), int(stars) / 2), {"movie": movie, "good": int(stars) > 3}


class Grep(MRJob):
    ARGS = "prose.txt"
    OUTPUT_PROTOCOL = RawValueProtocol

    def mapper(self, _, line):
        if "the" in line:
            yield None, line.upper()


class Records(MRJob):
    ARGS = "records.jsonl"
    INPUT_PROTOCOL = OUTPUT_PROTOCOL = JSONValueProtocol

    def mapper(self, _, record):
        if record["score"] > 0.2:
            yield record["author"], record

    def reducer(self, author, records):
        best = max(records, key=lambda record: record["score"])
        yield None, {"author": author, "best": best}


class Pairs(MRJob):
    ARGS = "pairs.tsv"
    INPUT_PROTOCOL = JSONProtocol

    def mapper(self, key, number):
        yield key, number * 2

    def reducer(self, key, numbers):
        yield key, list(numbers)


class RawPairs(MRJob):
    ARGS = "ratings.tsv"
    SORT_VALUES = True
    INPUT_PROTOCOL = INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = RawProtocol

    def mapper(self, user, rest):
        yield user, rest

    def reducer(self, user, rests):
        yield user, "|".join(rests)


class FloatKeys(MRJob):
    ARGS = "ratings.tsv"

    def mapper(self, _, line):
        stars = int(line.split()[2])
        yield stars, 1
        yield stars + 0.5, 1
        yield (stars > 3, "good"), 1

    def reducer(self, key, ones):
        yield repr(key), sum(ones)


class Index(MRJob):
    ARGS = "prose.txt folder"

    def mapper(self, _, line):
        name = os.path.basename(jobconf_from_env("mapreduce.map.input.file"))
        for word in set(line.split()):
            yield word, name

    def reducer(self, word, names):
        yield word, sorted(set(names))


class TaggedJoin(MRJob):
    ARGS = "prose.txt ratings.tsv"
    SORT_VALUES = True

    def mapper(self, _, line):
        if "ratings" in os.environ["map_input_file"]:  # noqa: SIM112
            fields = line.split("\t")
            yield fields[0], ("rating", int(fields[1]), int(fields[2]))
        else:
            yield str(len(line.split())), ("line", line)

    def reducer(self, key, values):
        lines = []
        for value in values:
            if value[0] == "line":
                lines.append(value[1])
            else:
                for line in lines[:2]:
                    yield key, [line, *value[1:]]


class Commonest(MRJob):
    ARGS = "prose.txt"

    def steps(self):
        return [
            MRStep(mapper=self.bigrams, reducer=self.total),
            MRStep(mapper=self.by_first, reducer=self.best),
            MRStep(reducer_init=self.start, reducer=self.keep, reducer_final=self.finish),
        ]

    def bigrams(self, _, line):
        for mark in "'\"\\-":
            line = line.replace(mark, "")
        words = line.split()
        for pair in zip(words, words[1:]):  # noqa: RUF007
            yield pair, 1

    def total(self, pair, ones):
        yield pair, sum(ones)

    def by_first(self, pair, count):
        yield pair[0], (count, pair[1])

    def best(self, word, followers):
        yield None, (word, max(followers, key=lambda follower: follower[0]))

    def start(self):
        self.best_so_far = []

    def keep(self, _, values):
        for word, (count, follower) in values:
            self.best_so_far.append((count, word, follower))

    def finish(self):
        for count, *words in heapq.nlargest(5, self.best_so_far, key=lambda item: item[0]):
            yield words, count


class Letters(MRJob):
    ARGS = "prose.txt"

    def mapper(self, _, line):
        self.increment_counter("words in a line", str(len(line.split())), len(line))
        for word in line.split():
            yield "".join(sorted(word.lower())), Counter(word)

    def reducer(self, letters, tallies):
        yield letters, next(tallies)
        yield letters, sum(1 for _ in tallies)


class Times(MRJob):
    ARGS = "ratings.tsv"
    FIELDS = re.compile(r"(\d+)\t(\d+)\t(?P<stars>\d)")

    def mapper(self, _, line):
        match = self.FIELDS.match(line)
        try:
            day = datetime.strptime(f"2020-{match.group(1)}-{match.group(2)}", "%Y-%m-%d")
        except ValueError:
            self.increment_counter("bad", "date")
            return
        row = next(csv.reader([line], delimiter="\t"))
        yield day.strftime("%a"), [int(cell) for cell in row[:3]]

    def reducer(self, day, rows):
        yield day, sorted(rows, reverse=True)[:2]


class Loaded(MRJob):
    ARGS = "records.jsonl"

    def mapper(self, _, line):
        record = json.loads(line)
        yield None, (record["score"], record.get("author"))

    def reducer(self, _, values):
        yield from sorted(values)[:3]


class Histogram(MRJob):
    ARGS = "prose.txt"

    def steps(self):
        return [
            MRStep(mapper_init=self.start, mapper=self.words, reducer=self.times),
            MRStep(combiner=self.add, reducer=self.add),
        ]

    def start(self):
        self.scores = {"the": ("article", 1), "of": ("preposition", 2)}

    def words(self, _, line):
        for word in line.split():
            yield self.scores.get(word, (word, 0)), 1

    def times(self, _, ones):
        yield sum(ones) // 5, 1

    def add(self, key, counts):
        yield key, sum(counts)


class SecondarySort(MRJob):
    ARGS = "ratings.tsv"
    SORT_VALUES = True

    def jobconf(self):
        return {
            "stream.num.map.output.key.fields": 2,
            "mapreduce.partition.keypartitioner.options": "-k1,1",
        }

    def mapper(self, _, line):
        user, movie, stars, _ = line.split("\t")
        yield user, (int(movie), stars)

    def reducer(self, user, ratings):
        yield user, list(ratings)[:3]
