"""Random mappers from the compiler's subset, and awkward lines for them."""

HEADER = """
import math, re
from daskmr import count

WORD = re.compile(r"[\\w']+")
STOP = {"a", "the", "é", "a-rather-long-word"}
CODES = {"a": 1, "b": 20, "the": -3}
LIMIT = 3
NAMES = ["zero", "one", "two"]
MARKS = str.maketrans("a", "é", "-'")

def head(text, size=2):
    if not text:
        return "?"
    return text[:size]

def note(text):
    if text:
        count(("noted", 1))

def pieces(text):
    for piece in text.split("-"):
        yield piece.strip()
"""

WORDS = ["a", "b", "the", "The", "ab", "abc", "it's", "a-b", "a::b", "x.y", "eightchr", "ninechars"]
WORDS += ["a-rather-long-word", "w" * 33, "z" * 70, "A B", "42"]
ODD_WORDS = ["", " ", "é", "Éa", "ß", "ΟΣ", "İ", "да нет", "a\xa0b", "a\u2003", "\x1ca", "😀", "\0"]
ODD_WORDS += ["a\0", ":::", "  a  b ", "\x0b", "²", "\x85", "-", "ǅ"]
INTS = ["0", "1", "2", "-1", "7", "42", "007", "-0", "12345678", "123456789", "-9876543210"]
ODD_INTS = ["1_0", "+5", " 3", "٣", "", "-", "1.5", "0x1", "9223372036854775807", "9" * 18]
ODD_INTS += ["9223372036854775808", "-9223372036854775808", "9007199254740993", "--1", "1\0"]
FLOATS = ["0.1", "0.2", "-0.0", "0.0", "3", "1.5", "-2.25", "1e16", "123456.789", ".5", "5."]
ODD_FLOATS = ["nan", "inf", "-inf", "1e400", "1_0.5", ".", "", "1.2.3", "0.30000000000000004"]
ODD_FLOATS += ["9007199254740993", "0.000000000000000001", "1e-320", " 1.5 ", "-.", "1,5"]


def rows(rng, count, oddness):
    """Return rows of two words, an int and a float."""

    def pick(usual, odd):
        return rng.choice(odd if rng.random() < oddness else usual)

    words = WORDS, ODD_WORDS
    return [
        [pick(*words), pick(*words), pick(INTS, ODD_INTS), pick(FLOATS, ODD_FLOATS)]
        for _ in range(count)
    ]


def lines(rng, count, oddness):
    def spoil(row):
        return rng.choice([row[:3], [], [*row, "x"], ["\udcff", *row[1:]]])

    return [
        "\t".join(spoil(row) if rng.random() < oddness / 8 else row)
        for row in rows(rng, count, oddness)
    ]


#: For each type, ways to make it. A letter in braces is another expression of that type.
RULES = {
    "s": [
        *("{s}.strip()", "{s}.lower()", "{s}.upper()", "{s}.lstrip('aé')", "{s}.rstrip('b.')"),
        *("{s}[:2]", "{s}[1:]", "{s}[-3:-1]", "{s}[2:40]", "({s} + 'x')[-1]", "({s} + {s})"),
        *("{s}.replace('a', 'éé')", "{s}.replace('ab', '')", "{s}.partition('-')[2]", "head({s})"),
        *("{s}.partition('::')[0]", "f'{{({i})}}:{{word}}'", "str({f})", "({s} or 'none')"),
        *("({s} if {b} else {s})", "min({s}, {s})", "{s}.split('b')[-1]", "head({s}, size=LIMIT)"),
        *("{l}[0]", "{s}[0]", "path[-4:]", "'a'", "{l}[{i} % 2 - 1]", "{s}[{i} % 3 - 1]"),
        *("{s}.title()", "{s}.translate(MARKS)", "re.sub('[ab]+', '-', {s})", "NAMES[{i} % 3]"),
        *("'<<>>:<<>>'.format({s}, {f})", "f'{{float(x):.1f}}'", "{s}.rpartition('a')[0]"),
    ],
    "l": [
        *("{s}.split()", "{s}.split('-')", "{s}.split('::')", "line.split()", "line.split('\\t')"),
        *("line.split(None, 1)", "{s}.split('a', maxsplit=1)", "{l}[1:]", "{l}[:-1]", "{l}[-2:5]"),
        *(
            "WORD.findall({s})",
            "re.findall('[^a-c]+', {s})",
            r"re.findall(r'\b\w+\b', {s})",
            "line.lower().split()",
            "re.findall('[^a]+', line)",
        ),
    ],
    "i": [
        *("len({s})", "len({l})", "({i} + {i})", "({i} - {i})", "({i} * {i})", "({i} // -3)"),
        *("({i} % 7)", "({i} // {i})", "abs({i})", "(-{i})", "int({f})", "round({f})", "LIMIT"),
        *("math.floor({f})", "({b} + {b})", "{s}.count('a')", "CODES.get({s}, 0)", "max({i}, {i})"),
        *("({i} if {b} else {i})", "({i} and {i})", "1", "int({b})", "({i} ** 2)", "{s}.find('b')"),
    ],
    "f": [
        *("({f} + {f})", "({f} * {i})", "({i} / 3)", "({f} / {f})", "({f} - {i})", "float({i})"),
        *("({f} // 0.7)", "({f} % -1.5)", "abs({f})", "(-{f})", "min({f}, {f})", "0.1"),
        *("round({f}, 1)", "({f} ** 2)", "math.sqrt(abs({f}))"),
    ],
    "b": [
        *("({i} < {i})", "({f} >= {i})", "({f} != {f})", "({s} == 'a')", "({s} != {s})"),
        *("({s} < {s})", "({s} >= 'b')", "({s} in STOP)", "({i} not in (1, 2))", "('a' in {s})"),
        *("(not {s})", "bool({l})", "({b} and {b})", "({b} or {b})", "(0 < {i} <= LIMIT)"),
        *("{s}.startswith('a')", "{s}.endswith(('b', 'rather-long-word'))", "{s}.isalpha()"),
        *("{s}.isdigit()", "(word is None)", "(not {f})", "({s} in 'aébc')"),
        *("{s}.islower()", "{s}.isupper()", "({s}.find('b', {i}) > 1)", "(other != None)"),
    ],
}

