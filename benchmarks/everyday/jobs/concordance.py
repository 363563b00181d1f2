"""Each use of some keywords in reviews, with the words on either side of it."""

from typing import Any

from benchmarks.everyday.mrjob import JSONValueProtocol, MRJob, Pairs


class MRConcordance(MRJob):
    INPUT_PROTOCOL = JSONValueProtocol

    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--keywords", default="rude,slow,not,but")
        self.add_passthru_arg("--width", type=int, default=3)

    def mapper_init(self) -> None:
        self.keywords = set(self.options.keywords.split(","))

    def mapper(self, _: None, review: dict[str, Any]) -> Pairs:
        words = review["text"].split()
        width = self.options.width
        for i, word in enumerate(words):
            keyword = word.strip(".,!?").lower()
            if keyword in self.keywords:
                left = " ".join(words[max(0, i - width) : i])
                right = " ".join(words[i + 1 : i + 1 + width])
                yield (review["business_id"], keyword), f"{left} [{word}] {right}".strip()

    def reducer(self, key: Any, snippets: Any) -> Pairs:
        found = sorted(snippets)
        yield key, {"uses": len(found), "examples": found[:5]}
