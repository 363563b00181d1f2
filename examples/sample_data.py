"""Seeded, made-up input files for the examples."""

from __future__ import annotations

import json
import random
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from itertools import accumulate
from pathlib import Path

Maker = Callable[[random.Random], Iterable[str]]

_TOPICS = {
    "sea": "tide harbour sail anchor whale salt current reef",
    "sky": "cloud comet orbit thunder eclipse wind star moon",
    "farm": "barley plough orchard goat harvest fence soil barn",
    "city": "tram tower market bridge alley lamp crowd square",
}
_COMMON = "the of and a in to is was it on"


def write(path: Path, maker: Maker) -> str:
    """Write the lines of ``maker`` to ``path``, the same ones every time."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in maker(random.Random(0)))
    return str(path)


@contextmanager
def generated(name: str, maker: Maker) -> Iterator[str]:
    """Yield the path of a temporary file that ``maker`` fills."""
    with tempfile.TemporaryDirectory() as folder:
        yield write(Path(folder, name), maker)


@contextmanager
def arguments_or(name: str, maker: Maker) -> Iterator[list[str]]:
    """Yield the command's arguments or, if it has none, the path of a generated file."""
    if sys.argv[1:]:
        yield sys.argv[1:]
    else:
        with generated(name, maker) as path:
            yield [path]


def _skewed(rng: random.Random, choices: int, draws: int) -> list[int]:
    """Draw numbers from 1 to ``choices``, of which the small ones are by far the most common."""
    weights = list(accumulate(1 / rank for rank in range(1, choices + 1)))
    return rng.choices(range(1, choices + 1), cum_weights=weights, k=draws)


def documents(rng: random.Random) -> Iterator[str]:
    """A name, a tab and a text about one topic."""
    for number in range(200):
        topic = rng.choice(list(_TOPICS))
        words = rng.choices(_COMMON.split(), k=40) + rng.choices(_TOPICS[topic].split(), k=10)
        yield f"{topic}-{number}\t{' '.join(rng.sample(words, len(words)))}"


def ratings(rng: random.Random) -> Iterator[str]:
    """User, movie, stars and time, between tabs: the layout of MovieLens's ``u.data``.

    A movie's genre is its number modulo 3, and each user likes one genre.
    """
    for user in range(1, 301):
        for movie in dict.fromkeys(_skewed(rng, 60, 20)):
            stars = rng.randint(3, 5) if movie % 3 == user % 3 else rng.randint(1, 3)
            yield f"{user}\t{movie}\t{stars}\t{rng.randrange(880_000_000, 890_000_000)}"


def cars(rng: random.Random) -> Iterator[str]:
    """A JSON object for each car, with the sum of its scores and the number of its votes."""
    for number in range(500):
        votes = rng.randint(1, 40)
        country = rng.choice(["DE", "FR", "IT", "JP", "SE", "US"])
        score = sum(rng.randint(1, 10) for _ in range(votes))
        yield json.dumps(
            {"name": f"Model {number}", "country": country, "score": score, "votes": votes}
        )


def reviews(rng: random.Random) -> Iterator[str]:
    """A JSON object for each review, in French. The kettle is liked, and the toaster is not."""
    for _ in range(100):
        product, liked = rng.choice([("kettle", 0.9), ("lamp", 0.5), ("toaster", 0.1)])
        word = rng.choice(["bon", "superbe"] if rng.random() < liked else ["mauvais", "lent"])
        yield json.dumps({"product": product, "text": f"vraiment {word}"})


def mood_model(rng: random.Random) -> Iterator[str]:
    """A JSON object with a weight for each English word that shows a mood."""
    yield json.dumps({"good": 1, "great": 2, "bad": -2, "slow": -1})


