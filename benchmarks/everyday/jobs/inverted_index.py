"""For each word, the documents that hold it."""

import string
from typing import Any

from benchmarks.everyday.api import Job, Pairs

STOP_WORDS = {"the", "of", "and", "to", "a", "in", "is", "that", "it", "was", "for", "on", "with"}


def tokenize(text: str) -> list[str]:
    words = [word.strip(string.punctuation).lower() for word in text.split()]
    return [word for word in words if word and word not in STOP_WORDS]


def postings(path: str, line: str) -> Pairs:
    doc_id, text = line.split("\t")
    for word in set(tokenize(text)):
        yield word, doc_id


def posting_list(word: str, doc_ids: Any) -> Pairs:
    yield word, sorted(doc_ids)


job = Job("inverted index").map(postings).reduce(posting_list)
