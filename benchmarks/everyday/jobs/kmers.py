"""The k-mer spectrum of sequencing reads: how many k-mers occur once, twice, and so on."""

from benchmarks.everyday.api import Job, Pairs, agg

K = 15
COMPLEMENT = str.maketrans("ACGT", "TGCA")
ORDERED = True


def revcomp(seq: str) -> str:
    return seq.translate(COMPLEMENT)[::-1]


def kmers(fname: str, line: str) -> Pairs:
    if line[0] == ">":
        return
    seq = line.strip().upper()
    for i in range(len(seq) - K + 1):
        kmer = seq[i : i + K]
        if "N" not in kmer:
            yield min(kmer, revcomp(kmer)), 1


def multiplicity(kmer: str, n: int) -> Pairs:
    yield n, 1


job = Job("k-mer spectrum").map(kmers).fold(agg.sum).map(multiplicity).fold(agg.sum).sort()
