"""A file is cut only for a mapper whose text shows that it treats each line by itself."""

import shlex
from pathlib import Path

import pytest

from daskmr.mrjob._adapter.programs.cuts import reading_of
from daskmr.mrjob._adapter.programs.scripts import Reading, reading_of_script

ROOT = Path(__file__).parents[2]
LOOP = "for line in sys.stdin:"
GENERATOR = "def rows(file):\n for line in file:"


def reading(code):
    return reading_of_script(f"import csv, json, os, re, sys\n{code}")


def test_standard_filters_are_cut_unless_an_option_gives_them_a_memory():
    by_line = [
        *("cat", "/bin/cut -d, -f 2,3", "grep -iv x", "grep -f words", "tr A-Z a-z", "tr -d ,."),
        *("sed -E 's/a\\/+/b/g; s|c||'", "sh -c \"grep 'a|b' | cut -f1\""),
        "awk -F, '/x,y/ && $2 > 5 { print $1, \"a=b\" }'",
        "awk '{ for (i = 1; i <= NF; i++) print tolower($i) \"\\t1\" }'",
        'awk \'BEGIN { FS = "," } /a/ { gsub(/b/, ""); print } substr($1, 1, 2) > 5\'',
        *("awk -v OFS=, '{ print $1, $2 }'", "sed -n -e '/^$/d' -e s/a/b/p", "tr ' ' '\\n'"),
    ]
    others = [
        *("awk '/x/ { for (i = 1; i < NF; i++) print } { print i }'", "awk -v RS= '{ print }'"),
        *("awk '{ print tolower($1) > $2 }'", "awk '{ print } /\"/ { exit } /\"/'"),
        *("awk 'BEGIN { print 1 } { print }'", "sed -e s/a/b/ -e 1d", "sed -n /a/,/b/p"),
        *("sh -c \"awk '{ printf length }' | grep 1\"", "tr -d '\\t-z'", "sh -c ./cat"),
        *("head -n 150000", "cat -n", "cat side", "grep -m 9 x", "grep -c x", "grep -e x side"),
        *("tr -s ' ' x", "tr '\\n' ' '", "sed 150000d", "sed 's/a/b/;5q'", "sed '2s/a/b/'"),
        *("awk 'NR < 1e6'", "awk '!seen[$0]++'", "awk '/a/,/b/'", "awk '{ print | \"sort\" }'"),
        *("awk '{ print i; for (i = 1; i < NF; i++) print }'", "awk '{ print > \"f\" }'"),
        *("sh -c 'cat | uniq'", "sh -c 'cat; echo end'", "sh -c 'grep x || cat'", "/job/cat"),
        *("perl -ne print", "python -m mapper", "python missing.py", "python"),
    ]
    cut = [each for each in by_line + others if reading_of(shlex.split(each), "/job")]
    assert cut == by_line


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ((ROOT / "examples/streaming_mapper.py").read_text(), Reading()),
        (
            f"""with open("stop") as file:
    STOP = {{word.strip() for word in file}}
write = sys.stdout.write
def words(text):
    found = []
    for word in text.split():
        if word not in STOP: found.append(word)
    return found
def main():
    {LOOP}
        try: record = json.loads(line)
        except ValueError: continue
        if text := record.pop("text"): kind = "text"
        else: kind = "empty"
        write("".join(f"{{word}}\\t{{kind}}\\n" for word in words(text)))
if __name__ == "__main__":
    main()""",
            Reading(),
        ),
        (f"names = sys.stdin.readline().split(',')\n{LOOP} print(names, line)", Reading(1)),
        (
            "rows = csv.reader(sys.stdin, delimiter='\\t')\nnext(rows)\nfor r in rows: print(r)",
            Reading(1, "\t"),
        ),
        (
            f"""{GENERATOR} yield line.split()
def main(separator=","):
    data = rows(sys.stdin)
    for id, type in data: print(id, separator, type)
main(sys.argv[1])""",
            Reading(),
        ),
        ("for line in sys.stdin.readlines():\n while line: line = line[1:]; print(1)", Reading()),
        ("import fileinput\nfor line in fileinput.input(): print(line)", Reading()),
    ],
    ids=range(7),
)
def test_an_ordinary_script_is_cut(code, expected):
    assert reading(code) == expected


