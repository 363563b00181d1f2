"""Reading a Python script, to see whether it treats each line of its input by itself.

Such a script has a set-up that writes nothing, and ends in one loop over standard input. The loop
reads no variable that an earlier round has set, and changes no object that outlasts a round.
Whatever is not known to be harmless counts as memory, which costs only speed.

The loop may be over ``sys.stdin``, ``fileinput.input()``, or a ``csv`` reader or a one-loop
generator of those. The set-up may load data, and read a header, which each piece then gets. The
script imports only modules such as ``re``, ``json`` and ``datetime``.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

#: The modules whose functions keep no state, and the harmless names of others.
_MODULES = {"__future__", "base64", "collections", "csv", "datetime", "decimal", "hashlib", "html"}
_MODULES |= {"ipaddress", "json", "math", "re", "string", "typing", "unicodedata", "urllib.parse"}
_PARTS = {
    "sys": {"argv", "stdin", "stdout", "stderr"},
    "os": {"environ", "getenv", "path"},
    "itertools": {"combinations", "pairwise", "permutations"},
    "fileinput": {"input"},
    "operator": {"itemgetter"},
}
_NEVER = {"eval", "exec", "exit", "quit", "SystemExit", "input", "globals", "locals", "vars", "id"}
_NEVER |= {"getattr", "setattr", "delattr", "type", "iter", "next", "breakpoint", "stdin"}
_NEVER_NODES = ast.ClassDef, ast.Global, ast.Nonlocal, ast.AsyncFunctionDef, ast.FunctionDef
#: The methods that change their object.
_CHANGERS = {
    name
    for kind in (list, set, bytearray, deque, Counter, OrderedDict)
    for name in dir(kind)
    if name not in {*dir(bytes), *dir(frozenset), "get", "keys", "values", "items", "most_common"}
} | {"read", "readline", "readlines", "seek", "line_num"}
#: The calls that make a new object, and those that make one which is used up as it is read.
_MAKERS = {"list", "set", "dict", "sorted", "Counter", "defaultdict", "int", "float", "len", "str"}
_MAKERS |= {"loads", "findall", *dir(str)}
_LAZY = {"map", "filter", "zip", "enumerate", "reversed", "open", "finditer", "reader"}
_LAZY |= {"DictReader", *_PARTS["itertools"]}
#: The calls that keep no hold of such an object, unless they make another.
_USERS = {*_MAKERS, *_LAZY, "tuple", "frozenset", "load", "update", "extend"}
_NEW_NODES = ast.Constant, ast.JoinedStr, ast.BinOp, ast.List, ast.Set, ast.Dict, ast.ListComp

_CSV = r"csv\.(reader|DictReader)\((.+?)(?:, delimiter='(\\t|[,;|])')?\)"
_ALL_LINES = r"(.+)\.(?:readlines|read\(\)\.splitlines)\(\)"
_OPTION = r", \w+=(?:'[^']*'|csv\.QUOTE_\w+)"
_OUTPUT = rf"(\w+) = (?:csv\.writer\()?sys\.std(?:out|err)(?:\.buffer|\.write|{_OPTION})*\)?"


class Reading(NamedTuple):
    """What a mapper needs besides the lines of its piece."""

    #: How many lines it takes from the top of the file, before those that it works on.
    header_lines: int = 0
    #: The delimiter, if it reads CSV, whose quoted cells may go on over several lines.
    delimiter: str = ""


class _MayRemember(Exception):
    """The script does something that could make one line matter to another."""


def _require(condition: object) -> None:
    if not condition:
        raise _MayRemember


def reading_of_script(code: str | bytes, has_arguments: bool = False) -> Reading | None:
    """Return how a script reads its lines, or None unless it surely treats each by itself."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _Script(ast.parse(code).body, has_arguments).check()
    except (_MayRemember, SyntaxError, RecursionError):
        return None


