"""``read_json`` gives what ``json`` gives, however a file is laid out, cut or read."""

import gzip
import json
import tracemalloc

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from daskmr import InputError, Job, JobError, agg, read_json, read_jsonl
from daskmr.io.files.input_file import Piece
from daskmr.io.formats import json_values
from daskmr.io.readers import FileSplit

TEXTS = st.lists(
    st.sampled_from(['{"a"', "},", "[", "]", '"', "\\", "é", ",", "\ud800"]), max_size=3
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -12345, 1.5e-7, 2**70, float("inf")]) | TEXTS.map("".join),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=5,
)


def audit_at(files, source, cuts, size):
    """Read a source's one file in the pieces that ``cuts`` make, and give records with places."""
    [file] = source.listing()
    edges = sorted({cut % file.size for cut in cuts} - {0}) if file.size else []
    pieces = [Piece(file, start, end) for start, end in zip([0, *edges], [*edges, None])]
    source.splits = lambda count: [FileSplit(source.reader, [piece]) for piece in pieces]
    try:
        return files.audit(source, size=size)
    except InputError as error:
        return error.place


CUTS = st.lists(st.integers(0, 1000), max_size=4)


@settings(max_examples=120)
@example(
    documents=[[[], None], [], [[], 2**70]],
    indent=None,
    end="\n",
    encoding="utf-8",
    cuts=[],
    size=1,
)
@given(
    documents=st.lists(st.lists(VALUES, max_size=12) | VALUES, max_size=3),
    indent=st.sampled_from([None, 0, 2]),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    cuts=CUTS,
    size=st.integers(1, 150),
)
def test_records_are_those_of_json_wherever_a_file_is_cut(
    files, documents, indent, end, encoding, cuts, size
):
    text = "\n".join(json.dumps(each, indent=indent, ensure_ascii=False) for each in documents)
    files.make("f", text.replace("\n", end).encode(encoding, "backslashreplace"))
    expected = [one for each in documents for one in (each if type(each) is list else [each])]
    whole = placed, rejected = audit_at(files, read_json("f"), [], 10**6)
    assert [record for _, record in placed] == expected and not rejected
    assert audit_at(files, read_json("f"), cuts, size) == whole


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(['{"a":1}', '{"a":1},', "[", "]", ",", "1", '"', "\n"]), max_size=14),
    CUTS,
    st.integers(1, 30),
)
def test_broken_json_fails_alike_wherever_it_is_cut(files, parts, cuts, size):
    files.make("f", text := "[" + "".join(parts))
    whole = audit_at(files, read_json("f"), [], 10**6)
    assert audit_at(files, read_json("f"), cuts, size) == whole
    if not isinstance(whole, str) and text.count("[") == 1 and text.rstrip().endswith("]"):
        assert [record for _, record in whole[0]] == json.loads(text)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("item", [{"id": 1, "lines": [{"sku": "a"}, {"sku": "b"}]}, [1, 2], "a", 7])
def test_an_ordinary_array_is_read_the_quick_way(files, monkeypatch, item, indent):
    monkeypatch.setattr(json_values, "_skip", None)
    files.make("f", json.dumps([item] * 500, indent=indent))
    assert files.records(read_json("f"), size=1000) == [item] * 500


def test_a_job_reads_an_array_and_a_folder_of_documents(files, where):
    files.make("in/all.json", json.dumps([{"k": n % 2} for n in range(9)], indent=1))
    files.make("in/day=3/one.json.gz", gzip.compress(b'{\n "k": 5\n}'))
    result = Job().run(read_json("in", key="k"), partitions=3, **where)
    assert list(result) == [*((n % 2, {"k": n % 2}) for n in range(9)), (5, {"k": 5, "day": "3"})]


