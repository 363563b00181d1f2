"""Imports point one way."""

import ast
import functools
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "daskmr"

# From the bottom up. Each may import only what stands before it.
LAYERS = """
    errors core options agg plan serialize memory shuffle columnar io runtime engine
    monitor result debug job notebooks decorators pipeline mrjob cli __main__ __init__
""".split()  # noqa: SIM905


def imports(node, for_types):
    """Yield the dotted names that are imported, with or without those that are only for types."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif for_types or not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                yield from imports(child, for_types)


@functools.cache
def imports_in(path):
    """Return what a file imports, by whether the imports for types count."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    return {for_types: list(imports(tree, for_types)) for for_types in (False, True)}


def imports_by_layer(for_types):
    return [
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), name.split("."))
        for path in PACKAGE.rglob("*.py")
        for name in imports_in(path)[for_types]
    ]


def test_no_layer_imports_one_above_it():
    ours = {(layer, name[1]) for layer, name in imports_by_layer(True) if name[0] == "daskmr"}
    assert {(one, used) for one, used in ours if LAYERS.index(used) > LAYERS.index(one)} == set()


def test_only_the_engine_imports_dask():
    found = imports_by_layer(False)
    assert {layer for layer, name in found if name[0] in ("dask", "distributed")} == {"engine"}
