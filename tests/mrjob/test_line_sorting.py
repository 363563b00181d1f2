"""A program's lines sort, in columns, exactly as ``KeyFields`` says that each should."""

from hypothesis import given, settings
from hypothesis import strategies as st

from daskmr.columnar.comparing.ranking import sort_order
from daskmr.mrjob._adapter.keyfields import KeyFields, Span
from daskmr.mrjob._adapter.programs import sorting

PIECES = [b"\t", b",", b":", b"::", b"-", b".", b"0", b"1", b"9", b"10", b"1" * 25, b"a", b"\0"]
PIECES += [b"\x0b", b"\xff", b"\xc3", b"\xc3\xbf", b" "]
lines = st.lists(st.lists(st.sampled_from(PIECES), max_size=7).map(b"".join), min_size=1)
separators = st.sampled_from([b"\t", b",", b"::", b"\xc3\xbf"])
small = st.integers(0, 3)
flags = st.sampled_from(["", "n", "r", "nr"])
spans = st.lists(st.builds(Span, st.integers(1, 3), st.integers(1, 2), small, small, flags))
spans = spans.map(lambda some: tuple(some[:2]))
all_fields = st.builds(KeyFields, st.integers(1, 3), separators, separators, spans, spans)


def in_columns(lines, fields, reducers):
    [pairs] = sorting.keyed(fields, b"\t", reducers, [[(None, b"\n".join(lines) + b"\n")]], None)
    rows = sort_order(pairs.keys)
    pairs = pairs._replace(keys=pairs.keys.take(rows), values=pairs.values.take(rows))
    as_rows = list(zip(pairs.keys.tolist(), pairs.values.tolist()))
    # A merge compares the same keys as Python objects.
    assert as_rows == sorted(as_rows, key=lambda pair: pair[0])
    is_cut = fields.is_cut_in_two(b"\t", reducers)
    [(_, chunk)], [(_, of_rows)] = sorting.as_chunks(is_cut, [pairs, as_rows], None)
    assert chunk == of_rows
    return chunk.split(b"\n")[:-1]


@settings(max_examples=80)
@given(lines, all_fields, st.sampled_from([1, 3]), st.sampled_from([1, 120]))
def test_lines_sort_and_are_shared_out_as_the_key_options_say(lines, fields, reducers, times):
    lines = (lines * times)[:130]
    pairs = sorted(
        map(fields.split, lines),
        key=lambda pair: (fields.reducer_of(reducers, pair[0]), fields.order(pair[0])),
    )
    assert in_columns(lines, fields, reducers) == [line for _, line in pairs]


def test_numbers_of_any_length_sort_exactly():
    long = b"1234567890" * 5
    rising = [b"-%b1" % long, b"-%b0" % long, b"-10", b"-9.5", b"-9", b"-.05", b"x", b"0.049"]
    rising += [b".05", b"1.%b" % long, b"1.%b1" % long, b"009", b"10.0", b"10.01x", b"11", b"100"]
    for flag, expected in ("n", rising), ("nr", rising[::-1]):
        fields = KeyFields(compared=(Span(flags=flag),))
        assert in_columns(sorted(rising), fields, 1) == expected
