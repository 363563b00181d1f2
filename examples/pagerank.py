"""PageRank, until the ranks stop moving. Each line names a page and a page that it links to."""

from collections.abc import Iterator, Sequence

from daskmr import Job, Result, count, read_text

DAMPING = 0.85
TOLERANCE = 1e-4

#: A page's rank, and the pages that it links to. Ranks average 1.
Page = tuple[float, list[str]]


def link(path: str, line: str) -> Iterator[tuple[str, str | None]]:
    source, target = line.split()
    yield source, target
    yield target, None


def first_rank(name: str, targets: Sequence[str | None]) -> Iterator[tuple[str, Page]]:
    links = [target for target in targets if target is not None]
    count("stranded", not links)
    yield name, (1.0, links)


def share_out(name: str, page: Page) -> Iterator[tuple[str, Page | float]]:
    rank, links = page
    yield name, page
    for target in links:
        yield target, rank / len(links)


graph = Job("links").map(link).reduce(first_rank)
best = Job("best pages").map(lambda name, page: [(name, page[0])]).top(10)


def one_round(spread: float) -> Job:
    """``spread`` is each page's share of the rank of those that link to none."""

    def new_rank(name: str, received: Sequence[Page | float]) -> Iterator[tuple[str, Page]]:
        [(before, links)] = [item for item in received if isinstance(item, tuple)]
        shares = sum(item for item in received if not isinstance(item, tuple))
        rank = 1 - DAMPING + DAMPING * (shares + spread)
        count("moved", abs(rank - before))
        count("stranded", 0 if links else rank)
        yield name, (rank, links)

    return Job("pagerank").map(share_out).reduce(new_rank)


def rank_pages(source: object) -> Result:
    pages = graph.run(source)
    while True:
        # Only two counters come to this process. The pages stay where the last round left them.
        pages = one_round(pages.counters["stranded"] / len(pages)).run(pages)
        if pages.counters["moved"] <= TOLERANCE * len(pages):
            return pages


if __name__ == "__main__":
    from sample_data import arguments_or, links

    with arguments_or("links.txt", links) as paths:
        for name, rank in best.run(rank_pages(read_text(paths))):
            print(f"{name}\t{rank:.3f}")
