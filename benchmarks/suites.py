"""What is run: each suite's cases, and who contends in each."""

from typing import NamedTuple

from benchmarks import everyday


class Case(NamedTuple):
    """A job on an input. The rest must match the answer of the first contender to finish."""

    name: str
    job: str
    input: str | None
    contenders: str
    size: float = 1
    output: str = "answer"


CORE = {
    "words": "text.txt",
    "ratings": "ratings.tsv",
    "gap": "ratings.tsv",
    "sort": "records.txt",
}
SIMPLE = {
    "failures": "access.log",
    "mean": "sales.tsv",
    "largest": "sales.tsv",
    "long_words": "text.txt",
}
COMPILABLE = {"words": CORE["words"], "ratings": CORE["ratings"], **SIMPLE}
FORMATS = {
    "csv": ("count_csv", "sales.csv"),
    "jsonl": ("count_jsonl", "sales.jsonl"),
    "parquet": ("count_parquet", "sales.parquet"),
    "gzip": ("ratings", "ratings.tsv.gz"),
}
WRITERS = ("tsv", "txt", "csv", "jsonl", "parquet", "tsv.gz")
#: For each shape of output: its job, its input, the size of that, and the file's suffix.
OUTPUTS = {
    **{f"table-{kind}": ("table", "sales.tsv", 0.5, kind) for kind in ("csv", "jsonl", "parquet")},
    "records": ("large_sales", "sales.jsonl", 0.5, "jsonl"),
    "by-country": ("by_country", "sales.tsv", 0.5, "parquet"),
    "by-shard-csv": ("by_shard", "sales.tsv", 0.5, "csv"),
    "by-shard-parquet": ("by_shard", "sales.tsv", 0.5, "parquet"),
    "rejects": ("rejects", "sales.tsv", 1, "jsonl"),
}
#: For each job that times a step or an aggregate: its input.
STEPS = {
    "large_sales": "sales.jsonl",
    "unique_sales": "sales.jsonl",
    **dict.fromkeys(["store_countries", "other_stores", "by_store"], "sales.csv"),
    **dict.fromkeys(["spread", "approx_ids", "percentile"], "sales.csv"),
    "referred": "halves",
}
BEYOND_MEMORY = ("sort", "distinct", "one_key", "join")
SHUFFLED = ("sort", "distinct", "join")
SMALL = 0.001

PEERS = "loop bag spark duckdb"
NATIVE = "daskmr daskmr-uncompiled"
FRONT_ENDS = "daskmr-cli daskmr-mrjob daskmr-gathered daskmr-task daskmr-process"
BUDGETS = "daskmr-8GB daskmr-200MB daskmr-cluster-500MB"
SMALL_CLUSTERS = "daskmr-125MB daskmr-cluster-500MB daskmr-cluster-private"
MAP_TASKS = "daskmr-cluster-100 daskmr-cluster-1000 daskmr-cluster-10000"

