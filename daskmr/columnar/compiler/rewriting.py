"""Making a changed copy of a user's function, in which the slow standard calls are quicker.

The copy has the original's globals, closure cells, file and line numbers. Each call that is changed
first checks that its name still means what it meant, so no guess that is made here can be wrong:

    (quick if json.loads is original else json.loads)(line)

That serves the callbacks that are spliced, and the parts of compiled ones that Python runs. Those
parts are known to be pure, so the results of their helpers can be remembered too.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from daskmr.columnar.compiler import equivalents, syntax
from daskmr.columnar.compiler.ir import Refusal
from daskmr.columnar.compiler.remembering import Remembering, Tables, is_worth_remembering
from daskmr.columnar.compiler.source import Definition, Library, standard_name
from daskmr.core.records import ATOMS
from daskmr.serialize.inspection import codes_in, is_installed

#: Starts each name that generated code has among the user's variables.
PREFIX = "_daskmr_"
#: A function with one of these names in it may look at its own frame, or change the locale.
_DOUBTFUL = re.compile(
    r"locals|vars|dir|eval|exec|super|_getframe|currentframe|f_back|stack|breakpoint|set_trace"
    rf"|setlocale|{PREFIX}.*|__.*(?<!__)|_\w+?__\w+(?<!__)|__class__"
)
#: How many calls deep the user's own functions are followed.
_DEEPEST = 3
#: A rewritten ``min`` or ``max`` has its arguments twice, so each that nests doubles the code.
_MOST_NODES = 300
#: How many arguments each function of ``re`` takes between the pattern and the flags.
_RE_ARGUMENTS = {"compile": 0, "sub": 2}
_RE_ARGUMENTS |= dict.fromkeys(("match", "search", "fullmatch", "findall", "split"), 1)
UNKNOWN = object()
#: Starts the name of each function that stands for a generator expression in ``any`` or ``all``.
SEARCH = f"{PREFIX}search"
_SEARCHING = """
def {name}({_}items):
    try: pass
    except {stop} as {_}error: raise {error}("generator raised StopIteration") from {_}error
    return not {found}
"""
_INNER_SCOPES = (*syntax.COMPREHENSIONS, ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef)


def is_observed() -> bool:
    """Tell whether a debugger, a profiler or a coverage tool expects to see each real call."""
    monitoring = getattr(sys, "monitoring", None)
    is_monitored = monitoring and any(map(monitoring.get_tool, range(6)))
    return bool(sys.gettrace() or sys.getprofile() or is_monitored)


def statements(source: str, place: ast.AST) -> list[ast.stmt]:
    """Parse ``source`` as if all of it were at ``place``."""
    module = ast.parse(source)
    for node in ast.walk(module):
        ast.copy_location(node, place)
    return module.body


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    constants = (_renamed(c, old, new) if isinstance(c, CodeType) else c for c in code.co_consts)
    name = "<genexpr>" if code.co_name.startswith(SEARCH) else code.co_name
    qualified = code.co_qualname.replace(old, new)
    return code.replace(co_name=name, co_qualname=qualified, co_consts=tuple(constants))


class Rewritten:
    """The syntax tree of ``function`` with quicker calls. ``owner`` is a method's instance.

    Only a pure function may be given ``tables``, in which its helpers' results are remembered.
    A function that has no source must come with its ``tree``, which is changed in place.
    """

    def __init__(
        self,
        function: FunctionType,
        library: Library,
        owner: object = UNKNOWN,
        depth: int = 0,
        tables: Tables | None = None,
        tree: Definition | None = None,
    ) -> None:
        code = function.__code__
        for each in codes_in(code):
            for name in (*each.co_names, *each.co_varnames, *each.co_freevars):
                if _DOUBTFUL.fullmatch(name) and (name != "stack" or "inspect" in each.co_names):
                    raise Refusal(f"it uses {name}")
        if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            raise Refusal("it is asynchronous")
        tree = tree or library.definition(function)
        if any(isinstance(node, ast.ClassDef) for node in ast.walk(tree)):
            raise Refusal("it defines a class")
        self.function, self.place, self.arguments = function, tree, tree.args
        body = tree.body
        if isinstance(body, ast.expr):
            body = [ast.copy_location(ast.Return(body), body)]
        calls = _QuickerCalls(function, owner, tree, library, depth + 1, tables)
        self.body: list[ast.stmt] = calls.visit(ast.Module(body, [])).body
        #: What the new code needs, by name. There is nothing if no call has changed.
        self.constants = calls.constants
        self.value_of = calls.value_of

    def compiled(self, parameters: ast.arguments, body: list[ast.stmt]) -> FunctionType:
        """Return a function with this body, that has the original's names and variables."""
        function, code = self.function, self.function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        cells |= {name: CellType(value) for name, value in self.constants.items()}
        outer: Any = statements(f"def _({', '.join(cells)}):\n def {PREFIX}(): pass", self.place)[0]
        outer.body[0].args, outer.body[0].body = parameters, body
        flags = code.co_flags & __future__.annotations.compiler_flag
        with warnings.catch_warnings(action="ignore"):
            module = ast.fix_missing_locations(ast.Module([outer], []))
            top = compile(module, code.co_filename, "exec", flags, dont_inherit=True, optimize=0)
        new = next(each for each in codes_in(top) if each.co_name == PREFIX)
        new = _renamed(new, new.co_qualname, code.co_qualname).replace(co_name=code.co_name)
        closure = tuple(cells[name] for name in new.co_freevars)
        return FunctionType(new, function.__globals__, function.__name__, None, closure)


