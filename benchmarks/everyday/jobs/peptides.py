"""Translates reads in all six frames, and lists the peptides that several reads encode."""

import re
from itertools import product
from typing import Any

from benchmarks.everyday.mrjob import MRJob, Pairs

# The standard genetic code, with its codons in the order TTT, TTC, TTA and so on. A star is a stop.
AMINO_ACIDS = "FFLLSSSSYY**CC*WLLLLPPPPHHQQRRRRIIIMTTTTNNKKSSRRVVVVAAAADDEEGGGG"
CODONS = {"".join(bases): acid for bases, acid in zip(product("TCAG", repeat=3), AMINO_ACIDS)}
COMPLEMENT = str.maketrans("ACGT", "TGCA")
OPEN_FRAME = re.compile(r"(M[^*X]{3,})\*")
WATER_REPELLING = set("AVILMFWC")


def translate(dna: str) -> str:
    return "".join(CODONS.get(dna[i : i + 3], "X") for i in range(0, len(dna) - 2, 3))


class MRPeptides(MRJob):
    def mapper(self, _: None, line: str) -> Pairs:
        if line.startswith(">"):
            return
        forward = line.strip().upper()
        for strand in (forward, forward.translate(COMPLEMENT)[::-1]):
            for frame in range(3):
                for peptide in OPEN_FRAME.findall(translate(strand[frame:])):
                    yield peptide, 1

    def combiner(self, peptide: str, counts: Any) -> Pairs:
        yield peptide, sum(counts)

    def reducer(self, peptide: str, counts: Any) -> Pairs:
        reads = sum(counts)
        if reads >= 3:
            repelling = sum(acid in WATER_REPELLING for acid in peptide)
            yield peptide, {"reads": reads, "hydrophobic": repelling / len(peptide)}
