"""The functions of ``re`` on a column: ``match``, ``search``, ``findall``, ``split`` and ``sub``.

``matching`` decides most rows. Python matches the others, and gives their spans.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np

from daskmr.columnar import require
from daskmr.columnar.columns import Lists, Tuples
from daskmr.columnar.columns.alphabets import alphabet
from daskmr.columnar.columns.arrays import distinct, ramps
from daskmr.columnar.columns.buffer import Array, Buffer, rank
from daskmr.columnar.columns.text import Text, encode, require_bytes
from daskmr.columnar.kernels.containers.sequences import iterated
from daskmr.columnar.kernels.formatting import glued
from daskmr.columnar.kernels.match_objects import Matches, group_number, group_spans, where_valid
from daskmr.columnar.kernels.matching import (
    FAILED,
    MATCHED,
    UNDECIDED,
    Matcher,
    first_bytes,
    is_in_words,
)
from daskmr.columnar.kernels.patterns import (
    ENDLESS,
    Anchor,
    Elements,
    Literal,
    Look,
    Repeat,
    elements_of,
    openers,
    shortest,
)
from daskmr.columnar.kernels.splitting import runs

#: Each attempt has a row in several arrays.
_FEW_ATTEMPTS, _MAX_ATTEMPTS = 2**12, 2**21
_FEW_UNDECIDED = 100
_REFERENCE = re.compile(r"\\([1-9](?!\d)|g<\w{1,99}>)", re.ASCII)


def _elements(pattern: re.Pattern[str], text: Text) -> Elements | None:
    """Return the elements of ``pattern``. ``re.MULTILINE`` means nothing if no row has an LF."""
    is_idle = pattern.flags & re.MULTILINE and not text.holds(text.buffer.places(b"\n")).any()
    return elements_of(pattern, int(re.MULTILINE) if is_idle else 0)


def _by_python(
    pattern: re.Pattern[str], method: str, text: Text, rows: Array
) -> tuple[Array, Array]:
    """Have Python match some rows. Return the row of each match, and their marks."""
    some = text.take(rows)
    some.require_copyable()
    found: Iterable[Any] = map(getattr(pattern, method), some.tolist())
    if method == "finditer":
        found = list(map(list, found))
        counts, matches = list(map(len, found)), list(chain.from_iterable(found))
    else:
        found = list(found)
        counts, matches = list(map(bool, found)), list(filter(None, found))
    owners = rows.repeat(np.array(counts, np.intp))
    flat = chain.from_iterable(chain.from_iterable(match.regs for match in matches))
    offsets = np.fromiter(flat, np.intp).reshape(-1, 2 * pattern.groups + 2).T
    strings = text.take(owners)
    places = [strings.characters(0, mark).ends for mark in offsets.clip(0)]
    return owners, np.where(offsets < 0, -1, places)


def matched(pattern: re.Pattern[str], text: Text, method: str) -> Any:
    """Return what ``match``, ``fullmatch`` or ``search`` gives."""
    elements = _elements(pattern, text := text.dense())
    verdicts = np.full(len(text), UNDECIDED, np.uint8)
    marks = np.full((2 * pattern.groups + 2, len(text)), -1)
    if elements is not None and text.buffer.size:
        is_search = method == "search" and elements[:1] != (Anchor("^"),)
        # The pattern of a search often matches at the start, and then no other place is tried.
        if not is_search or pattern.match(text.take(np.arange(1)).tolist()[0]):
            whole = elements + (Anchor("Z"),) * (method == "fullmatch")
            matcher = Matcher(whole, pattern.groups, text, text.starts)
            verdicts, marks = matcher.verdicts, matcher.marks
        if is_search:
            rows = np.flatnonzero(verdicts != MATCHED)
            verdicts[rows] = UNDECIDED
            if shortest(elements) and 8 * len(rows) > len(text):
                owners, matcher, _ = _everywhere(elements, pattern.groups, text.take(rows))
                ended = np.flatnonzero(matcher.verdicts)
                firsts = ended[np.diff(owners.take(ended), prepend=-1) != 0]
                found = rows.take(owners.take(firsts))
                verdicts[rows], verdicts[found] = FAILED, matcher.verdicts.take(firsts)
                marks[:, found] = matcher.marks.take(firsts, axis=1)
    undecided = np.flatnonzero(verdicts == UNDECIDED)
    if len(undecided):
        rows, found = _by_python(pattern, method, text, undecided)
        marks[:, rows] = found
    return where_valid(Matches(pattern, method, text, marks), marks[1] >= 0)


def _beginnings(elements: Elements, text: Text) -> tuple[Array, Array | None]:
    """Return the places at which to try a pattern that is never empty.

    If it begins with an endless run, and fails at the start of that, then it fails further on in it
    too. So those places are passed over, and returned as a mask.
    """
    buffer, firsts = text.buffer, openers(elements)[0]
    match firsts:
        case (Literal(word),):
            return buffer.places(encode(word)), None
        case (Look((Literal(word),), is_behind=True, is_wanted=True),):
            return buffer.places(encode(word)) + len(encode(word)), None
        case (Look((Repeat(test, 1, 1),), is_behind=True, is_wanted=True),):
            follows = buffer.mask(alphabet(test))[:-1]
            return 1 + np.flatnonzero(first_bytes(elements, buffer)[1:] & follows), None
        case (Anchor("^"),):
            return distinct(text.starts)[0], None
        case (Anchor(word=test),) if test:
            within = _after_alike(buffer.mask(alphabet(test)), text, np.equal)
            return np.flatnonzero(first_bytes(elements, buffer) > within[:-1]), None
    if any(isinstance(first, Anchor | Look) for first in firsts):
        return np.flatnonzero(first_bytes(elements, buffer)), None
    masks, insides = [], []
    for first in firsts:
        is_run = isinstance(first, Repeat)
        masks.append(first_bytes((first._replace(least=1) if is_run else first,), buffer))  # type: ignore[call-arg]
        if isinstance(first, Repeat) and first.most == ENDLESS:
            insides.append(_after_alike(buffer.mask(alphabet(first.test)), text, np.logical_and))
            masks[-1] = masks[-1] > insides[-1][:-1]
    passed_over = reduce(np.logical_or, insides) if insides else None
    return np.flatnonzero(reduce(np.logical_or, masks)), passed_over


def _after_alike(mask: Array, text: Text, are_alike: np.ufunc) -> Array:
    """Say which places, up to the end of the buffer, start no row and are like the one before."""
    found = np.zeros(len(mask) + 1, bool)
    are_alike(mask[1:], mask[:-1], out=found[1:-1])
    found[text.starts] = False
    return found


def _counts(places: Array, lows: Array, ends: Array) -> Array:
    """Count the ``places`` from each of ``lows`` on that lie before its end."""
    if len(places) > len(ends):
        return np.subtract(rank(places, ends), lows)
    # Most rows have one at most, which needs no search.
    padded = np.append(places, [ends.max(initial=0)] * 2)
    counts = (padded.take(lows) < ends).astype(np.intp)
    rows = np.flatnonzero(padded.take(lows + 1) < ends)
    counts[rows] = rank(places, ends.take(rows)) - lows.take(rows)
    return counts


def _everywhere(elements: Elements, groups: int, text: Text) -> tuple[Array, Matcher, Array | None]:
    """Try a pattern at its ``_beginnings``. Return the row of each attempt too."""
    places, passed_over = _beginnings(elements, text)
    lows = rank(places, text.starts)
    counts = _counts(places, lows, text.ends)
    words = [one.text for one in elements if isinstance(one, Literal)]
    if words and len(places) > 2 * len(text):  # A row without one of these needs no attempts.
        counts *= text.contains(max(words, key=len))
    # Python is quicker if a match may begin almost anywhere.
    most = min(max(text.sizes.sum() // 3, _FEW_ATTEMPTS), _MAX_ATTEMPTS)
    require(counts.sum() <= most, "too many places to match")
    owners = np.arange(len(text)).repeat(counts)
    if not text.is_lines or len(owners) != len(places):
        places = places.take(ramps(lows, counts))
    return owners, Matcher(elements, groups, text.take(owners), places), passed_over


def _all_matches(pattern: re.Pattern[str], text: Text) -> tuple[Array, Array]:
    """Return the row of each match that ``finditer`` would give, and their marks."""
    elements = _elements(pattern, text)
    require(elements and shortest(elements) and text.buffer.size, "an unusual pattern")
    assert elements is not None
    if whole_runs := _whole_runs(elements, text):
        return whole_runs
    owners, matcher, passed_over = _everywhere(elements, pattern.groups, text)
    undecided = np.zeros(len(text), bool)
    undecided[owners[matcher.verdicts == UNDECIDED]] = True
    found = np.flatnonzero(matcher.verdicts == MATCHED)
    owners, marks = owners.take(found), matcher.marks.take(found, axis=1)
    shifts = owners.astype(np.int64) * (text.buffer.size + 1)
    is_kept = _in_turn(marks[0] + shifts, marks[1] + shifts)
    if passed_over is not None:
        is_inside = passed_over.take(marks[1]) & (marks[1] < text.ends.take(owners))
        undecided[owners[is_kept & is_inside]] = True
    # Python takes longer to give the spans of its matches than to make the whole call.
    count = np.count_nonzero(undecided)
    require(count <= max(len(text) // 4, _FEW_UNDECIDED), "a pattern with much backtracking")
    is_kept &= ~undecided.take(owners)
    if not is_kept.all():
        owners, marks = owners[is_kept], marks.compress(is_kept, axis=1)
    if not undecided.any():
        return owners, marks
    rows, others = _by_python(pattern, "finditer", text, np.flatnonzero(undecided))
    places = owners.searchsorted(rows)
    return np.insert(owners, places, rows), np.insert(marks, places, others, axis=1)


def _in_turn(starts: Array, ends: Array) -> Array:
    """Say which matches are found by a search that goes on from the end of each one it finds."""
    is_kept = np.ones(len(starts) + 1, bool)
    reach = np.maximum.accumulate(ends)[:-1]
    is_kept[1:-1] = starts[1:] >= reach
    if (~is_kept[1:-1] & (ends[1:] > reach)).any():
        # Each match that is kept leads to another, and each round doubles the length of the jumps.
        jumps = np.append(starts.searchsorted(ends), len(starts))
        while not is_kept.take(reached := jumps[is_kept]).all():
            is_kept[reached], jumps = True, jumps.take(jumps)
    return is_kept[:-1]


def _whole_runs(elements: Elements, text: Text) -> tuple[Array, Array] | None:
    r"""Do ``_all_matches`` for a pattern such as ``\b[a-z]{3,}\b``, which takes or leaves a run."""
    edges = [one for one in (elements[0], elements[-1]) if isinstance(one, Anchor)]
    run = elements[isinstance(elements[0], Anchor)]
    if len(elements) != len(edges) + 1 or not isinstance(run, Repeat):
        return None
    is_endless = run.most == ENDLESS and run.manner != "lazy"
    if not is_endless or not all(is_in_words(run, edge, text.buffer) for edge in edges):
        return None
    parts = runs(text, run.test)
    tokens, owners = parts.flattened(), np.arange(len(text)).repeat(parts.lengths())
    is_wide = alphabet(run.test).has_wide(text.buffer)
    is_kept = (tokens.lengths() if is_wide and run.least > 1 else tokens.sizes) >= run.least
    if edges and edges[0].word and edges[0].word is not run.test:
        words = text.buffer.mask(alphabet(edges[0].word))
        if elements[0] is not run:
            is_first = tokens.starts == text.starts.take(owners)
            is_kept &= is_first | ~words.take(tokens.starts - 1)
        if elements[-1] is not run:
            is_last = tokens.ends == text.ends.take(owners)
            is_kept &= is_last | ~words.take(tokens.ends, mode="clip")
    marks = np.array([tokens.starts, tokens.ends])
    return (owners, marks) if is_kept.all() else (owners[is_kept], marks.compress(is_kept, axis=1))


def _only_run(pattern: re.Pattern[str]) -> Repeat | None:
    """Return the pattern's run, if it is only one class of characters, with or without ``+``."""
    match elements_of(pattern):
        case (Repeat(_, 1, most, "greedy") as run,) if most in (1, ENDLESS):
            return run
    return None


