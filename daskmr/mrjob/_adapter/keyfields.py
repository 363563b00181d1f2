"""Hadoop streaming's settings for keys: where one ends, how they compare, and where each goes."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from daskmr.errors import PlanError
from daskmr.mrjob.compat import jobconf_from_dict

_OPTION = re.compile(r"-k\s*(\d+)(?:\.(\d+))?([nr]*)(?:,(\d+)(?:\.(\d+))?([nr]*))?|-([nr]+)")
_NUMBER = re.compile(rb"-?(\d+\.?\d*|\.\d+)")
_INVERTED = bytes(reversed(range(256)))

log = logging.getLogger("mrjob")


class Span(NamedTuple):
    """One ``-k`` option. Fields and characters count from 1; an end of 0 is the last."""

    field: int = 1
    char: int = 1
    last_field: int = 0
    last_char: int = 0
    flags: str = ""

    def cut(self, key: bytes, separator: bytes) -> bytes:
        """Return the part of ``key`` that the option names."""
        fields = key.split(separator)[self.field - 1 : self.last_field or None]
        if self.last_char and len(fields) > self.last_field - self.field >= 0:
            fields[-1] = fields[-1][: self.last_char]
        return separator.join(fields)[self.char - 1 :]


def parse_spans(options: str) -> tuple[Span, ...]:
    """Read options like those of ``sort``, such as ``-k1,1 -k2,2nr`` or ``-nr``."""
    spans, flags = [], ""
    for match in _OPTION.finditer(options):
        field, char, own, last_field, last_char, more, general = match.groups("")
        flags += general
        if field:
            ends = int(last_field or 0), int(last_char or 0)
            spans.append(Span(int(field), int(char or 1), *ends, own + more))
    if _OPTION.sub("", options).strip() or any(0 in span[:2] for span in spans):
        raise PlanError(f"cannot read the key options {options!r}; they look like '-k1,1 -k2,2nr'")
    return tuple(span._replace(flags=span.flags or flags) for span in spans or [Span()])


class KeyFields(NamedTuple):
    """The settings of one step. With the defaults, the key ends at the first tab of a line."""

    #: How many fields of a line are its key. With 0, all are.
    length: int = 1
    line_separator: bytes = b"\t"
    key_separator: bytes = b"\t"
    compared: tuple[Span, ...] = ()
    partitioned: tuple[Span, ...] = ()

    @classmethod
    def of(
        cls, jobconf: Mapping[str, str], *, sort_values: bool, for_lines: bool = False
    ) -> KeyFields:
        """Read ``jobconf``. On Hadoop, ``sort_values`` works by making the value a key field.

        It does so here too ``for_lines``, which have no values that a reducer's step could sort.
        """

        def setting(name: str, default: str = "") -> str:
            return str(jobconf_from_dict(jobconf, name, default))

        comparing = setting("mapreduce.partition.keycomparator.options")
        comparator = setting("mapreduce.job.output.key.comparator.class")
        if comparator and not comparator.endswith(".KeyFieldBasedComparator"):
            raise PlanError(f"{comparator} needs Hadoop; daskmr has KeyFieldBasedComparator")
        if comparing and not comparator:
            log.warning(
                "ignoring the key comparator options, as Hadoop does unless"
                " mapreduce.job.output.key.comparator.class is a KeyFieldBasedComparator"
            )
        partitioning = setting("mapreduce.partition.keypartitioner.options")
        if first := whole_number(jobconf, "num.key.fields.for.partition"):
            partitioning = f"-k1,{first}"
        fields = whole_number(jobconf, "stream.num.map.output.key.fields")
        found = cls(
            fields or 1,
            (setting("stream.map.output.field.separator") or "\t").encode(),
            (setting("mapreduce.map.output.key.field.separator") or "\t").encode(),
            parse_spans(comparing) if comparing and comparator else (),
            parse_spans(partitioning) if partitioning else (),
        )
        # One reducer needs no partitioner, and ``sort_values`` needs no second key field.
        is_one_reducer = (whole_number(jobconf, "mapreduce.job.reduces") or 1) == 1
        is_usual_key = found.length <= (2 if sort_values else 1) and found.line_separator == b"\t"
        if is_one_reducer and is_usual_key and not found.compared:
            found, fields = cls(), None
        if not sort_values or (found == cls() and not for_lines):
            return found
        length = fields or (0 if found == cls() else 2)
        return found._replace(length=length, partitioned=found.partitioned or parse_spans("-k1,1"))

    def is_cut_in_two(self, given: bytes, reducers: int) -> bool:
        """Tell whether lines can be sorted by their keys as they are, and need no other change.

        ``given`` is the separator that a reducer gets after each key.
        """
        is_partitioned = self.partitioned and reducers > 1
        return given == self.line_separator and not self.compared and not is_partitioned

    def split(self, line: bytes) -> tuple[bytes, bytes]:
        """Return the key of a mapper's line, and the line as the reducer gets it."""
        fields = line.split(self.line_separator, self.length)
        if len(fields) <= self.length:
            return line, line
        rest = fields.pop()
        key = self.line_separator.join(fields)
        return key, b"%b\t%b" % (key, rest)

    def order(self, key: bytes) -> tuple[bytes | Decimal, ...]:
        """Return what to sort ``key`` by."""
        ranks: list[bytes | Decimal] = []
        for span in self.compared:
            part, reverse = span.cut(key, self.key_separator), "r" in span.flags
            if "n" in span.flags:
                match = _NUMBER.match(part)
                number = Decimal(match[0].decode() if match else 0)
                ranks.append(number.copy_negate() if reverse else number)
            else:
                # Inverted bytes sort backwards. The last byte puts a prefix after a longer text.
                ranks.append(part.translate(_INVERTED) + b"\xff" if reverse else part)
        return (*ranks, key)

    def reducer_of(self, reducers: int, key: bytes) -> int:
        """Return the number that Hadoop's ``KeyFieldBasedPartitioner`` gives ``key``."""
        code = 0
        for span in self.partitioned:
            for byte in memoryview(span.cut(key, self.key_separator)).cast("b"):
                code = (31 * code + byte) & 0x7FFFFFFF
        return code % reducers


def whole_number(jobconf: Mapping[str, str], name: str) -> int | None:
    """Return a setting that counts something, if it is set. Hadoop's -1 means that it is not."""
    text = str(jobconf_from_dict(jobconf, name, -1)).strip()
    if text != "-1" and not text.isdecimal():
        raise PlanError(f"the jobconf {name} must be a whole number, not {text!r}")
    return None if text == "-1" else int(text)