def test_a_script_with_any_kind_of_memory_is_not():
    scripts = [
        f"n = 0\n{LOOP}\n n += 1\n if n < 10**6: print(line)",
        f"{LOOP}\n if line[0] == '#': part = line\n print(part)",
        f"{LOOP}\n try: n = int(line)\n except ValueError: pass\n print(n)",
        f"{LOOP}\n for word in line.split(): pass\n print(word)",
        f"last = ''\n{LOOP}\n print([last for last in last])\n last = line",
        f"{LOOP}\n if line == 'end': break",
        f"{LOOP}\n for word in line: pass\n else: break",
        f"{LOOP}\n if line == 'end': sys.exit()",
        f"from sys import exit as stop\n{LOOP} stop()",
        f"def main():\n {LOOP} return\nmain()",
        f"{LOOP} print(next(sys.stdin))",
        f"{LOOP} print(input())",
        "lines = sys.stdin\nfor line in lines: print(*zip('a', lines))",
        "for n, line in enumerate(sys.stdin): print(n)",
        f"{LOOP}\n if 'x' in line: break\n{LOOP} print(line)",
        f"if os.getenv('X'): next(sys.stdin)\n{LOOP} print(line)",
        f"print('head')\n{LOOP} print(line)",
        f"w = sys.stdout.write\nw('head')\n{LOOP} w(line)",
        f"def f(): print('head')\nf()\n{LOOP} print(line)",
        f"{LOOP} print(line)\nprint('end')",
        f"seen = set()\n{LOOP} seen.add(line); print(len(seen))",
        f"seen = set()\nadd = seen.add\n{LOOP} add(line); print(len(seen))",
        f"seen = []\n{LOOP} mine = seen; mine += [line]; print(mine)",
        f"seen = []\n{LOOP} mine = [seen]; mine[0] += [line]; print(mine)",
        f"seen = {{}}\n{LOOP} seen[line] = 1; print(len(seen))",
        f"def f(x, seen=[]): seen.append(x); return seen\n{LOOP} print(f(line))",
        f"def f():\n global n\n n += 1\n{LOOP} f()",
        f"def f(): return last\n{LOOP} print(f()); last = line",
        f"def f(): f.n = 1\n{LOOP} f()",
        f"ids = (n for n in range(9))\n{LOOP} print(*zip(line, ids))",
        f"from itertools import count\nids = count()\n{LOOP} print(*zip(line, ids))",
        f"from collections import defaultdict\nd = defaultdict(int)\n{LOOP} print(d[line], len(d))",
        f"side = open('side')\n{LOOP} print(side.readline())",
        f"import random\n{LOOP} print(random.random())",
        f"import mine\n{LOOP} print(mine.f(line))",
        f"{LOOP} print line",
        f"seen = set()\nis_new = lambda x: not (x in seen or seen.add(x))\n{LOOP} is_new(line)",
        f"last = ''\nf = lambda: last\n{LOOP} print(f()); last = line",
        f"ids = {{}}\ndef f(x): return ids.setdefault(x, len(ids))\nF = [f]\n{LOOP} F[0](line)",
        f"def load(): return map(str.strip, open('side'))\nS = load()\n{LOOP} print(line in S)",
        f"a, b = open('a'), open('b')\n{LOOP} print(line in a)",
        f"file = open('side')\nS = file\n{LOOP} print(line in S)",
        f"S = []\ndef index(): return S\n{LOOP} s = index(); s.append(1); print(s)",
        f"def f(): return [w for w in 'ab'], w\n{LOOP} print(f()); w = line",
        f"from datetime import datetime\nstart = datetime.now()\n{LOOP} print(start)",
        f"unused = csv.DictReader(sys.stdin)\n{LOOP} print(line)",
        "sys.stdin.readline()\nfor line in sys.stdin.buffer: print(line)",
        f"{LOOP}\n while line[0] == ' ': line = depth = line[1:]\n print(depth)",
        f"{LOOP} print(id(line))",
        f"def main(n):\n {LOOP} n += 1; print(n)\nmain(0)",
        "import fileinput\nfor line in fileinput.input(): print(fileinput.lineno())",
        f"{GENERATOR}\n  if line[0] == '#': part = line\n  yield part\nfor r in rows(sys.stdin): r",
        f"{GENERATOR} yield list(file)\nfor r in rows(sys.stdin): print(r)",
        f"{GENERATOR} yield from line\nR = rows(sys.stdin)\nnext(R)\nfor r in R: print(r)",
        f"S = []\n{GENERATOR} yield S\nfor r in rows(sys.stdin): r.append(1); print(r)",
    ]
    assert [code for code in scripts if reading(code)] == []
    files = "import fileinput\nfor line in fileinput.input(): print(line)"
    assert reading_of(["python", "-c", files, "side"], "/job") is None
