"""An inverted index that ranks each word's documents by TF-IDF. A line is a name, a tab, a text."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from daskmr import Job, MapReduceTask, agg, read_text

Posting = tuple[str, float]

counting = Job("documents").map(lambda path, line: [("documents", 1)]).fold(agg.sum)


def indexing(documents: int) -> MapReduceTask:
    """Every reducer needs the number of documents, so an earlier job has to count them."""
    task = MapReduceTask(verbose=False)

    @task.map
    def frequencies(path: str, line: str) -> Iterator[tuple[str, Posting]]:
        name, _, text = line.partition("\t")
        words = Counter(re.findall(r"\w+", text.lower()))
        length = words.total()
        for word, times in words.items():
            yield word, (name, times / length)

    @task.reduce
    def ranked(word: str, postings: list[Posting]) -> Iterator[tuple[str, list[Posting]]]:
        rarity = math.log(documents / len(postings))
        scored = [(name, frequency * rarity) for name, frequency in postings]
        yield word, sorted(scored, key=lambda posting: -posting[1])

    return task


if __name__ == "__main__":
    from sample_data import arguments_or, documents

    with arguments_or("documents.txt", documents) as paths:
        source = read_text(paths)
        index = indexing(counting.run(source).to_dict()["documents"]).run(source)
    for word, postings in index:
        print(word, *(f"{name}:{score:.4f}" for name, score in postings[:3]), sep="\t")
