"""``read_text`` with ``delimiter=`` and ``errors=``."""

import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskmr import InputError, Job, JobError, PlanError, agg, read_text


@settings(max_examples=120)
@given(
    text=st.text("aab\n\n\ré", max_size=24),
    delimiter=st.sampled_from(["a", "aa", "aba", "é", "éaé", "\n", "\n\n", "\r\n", "a\na"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    size=st.integers(1, 30),
)
def test_records_are_those_of_split_wherever_a_file_is_cut(files, text, delimiter, encoding, size):
    data = text.encode(encoding)
    source = read_text(files.make("f", data), delimiter=delimiter, encoding=encoding)
    if "\n" in delimiter and "\r" not in delimiter:
        text = text.replace("\r\n", "\n").replace("\r", "\r" if delimiter == "\n" else "\n")
    *expected, last = text.split(delimiter)
    for count in 1, 2, 5, len(data) + 1:
        assert files.records(source, count, size) == expected + [last] * bool(last)


@settings(max_examples=60)
@given(
    parts=st.lists(st.sampled_from([b"a", b"\xff", b"\xc3", b"\xa9", b"\x81", b"\r", b"\n"])),
    errors=st.sampled_from(["replace", "ignore", "surrogateescape", "backslashreplace"]),
    encoding=st.sampled_from(["utf-8", "cp1252"]),
    size=st.integers(1, 9),
)
def test_bad_bytes_become_what_open_makes_of_them(files, parts, errors, encoding, size):
    data, options = b"".join(parts), {"encoding": encoding, "errors": errors}
    files.make("f", data)
    lines = [line.removesuffix("\n") for line in io.TextIOWrapper(io.BytesIO(data), **options)]
    *records, last = data.decode(**options).split("a")
    for count in 1, 3, len(data) + 1:
        assert files.records(read_text("f", **options), count, size) == lines
        source = read_text("f", delimiter="a", **options)
        assert files.records(source, count, size) == records + [last] * bool(last)


def test_tasks_share_a_file_with_both_options(files):
    files.make("f", "é€\r\n\n".encode() * 3 + b"\r\xff\n\n\xe2\x82\n\n")
    source = read_text("f", delimiter="\n\n", errors="ignore")
    assert len(source.splits(30)) == 30
    assert files.records(source, 30) == ["é€"] * 3 + ["", ""]


def test_a_record_is_placed_at_its_first_line(files):
    source = read_text(files.make("f", b"a\r\nb\r\n\r\n\xff\n\nc\nd\n\ne"), delimiter="\n\n")
    for count in 1, 3, 30:
        placed, [bad] = files.audit(source, count, 4)
        assert placed == [("f:1", "a\nb"), ("f:6", "c\nd"), ("f:9", "e")] and bad.place == "f:4"


def test_mappers_of_records_compile(files, monkeypatch):
    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 0)

    def amounts(path, record):
        name, amount = record.split("\n")
        yield name, int(amount)

    job, source = Job().map(amounts).fold(agg.sum), read_text("f", delimiter="\n--\n")
    files.make("f", "é\n1\n--\nb\n2\n--\né\n3\n--\n")
    result = job.run(source, workers=1)
    assert result.to_dict() == {"é": 4, "b": 2}
    assert result.figures.tasks()[0].tallies["batches compiled"]
    files.make("f", "a\n1\n--\nb\nx\n--\nc\n2\n--\n")
    with pytest.raises(JobError, match="at f:4"):
        job.run(source, workers=1)


def test_a_record_past_the_limit_is_refused_before_the_file_ends(files):
    files.make("f.gz", gzip.compress(b"a\n;\n") + gzip.compress(b"x\n" * 2**19) + b"not gzip")
    with pytest.raises(InputError, match=r"f\.gz:2: .*max_record=1,000 bytes; is delimiter="):
        files.records(read_text("f.gz", delimiter=";", max_record=1000))


def test_a_last_record_that_is_still_being_written_is_left_out(files):
    source = read_text(files.make("f", "a\n\nb\n"), delimiter="\n\n").pinned()
    with open("f", "a") as log:
        log.write("more\n\n")
    assert files.records(source) == ["a"]


def test_options_that_make_no_sense_are_refused():
    for name, value in [
        ("delimiter", ""),
        ("delimiter", b";"),
        ("errors", "skip"),
        ("errors", "namereplace"),
    ]:
        with pytest.raises(PlanError, match=f"{name}= must be"):
            read_text("f", **{name: value})