def findall(pattern: re.Pattern[str], text: Text) -> Any:
    """Return ``pattern.findall(row)``."""
    if pattern.pattern == r"\b\w+\b":  # The commonest pattern of all is just the runs of `\w`.
        pattern = re.compile(r"\w+", pattern.flags)
    if (run := _only_run(pattern)) and run.most > 1:
        return runs(text, run.test)
    owners, marks = _all_matches(pattern, text := text.dense())
    groups = [group_spans(text.buffer, marks, n) for n in range(1, pattern.groups + 1) or [0]]
    items = Tuples(tuple(groups)) if groups[1:] else groups[0]
    return Lists.of_lengths(items, np.bincount(owners, minlength=len(text)))


def finditer(pattern: re.Pattern[str], text: Text) -> Lists:
    """Return ``list(pattern.finditer(row))``."""
    owners, marks = _all_matches(pattern, text := text.dense())
    counts = np.bincount(owners, minlength=len(text))
    ordinals = ramps(np.zeros_like(counts), counts)
    matches: Any = Matches(pattern, "finditer", text.take(owners), marks, ordinals)
    return Lists.of_lengths(matches, counts)


def split(pattern: re.Pattern[str], text: Text, maxsplit: int = 0) -> Lists:
    """Return ``pattern.split(row, maxsplit)``."""
    owners, marks = _first_matches(pattern, text := text.dense(), maxsplit)
    require(marks.min(initial=0) >= 0, "a group that takes no part")
    return _gaps(text, owners, marks)