def access_log(rng: random.Random) -> Iterator[str]:
    """A web server's log in the Common Log Format, with a few torn lines."""
    paths = ["/", "/search", "/cart", "/login", "/help", "/checkout"]
    for second, choice in enumerate(_skewed(rng, len(paths), 20_000)):
        path = paths[choice - 1]
        status = 500 if rng.random() < (0.2 if path == "/checkout" else 0.01) else 200
        moment = f"01/Mar/2024:{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02} +0000"
        line = (
            f'192.0.2.{rng.randrange(200)} - - [{moment}] "GET {path}?v={rng.randrange(9)} '
            f'HTTP/1.1" {status} {rng.randrange(200, 9000)}'
        )
        yield line[:30] if second % 4000 == 17 else line


def visits(rng: random.Random) -> Iterator[str]:
    """Three days of such a log, from servers in two time zones, with a few torn lines."""
    pages = ["/", "/search", "/cart", "/help"]
    for number in range(3000):
        zone = timezone(timedelta(hours=rng.choice([0, -5])))
        moment = datetime.fromtimestamp(1_709_251_200 + rng.randrange(3 * 86_400), zone)
        line = (
            f"192.0.2.{rng.randrange(20)} - - [{moment:%d/%b/%Y:%H:%M:%S %z}] "
            f'"GET {rng.choice(pages)} HTTP/1.1" 200 {rng.choice(["-", rng.randrange(9000)])}'
        )
        yield line[:30] if number % 1000 == 17 else line


def links(rng: random.Random) -> Iterator[str]:
    """A page and a page that it links to. Some pages link to none."""
    for target in _skewed(rng, 2000, 10_000):
        yield f"{rng.randint(1, 1900)} {target}"


def points(rng: random.Random) -> Iterator[str]:
    """CSV rows of points around (0, 0), (8, 1) and (3, 9)."""
    yield "x,y"
    for _ in range(30_000):
        x, y = rng.choice([(0, 0), (8, 1), (3, 9)])
        yield f"{rng.gauss(x, 1):.4f},{rng.gauss(y, 1):.4f}"


def customers(rng: random.Random, count: int) -> Iterator[str]:
    """CSV rows of customers, each with a region."""
    yield "customer,region"
    for number in range(1, count + 1):
        yield f"{number},{rng.choice(['north', 'east', 'south', 'west'])}"


def orders(rng: random.Random, count: int) -> Iterator[str]:
    """CSV rows of three orders for each of ``count`` customers. A few have no known customer."""
    yield "customer,cents"
    for customer in _skewed(rng, count + count // 10, 3 * count):
        yield f"{customer},{rng.randrange(100, 20_000)}"


def write_shop(folder: Path, count: int = 20_000) -> Path:
    """Write CSV files of ``count`` sales, and of their customers, products and refunds."""
    people = count // 10

    def sales(rng: random.Random) -> Iterator[str]:
        yield "sale,customer,product,units"
        for number, product in enumerate(_skewed(rng, 200, count)):
            yield f"{number},{rng.randint(1, people + 5)},{product},{rng.randint(1, 9)}"

    def products(rng: random.Random) -> Iterator[str]:
        yield "product,category,cents"
        for number in range(1, 201):
            yield f"{number},{rng.choice(['books', 'food', 'toys'])},{rng.randrange(100, 5000)}"

    def refunds(rng: random.Random) -> Iterator[str]:
        yield "sale,reason"
        for number in rng.choices(range(count), k=count // 10):
            yield f"{number},{rng.choice(['broken', 'late'])}"

    write(folder / "customers.csv", lambda rng: customers(rng, people))
    for maker in sales, products, refunds:
        write(folder / f"{maker.__name__}.csv", maker)
    return folder


def corpus(rng: random.Random) -> Iterator[str]:
    """A JSON object for each page. Some repeat an earlier text, whole or with one word changed."""
    words, texts = " ".join([*_TOPICS.values(), _COMMON]).split(), list[str]()
    for number in rng.sample(range(1000), 200):
        text = rng.choices(words, k=80)
        if texts and rng.random() < 0.4:
            text = rng.choice(texts).split()
            if rng.random() < 0.5:
                text[rng.randrange(len(text))] = "café"
        texts.append(" ".join(text))
        extra = {"tags": rng.sample(list(_TOPICS), 2)} if number % 3 else {}
        yield json.dumps({"id": number, "text": texts[-1], "source": {"site": number % 7}, **extra})
