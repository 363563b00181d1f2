"""Making strings: of other strings, and of numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from daskmr.columnar import most_bytes, require, require_at_most
from daskmr.columnar.columns.alphabets import alphabet
from daskmr.columnar.columns.buffer import PADDING, Array, Buffer, windows_of
from daskmr.columnar.columns.text import Text, encode

#: A piece of each row's text. A string is the same in every row.
Fragment = Text | str
_MAX_PENDING = 16
#: ``translate`` goes through the text once for each letter beyond ASCII, up to this many.
_MAX_REPLACED = 24


def glued(fragments: Sequence[Fragment], rows: int | None = None) -> Text:
    """Concatenate each row's ``fragments``, with the rows end to end in a buffer of their own.

    The number of ``rows`` is needed only if no fragment is a column.
    """
    pieces: list[Text | bytes] = []
    for fragment in fragments:
        if isinstance(fragment, str) and pieces and isinstance(pieces[-1], bytes):
            pieces[-1] += encode(fragment)
        elif isinstance(fragment, Text) or fragment:
            pieces.append(encode(fragment) if isinstance(fragment, str) else fragment)
    texts = [piece for piece in pieces if isinstance(piece, Text)]
    sizes = np.full(rows or len(texts[0]), sum(len(p) for p in pieces if isinstance(p, bytes)))
    for text in texts:
        sizes += text.sizes
    ends, total = sizes.cumsum(), int(sizes.sum())
    require_at_most(total, most_bytes(), "too much text to copy")
    starts = ends - sizes
    if len(pieces) == len(texts) == 1:
        data = texts[0].buffer.gathered(texts[0].starts, sizes, starts, total)
        return Text(Buffer(data.tobytes()), starts, ends)
    widths = [int(p.sizes.max(initial=0)) if isinstance(p, Text) else len(p) for p in pieces]
    # If the rows are much alike, each gets room for the longest. A piece can then be copied at the
    # width of the longest in its column, since the next one overwrites the excess.
    room = sum(widths)
    has_room = max(widths, default=0) <= PADDING and 0 < room * len(sizes) <= 6 * total
    target = np.empty(room * len(sizes) if has_room else total, np.uint8)
    places = np.arange(0, len(target), room) if has_room else starts.copy()
    for piece, width in zip(pieces, widths):
        if not width or not len(places):
            continue
        if isinstance(piece, bytes):
            windows_of(target, width)[places] = np.void(piece)
        elif has_room:
            windows_of(target, width)[places] = windows_of(piece.buffer.padded, width)[piece.starts]
        else:
            piece.buffer.copy(piece.starts, piece.sizes, target, places)
        places += piece.sizes if isinstance(piece, Text) else width
    if len(target) > total:
        spaced, target = target.view(f"V{room}"), np.empty(total + room, np.uint8)
        windows_of(target, room)[starts] = spaced
    return Text(Buffer(target[:total].tobytes()), starts, ends)


def joined(*fragments: Fragment) -> Text:
    """Do ``glued``, unless rows that share their text would take too much memory when apart."""
    text = _Joined(fragments)
    text.require_copyable()
    return text


class _Joined(Text):
    """Strings that are glued when they are first read, so that ``a + b + c`` is copied once."""

    def __init__(self, fragments: Sequence[Fragment]) -> None:
        self.sizes = np.zeros(
            next(len(fragment) for fragment in fragments if isinstance(fragment, Text)), np.intp
        )
        self._fragments: list[Fragment] = []
        for fragment in fragments:
            self.sizes += fragment.sizes if isinstance(fragment, Text) else len(encode(fragment))
            pending = fragment._fragments if isinstance(fragment, _Joined) else []
            self._fragments += pending if 0 < len(pending) < _MAX_PENDING else [fragment]
        self.is_lines = False

    def __len__(self) -> int:
        return len(self.sizes)

    def __getattr__(self, name: str) -> Any:
        if name not in ("buffer", "starts", "ends"):
            raise AttributeError(name)
        text, self._fragments = glued(self._fragments), []
        self.buffer, self.starts, self.ends = text.buffer, text.starts, text.ends
        return getattr(text, name)


@cache
def _groups() -> Array:
    """Return the four digits of each number below 10,000, as the bytes of one word."""
    places: Array = np.arange(10_000)[:, None] // np.array([1000, 100, 10, 1]) % 10
    return (places + ord("0")).astype(np.uint8).view(np.uint32).ravel()


def digits(numbers: Array, width: int = 1) -> Text:
    """Return ``format(row, f"0{width}d")``."""
    is_negative, rest = numbers < 0, np.abs(numbers).view(np.uint64)
    longest = len(str(rest.max(initial=0)))
    sizes = 1 + is_negative.astype(np.intp)
    for power in range(1, longest):
        sizes += rest >= np.uint64(10**power)
    sizes = np.maximum(sizes, width)
    # Each row gets some groups of four digits, of which it uses the last ones.
    words = np.empty((len(numbers), (int(sizes.max(initial=1)) + 3) // 4), np.uint32)
    for group in reversed(range(words.shape[1])):
        higher = rest // np.uint64(10_000)
        lowest = (rest - higher * np.uint64(10_000)).view(np.int64)
        words[:, group], rest = _groups().take(lowest), higher
    data = words.view(np.uint8).ravel()
    ends = np.arange(1, len(numbers) + 1) * (4 * words.shape[1])
    starts = ends - sizes
    data[starts[is_negative]] = ord("-")
    return Text(Buffer(data.tobytes()), starts, ends)


def fixed_point(floats: Array, places: int) -> Text:
    """Return ``format(row, f".{places}f")``. Python does those that are huge, or nearly ties."""
    scaled = np.abs(floats) * 10.0**places
    whole = np.rint(scaled)
    # Below this size, the rounding of the product moves it by far less than the margin.
    are_sure = (scaled < 2**40) & (np.abs(scaled - whole) < 0.499)
    text = digits(np.where(are_sure, whole, 0).astype(np.int64), places + 1)
    point = text.ends - places
    fragments: list[Fragment] = [
        _repeated("-", np.signbit(floats)),
        Text(text.buffer, text.starts, point),
    ]
    text = glued([*fragments, ".", Text(text.buffer, point, text.ends)] if places else fragments)
    rows = np.flatnonzero(~are_sure)
    return text.patched(rows, [f"{one:.{places}f}" for one in floats.take(rows).tolist()])


def padded(text: Text, width: int, fill: str = " ", side: str = "<") -> Text:
    """Return ``row.ljust(width, fill)``, or ``rjust`` for the side ``">"``."""
    if not width or not (missing := np.maximum(width - text.lengths(), 0)).any():
        return text
    padding = _repeated(fill, missing)
    return joined(text, padding) if side == "<" else joined(padding, text)


def zero_filled(text: Text, width: int) -> Text:
    """Return ``row.zfill(width)``."""
    if not (missing := np.maximum(width - text.lengths(), 0)).any():
        return text
    after = text.starts + text.has_affix(("+", "-"), at_end=False)
    sign, rest = Text(text.buffer, text.starts, after), Text(text.buffer, after, text.ends)
    return joined(sign, _repeated("0", missing), rest)


def _repeated(string: str, counts: Array) -> Text:
    """Return ``string * row``."""
    unit, starts = encode(string), np.zeros(len(counts), np.intp)
    return Text(Buffer(unit * int(counts.max(initial=0))), starts, counts * len(unit))


def has_exponent(floats: Array) -> Array:
    """Say which floats ``repr`` does not write as plain digits. msgspec spells those its way."""
    sizes = np.abs(floats)
    unusual: Array = ~((sizes >= 1e-4) & (sizes < 1e16)) & (floats != 0)
    return unusual


def floats_spelled(floats: Array, spell: Callable[[float], str]) -> Text:
    """Return ``spell(row)``, which must be ``repr(row)`` for any that has no exponent."""
    import msgspec

    # msgspec finds the same shortest digits as ``repr``, several times as quickly.
    text = Text.lines(msgspec.json.Encoder().encode_lines(floats.tolist()))
    rows = np.flatnonzero(has_exponent(floats))
    return text.patched(rows, list(map(spell, floats.take(rows).tolist())))


def translated(text: Text, table: dict[int, Any]) -> Text:
    """Return ``row.translate(table)``."""
    deleted, changes, others = _translation(tuple(table.items()))
    text = text.dense()
    if others:
        present = set(text.buffer.wide_codes.tolist())
        others = {old: new for old, new in others.items() if old < 128 or old in present}
        require(len(others) <= _MAX_REPLACED, "a table that changes many letters")
    text = text.without(text.buffer.mask(alphabet(deleted))) if deleted else text
    if changes:
        is_lines = text.is_lines and changes.count(b"\n") == 1 and changes[10] == 10
        text = Text(Buffer(text.buffer.data.translate(changes)), text.starts, text.ends, is_lines)
    for old, new in others.items():
        text = text.replace(chr(old), new)
    return text


@lru_cache(maxsize=16)
def _translation(table: tuple[tuple[Any, Any], ...]) -> tuple[str, bytes, dict[int, str]]:
    """Return what a table deletes, its changes within ASCII as a table for bytes, and the rest."""
    codes = [one for pair in table for one in pair if one is not None and type(one) is not str]
    are_usual = all(type(code) is int and 0 <= code < 0x110000 for code in codes)
    require(are_usual and all(type(old) is int for old, _ in table), "an unusual table")
    news = {old: chr(new) if type(new) is int else new for old, new in table}
    deleted = "".join(chr(old) for old, new in news.items() if not new)
    simple = {old: new for old, new in news.items() if old < 128 and new and len(encode(new)) == 1}
    others = {old: new for old, new in news.items() if new and old not in simple}
    made = "".join([*simple.values(), *others.values()])
    require(others.keys().isdisjoint(map(ord, made)), "a table that makes what it changes")
    changes = bytes.maketrans(bytes(simple), encode("".join(simple.values()))) if simple else b""
    return deleted, changes, others