def _first_matches(pattern: re.Pattern[str], text: Text, most: int) -> tuple[Array, Array]:
    """Do ``_all_matches``, but keep only so many in each row, unless that is 0."""
    require(most >= 0, "a negative count")
    owners, marks = _all_matches(pattern, text)
    if not most:
        return owners, marks
    is_kept = np.ones(len(owners), bool)
    is_kept[most:] = owners[most:] != owners[:-most]
    return owners[is_kept], marks.compress(is_kept, axis=1)


def _gaps(text: Text, owners: Array, marks: Array) -> Lists:
    """Return the text of each row before, between and after its matches, and their groups."""
    step = len(marks) // 2
    counts = step * np.bincount(owners, minlength=len(text)) + 1
    stops, before = counts.cumsum(), np.arange(0, step * len(owners), step) + owners
    starts, ends = np.empty((2, stops[-1]), np.intp)
    starts[stops - counts], ends[stops - 1] = text.starts, text.ends
    starts[before + step], ends[before] = marks[1], marks[0]
    for group in range(1, step):
        starts[before + group], ends[before + group] = marks[2 * group : 2 * group + 2]
    return Lists(Text(text.buffer, starts, ends), stops - counts, stops)


def _replaced(text: Text, owners: Array, bounds: Array, news: Text) -> Text:
    """Return the rows with ``news`` in place of the matches that have these ``bounds``."""
    gaps = _gaps(text, owners, bounds)
    pieces: Any = gaps.items
    # Each replacement goes after the gap that comes before its match.
    sizes, before = pieces.sizes.copy(), np.arange(len(owners)) + owners
    sizes[before] += news.sizes
    sizes[gaps.ends - 1] += 1
    ends = sizes.cumsum()
    require_bytes(total := int(ends[-1]))
    starts = ends - sizes
    data = text.buffer.gathered(pieces.starts, pieces.sizes, starts, total)
    news.buffer.copy(news.starts, news.sizes, data, (starts + pieces.sizes).take(before))
    ends = ends.take(gaps.ends - 1) - 1
    data[ends] = ord("\n")
    return Text(Buffer(data.tobytes()), starts.take(gaps.starts), ends)