def test_mappers_compile_and_an_error_names_the_line_and_the_record(files, monkeypatch):
    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 0)

    def inverse(path, item):
        yield path, 6 // item["n"]

    job = Job().map(inverse).fold(agg.sum)
    files.make("f", json.dumps([{"n": 1}, {"n": 2}], indent=1))
    result = job.run(read_json("f"), workers=1)
    assert list(result) == [("f", 9)] and result.figures.tasks()[0].tallies["batches compiled"]
    files.make("f", json.dumps([{"n": 1}, {"n": 2}, {"n": 0}], indent=1))
    with pytest.raises(JobError, match=r"at f:8 \(record 3\)"):
        job.run(read_json("f"), workers=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[\n{"a": 1},\n]',
            "f:3: not valid JSON: .* column 1, where it has ']'; JSON has no trailing commas",
        ),
        ('[{"a": 1},\n{"a": ', "f:2: .* cut off"),
        ("[1,\n2", "f:2: .*never closes.* cut off"),
        ("[1 2]", "f:1: .*Expecting ',' or ']' at column 4"),
        ("2024-01-31", "f:1: .*Extra data"),
        ("[" * 10**6, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_file_that_is_not_json_fails_whatever_may_be_skipped(files, text, message):
    with pytest.raises(InputError, match=message):
        files.audit(read_json(files.make("f", text)))


def test_a_record_that_is_not_utf8_can_be_set_aside_or_decoded(files):
    files.make("f", b'["a",\n"\xe9", "b"]')
    placed, [bad] = files.audit(read_json("f"))
    assert [record for _, record in placed] == ["a", "b"] and bad.place == "f:2 (record 2)"
    assert files.records(read_json("f", encoding="cp1252"), 3) == ["a", "é", "b"]
    files.make("f", '["é"]'.encode("utf-16"))
    assert files.records(read_json("f", encoding="utf-16"), 3) == ["é"]


@pytest.mark.parametrize(
    ("start", "hint"), [(b'{"rows": [NaN, ', "top-level array"), (b"[1, [", "")]
)
def test_a_huge_value_is_refused_without_being_read_whole(files, start, hint):
    files.make("f.gz", gzip.compress(start) + gzip.compress(b"1," * 2**19) * 500)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"f.gz:1: .*max_record=100,000 bytes.*{hint}"):
            files.records(read_json("f.gz", max_record=100_000))
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_the_limit_is_on_an_item_and_not_on_its_array(files):
    files.make("f", json.dumps([{f"k{n}": n} for n in range(10, 99)]))
    assert len(files.records(read_json("f", max_record=11))) == 89
    with pytest.raises(InputError, match="max_record=10 "):
        files.records(read_json("f", max_record=10))


@pytest.mark.parametrize(
    "text",
    [json.dumps(["a", "b"], indent=2), json.dumps({"a": ["b"]}, indent=0), '[{"a":1},\n{"a":2}]'],
)
def test_read_jsonl_sends_an_indented_file_to_read_json(files, text):
    for count in 1, len(text):
        with pytest.raises(InputError, match=r"f:1: .* over many lines.* use read_json$"):
            files.audit(read_jsonl(files.make("f", text)), count)


@pytest.mark.parametrize("start", ["[\n", '{\n  "note": 1\n}\n', '[{"a":1},\n', "{\n "])
def test_json_lines_whose_first_lines_look_indented_only_have_bad_records(files, start):
    text = start + '{"n": 1}\n' * 3
    for count in 1, len(text):
        placed, bad = files.audit(read_jsonl(files.make("f", text)), count)
        assert [record for _, record in placed] == [{"n": 1}] * 3
        assert len(bad) == start.count("\n")


@pytest.mark.parametrize("compile", [True, False])
def test_small_documents_share_a_batch_and_keep_their_own_paths(files, monkeypatch, compile):
    monkeypatch.setattr("daskmr.engine.planning.COMPILE_BYTES", 0)
    texts = b'{\r\n "n": 1\r\n}\r\n', b'{"n": "\xff"}', b'{"n": 2}', b'[{"n": 3}]', b'{"n": 4}'
    names = [files.make(name, text) for name, text in zip("abcde", texts)]
    assert len(list(files.batches(read_json(names)))) == 3

    def numbers(path, document):
        yield path, document["n"]

    options = {"workers": 1, "skip_errors": 1, "compile": compile}
    result = Job().map(numbers).run(read_json(names), **options)
    assert list(result) == [("a", 1), ("c", 2), ("d", 3), ("e", 4)]
    assert [bad.place for bad in result.rejected] == ["b:1 (record 1)"]
    result = Job().map(numbers).run(read_json(names[::2]), **options)
    assert list(result) == [("a", 1), ("c", 2), ("e", 4)]
    assert result.figures.tasks()[0].tallies["batches compiled"] == compile


def test_a_small_document_is_pinned_too(files):
    source = read_json(files.make("f", '{"n": 1}')).pinned()
    files.make("f", '{"n": 2}')
    with pytest.raises(InputError, match="not the file that the job started with"):
        files.records(source)
