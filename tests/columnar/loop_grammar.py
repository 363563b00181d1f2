"""Random reducers that build things and carry state through loops, and awkward groups for them."""

import re

HEADER = """
import functools, heapq, itertools, math, statistics
from collections import Counter, defaultdict, deque, namedtuple
from operator import itemgetter
from daskmr import count

Point = namedtuple("Point", "x y")
WEIGHTS = {"a": [1, 2], "b": [3]}
CENTRES = [(0, 1.5), (3, -1.0), (7, 2.0)]

def halvings(n):
    steps = 0
    while n > 1:
        n //= 2
        steps += 1
    return steps

def first_over(items, limit):
    for item in items:
        if item > limit:
            return item
    return None

def bucket(n):
    if n < 0:
        count("negative")
        return -1
    if n > 5:
        n = 5
    return n

def evens(items):
    for item in items:
        if item % 2 == 0:
            yield item
"""

#: For each type, ways to make it. ``<i>`` is an int, ``<f>`` a float, ``<s>`` a string, ``<b>`` a
#: test, ``<l>`` a list of ints and ``<a>`` anything. The first few of each are variables.
RULES = {
    "i": [
        *("x", "x", "n", "m", "2"),
        *("(<i> + <i>)", "(<i> % 3)", "len(<l>)", "sum(<l>)", "max(<l>, default=0)", "len(seen)"),
        *(
            "halvings(<i>)",
            "bucket(<i>)",
            "(<i> if <b> else <i>)",
            "sum(1 for v in <l> if v > <i>)",
        ),
        *("(first_over(<l>, <i>) or 0)", "next(iter(<l>), -1)", "Point(<i>, <i>).y", "(6 // <i>)"),
        *("min(range(3), key=lambda j: abs(CENTRES[j][0] - <i>))", "d.get(<s>, 0)", "(<i> & 6)"),
        *("((q := <i>) + q)", "max(<l> + [1], key=lambda v: v % 3)", "<l>[-1]", "tally[<s>]"),
    ],
    "f": [
        *("y", "y", "total", "0.1", "y"),
        *("(<f> * <i>)", "(<f> + <f>)", "(<i> / 3)", "round(<f>, 1)", "sum(v * 0.1 for v in <l>)"),
        *("math.log(abs(<i>) + 1)", "statistics.fmean(<l> or [0])", "max(<f>, <i>)"),
        "functools.reduce(lambda a, v: a + v * <f>, <l>, 0)",
        "(sum(last) / 2)",
        "sum((a - b) ** 2 for a, b in zip((<i>, <f>), CENTRES[1]))",
    ],
    "s": [
        *("w", "w", "text", "'a'", "key"),
        *("(<s> + <s>)", "<s>.title()", "('%s-%d' % (<s>, <i>))", "''.join(sorted(<s>))"),
        *("','.join(map(str, <l>))", "<s>[: <i>]", "<s>[::-1]", "str(<a>)", "f'{w!r}{n:3}'"),
    ],
    "b": [
        *("x > 2", "w == 'a'", "y < 1", "flag", "best is None"),
        *(
            "(<i> > <i>)",
            "(<f> <= <f>)",
            "(not <l>)",
            "(<b> and <b>)",
            "(<b> or <b>)",
            "(<i> in <l>)",
        ),
        *("any(v > <i> for v in <l>)", "(prev is not None and x - prev > 1)", "(<s> in seen)"),
        *("isinstance(<a>, (int, str))", "(<a> == <a>)", "(0 < <i> < <i>)", "(<s> in d)"),
    ],
    "l": [
        *("numbers", "numbers", "out", "numbers", "[x, 1]"),
        *("sorted(<l>)", "<l>[1:]", "[v + <i> for v in <l>]", "[v for v in <l> if <b>]", "[]"),
        *("list(range(<i> % 4))", "list(evens(<l>))", "sorted(<l>, key=lambda v: -v % 4)"),
        *(
            "[b - a for a, b in zip(<l>, <l>)]",
            "[j * v for j, v in enumerate(<l>, 1)]",
            "[*<l>, 2]",
        ),
        *("sorted({v % 3 for v in <l>})", "heapq.nlargest(2, <l>)", "WEIGHTS.get(<s>, [])"),
        *("list(filter(None, <l>))", "list(reversed(<l>))", "list(itertools.accumulate(<l>))"),
        *("[u * v for u in <l>[:2] for v in (1, <i>)]", "list(range(<i> % 5, -1, -2))"),
        "list(itertools.takewhile(lambda v: v != <i>, <l>))",
        "list(itertools.dropwhile(lambda v: 6 // v > <i>, <l>))",
        "list(itertools.filterfalse(lambda v: v > <i>, <l>))",
        "list(itertools.compress(<l>, <l>))",
        "list(itertools.accumulate(<l>, max))",
        "[a - b for a, b in itertools.zip_longest(<l>, <l>, fillvalue=<i>)]",
    ],
    "a": [
        *("best", "prev", "late", "None", "n"),
        *("<i>", "<f>", "<s>", "<l>", "<b>", "(<a>, <a>)", "(<a> if <b> else <a>)", "(<a> or <a>)"),
        *(
            "{'k': <a>, 'n': <i>}",
            "{v: <i> for v in <l>}",
            "sorted(seen)",
            "dict(d)",
            "dict(tally)",
        ),
        *("sorted(lists.items())", "max(d, key=d.get, default=None)", "[<a>, <a>]", "list(out)"),
        *("sorted(tally.items(), key=itemgetter(1))", "list(zip(*[(v, 1) for v in <l>]))"),
    ],
}
VARIABLES = 5

