"""The ten most common words of any text: daskmr run examples/word_count.py README.md"""

import re
from collections.abc import Iterator

from daskmr import Job, agg, read_text


def words(path: str, line: str) -> Iterator[tuple[str, int]]:
    for word in re.findall(r"\w+", line.lower()):
        yield word, 1


job = Job("word count").map(words).fold(agg.sum).top(10)

if __name__ == "__main__":
    from sample_data import arguments_or, documents

    with arguments_or("documents.txt", documents) as paths:
        for word, count in job.run(read_text(paths)):
            print(word, count, sep="\t")