class _Script:
    """A script's statements, sorted into its set-up, its functions and its loop."""

    def __init__(self, statements: list[ast.stmt], has_arguments: bool) -> None:
        self._functions: dict[str, ast.FunctionDef] = {}
        self._set_up: list[ast.AST] = []
        self._inputs = {"sys.stdin", "sys.stdin.buffer", "stdin"}
        if not (has_arguments or "argv" in _words(statements)):
            self._inputs.add("fileinput.input()")
        #: Once the script has taken one way to its input, any other would be out of step.
        self._readable = set(self._inputs)
        #: The function that the lines pass through on their way to the loop, if there is one.
        self._generator: list[ast.Name] = []
        self._outputs = {"print", "stdout", "stderr"}
        self._reading = Reading()
        self._loop = self._sort(statements)

    def _sort(self, statements: list[ast.stmt]) -> ast.For:
        """Take in the statements before the loop, following a last call of ``main``."""
        _require(statements)
        *before, last = statements
        for statement in before:
            if isinstance(statement, ast.FunctionDef):
                _require(not statement.decorator_list and statement.name not in self._functions)
                self._functions[statement.name] = statement
            elif not self._is_about_streams(ast.unparse(statement)):
                self._set_up.append(statement)
        match last:
            case ast.If(test, body, []) if ast.unparse(test) == "__name__ == '__main__'":
                return self._sort(body)
            case ast.Expr(ast.Call(ast.Name(name))) if name in self._functions:
                main = self._functions.pop(name)
                self._set_up += [last, main.args]
                return self._sort(main.body)
            case ast.For(iter=lines, orelse=[]) if self._is_input(ast.unparse(lines)):
                return last
        raise _MayRemember

    def _is_input(self, text: str) -> bool:
        """Take note of an expression that gives the input, or what is made of each line of it."""
        if text in self._inputs:
            _require(text in self._readable)
            self._readable = {text}
            return True
        if match := re.fullmatch(_CSV, text):
            _require(self._is_input(match[2]) and not (self._reading.delimiter or self._generator))
            lines = self._reading.header_lines + (match[1] == "DictReader")
            self._reading = Reading(lines, (match[3] or ",").replace("\\t", "\t"))
            return True
        if match := re.fullmatch(_ALL_LINES, text):
            return self._is_input(match[1])
        match = re.fullmatch(r"(\w+)\((.+)\)", text)
        if not (match and match[1] in self._functions and self._is_input(match[2])):
            return False
        _check_is_one_loop(self._functions[match[1]])
        self._generator.append(ast.Name(match[1], ast.Load()))
        return True

    def _is_about_streams(self, text: str) -> bool:
        """Take note of a statement that names a stream, or that reads one line of the header."""
        if match := re.fullmatch(_OUTPUT, text):
            self._outputs.add(match[1])
            return True
        if (match := re.fullmatch(r"(\w+) = (.+)", text)) and self._is_input(match[2]):
            self._inputs.add(match[1])
            self._readable = {match[1]}
            return True
        source = "|".join(map(re.escape, self._inputs))
        line = rf"\bnext\(({source})(?:, None)?\)|\b({source})\.readline\(\)"
        match = re.fullmatch(rf"(?:[\w, ()]+ = )?(?:{line})(?:\.\w+\((?:b?'[^']*')?\))*", text)
        if not match:
            return False
        _require(self._is_input(match[1] or match[2]) and not self._generator)
        self._reading = self._reading._replace(header_lines=self._reading.header_lines + 1)
        return True

    def check(self) -> Reading:
        """Return how the script reads, or raise ``_MayRemember``."""
        loop = self._loop
        set_up = [*self._set_up, *(function.args for function in self._functions.values())]
        set_up += (s for function in self._reached_from(set_up) for s in function.body)
        # The loop may call whatever the set-up has kept for later, under any name.
        kept = _uncalled(set_up)
        lambdas = [node for node in _walk(set_up) if isinstance(node, ast.Lambda)]
        names = [node for node in kept if isinstance(node, ast.Name)]
        functions = self._reached_from([*loop.body, *self._generator, *lambdas, *names])
        helpers: list[tuple[ast.arguments, Sequence[ast.AST]]]
        helpers = [(f.args, f.body) for f in functions] + [(f.args, [f.body]) for f in lambdas]
        each_round = [*loop.body, *(s for _, body in helpers for s in body)]
        for node in _walk([*set_up, *each_round]):
            _check_is_known(node)
        changing = _stored([loop.target, *loop.body])
        never = _NEVER | self._inputs
        _require(not _words(set_up) & never and not self._functions.keys() & _MAKERS)
        _require(not _words(each_round) & never - (changing & {"id", "type"}))
        # Reading a defaultdict changes it, and each piece would start at a time of its own.
        _require(not _words(set_up) & {"defaultdict", "now", "utcnow", "today"})
        _require(not _words(set_up) & {"write", "dump", *self._outputs})
        _require(not any(isinstance(n, ast.Yield | ast.YieldFrom) for n in _walk(set_up)))
        _require(not {node.attr for node in kept if isinstance(node, ast.Attribute)} & _CHANGERS)
        lazy = _lazy_variables(set_up, _USERS - self._functions.keys()) - changing
        _require(not _words(each_round) & {"open", *lazy})

        _assigned_after(loop.body, _stored([loop.target]), changing, is_outermost=True)
        _check_changes(loop.body, set() if self._generator else _stored([loop.target]), set())
        for arguments, body in helpers:
            given = {node.arg for node in ast.walk(arguments) if isinstance(node, ast.arg)}
            _require(not _loaded(body) & changing - given - _local(body))
            _check_changes(body, set(), given)
        return self._reading

    def _reached_from(self, nodes: Sequence[ast.AST]) -> list[ast.FunctionDef]:
        found: dict[str, ast.FunctionDef] = {}
        while more := _words([*nodes, *found.values()]) & self._functions.keys() - found.keys():
            found |= {name: self._functions[name] for name in more}
        return list(found.values())


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (each for node in nodes for each in ast.walk(node))


