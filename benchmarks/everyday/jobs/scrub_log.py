"""Make a log fit to share: drop the debugging lines, and hide users and hosts. No reducer."""

import hashlib
import re

from benchmarks.everyday.mrjob import MRJob, Pairs

USER_RE = re.compile(r"\b(user[= ])(\d+)")
PATH_ID_RE = re.compile(r"(path=\S+/)\d+")
IP_RE = re.compile(r"\b(\d+\.\d+)\.\d+\.\d+\b")


class MRScrubLog(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--salt", default="example")

    def pseudonym(self, match: re.Match[str]) -> str:
        digest = hashlib.sha256((self.options.salt + match.group(2)).encode()).hexdigest()
        return match.group(1) + digest[:10]

    def mapper(self, _: None, line: str) -> Pairs:
        if not line[:4].isdigit():
            self.increment_counter("dropped", "traceback")
            return
        timestamp, message = line[:23], line[24:]
        if message.startswith("DEBUG"):
            self.increment_counter("dropped", "debug")
            return
        message = USER_RE.sub(self.pseudonym, message)
        message = PATH_ID_RE.sub(r"\1:id", message)
        message = IP_RE.sub(r"\1.x.x", message)
        yield timestamp, message