def sub_each(text: Text, found: Any, news: Any) -> Text:
    """Do ``sub`` with a function. ``found`` has each row's matches, and ``news`` what it gave."""
    found, news = iterated(found), iterated(news).items
    if not len(news):
        return text
    require(isinstance(found.items, Matches) and isinstance(news, Text), "an unusual replacement")
    owners = found.owners()
    bounds = found.items.byte_span() + text.starts.take(owners)
    return _replaced(text, owners, bounds, news)


def subn(pattern: re.Pattern[str], new: str, text: Text, count: int = 0) -> Any:
    r"""Return ``pattern.subn(new, row, count)``, if the only escapes are such as ``\1``."""
    pieces: list[Any] = _REFERENCE.split(new)
    require(not any("\\" in piece for piece in pieces[::2]), "a replacement with escapes")
    names = [piece.removeprefix("g<").removesuffix(">") for piece in pieces[1::2]]
    numbers = [group_number(pattern, int(name) if name.isdigit() else name) for name in names]
    owners, marks = _first_matches(pattern, text := text.dense(), count)
    if len(owners):
        pieces[1::2] = (group_spans(text.buffer, marks, number) for number in numbers)
        text = _replaced(text, owners, marks[:2], glued(pieces, len(owners)))
    return Tuples((text, np.bincount(owners, minlength=len(text))))


def sub(pattern: re.Pattern[str], new: str, text: Text, count: int = 0) -> Text:
    """Return ``pattern.sub(new, row, count)``."""
    if count or "\\" in new:
        return subn(pattern, new, text, count).fields[0]  # type: ignore[no-any-return]
    run, substitute = _only_run(pattern), encode(new)
    if run and not new:
        text = text.dense()
        return text.without(text.buffer.mask(alphabet(run.test)))
    text = text.apart()
    buffer = text.buffer
    if run:
        is_kept = ~buffer.mask(alphabet(run.test))
        is_kept[text.ends] = True
        are_first = ~is_kept
        if run.most > 1:
            are_first[1:] &= is_kept[:-1]
        elif not buffer.ascii:
            are_first &= buffer.bytes & 0xC0 != 0x80
        starts = np.flatnonzero(are_first)
    else:
        marks = _all_matches(pattern, text)[1]
        starts, sizes = marks[0], np.diff(marks[:2].T.ravel(), prepend=0, append=buffer.size)
        is_kept = (np.arange(len(sizes)) & 1 == 0).repeat(sizes)
    require_bytes(len(starts) * len(substitute))
    # Each match shrinks to a byte that UTF-8 never holds, and so does the LF after each row.
    data = buffer.bytes.copy()
    data[starts], data[text.ends], is_kept[starts] = 0xFF, 0xFE, True
    data = np.frombuffer(bytearray(data[is_kept]).replace(b"\xff", substitute), np.uint8)
    ends = np.flatnonzero(data == 0xFE)
    data[ends] = ord("\n")
    is_lines = text.is_lines and "\n" not in new
    return Text.up_to(Buffer(data.tobytes()), ends, is_lines=is_lines)