#: Statements. ``...`` is a block, and ``@`` one in a loop.
CHANGES = [
    *("n += <i>", "n += 1", "n = n + <i>", "n = 0", "m = <i>", "m -= <i>", "n, m = m, <i>"),
    *("total += <f>", "total += y", "total += <i>", "total = <f>", "text += <s>[:1]", "flag = <b>"),
    *(
        "m = max(m, <i>)",
        "total = min(<f>, total)",
        "text = max(text, w)",
        "prev = x",
        "late = <a>",
    ),
    *("if best is None or x > best:\n best = x", "if best is None:\n best = x", "best = None"),
    *("if y >= total:\n total, text = y, w", "if m > x:\n m = x\n late = w\nelse:\n ..."),
    *("out.append(<i>)", "out.append(x)", "out.extend(<l>[:2])", "out += [<i>]", "out = [x]"),
    *("out.sort(reverse=True)", "seen.add(<s>)", "seen = set()", "d[w] = d.get(w, 0) + <i>"),
    *("d[<s>] = <i>", "tally[<s>] += <i>", "tally[w] += 1", "lists[w].append(<i>)", "late = out"),
    *(
        "if w not in seen:\n seen.add(w)\n n += 1",
        "while m > 3:\n m -= 2",
        "heapq.heappush(out, x)",
    ),
    *("first, *rest = <l>\nm = first + len(rest)", "count(<s>, <i>)", "count('c')", "assert <b>"),
    *(
        "yield key, <a>",
        "yield <s>, <a>",
        "yield from ((v, <a>) for v in <l>)",
        "m += lists[w] == []",
    ),
    *("def scaled(v):\n return v * m\nn = scaled(<i>)", "late = {'a': <a>}\nlate['b'] = <i>"),
    *("lazy = (v + m for v in numbers)\n...\nn += sum(lazy)", "late = <l>\nlate += [1]"),
    *("try:\n total += float(<s>)\nexcept ValueError:\n ...", "seen.update([<s>, w])"),
    "try:\n ...\n m = int(<a>)\n n += int(<s>)\nexcept Exception:\n m = 0\nelse:\n ...",
    *("sums['n'] += 1", "sums['y'] += <f>", "pair[0] = max(pair[0], <i>)", "pair[1] += <i>"),
    *("if w in times:\n times[w] += 1\nelse:\n times[w] = 1", "late = Point(*<l>[:2]).x"),
    "if (w, x) not in by:\n by[w, x] = []\nby[w, x].append(<i>)",
    *("if out:\n m = out.pop()", "part = numbers[1:]\npart.append(part.pop(0))\nlate = part"),
    *("total -= y", "n = n + 1 if <b> else 0", "last.append(<i>)", "m = len(last)"),
    *("both = (both[0] + <i>, max(both[1], <f>))", "if x > both[0]:\n both = x, <a>"),
    *("pair[<i>] += <i>", "pair[x % 2] = min(pair[x % 2], <i>)", "sums['ny'[x % 2]] += <f>"),
    "late = functools.reduce(lambda a, b: (a[0] + b[0], max(a[1], b[1])), zip(<l>, numbers))",
    *("tally.update(w)", "tally.update({<s>: <i>})", "tally += Counter(<s>)"),
    "for k, run in itertools.groupby(<l>, key=lambda v: v % 2):\n n += k + sum(run)\n ...",
    "if w in seen:\n ...\nelse:\n seen.add(w)\n ...",
]
#: Ways to keep something for each key, after what makes the dict.
ENTRIES = [
    ("{}", "if w not in own or <f> > own[w]:\n own[w] = y"),
    ("{}", "if w not in own or x >= own[w][0]:\n own[w] = x, <s>"),
    ("{}", "if w not in own:\n own[w] = [0, <f>]\nown[w][0] += <i>"),
    ("{}", "if x in own:\n own[x] = min(own[x], <f>)\nelif <b>:\n own[x] = y"),
    ("{}", "a, b = own.get(w, (0, 0))\nown[w] = a + 1, b + <f>"),
    ("{}", "entry = own.setdefault(x, {'n': 0})\nentry['n'] += <i>"),
    ("defaultdict(int)", "own[w] = max(own[w], <i>)"),
    ("defaultdict(Counter)", "if <b>:\n own[x][<s>] += 1"),
    ("defaultdict(lambda: [0, 0.0])", "own[w][0] += 1\nown[w][1] += <f>"),
]
CHANGES += [
    f"own = {made}\nfor w, x, y in values:\n {lines}\nyield key, dict(own)"
    for made, body in ENTRIES
    for lines in [body.replace("\n", "\n ")]
]
#: Ways to keep the largest items in a heap, and to read it.
HEAPS = [
    "if len(top) < 2:\n heapq.heappush(top, X)\nelse:\n heapq.heappushpop(top, X)",
    "if len(top) < 3:\n heapq.heappush(top, X)\nelif X > top[0]:\n heapq.heapreplace(top, X)",
    "heapq.heappush(top, X)\nif len(top) > 2:\n heapq.heappop(top)",
]
CHANGES += [
    f"top = []\nfor w, x, y in values:\n {lines}\nyield key, {use}"
    for heap in HEAPS
    for item, use in [("y", "sorted(top)"), ("(x, w)", "sorted(top, reverse=True)"), ("x", "top")]
    for lines in [heap.replace("X", item).replace("\n", "\n ")]
]
#: Loops that yield and that only Python can run, which it does for a mapper. ``~`` is any change.
IN_MAPPERS = [
    "while m < x:\n m = 2 * abs(m) + 1\n ~\n yield (key, m), <a>",
    "rest = <l>\nwhile rest:\n yield w, 1\n if <b>:\n  return\n rest = rest[2:]",
    "for j in numbers:\n if j not in out:\n  out.append(j)\n  yield key, out\n ~",
    "j = 9\nwhile j:\n j //= 2\n yield from zip(<l>, [j, j])\n if <b>:\n  break\n yield w, <a>",
    "j = x\nwhile j > 0:\n j -= 3\n try:\n  yield j, 6 // j\n except Exception:\n  yield w, <a>",
]
#: Loops that look at the last item of the list that they fill.
IN_MAPPERS += [
    f"for j in <l>:\n {lines}\nyield key, out"
    for body in [
        "if out and out[-1] == <i>:\n out[-1] = j + <i>\nelse:\n out.append(j)",
        "if not out or j > out[-1]:\n out.append(j)\nelif <b>:\n out[-1] -= j\nelse:\n break",
        "if <b>:\n out.append(j)\nyield j, out[-1]\n~",
    ]
    for lines in [body.replace("\n", "\n ")]
]
BLOCKS = [
    *("if <b>:\n ...", "if <b>:\n ...\nelse:\n ...", "if <b>:\n ...\nelif <b>:\n ...\nelse:\n ..."),
    *("for x in <l>:\n @", "for x in (1, <i>):\n @", "for x in numbers:\n @\nelse:\n ..."),
    *("try:\n ...\nexcept ZeroDivisionError:\n m = -1", "if <b>:\n ...\n return"),
]
JUMPS = ["if <b>:\n ...\n continue", "if <b>:\n break", "if <b>:\n if <b>:\n  continue\n ..."]
LOOPS = [
    *("for w, x, y in values:", "for w, x, y in values:", "for w, x, y in sorted(values):"),
    "for place, (w, x, y) in enumerate(values):",
]
OPENING = """\
    values = list(values)
    numbers = [value[1] for value in values]
    w, x, y = values[0]
    n = m = 0
    total, text, flag, best, prev = <t>, '', False, None, None
    out, seen, d = [], set(), {}
    tally, lists = Counter(), defaultdict(list)
    sums, pair = {'n': 0, 'y': 0}, [0, x]
    times = {}
    by = {}
    last, both = deque(maxlen=2), (0, 0.0)
    if x > -2:
        late = w
"""
ENDINGS = ["(n, m, total)", "(text, flag, best, prev)", "out", "sorted(seen)", "d", "dict(tally)"]
ENDINGS += ["dict(lists)", "late", "x", "(sums, pair, times, by)", "(list(last), both)", "<a>"]