def _word(node: ast.AST) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _called(value: ast.AST) -> str:
    return _word(value.func) if isinstance(value, ast.Call) else ""


def _words(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names of all variables and attributes."""
    return set(map(_word, _walk(nodes)))


def _uncalled(nodes: Sequence[ast.AST]) -> set[ast.AST]:
    """Return all that is not called on the spot, such as the method in ``add = seen.add``."""
    return set(_walk(nodes)) - {node.func for node in _walk(nodes) if isinstance(node, ast.Call)}


def _stored(nodes: Iterable[ast.AST]) -> set[str]:
    names = (node for node in _walk(nodes) if isinstance(node, ast.Name))
    return {name.id for name in names if not isinstance(name.ctx, ast.Load)}


def _local(body: Sequence[ast.AST]) -> set[str]:
    """Return the variables of a function, other than a comprehension's own."""
    inner = set(_walk(node.target for node in _walk(body) if isinstance(node, ast.comprehension)))
    return _stored(node for node in set(_walk(body)) - inner if isinstance(node, ast.Name))


def _loaded(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the variables that are read, other than a comprehension's own."""
    found = set()
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            found.add(node.id)
        loops = getattr(node, "generators", [])
        inside = _loaded(ast.iter_child_nodes(node)) - _stored(loop.target for loop in loops)
        found |= inside | _loaded(loop.iter for loop in loops[:1])
    return found


def _check_is_known(node: ast.AST) -> None:
    """Refuse what brings in code or state that cannot be seen here."""
    _require(not isinstance(node, _NEVER_NODES) and not _word(node).startswith("__"))
    match node:
        case ast.Import(names):
            _require(all(n.name in {*_MODULES, *_PARTS} and not n.asname for n in names))
        case ast.ImportFrom(module, names):
            parts = _PARTS.get(module or "", ())
            _require(all((module in _MODULES or n.name in parts) and not n.asname for n in names))
        case ast.Attribute(owner, name, context):
            _require(isinstance(context, ast.Load) and name in _PARTS.get(_word(owner), [name]))


def _bindings(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    """Yield each variable that is assigned a value as a whole, with that value."""
    for node in _walk(nodes):
        match node:
            case ast.Assign(targets, value):
                yield from ((each.id, value) for each in targets if isinstance(each, ast.Name))
            case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                yield name, value
            case ast.withitem(value, ast.Name(name)):
                yield name, value


def _is_lazy(value: ast.AST) -> bool:
    return isinstance(value, ast.GeneratorExp) or _called(value) in _LAZY


def _lazy_variables(set_up: Sequence[ast.AST], users: set[str]) -> set[str]:
    """Return the variables whose object is used up as it is read. Refuse one kept otherwise."""
    lazy = {name for name, value in _bindings(set_up) if _is_lazy(value)}
    harmless: set[ast.AST] = {value for _, value in _bindings(set_up) if _is_lazy(value)}
    for node in _walk(set_up):
        if isinstance(node, ast.For | ast.comprehension | ast.Attribute) or _called(node) in users:
            harmless.update(ast.iter_child_nodes(node))
        # The walk reaches each node after its parent.
        is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in lazy
        _require(node in harmless or not (is_read or _is_lazy(node)))
    return lazy


def _check_is_one_loop(function: ast.FunctionDef) -> None:
    """Refuse a generator unless it only loops over its argument, and treats each item by itself."""
    *before, loop = function.body
    lines = ast.unparse(function.args)
    _require(len(before) == bool(ast.get_docstring(function)))
    match loop:
        case ast.For(target, ast.Name(name), body, []) if name == lines and lines not in _words(
            body
        ):
            _assigned_after(body, _stored([target]), _stored([loop]), is_outermost=True)
        case _:
            raise _MayRemember


def _check_changes(statements: Sequence[ast.AST], new: set[str], given: set[str]) -> None:
    """Refuse a change to any object but one that ``statements`` have made themselves."""
    nodes = list(_walk(statements))
    added_to = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    # A variable has a new object if each of its assignments gives it one.
    names = (node for node in nodes if isinstance(node, ast.Name) and node not in added_to)
    unsure = Counter(name.id for name in names if not isinstance(name.ctx, ast.Load))
    for name, value in _bindings(statements):
        unsure[name] -= isinstance(value, _NEW_NODES) or _called(value) in _MAKERS
    own = {name for name in {*unsure, *new} if not unsure[name]} - given
    for node in nodes:
        match node:
            case ast.Subscript(changed, _, ast.Store() | ast.Del()) | ast.AugAssign(
                ast.Name() as changed
            ):
                _require(isinstance(changed, ast.Name) and changed.id in own)
            case ast.AugAssign(value=value):
                # Adding a list to an item would change that item, which may be an older object.
                _require(isinstance(value, ast.Constant))
            case ast.Attribute(changed, name) if name in _CHANGERS:
                _require(isinstance(changed, ast.Name) and changed.id in own)


def _assigned_after(
    statements: list[ast.stmt], assigned: set[str], changing: set[str], is_outermost: bool
) -> set[str]:
    """Return which of the ``changing`` variables this round has surely set after ``statements``.

    Reading one of the others would give the value of an earlier round.
    """

    def read(*nodes: ast.AST) -> None:
        _require(_loaded(nodes) & changing <= assigned)

    def after(block: list[ast.stmt], start: set[str]) -> set[str]:
        return _assigned_after(block, start, changing, is_outermost)

    for statement in statements:
        match statement:
            case ast.If(test, body, otherwise):
                read(test)
                start = assigned | {test.target.id} if isinstance(test, ast.NamedExpr) else assigned
                assigned = after(body, start) & after(otherwise, start)
            case ast.For(target, items, body, otherwise):
                read(items)
                _assigned_after(body, assigned | _stored([target]), changing, is_outermost=False)
                after(otherwise, assigned)
            case ast.While(test, body, []):
                read(test)
                _assigned_after(body, assigned, changing, is_outermost=False)
            case ast.Try(body, handlers, otherwise, []):
                ends = [after(handler.body, assigned) for handler in handlers]
                assigned = after(otherwise, after(body, assigned)).intersection(*ends)
            case ast.Assign(targets, value):
                read(value, *targets)
                assigned = assigned | _stored(
                    t for t in targets if not isinstance(t, ast.Subscript)
                )
            case ast.AugAssign(target):
                read(statement, ast.Name(_word(target), ast.Load()))
            case ast.Continue() | ast.Raise() | ast.Break():
                _require(not (is_outermost and isinstance(statement, ast.Break)))
                read(statement)
                return changing  # Nothing comes after it, so it holds no other branch back.
            case _:
                _require(isinstance(statement, ast.Expr | ast.Pass | ast.Assert))
                read(statement)
    return assigned