def quicker(
    function: Any,
    library: Library,
    depth: int = 0,
    tables: Tables | None = None,
    tree: Definition | None = None,
) -> Any:
    """Return a copy of a function or a method with quicker calls, or itself if it has none."""
    owner = function.__self__ if type(function) is MethodType else UNKNOWN
    original = function if owner is UNKNOWN else function.__func__
    if type(original) is not FunctionType or depth > _DEEPEST:
        return function
    # The watch on shared state may put a guard in the place of a default that can change.
    defaults = (*(original.__defaults__ or ()), *(original.__kwdefaults__ or {}).values())
    if not ATOMS.issuperset(map(type, defaults)):
        return function
    try:
        rewritten = Rewritten(original, library, owner, depth, tables, tree)
        if not rewritten.constants:
            return function
        parameters = rewritten.arguments
        parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
        for parameter in ast.walk(parameters):
            if isinstance(parameter, ast.arg):
                parameter.annotation = None
        new = rewritten.compiled(parameters, rewritten.body)
    except Exception:  # The original can always be called.
        return function
    new.__defaults__, new.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
    return new if owner is UNKNOWN else MethodType(new, owner)


def is_worth_reading(function: Any) -> bool:
    """Tell whether ``function`` is the user's, and no part of Python, a library or this package."""
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is not FunctionType or str(function.__module__).startswith("daskmr."):
        return False
    return not is_installed(function.__code__.co_filename)


def _attribute(owner: Any, name: str) -> Any:
    """Return ``owner.name``, or something else if that would run the user's code."""
    if type(owner) is ModuleType:
        return vars(owner).get(name, UNKNOWN)
    if standard_name(owner) == "datetime":
        return getattr(owner, name, UNKNOWN)
    found = inspect.getattr_static(owner, name, UNKNOWN)
    return getattr(owner, name) if type(found) in (FunctionType, staticmethod) else found