# Cases of one name are one case: a contender that two suites name runs once.
SUITES = {
    "core": [
        Case(job, job, data, f"{PEERS} mrjob {NATIVE} daskmr-combine daskmr-cluster")
        for job, data in CORE.items()
    ],
    "frontends": [
        *(Case(job, job, data, f"loop mrjob daskmr {FRONT_ENDS}") for job, data in CORE.items()),
        Case("words-small", "words", "text.txt", f"loop mrjob daskmr {FRONT_ENDS}", SMALL),
    ],
    "compiled": [
        *(Case(job, job, data, f"{PEERS} {NATIVE}") for job, data in COMPILABLE.items()),
        *(
            Case(f"{job}-x5", job, data, "loop duckdb daskmr", 5)
            for job, data in COMPILABLE.items()
        ),
        Case("revenue", "revenue", "sales.parquet", "dataframe duckdb daskmr"),
        Case("cyrillic", "words", "cyrillic.txt", f"loop bag {NATIVE}"),
        Case("turkish", "long_words", "turkish.txt", f"loop bag {NATIVE}"),
        Case("hours", "hours", "access.log", "loop bag spark daskmr", 0.25),
    ],
    "files": [
        *(
            Case(f"read-{name}{suffix}", job, data, "loop bag duckdb daskmr", size)
            for name, (job, data) in FORMATS.items()
            for suffix, size in (("-small", SMALL), ("", 1))
        ),
        *(
            Case(
                f"write-{name}{suffix}", "convert", "records.txt", "loop daskmr", size, f"a.{name}"
            )
            for name in WRITERS
            for suffix, size in (("-small", SMALL), ("", 0.5))
        ),
        Case("words", "words", "text.txt", "loop bag daskmr"),
        Case("many-files", "words", "scattered", "loop bag daskmr"),
    ],
    "outputs": [
        Case(f"{name}{suffix}", job, data, "loop daskmr", size, f"a.{kind}")
        for name, (job, data, large, kind) in OUTPUTS.items()
        for suffix, size in (("-small", SMALL / 10), ("", large))
    ],
    "steps": [
        Case(f"{job}{suffix}", job, data, "loop daskmr", size, output)
        for job, data in STEPS.items()
        for output in ["a.jsonl" if data == "sales.jsonl" else "answer"]
        for suffix, size in (("-small", SMALL), ("", 0.25 if data == "sales.jsonl" else 0.5))
    ],
    "scale": [
        Case("gap_tuple", "gap_tuple", CORE["gap"], "loop spark daskmr"),
        Case("pagerank", "pagerank", "links.tsv", "loop spark daskmr"),
        Case("join", "join", "halves", "loop spark duckdb daskmr"),
        *(Case(job, job, data, "duckdb daskmr") for job, data in CORE.items()),
        *(Case(f"{job}-x10", job, CORE[job], "duckdb daskmr", 10) for job in CORE if job != "sort"),
        Case("sort-x10", "sort", "halves", "duckdb daskmr", 10),
        *(Case(f"{job}-x10", job, "halves", f"duckdb {BUDGETS}", 10) for job in BEYOND_MEMORY),
        Case("map-tasks", "gap", "ratings.tsv", f"loop {MAP_TASKS}", 0.1),
    ],
    "cluster": [
        Case("sort-x10", "sort", "halves", f"duckdb spark-cluster {SMALL_CLUSTERS}", 10),
        *(
            Case(f"{job}-x10", job, "halves", f"duckdb {SMALL_CLUSTERS}", 10)
            for job in SHUFFLED[1:]
        ),
        *(
            Case(f"{job}-x50", job, "halves", "duckdb daskmr-cluster-500MB", 50)
            for job in SHUFFLED[:2]
        ),
    ],
    "startup": [
        Case("tiny", "tiny", None, "loop bag daskmr daskmr-repeated"),
        Case("slow", "slow", None, "loop bag daskmr"),
    ],
    **{
        suite: [
            Case(job, everyday.PREFIX + job, data, f"loop pool spark {NATIVE}", size)
            for job, (data, size) in cases.items()
        ]
        for suite, cases in everyday.SETS.items()
    },
}


def select(names: list[str]) -> list[Case]:
    """The cases of the named suites, and the named cases with their contenders from every suite."""
    known = {*SUITES, *(case.name for cases in SUITES.values() for case in cases)}
    if unknown := set(names) - known:
        raise LookupError(f"no suite or case is named {min(unknown)!r}; --list shows them")
    chosen: dict[str, Case] = {}
    for name in names:
        for case in (
            c for suite, cases in SUITES.items() for c in cases if name in (suite, c.name)
        ):
            earlier = chosen.get(case.name, case).contenders
            contenders = dict.fromkeys(f"{earlier} {case.contenders}".split())
            chosen[case.name] = case._replace(contenders=" ".join(contenders))
    return list(chosen.values())
