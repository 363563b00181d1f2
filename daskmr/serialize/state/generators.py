"""A sequence of random numbers for each task.

Copies of one generator would give every task the same numbers. So each task seeds its copy from
the state that the script left it in, and from the task's own stage and partition. The same seed
and the same settings then give the same answer, also when a lost task runs again. A task that does
a later part of a partition goes on from where the one before it left the generators.
"""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from itertools import filterfalse
from typing import Any

from daskmr.serialize.state.fingerprints import fingerprint_of_contents
from daskmr.serialize.state.rules import Findings

#: The modules whose functions, such as ``random.random``, draw from one hidden generator.
MODULES = ("random", "numpy.random")


def _generator_of(module: str) -> Any:
    # Another thread may be half way through the import, and this waits for it.
    return import_module(module).random.__self__


def state_of(generator: Any) -> Any:
    """Return the state of a generator."""
    if isinstance(generator, random.Random):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator).state


def set_state(generator: Any, state: Any) -> None:
    """Put a generator back in a state that ``state_of`` returned."""
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        getattr(generator, "bit_generator", generator).state = state


def _position(generator: Any) -> int:
    return fingerprint_of_contents(state_of(generator))


def _seed(generator: Any, text: str) -> None:
    words = [random.Random(f"{text} {number}").getrandbits(32) for number in range(4)]
    if isinstance(generator, random.Random):
        generator.seed(str(words))
    elif hasattr(generator, "set_state"):
        generator.seed(words)
    else:
        bits = getattr(generator, "bit_generator", generator)
        bits.state = type(bits)(words).state


def script_seeds() -> dict[str, int]:
    """In the driver: return the positions of the module-level generators that are in use."""
    return {name: _position(_generator_of(name)) for name in MODULES if name in sys.modules}


def advance(captured: Iterable[Any], drew: Iterable[str]) -> None:
    """In the driver: move on the generators that tasks drew from, so the next job draws anew."""
    for name in drew:
        for generator in [_generator_of(name)] if name else filterfalse(is_shared, captured):
            (getattr(generator, "random", None) or generator.random_raw)()


def is_shared(obj: object) -> bool:
    """Tell whether ``obj`` is the hidden generator of one of the ``MODULES``."""
    return any(obj is _generator_of(name) for name in MODULES if name in sys.modules)


@contextmanager
def own_generators(
    captured: Iterable[Any], seeds: Mapping[str, int], task: str, saved: bytes, findings: Findings
) -> Iterator[tuple[list[Any], Callable[[], bool]]]:
    """Seed all generators for the ``task`` that runs in the block, and note which it drew from.

    Those whose states an earlier part has ``saved`` go on from there.
    Give the generators, and a function that tells whether any has been drawn from so far.
    """
    sequences = [("", each, _position(each)) for each in filterfalse(is_shared, captured)]
    for name, seed in seeds.items():
        if name.partition(".")[0] in sys.modules:
            sequences.append((name, _generator_of(name), seed))
    generators = [generator for _, generator, _ in sequences]
    before = list(map(state_of, generators))
    states = pickle.loads(saved) if saved else {}
    for index, (name, generator, seed) in enumerate(sequences):
        if (name or index) in states:
            set_state(generator, states[name or index])
        else:
            _seed(generator, f"{name} {seed} {task}")
    seeded = list(map(_position, generators))
    try:
        yield generators, lambda: list(map(_position, generators)) != seeded
    finally:
        for index, (name, generator, _) in enumerate(sequences):
            if _position(generator) != seeded[index]:
                findings.drew.add(name)
                states[name or index] = state_of(generator)
            set_state(generator, before[index])
        findings.random_states = pickle.dumps(states) if findings.drew else b""
