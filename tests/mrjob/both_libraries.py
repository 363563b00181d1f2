"""Loading one file of jobs under mrjob and under daskmr, and running them."""

import bz2
import functools
import gzip
import json
import random
import re
import shutil
import sys
import types
from io import BytesIO
from pathlib import Path

_compile = functools.cache(compile)


def load(path, library):
    """Import a file that is written for mrjob, changing nothing but the name of the package."""
    text = Path(path).read_text(encoding="utf-8")
    text = re.sub(r"^from mrjob\b", f"from {library}", text, flags=re.M)
    text = re.sub(
        r"^import mrjob(.*)", rf"import {library}\1; import {library} as mrjob", text, flags=re.M
    )
    module = types.ModuleType(f"{Path(path).stem}_on_{library.replace('.', '_')}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(_compile(text, str(path), "exec"), vars(module))
    return module


def run(cls, *args, stdin=None):
    """Return a job's output, with its parts in order, and its counters."""
    job = cls([str(arg) for arg in args]).sandbox(stdin=stdin and BytesIO(stdin))
    with job.make_runner() as runner:
        if type(runner).__module__.startswith("daskmr"):
            runner.run()
            return b"".join(runner.cat_output()), runner.counters()
        # mrjob would read a step's parts in whatever order the file system lists them.
        as_listed = runner.fs.ls
        runner.fs.ls = lambda pattern: sorted(as_listed(pattern))
        runner.run()
        parts = sorted(Path(runner.get_output_dir()).iterdir())
        return b"".join(part.read_bytes() for part in parts), runner.counters()


def pairs(cls, *args, stdin=None):
    """Return a job's output as pairs."""
    output, _ = run(cls, *args, stdin=stdin)
    return [tuple(map(json.loads, line.split(b"\t"))) for line in output.splitlines()]


def write_inputs(folder):
    rng = random.Random(7)
    words = [
        "the",
        "a",
        "of",
        "To",
        "be",
        "or",
        "not",
        "naïve",
        "café",
        "日本",
        "it's",
        "x-ray",
        '"quoted"',
        "back\\slash",
        "10",
        "9",
        "B",
    ]
    prose = "".join(" ".join(rng.choices(words, k=rng.randrange(9))) + "\n" for _ in range(120))
    ratings = [
        f"{rng.randrange(12)}\t{rng.randrange(25)}\t{rng.randint(1, 5)}\t{rng.randrange(10**9)}\n"
        for _ in range(300)
    ]
    records = [{"author": rng.choice(words), "score": rng.random()} for _ in range(40)]
    keys = ([1, "a"], "é", 10, 9, None, {"k": [1]})
    files = {
        "prose.txt": prose.encode(),
        "prose.txt.gz": gzip.compress(prose.encode()),
        "prose.txt.bz2": bz2.compress(prose.encode()),
        "ratings.tsv": "".join(ratings).encode(),
        "records.jsonl": "".join(json.dumps(record) + "\n" for record in records).encode(),
        "nested.jsonl": "".join(json.dumps({"of": [one]}) + "\n" for one in records).encode(),
        "pairs.tsv": "".join(f"{json.dumps(keys[n % 6])}\t{n}\n" for n in range(30)).encode(),
        "odd.txt": b"a\tb\tc\r\n\ncaf\xe9\ncaf\xc3\xa9\nx\ry\r\r\n \x0b\xe2\x80\xa8 z\n\tq\nno end",
        "empty.txt": b"",
        "side/stop.txt": b"of\nor\n",
        "folder/a.txt": b"one\ntwo\n",
        "folder/b.txt": b"two\nthree\nfour\n",
        "folder/deep/er/c.log": b"one\n",
        "mrjob.conf": b"runners:\n  inline:\n    jobconf:\n      a: conf\n      d: 4\n",
    }
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    shutil.make_archive(str(folder / "side"), "zip", folder / "side")
