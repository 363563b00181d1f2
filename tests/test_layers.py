"""Imports point one way."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "daskmr"

# From the bottom up. Each may import only what stands before it.
ORDER = """
    version errors failures mounts figures progress records equality context options plan portable
    side_files emitting agg stages sharing kernels files sinks sources columnar compiler engine
    stepwise tracing replay monitor result checking job
    notebooks task pipeline mrjob cli __main__ __init__
""".split()  # noqa: SIM905


def imports(node):
    """Yield the dotted names that are imported when the code runs."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


IMPORTS = [
    (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), name.split("."))
    for path in PACKAGE.rglob("*.py")
    for name in imports(ast.parse(path.read_text(encoding="utf-8")))
]


def test_no_part_imports_one_above_it():
    ours = {(part, name[1]) for part, name in IMPORTS if name[0] == "daskmr"}
    assert {(part, used) for part, used in ours if ORDER.index(used) > ORDER.index(part)} == set()


def test_only_the_engine_imports_dask():
    assert {part for part, name in IMPORTS if name[0] in ("dask", "distributed")} == {"engine"}