class _QuickerCalls(ast.NodeTransformer):
    """Changes each call whose function is known now, and has a quicker equivalent."""

    def __init__(
        self,
        function: FunctionType,
        owner: object,
        tree: ast.AST,
        library: Library,
        depth: int,
        tables: Tables | None,
    ) -> None:
        self.constants: dict[str, Any] = {}
        #: What ``quicker`` gave for each function that is called, by its id.
        self._copies: dict[int, Any] = {}
        self._function, self._tree, self._library, self._tables = function, tree, library, tables
        self._quicker = partial(quicker, library=library, depth=depth, tables=tables)
        #: How many inner scopes surround the node in hand, and what must precede its statement.
        self._depth, self._definitions = 0, list[ast.stmt]()
        code = function.__code__
        self._names: dict[str, Any] = dict.fromkeys(code.co_varnames + code.co_cellvars, UNKNOWN)
        if code.co_argcount:
            self._names[code.co_varnames[0]] = owner
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            self._names[name] = UNKNOWN if cell == CellType() else cell.cell_contents

    def _constant(self, value: object) -> str:
        name = f"{PREFIX}constant{len(self.constants)}"
        self.constants[name] = value
        return name

    def value_of(self, node: ast.expr) -> Any:
        """Return what a constant or a dotted name means now."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            scopes = self._names, self._function.__globals__, vars(builtins)
            return next((scope[node.id] for scope in scopes if node.id in scope), UNKNOWN)
        if isinstance(node, ast.Attribute) and (owner := self.value_of(node.value)) is not UNKNOWN:
            return _attribute(owner, node.attr)
        return UNKNOWN

    def _is_unchanged(self, node: ast.expr) -> str:
        """Return the test that ``node`` still means what it does now."""
        if isinstance(node, ast.Constant):
            return "True"
        value = self.value_of(node)
        # A bound method is a new object each time.
        is_bound = type(value) is MethodType or isinstance(getattr(value, "__self__", None), type)
        test = "==" if is_bound else "is"
        return f"{ast.unparse(node)} {test} {self._constant(value)}"

    def visit(self, node: ast.AST) -> Any:
        outer, is_inner = self._definitions, isinstance(node, _INNER_SCOPES)
        self._definitions = own = [] if isinstance(node, ast.stmt) else outer
        self._depth += is_inner
        changed = super().visit(node)
        self._depth -= is_inner
        self._definitions = outer
        return changed if own is outer else [*own, changed]

    def visit_Import(self, node: ast.Import) -> ast.AST:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            self._names[alias.asname or name] = sys.modules.get(name, UNKNOWN)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        module = sys.modules.get(node.module or "", UNKNOWN)
        for alias in node.names:
            self._names[alias.asname or alias.name] = _attribute(module, alias.name)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        function = self.value_of(node.func)
        name = standard_name(function) or ""
        if name in ("min", "max"):
            return self._extreme(node, "<" if name == "min" else ">")
        if name in ("any", "all"):
            return self._search(node, name == "any")
        if name.startswith("re."):
            return self._regex(node, name.removeprefix("re."))
        if function is UNKNOWN or name.endswith(".strftime"):
            return self._strftime(node)
        quick = equivalents.equivalent(function)
        if name == "csv.reader" and self._is_only_iterated(node):
            # A reader sees later changes to its list, so nothing else may refer to that.
            is_own = node.args and syntax.is_fresh(node.args[0], lambda _: True)
            quick = equivalents.csv_rows if is_own else None
        elif is_worth_reading(function) and function is not self._function:
            plain = getattr(function, "__func__", function)
            if self._tables is not None and self._may_remember(node, plain):
                return self._remembered(node, function, self._tables)
            quick = self._copies[id(plain)] = self._copies.get(id(plain)) or self._quicker(function)
        if quick is None or getattr(quick, "__code__", 0) is getattr(function, "__code__", 1):
            return node
        text = ast.unparse(node.func)
        quick = getattr(quick, "__func__", quick)
        if type(function) is MethodType:
            swap = partial(_swapped, function.__func__, quick)
            node.func = _expression(f"{self._constant(swap)}({text})", node.func)
        else:
            choice = f"{self._constant(quick)} if {self._is_unchanged(node.func)} else {text}"
            node.func = _expression(choice, node.func)
        return node

    def _may_remember(self, node: ast.Call, helper: FunctionType) -> bool:
        if len(node.args) != 1 or node.keywords or isinstance(node.args[0], ast.Starred):
            return False
        return is_worth_remembering(self._library.definition(helper))

    def _remembered(self, node: ast.Call, helper: Any, tables: Tables) -> ast.Call:
        """Make a call through the table of what ``helper`` has given."""
        if helper not in tables:
            tables[helper] = Remembering(self._quicker(helper))
        table = self._constant(tables[helper])
        choice = f"{table}.call if {self._is_unchanged(node.func)} else {ast.unparse(node.func)}"
        node.func = _expression(choice, node.func)
        return node

    def _extreme(self, node: ast.Call, sign: str) -> ast.expr:
        if len(node.args) != 2 or node.keywords or len(list(ast.walk(node))) > _MOST_NODES:
            return node
        if all(isinstance(each, ast.Name | ast.Constant) for each in node.args):
            one, other = map(ast.unparse, node.args)
            quick: Any = _expression(f"{other} if {other} {sign} {one} else {one}", node)
            return self._unless_changed(node, quick)
        if self._depth or syntax.has(node.args, ast.Starred, *_INNER_SCOPES):
            return node
        one, other = (f"{PREFIX}{part}{len(self.constants)}" for part in ("one", "other"))
        named = f"(({one} := 0) is ({other} := 0) or True)"
        quick = _expression(f"{other} if {named} and {other} {sign} {one} else {one}", node)
        both = quick.test.values[0].values[0]
        both.left.value, both.comparators[0].value = node.args
        return self._unless_changed(node, quick)

    def _search(self, node: ast.Call, found: bool) -> ast.expr:
        """Give ``any`` or ``all`` a loop that returns, which is quicker than a generator."""
        match node:
            case ast.Call(args=[ast.GeneratorExp(test, clauses)], keywords=[]) if not (
                self._depth
                or syntax.has([test, *clauses], ast.NamedExpr, ast.Await)
                or any(clause.is_async for clause in clauses)
            ):
                name = f"{SEARCH}{len(self.constants)}"
            case _:
                return node
        test = test if found else ast.UnaryOp(ast.Not(), test)
        body: ast.stmt = ast.If(test, [ast.Return(ast.Constant(found))], [])
        for clause in reversed(clauses):
            for condition in reversed(clause.ifs):
                body = ast.If(condition, [body], [])
            items = ast.Name(f"{PREFIX}items", ast.Load()) if clause is clauses[0] else clause.iter
            body = ast.For(clause.target, items, [body], [])
        errors = {"stop": self._constant(StopIteration), "error": self._constant(RuntimeError)}
        source = _SEARCHING.format(name=name, found=found, _=PREFIX, **errors)
        definition: Any = statements(source, node.args[0])[0]
        definition.body[0].body = [body]
        self._definitions.append(definition)
        quick: Any = _expression(f"{name}()", node)
        quick.args = [clauses[0].iter]
        return self._unless_changed(node, quick)

    def _unless_changed(self, node: ast.Call, quick: ast.expr) -> ast.expr:
        """Return ``quick`` for as long as the name that ``node`` calls means what it does now."""
        test = _expression(self._is_unchanged(node.func), node)
        return ast.copy_location(ast.IfExp(test, quick, node), node)

    def _regex(self, node: ast.Call, name: str) -> ast.expr:
        """Compile the pattern of a call such as ``re.sub`` once, and call its method."""
        if name not in _RE_ARGUMENTS or any(isinstance(each, ast.Starred) for each in node.args):
            return node
        count = 1 + _RE_ARGUMENTS[name]
        flags = [each.value for each in node.keywords if each.arg == "flags"]
        if name not in ("sub", "split"):
            flags += node.args[count:]
        if len(node.args) < count or len(flags) > 1:
            return node
        if len(node.args) + len(node.keywords) != count + len(flags):
            return node
        fixed = [node.args[0], *flags]
        values = list(map(self.value_of, fixed))
        if not {str, int, re.RegexFlag, re.Pattern}.issuperset(map(type, values)):
            return node
        try:
            pattern = re.compile(*values)
        except Exception:
            return node
        method = self._constant(getattr(pattern, name, lambda: pattern))
        test = " and ".join(map(self._is_unchanged, [node.func, *fixed]))
        real = ", ".join(map(ast.unparse, [node.func, node.args[0]]))
        real += "".join(f", flags={ast.unparse(each)}" for each in flags)
        node.func = _expression(f"{method} if {test} else {self._constant(partial)}({real})", node)
        node.args, node.keywords = node.args[1:count], []
        return node

    def _strftime(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Attribute(time, "strftime"), [ast.Constant(str(layout))], []):
                if writer := equivalents.time_writer(layout):
                    node.func, node.args = _expression(self._constant(writer), node), [time]
        return node

    def _is_only_iterated(self, call: ast.Call) -> bool:
        """Tell whether the result of ``call`` only goes to ``next``, ``list`` or a loop."""
        iterated: list[ast.expr] = []
        variable = None
        for node in ast.walk(self._tree):
            match node:
                case ast.For(iter=first) | ast.comprehension(iter=first):
                    iterated.append(first)
                case ast.Call(ast.Name("next" | "list"), [first, *_]):
                    iterated.append(first)
                case ast.Assign([ast.Name(name)], value) if value is call:
                    variable = name if name in self._function.__code__.co_varnames else None
        if variable is None:
            return call in iterated
        names = (node for node in ast.walk(self._tree) if isinstance(node, ast.Name))
        return all(n in iterated for n in names if n.id == variable and type(n.ctx) is ast.Load)


def _expression(source: str, place: ast.AST) -> ast.expr:
    statement: Any = statements(source, place)[0]
    return statement.value  # type: ignore[no-any-return]


def _swapped(original: Callable[..., Any], quick: Callable[..., Any], method: Any) -> Any:
    """Return ``method`` with ``quick`` in the place of its function, if that is ``original``."""
    is_original = type(method) is MethodType and method.__func__ is original
    return MethodType(quick, method.__self__) if is_original else method