KEYS = ["s", "s", "s", "s", "i", "b", "f", "si", "ssb"]
OPENINGS = {
    "text": [
        "word, other, n, x = line.split('\\t')",
        "fields = line.split('\\t'); word = fields[0]; other = fields[1]; n, x = fields[2:4]",
        "word, *rest, x = line.split('\\t'); other, n, *_ = rest",
    ],
    "table": [
        "word = record['word']; other = record.get('other'); n = record['n']; x = record['x'];"
        " line = word + ' ' + other",
        "word = record.get('word', ''); other = record.get('absent', 'a'); n = record['n'];"
        " x = record['x'] if 'x' in record else 0.5; line = word + ' ' + other",
    ],
}


class Writer:
    """Writes one mapper, whose values all have the type ``value``."""

    def __init__(self, rng, value):
        self.rng = rng
        self.value = value
        self.key = rng.choice(KEYS)
        self.names = 0

    def expression(self, kind, known, depth):
        if kind in known and (depth <= 0 or self.rng.random() < 0.3):
            return self.rng.choice(known[kind])
        head, *tails = (
            self.rng.choice(RULES[kind]).replace("{{", "<<").replace("}}", ">>").split("{")
        )
        for tail in tails:
            inner = self.expression(tail[0], known, depth - 1)
            # Before Python 3.12, an f-string's expression can hold no quote and no backslash.
            head += ("len(word)" if head.startswith("f'") else inner) + tail[2:]
        return head.replace("<<", "{").replace(">>", "}")

    def pair(self, known):
        key = self.key if self.rng.random() < 0.97 else self.rng.choice(KEYS)
        keys, values = (
            ", ".join(self.expression(kind, known, 2) for kind in kinds)
            for kinds in (key, self.value)
        )
        return f"({keys}), ({values})"

    def block(self, known, depth, in_loop):
        rng, lines = self.rng, []
        for _ in range(rng.randint(0, 2)):
            self.names += 1
            name, test = f"v{self.names}", self.expression("b", known, 2)
            choice = rng.randrange(9 if depth else 3)
            if choice == 0:
                kind = rng.choice("sifl")
                lines.append(f"{name} = {self.expression(kind, known, 2)}")
                known = {**known, kind: [*known[kind], name]}
            elif choice == 1:
                leave = "continue" if in_loop else "return"
                action = rng.choice([leave, leave, "count('seen', 2)", "note(other)"])
                lines += [f"if {test}:", f"    {action}"]
            elif choice == 2:
                first, second = (self.expression("i", known, 1) for _ in "12")
                lines += [f"{name} = {first}", f"if {test}:", f"    {name} += {second}"]
                known = {**known, "i": [*known["i"], name]}
            elif choice in (3, 4):
                lines += [f"if {test}:", *self.block(known, depth - 1, in_loop)]
                if choice == 4:
                    lines += ["else:", *self.block(known, depth - 1, in_loop)]
            elif choice == 5:
                lines += ["try:", *self.block(known, depth - 1, in_loop)]
                lines += ["except (ValueError, IndexError):", "    count('bad')"]
            else:
                items = self.expression("l", known, 2)
                inner = {**known, "s": [name, name, *known["s"]]}
                name, items = rng.choice(
                    [
                        *((name, one) for one in (items, items, "pieces(word)", "(word, other)")),
                        (name, "word[:5]"),
                        (f"_, {name}", f"zip(other, {items})"),
                        (f"_, {name}", f"enumerate({items}, 1)"),
                        (name, f"[line[at] for at in range(1, min(4, len({items})))]"),
                    ]
                )
                if choice == 6:
                    test = self.expression("b", inner, 1)
                    lines.append(
                        f"yield from (({self.pair(inner)}) for {name} in {items} if {test})"
                    )
                else:
                    lines += [f"for {name} in {items}:", *self.block(inner, depth - 1, True)]
        if not lines or rng.random() < 0.7:
            lines.append(f"yield {self.pair(known)}")
        return [f"    {line}" for line in lines]


def mapper_source(rng, form, value):
    """Return a module that defines ``mapper``, for lines of text or for a table's records."""
    known = {
        "s": ["word", "other", "line"],
        "i": ["int(n)", "len(other)"],
        "f": ["float(x)"],
        "l": ["word.split()", "line.split()"],
        "b": ["(word < other)", "(len(word) > 2)"],
    }
    writer = Writer(rng, value)
    body = [*writer.block(known, 2, False), f"    yield {writer.pair(known)}"]
    parameter = "line" if form == "text" else "record"
    opening = rng.choice(OPENINGS[form])
    return "\n".join([HEADER, f"def mapper(path, {parameter}):", f"    {opening}", *body, ""])
