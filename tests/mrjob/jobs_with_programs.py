"""Jobs with ``_cmd`` and ``_pre_filter`` steps, written for mrjob."""

import shlex
import sys

from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.protocol import JSONProtocol, RawValueProtocol
from mrjob.step import MRStep


def python(code):
    return [sys.executable, "-SX", "utf8", "-c", f"import sys\n{code}"]


WORDS = python(
    """for line in sys.stdin:
    for word in line.split(): word.isalnum() and word.isascii() and print(f'"{word}"\\t1')"""
)
TOTALS = python(
    """from itertools import groupby
for key, rows in groupby((line.split("\\t") for line in sys.stdin), lambda row: row[0]):
    print(key, sum(int(row[1]) for row in rows), sep="\\t")
    print("reporter:counter:keys,summed,1", file=sys.stderr)"""
)


def without(text):
    return shlex.join(python(f"sys.stdout.writelines(x for x in sys.stdin if {text!r} not in x)"))


class Mixed(MRJob):
    """Counts words. ``--tasks`` has three letters for each step: for its mapper, its combiner and
    its reducer. Each is a Python method, a command, a filtered method, or a dash for none."""

    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--tasks")

    def input_protocol(self):
        return JSONProtocol() if self.options.tasks[0] == "c" else RawValueProtocol()

    def words(self, _, line):
        assert jobconf_from_env("mapreduce.map.input.file").endswith("prose.txt")
        yield from ((word, 1) for word in line.split() if word.isalnum() and word.isascii())

    def initial(self, word, count):
        yield word[0], count

    def total(self, word, counts):
        yield word, sum(counts)

    def backwards(self, key, lines):
        yield from ((key, line) for line in reversed(list(lines)))

    def steps(self):
        steps = []
        for letters in self.options.tasks.split(","):
            mapper = (self.initial, TOTALS, "9") if steps else (self.words, WORDS, "x-ray")
            combiner = self.backwards if letters[0] == "c" else self.total, TOTALS, "not"
            roles = {"mapper": mapper, "combiner": combiner, "reducer": (self.total, TOTALS, "To")}
            step = {}
            for letter, (role, (method, command, unwanted)) in zip(letters, roles.items()):
                step[f"{role}_cmd"] = command if letter == "c" else None
                step[role] = method if letter in "pf" else None
                step[f"{role}_pre_filter"] = without(unwanted) if letter == "f" else None
            steps.append(MRStep(**step))
        return steps


class Methods(MRJob):
    SORT_VALUES = True

    def mapper_cmd(self):
        return shlex.join(python("for line in sys.stdin: print(*line.split()[2::-1], sep='\\t')"))

    def reducer_cmd(self):
        return python("sys.stdout.writelines(sys.stdin)")


if __name__ == "__main__":
    Mixed.run()