def _filled(rng, text, depth):
    def expression(hole):
        rules = RULES[hole[1]]
        is_leaf = depth <= 0 or rng.random() < 0.45
        return _filled(rng, rng.choice(rules[:VARIABLES] if is_leaf else rules), depth - 1)

    return re.sub("<([ifsbla])>", expression, text)


def _block(rng, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3 if depth > 1 else 2)):
        is_simple = depth <= 0 or rng.random() < 0.65
        choices = CHANGES if is_simple else BLOCKS + JUMPS * in_loop
        for line in _filled(rng, rng.choice(choices), 2).split("\n"):
            indent, rest = " " * 4 * (len(line) - len(line.lstrip())), line.lstrip()
            inner = [rest]
            if rest in ("...", "@"):
                inner = _block(rng, depth - 1, in_loop or rest == "@") if depth >= 0 else ["pass"]
            lines += [indent + one for one in inner]
    return lines


def reducer_source(rng, is_mapper=False):
    """Return a module that defines ``reducer``, whose values are a string, an int and a float."""
    body = [rng.choice(LOOPS), *(f"    {line}" for line in _block(rng, 2, True))]
    if is_mapper:
        change = rng.choice([one for one in CHANGES if "\n" not in one and "count" not in one])
        loop = _filled(rng, rng.choice(IN_MAPPERS).replace("~", change), 1).split("\n")
        body = loop if rng.random() < 0.7 else [body[0], *(f"    {line}" for line in loop)]
    body += _block(rng, 1, False) if rng.random() < 0.4 else []
    body += [f"yield key, {_filled(rng, one, 2)}" for one in ENDINGS if rng.random() < 0.6]
    opening = OPENING.replace("<t>", rng.choice(["0", "0.0", "-1.5", "float('inf')"]))
    lines = "".join(f"    {line}\n" for line in [*body, "yield key, None"])
    return f"{HEADER}\ndef reducer(key, values):\n{opening}{lines}"


def groups(rng, count, oddness):
    """Return the values of some keys. A few are of another type, or are very large."""

    def pick(usual, odd):
        return rng.choice(odd if rng.random() < oddness else usual)

    def value():
        word = pick(["a", "b", "a", "ab", "é", "7", "1.5"], [None, ""])
        number = pick(range(-2, 9), [None, 2.0, True, 2**62, 2**53 + 1])
        return word, number, pick([0.1, 0.7, 1.5, -2.25, 1e16, 3.0], [-0.0, 3, float("inf")])

    return [[value() for _ in range(rng.randint(1, 6))] for _ in range(count)]
