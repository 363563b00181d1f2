"""The average score of each author's comments."""

from typing import Any

from daskmr import emit, process
from daskmr.pipeline import Pipeline

COMMENTS = [
    {"author": "owl", "score": 12},
    {"author": "fox", "score": 3},
    {"author": "owl", "score": 7},
    {"author": "hare", "score": 30},
    {"author": "owl", "score": 2},
]


def print_averages(comments: list[dict[str, Any]]) -> Pipeline:
    with process() as p:
        p.seed(comments)

        @p.map
        def by_author(comment: dict[str, Any]) -> None:
            emit(comment["author"], score=comment["score"], count=1)

        @p.reduce
        def totals(author: str, parts: list[dict[str, int]]) -> dict[str, int]:
            return {field: sum(part[field] for part in parts) for field in ("score", "count")}

        @p.translate
        def average(author: str, total: dict[str, int]) -> float:
            return total["score"] / total["count"]

        p.dump(lambda author, mean: print(f"{author} averages {mean:g}"))
    return p


if __name__ == "__main__":
    print_averages(COMMENTS)
