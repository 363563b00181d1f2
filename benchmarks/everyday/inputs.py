"""Seeded inputs with skewed keys, whose number grows with the number of records."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator, default_rng

from benchmarks.inputs import COUNTRIES, Chunks, chunks, lines, save, spaced, zipf

START = 1_709_251_200  # 1 March 2024
COMMON = (
    "the of and to a in is that it was for on with as at by this from or an be are not but have"
)
SYLLABLES = (
    "ba be bo ca co da de di do el en er es fa fi ga go ha he in is ka la le li lo ma me mi mo "
    "na ne ni no on or pa pe po ra re ri ro sa se si so st ta te ti to tr un ur va ve wa ya zu"
)
AGENTS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/122.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_3 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    "Mozilla/5.0 (X11; Linux x86_64; rv:123.0) Gecko/20100101 Firefox/123.0",
    "Mozilla/5.0 (Linux; Android 14) AppleWebKit/537.36 Chrome/121.0.0.0 Mobile Safari/537.36",
    "Mozilla/5.0 (compatible; ExampleBot/2.1; +http://crawler.example/bot.html)",
    "curl/8.4.0",
]
CATEGORIES = ["books", "electronics", "garden", "toys", "clothing", "café & tea", "sports", "home"]


def text(*fields: Any) -> Any:
    """A column of the fields end to end; each is a column or constant text."""
    texts = [f if isinstance(f, str) else pc.cast(f, pa.string()) for f in fields]
    return pc.binary_join_element_wise(*texts, "")


def pick(rng: Generator, n: int, choices: Any, exponent: float = 1.0) -> Any:
    """The earlier a choice, the more often it is taken."""
    return pa.array(choices).take(zipf(rng, len(choices), n, exponent))


def mix(rng: Generator, n: int, usual: Any, *others: tuple[float, Any]) -> Any:
    """The usual text, except that each of the others takes its share of the rows."""
    draw, bound = rng.random(n), 0.0
    for share, other in others:
        usual = pc.if_else((bound <= draw) & (draw < bound + share), other, usual)
        bound += share
    return usual


def cut(rng: Generator, rows: Any, length: int) -> Any:
    """One row in a thousand is cut short."""
    return mix(rng, len(rows), rows, (0.001, pc.utf8_slice_codeunits(rows, 0, length)))


def ids(rng: Generator, n: int, distinct: int, exponent: float = 0.8) -> Any:
    """Skewed numbers under `distinct`, of which the common ones are not the small ones."""
    return zipf(rng, distinct, n, exponent) * 1_000_003 % distinct


def stamp(seconds: Any, form: str = "%Y-%m-%d %H:%M:%S") -> Any:
    """Formats each day once and each time of day by a cast, since strftime is slow."""
    before, _, after = form.partition("%H:%M:%S")
    days, which = np.unique(seconds // 86_400, return_inverse=True)
    dates = pc.strftime(pa.array((days * 86_400) + START, pa.timestamp("s")), before).take(which)
    if before == form:
        return dates
    return text(dates, pa.array((seconds % 86_400).astype(np.int32), pa.time32("s")), after)


def listed(items: Any, counts: Any) -> Any:
    """Rows of `counts` items each, as JSON arrays."""
    offsets = np.concatenate([[0], counts.cumsum()])
    return text("[", pc.binary_join(pa.ListArray.from_arrays(offsets, items), ", "), "]")


def vocabulary(size: int, accents: bool = True) -> Any:
    """So many made-up words, the short ones first, of which one in fifty is not ASCII."""
    rng, n = default_rng(3), size * 2 + 100
    syllables = pa.array(SYLLABLES.split())
    a, b, c, d = (syllables.take(rng.integers(len(syllables), size=n)) for _ in range(4))
    words = mix(rng, n, text(a, b, c), (0.15, text(a, b)), (0.35, text(a, b, c, d)))
    if accents:
        words = mix(rng, n, words, (0.02, text(a, pick(rng, n, list("éüñøçß")), b)))
    words = pc.unique(words)[:size]
    lengths = pc.utf8_length(words).to_numpy()
    return words.take(np.argsort(lengths + rng.normal(0, 2, len(words))))


def sentences(rng: Generator, words: Any, counts: Any) -> Any:
    """Rows of prose, with stop words, capitals and punctuation."""
    n = counts.sum()
    tokens = mix(rng, n, pick(rng, n, words), (0.3, pick(rng, n, COMMON.split())))
    ends = rng.random(n) < 0.07
    ends[counts.cumsum() - 1] = True
    tokens = pc.if_else(np.roll(ends, 1), pc.utf8_capitalize(tokens), tokens)
    marks = pc.if_else(ends, pick(rng, n, list(".?!"), 3), mix(rng, n, "", (0.06, ",")))
    return spaced(text(tokens, marks), counts)


def web_log(rows: int) -> Chunks:
    """The Combined Log Format. A visitor's requests come in bursts."""
    words = vocabulary(rows // 50 + 20, accents=False)
    for rng, index in chunks(rows):
        n = len(index)
        burst = np.clip(np.arange(n) + rng.integers(-60, 60, n), 0, n - 1) // 6
        visitor = ids(rng, n, rows // 15 + 2, 0.6)[burst]
        number = visitor * 2_654_435_761 % 2**24
        address = text("10.", number >> 16, ".", number >> 8 & 255, ".", number & 255)
        word, other = pick(rng, n, words), pick(rng, n, words)
        url = mix(
            rng,
            n,
            text("/products/", ids(rng, n, rows // 40 + 2)),
            (0.25, text("/static/", word, pick(rng, n, [".png", ".js", ".css"]))),
            (0.15, text("/blog/", word, "-", other)),
            (0.1, text("/search?q=", word, "&page=", zipf(rng, 5, n) + 1)),
            (0.1, "/"),
        )
        query = mix(rng, n, other, (0.3, text(other, "+", word)), (0.02, text("caf%C3%A9+", word)))
        engine = pick(rng, n, ["www.search.example", "find.example", "www.lookup.example"])
        referrer = mix(
            rng,
            n,
            "-",
            (0.35, text("https://shop.example/products/", ids(rng, n, rows // 40 + 2))),
            (0.2, text("https://", engine, "/search?q=", query, "&hl=en")),
            (0.1, text("https://www.", other, ".example/", word)),
        )
        status = rng.choice(
            [200, 304, 301, 404, 500, 503], n, p=[0.8, 0.08, 0.03, 0.06, 0.02, 0.01]
        )
        size = pc.if_else(status == 304, "-", text(rng.lognormal(8.5, 1.2, n).astype(int)))
        when = stamp(index * 3 + rng.integers(3, size=n), " - - [%d/%b/%Y:%H:%M:%S +0000] ")
        request = text('"', pick(rng, n, ["GET", "POST", "HEAD"], 3), " ", url, ' HTTP/1.1" ')
        agent = pa.array(AGENTS).take(visitor % 16 % len(AGENTS))
        row = text(address, when, request, status, " ", size, ' "', referrer, '" "', agent, '"')
        yield lines(cut(rng, row, 40))


def app_log(rows: int) -> Chunks:
    """Services that log requests, warnings and errors, and some lines of tracebacks."""
    words = vocabulary(rows // 1_000 + 10, accents=False)
    services = ["gateway", "orders", "auth", "search", "billing", "mailer", "inventory"]
    for rng, index in chunks(rows):
        n = len(index)
        service, word = text(" [", pick(rng, n, services), "] "), pick(rng, n, words)
        user, took = ids(rng, n, rows // 30 + 2), rng.lognormal(3.5, 1, n).astype(int)
        path = mix(rng, n, text("/api/", word), (0.5, text("/api/", word, "/", user)))
        method = pick(rng, n, ["GET", "POST", "PUT", "DELETE"], 2)
        status = pick(rng, n, [200, 201, 404, 500], 3)
        request = text("method=", method, " path=", path, " status=", status, " user=", user)
        host = text("10.2.", rng.integers(8, size=n), ".", rng.integers(256, size=n))
        message = mix(
            rng,
            n,
            text("INFO", service, "request done ", request, " duration_ms=", took),
            (0.15, text("DEBUG", service, "cache miss for key ", word, ":", user)),
            (0.08, text("WARNING", service, "slow query on table ", word, " took ", took, " ms")),
            (0.04, text("ERROR", service, "connection to ", host, ":5432 timed out in ", word)),
            (0.03, text("ERROR", service, "user ", user, " not found in ", word)),
            (0.01, text("ERROR", service, "invalid value 'größe-", took, "' for field ", word)),
        )
        row = text(stamp(index // 4), ",", 100 + index % 4 * 225 + took % 200, " ", message)
        frame = text('  File "/srv/app/', word, '.py", line ', took, ", in handle")
        yield lines(mix(rng, n, row, (0.02, frame), (0.005, "Traceback (most recent call last):")))


def articles(rows: int) -> Chunks:
    """An id, a tab, and about forty words."""
    words = vocabulary(rows + 100)
    for rng, index in chunks(rows):
        yield lines(text("doc", index), sentences(rng, words, rng.integers(10, 71, len(index))))


def events(rows: int) -> Chunks:
    """A shop's analytics events, with nested objects. Purchases have a list of items."""
    for rng, index in chunks(rows):
        n = len(index)
        counts = zipf(rng, 5, n) + 1
        sku = ids(rng, counts.sum(), rows // 50 + 2)
        item = text(
            *('{"sku": "P', sku, '", "category": "', pa.array(CATEGORIES).take(sku % 8)),
            *('", "price": ', (sku * 37 % 200 * 100 + 199) / 100),
            *(', "quantity": ', zipf(rng, 4, len(sku), 2) + 1, "}"),
        )
        coupon = mix(rng, n, "", (0.2, text(', "discount": ', pick(rng, n, [0.1, 0.25, 0.05]))))
        body = mix(
            rng,
            n,
            text('"page_view", "page": {"path": "/products/', ids(rng, n, rows // 50 + 2), '"}'),
            (0.3, text('"purchase", "order": {"items": ', listed(item, counts), coupon, "}")),
            (0.1, '"login"'),
        )
        user = ids(rng, n, rows // 20 + 2)
        country = text(', "country": "', pa.array(COUNTRIES).take(user % 23 % len(COUNTRIES)), '"')
        yield lines(
            *('{"id": ', index, ', "time": "', stamp(index * 5, "%Y-%m-%dT%H:%M:%SZ")),
            *('", "user": {"id": "u', user, '"', mix(rng, n, country, (0.03, ""))),
            *('}, "device": {"os": "', pick(rng, n, ["android", "ios", "windows", "linux"])),
            *('", "mobile": ', rng.random(n) < 0.6, '}, "type": ', body, "}"),
            between="",
        )


def posts(rows: int) -> Chunks:
    """Short public messages as JSON, of which some are deleted and some cut short."""
    words = vocabulary(rows // 10 + 50)
    for rng, index in chunks(rows):
        n = len(index)
        counts = zipf(rng, 5, n)
        tags = pick(rng, counts.sum(), words)
        tags = mix(rng, len(tags), tags, (0.2, pc.utf8_capitalize(tags)), (0.01, "東京"))
        body = text(sentences(rng, words, rng.integers(3, 15, n)), mix(rng, n, "", (0.05, " 🎉")))
        row = text(
            *('{"id": ', index + 10**15, ', "created_at": "', stamp(index, "%Y-%m-%dT%H:%M:%SZ")),
            *('", "lang": "', pick(rng, n, ["en", "es", "ja", "pt", "de", "fr", "tr"], 1.3)),
            *('", "text": "', body, '", "user": {"id": ', ids(rng, n, rows // 10 + 2)),
            *(', "followers": ', rng.lognormal(5, 2, n).astype(int), '}, "entities": '),
            *('{"hashtags": ', listed(text('{"text": "', tags, '"}'), counts), "}}"),
        )
        yield lines(cut(rng, mix(rng, n, row, (0.01, text('{"delete": ', index, "}"))), 70))


def trips(rows: int) -> Chunks:
    """Taxi rides. Some have no count of passengers, and some no distance."""
    yield b"pickup_time,dropoff_time,pickup_zone,dropoff_zone,"
    yield b"passengers,distance,fare,tip,payment\n"
    for rng, index in chunks(rows):
        n = len(index)
        distance = rng.lognormal(0.8, 0.8, n).round(2) * (rng.random(n) > 0.01)
        seconds = (distance * rng.uniform(100, 300, n)).astype(int) + rng.integers(90, size=n)
        fare = (3 + distance * 2.5 + seconds / 120).round(2)
        yield lines(
            *(stamp(index * 2), stamp(index * 2 + seconds)),
            *(ids(rng, n, rows // 1_000 + 2), ids(rng, n, rows // 1_000 + 2)),
            mix(rng, n, text(zipf(rng, 6, n, 2) + 1), (0.02, "")),
            *(distance, fare, (fare * rng.choice([0, 0.1, 0.15, 0.2], n)).round(2)),
            pick(rng, n, ["card", "cash", "app"]),
            between=",",
        )


def weather(rows: int) -> Chunks:
    """A year of stations' readings, in which a gap is empty or -9999."""
    yield b"station,time,temperature,humidity,wind_speed,quality\n"
    for rng, index in chunks(rows):
        n = len(index)
        station, seconds = ids(rng, n, rows // 600 + 2, 0.4), index * 365 * 86_400 // rows
        degrees = station % 25 + 10 * np.sin(seconds / 5e6) + rng.normal(0, 4, n)
        row = text(
            *("ST", station + 10_000, ",", stamp(seconds, "%Y-%m-%dT%H:%M:%S"), ","),
            mix(rng, n, text(degrees.round(1)), (0.005, ""), (0.005, "-9999")),
            *(",", rng.integers(20, 101, n), ",", rng.gamma(2, 2, n).round(1), ","),
            pick(rng, n, ["ok", "suspect"], 5),
        )
        yield lines(cut(rng, row, 12))


def customers(rows: int) -> Chunks:
    yield b"customer_id,name,city,country,segment\n"
    words = pc.utf8_capitalize(vocabulary(rows // 4 + 20))
    for rng, index in chunks(rows):
        n = len(index)
        name = text(pick(rng, n, words, 0.3), " ", pick(rng, n, ["Trading", "Café", "Works"]))
        city = zipf(rng, rows // 25 + 2, n)
        yield lines(
            *(text("C", index), mix(rng, n, name, (0.15, text('"', name, ', Ltd"')))),
            *(words.take(city), pa.array(COUNTRIES).take(city % len(COUNTRIES))),
            pick(rng, n, ["retail", "business", "wholesale"]),
            between=",",
        )


def orders(rows: int) -> Chunks:
    """A row for each item of an order. A few name a customer who is not on the list."""
    yield b"order_id,date,customer_id,product,category,quantity,unit_price,status\n"
    words = pc.utf8_capitalize(vocabulary(rows // 100 + 20))
    for rng, index in chunks(rows):
        n = len(index)
        order = np.cumsum(rng.random(n) < 0.35)
        product = zipf(rng, len(words), n, 0.9)
        name = text(words.take(product), " ", product % 9 + 1, "00")
        status = pick(rng, n + 1, ["delivered", "shipped", "cancelled", "returned"], 2.5)
        yield lines(
            *(order + index[0] + 100_000, stamp((order + index[0] // 3) * 60, "%Y-%m-%d")),
            text("C", ids(rng, n + 1, rows // 10 + rows // 1_000 + 1, 0.6)[order]),
            pc.if_else(product % 11 == 5, text('"', name, ', large"'), name),
            *(pa.array(CATEGORIES).take(product % 8), zipf(rng, 6, n, 2) + 1),
            *((product * 37 % 200 * 100 + 199) / 100, status.take(order)),
            between=",",
        )


def shop(path: Path, rows: int) -> None:
    path.mkdir()
    save(customers, path / "customers.csv", rows // 10)
    save(orders, path / "orders.csv", rows)


def edges(rows: int) -> Chunks:
    """A social graph with comments on top. Most edges stay within a neighbourhood."""
    yield b"# Directed graph: who follows whom\n# FromNodeId\tToNodeId\n"
    nodes = rows // 5 + 2
    for rng, index in chunks(rows):
        n = len(index)
        source = ids(rng, n, nodes, 0.3)
        near = (source + rng.integers(1, 20, n)) % nodes
        yield lines(source, np.where(rng.random(n) < 0.6, near, ids(rng, n, nodes, 0.5)))


def points(rows: int) -> Chunks:
    """An id and four coordinates, in clusters of unequal size."""
    centres = default_rng(4).uniform(-50, 50, (8, 4))
    for rng, index in chunks(rows):
        n = len(index)
        table = centres[zipf(rng, len(centres), n, 0.5)] + rng.normal(0, 9, (n, 4))
        yield lines(index, *table.round(4).T, between=",")


def flights(rows: int) -> Chunks:
    """A year of flights. A cancelled one has no delays."""
    yield b"date,carrier,flight,origin,dest,sched_dep,dep_delay,arr_delay,distance,cancelled\n"
    airports = pc.unique(pc.utf8_upper(pc.utf8_slice_codeunits(vocabulary(9_000, False), 0, 3)))
    airports = airports[: int(rows**0.5) // 4 + 5]
    for rng, index in chunks(rows):
        n = len(index)
        origin, dest = zipf(rng, len(airports), n), zipf(rng, len(airports), n)
        cancelled = rng.random(n) < 0.02
        late = (rng.lognormal(2.3, 1.2, n) - 12).astype(int)
        yield lines(
            stamp(index * 365 // rows * 86_400, "%Y-%m-%d"),
            pick(rng, n, ["QA", "ZB", "XC", "QD", "ZE", "XF", "QG", "ZH", "X9"], 0.7),
            *(rng.integers(1, 3_000, n), airports.take(origin), airports.take(dest)),
            rng.integers(5, 24, n) * 100 + rng.integers(12, size=n) * 5,
            pc.if_else(cancelled, "", text(late)),
            pc.if_else(cancelled, "", text(late + rng.integers(-15, 15, n))),
            *((origin + 1) * (dest + 1) * 7_919 % 2_400 + 100, cancelled.astype(int)),
            between=",",
        )


def auth_log(rows: int) -> Chunks:
    """The syslog of some SSH servers, where many of the logins fail."""
    names = vocabulary(rows // 200 + 20, accents=False)
    for rng, index in chunks(rows):
        n = len(index)
        number = ids(rng, n, rows // 60 + 2) * 2_654_435_761 % 2**24
        address = text("10.", number >> 16, ".", number >> 8 & 255, ".", number & 255)
        user = mix(rng, n, pick(rng, n, names), (0.2, "root"))
        peer = text(address, " port ", rng.integers(1_024, 65_536, n))
        message = mix(
            rng,
            n,
            text("Connection closed by ", peer, " [preauth]"),
            (0.25, text("Failed password for ", user, " from ", peer, " ssh2")),
            (0.15, text("Failed password for invalid user ", user, " from ", peer, " ssh2")),
            (0.1, text("Accepted publickey for ", user, " from ", peer, " ssh2")),
            (0.2, text("pam_unix(sshd:session): session closed for user ", user)),
        )
        host = text(" node", zipf(rng, 12, n), " sshd[", rng.integers(300, 32_768, n), "]: ")
        yield lines(text(stamp(index, "%b %d %H:%M:%S"), host, message))


def film_titles(rows: int) -> Chunks:
    """An id, a title with its year, and genres."""
    genres = ["Drama", "Comedy", "Action", "Thriller", "Romance", "Horror", "Sci-Fi", "Western"]
    words = pc.utf8_capitalize(vocabulary(rows + 20))
    for rng, index in chunks(rows):
        n = len(index)
        title = text(pick(rng, n, words, 0.2), " ", pick(rng, n, words))
        first = zipf(rng, len(genres), n)
        one, two, three = (pa.array(genres).take((first + k) % len(genres)) for k in (0, 1, 3))
        kinds = mix(rng, n, one, (0.4, text(one, "|", two)), (0.2, text(one, "|", two, "|", three)))
        yield lines(
            index, text(title, " (", 2024 - zipf(rng, 90, n, 0.5), ")"), kinds, between="::"
        )


def film_ratings(rows: int) -> Chunks:
    """A user, a film, stars and a time. A user rates about a dozen films."""
    for rng, index in chunks(rows):
        n = len(index)
        film = ids(rng, n, rows // 200 + 10, 1.0)
        stars = np.clip(rng.normal(2.8 + film % 7 / 5, 1).round(), 1, 5).astype(int)
        user = rng.integers(rows // 12 + 1, size=n)
        yield lines(user, film, stars, START + index * 7, between="::")


def films(path: Path, rows: int) -> None:
    path.mkdir()
    save(film_titles, path / "movies.dat", rows // 200 + 10)
    save(film_ratings, path / "ratings.dat", rows)


def ticks(rows: int) -> Chunks:
    """Trades on an exchange, with no header: milliseconds, symbol, price, shares and side."""
    symbols = pc.utf8_upper(vocabulary(rows // 5_000 + 5, accents=False))
    for rng, index in chunks(rows):
        n = len(index)
        symbol = zipf(rng, len(symbols), n)
        drift = 1 + 0.05 * np.sin(index / 40_000 + symbol) + rng.normal(0, 0.002, n)
        yield lines(
            *(START * 1_000 + index * 20 + rng.integers(20, size=n), symbols.take(symbol)),
            *(((symbol * 53 % 400 + 8) * drift).round(2), (zipf(rng, 50, n) + 1) * 10),
            pick(rng, n, ["B", "S"], 0),
            between=",",
        )


def reads(rows: int) -> Chunks:
    """FASTA: sixty bases a read, from one genome, with a few that could not be called."""
    genome = default_rng(5).choice(np.frombuffer(b"ACGT", np.uint8), rows * 2 + 100)
    for rng, index in chunks(rows):
        n = len(index)
        bases = genome[rng.integers(len(genome) - 60, size=n)[:, None] + np.arange(60)]
        bases[rng.random(bases.shape) < 0.002] = ord("N")
        yield lines(text(">read", index), pa.array(bases.view("S60").ravel()), between="\n")


def reviews(rows: int) -> Chunks:
    """Reviews of businesses as JSON, of which some have a reply."""
    words = vocabulary(rows // 10 + 50)
    for rng, index in chunks(rows):
        n = len(index)
        business = ids(rng, n, rows // 40 + 2)
        stars = np.clip(rng.normal(2.7 + business % 5 / 3, 1.2).round(), 1, 5).astype(int)
        good = pick(rng, n, ["Great", "Lovely", "Friendly", "Fine"])
        bad = pick(rng, n, ["Awful", "Slow", "Rude", "Fine"])
        body = sentences(rng, words, rng.integers(5, 40, n))
        yield lines(
            *('{"review_id": "r', index, '", "user_id": "u', ids(rng, n, rows // 6 + 2, 0.6)),
            *('", "business_id": "b', business, '", "stars": ', stars, ', "date": "'),
            stamp(-rng.integers(1_800, size=n) * 86_400, "%Y-%m-%d"),
            *('", "text": "', pc.if_else(stars > 3, good, bad), ". ", body),
            *('", "votes": {"useful": ', zipf(rng, 30, n, 2), ', "funny": ', zipf(rng, 9, n, 3)),
            *('}, "reply": ', mix(rng, n, "null", (0.15, '"Thank you for coming."')), "}"),
            between="",
        )


def matrices(rows: int) -> Chunks:
    """Two sparse square matrices, A and B: name, row, column and value, five cells to a row."""
    size = rows // 10 + 5
    for rng, index in chunks(rows):
        n = len(index)
        row, place = index // 10, index // 2 % 5
        column = (row + place * (size // 5) + rng.integers(min(size // 5, 6), size=n)) % size
        name = pa.array(["A", "B"]).take(index % 2)
        yield lines(name, row, column, rng.integers(1, 100, n) / 4, between=" ")


def spans(rows: int) -> Chunks:
    """The spans of traced requests as JSON. The first of a trace has no parent."""
    services = ["orders", "auth", "search", "billing", "postgres", "redis", "inventory"]
    routes = vocabulary(rows // 5_000 + 5, accents=False)
    for rng, index in chunks(rows):
        n = len(index)
        root = rng.random(n) < 0.18
        root[0] = True
        first = np.maximum.accumulate(np.where(root, index, 0))
        parent = first + (rng.random(n) * (index - first)).astype(int)
        took = (rng.lognormal(8, 1, n) * np.where(root, 8, 1)).astype(int)
        route = text('"http.route": "/', pick(rng, n, routes), '"')
        tags = pc.if_else(root, route, text('"retries": ', zipf(rng, 4, n, 3)))
        yield lines(
            *('{"traceId": "t', first * 2_654_435_761 % 2**40, '", "spanId": "s', index),
            *('", "parentId": ', pc.if_else(root, "null", text('"s', parent, '"'))),
            *(', "resource": {"service": "', pc.if_else(root, "gateway", pick(rng, n, services))),
            *('"}, "startUs": ', START * 10**6 + index * 900, ', "durationUs": ', took),
            *(', "tags": {', tags, mix(rng, n, "", (0.02, ', "error": true')), "}}"),
            between="",
        )


def calls(rows: int) -> Chunks:
    """A month of a telephone company's records: caller, callee, time, kind, seconds and mast."""
    subscribers = rows // 40 + 2
    for rng, index in chunks(rows):
        n = len(index)
        kind = pick(rng, n, ["VOICE", "SMS"])
        seconds = pc.if_else(pc.equal(kind, "SMS"), 0, rng.lognormal(4.2, 1.2, n).astype(int))
        prefix = mix(rng, n, "07", (0.08, pick(rng, n, ["0033", "0049", "001", "0091"])))
        yield lines(
            text("07", ids(rng, n, subscribers, 0.5) + 10**8),
            text(prefix, ids(rng, n, subscribers, 0.5) + 10**8),
            *(stamp(index * 31 * 86_400 // rows, "%Y%m%d %H:%M:%S"), kind, seconds),
            text("M", ids(rng, n, rows // 2_000 + 2)),
            between="|",
        )


WRITERS: dict[str, Callable[[Path, int], None]] = {
    "web.log": partial(save, web_log),
    "app.log": partial(save, app_log),
    "articles.tsv": partial(save, articles),
    "events.jsonl": partial(save, events),
    "posts.jsonl": partial(save, posts),
    "trips.csv": partial(save, trips),
    "weather.csv": partial(save, weather),
    "shop": shop,
    "edges.txt": partial(save, edges),
    "points.txt": partial(save, points),
    "flights.csv": partial(save, flights),
    "auth.log": partial(save, auth_log),
    "films": films,
    "ticks.csv": partial(save, ticks),
    "reads.fasta": partial(save, reads),
    "reviews.jsonl": partial(save, reviews),
    "matrices.txt": partial(save, matrices),
    "spans.jsonl": partial(save, spans),
    "calls.txt": partial(save, calls),
}
INPUTS = {name: (1_000_000, write) for name, write in WRITERS.items()}
