"""Walk one function's bytecode along every path, with sets of things in place of values.

Only the instructions that move or change objects are known by name. All others are taken to
compute something harmless, and ``dis.stack_effect`` keeps the stack in step.
"""

from __future__ import annotations

import dis
import inspect
import sys
from functools import lru_cache
from types import CodeType
from typing import TYPE_CHECKING, Any

from daskmr.sharing.values import NOTHING, Body, Made, Value

if TYPE_CHECKING:
    from daskmr.sharing.effects import Effects

#: The empty slot beside a callable. Versions of Python differ on which side it lies.
_NULL: Value = frozenset([Made(0)])
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACK")
_COMPUTES = ("COMPARE_", "IS_OP", "UNARY_", "FORMAT_", "TO_BOOL", "CONVERT_")
_BUILDS = ("BUILD_LIST", "BUILD_TUPLE", "BUILD_SET", "BUILD_MAP", "BUILD_CONST_KEY_MAP")
_MERGES = ("LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE")

State = tuple[list[Value], dict[str, Value]]


@lru_cache(maxsize=512)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


class Walk:
    """One call of ``body``. ``run`` returns what the call may return."""

    def __init__(self, effects: Effects, body: Body, arguments: dict[str, Value]) -> None:
        self.effects = effects
        self.heap = effects.heap
        self.body = body
        self.code = body.code
        self.arguments = arguments
        self.cells = dict(body.cells)
        for name in self.code.co_cellvars:
            self.cells[name] = self.heap.made((self.code, name), arguments.get(name, NOTHING))
        self.stack: list[Value] = []
        self.names: dict[str, Value] = {}
        self.ever = dict(arguments)
        self.returned = self.yielded = NOTHING
        self.keywords: tuple[str, ...] = ()
        self.constant: Any = None

    def run(self) -> Value:
        """Visit every instruction until no path brings anything new to it."""
        steps = _instructions(self.code)
        index_at = {step.offset: index for index, step in enumerate(steps)}
        states: dict[int, State] = {}
        for entry in range(len(steps)):
            # No jump leads to an exception handler. Its variables may be any that were assigned.
            if entry in states:
                continue
            states[entry] = ([], dict(self.ever))
            pending = {entry}
            while pending:
                pending.remove(index := min(pending))
                step, (stack, names) = steps[index], states[index]
                if step.opcode in _JUMPS:
                    self.stack, self.names = list(stack), names
                    self._keep_in_step(step, jump=True)
                    if self._flow(states, index_at[step.argval]):
                        pending.add(index_at[step.argval])
                self.stack, self.names = list(stack), names
                self._execute(step)
                goes_on = not step.opname.startswith(_ENDS) and index + 1 < len(steps)
                if goes_on and self._flow(states, index + 1):
                    pending.add(index + 1)
        if self.code.co_flags & inspect.CO_GENERATOR:
            return frozenset([self.heap.made(self.code, self.yielded)])
        return self.returned

    def _flow(self, states: dict[int, State], index: int) -> bool:
        """Merge the present state into that of instruction ``index``; tell whether it grew."""
        if index not in states:
            states[index] = (self.stack, self.names)
            return True
        stack, names = old = states[index]
        padded = [NOTHING] * len(stack) + self.stack
        merged = [a | b for a, b in zip(stack, padded[len(padded) - len(stack) :])]
        grown = {name: value | names.get(name, NOTHING) for name, value in self.names.items()}
        states[index] = (merged, names | grown)
        return states[index] != old

    def _pop(self) -> Value:
        return self.stack.pop() if self.stack else NOTHING

    def _take(self, count: int) -> list[Value]:
        return [self._pop() for _ in range(count)][::-1]

    def _peek(self, depth: int = 1) -> Value:
        return self.stack[-depth] if depth <= len(self.stack) else NOTHING

    def _keep_in_step(self, step: dis.Instruction, *, jump: bool = False) -> None:
        effect = dis.stack_effect(step.opcode, step.arg, jump=jump)
        self._take(-effect)
        self.stack += [NOTHING] * effect

    def _execute(self, step: dis.Instruction) -> None:
        self.effects.code = self.code
        self.heap.spend(1 + sum(map(len, self.stack)) // 8)
        site = (self.code, step.offset)
        handlers = (self._variable, self._access, self._build, self._call)
        if not any(handler(step, site) for handler in handlers):
            self._keep_in_step(step)
            if step.opname.startswith(_COMPUTES):
                self._pop()
                self.stack.append(NOTHING)

    def _variable(self, step: dis.Instruction, site: object) -> bool:
        op, name = step.opname, step.argval
        if op.startswith(("LOAD_FAST", "STORE_FAST")):
            # Python 3.13 fuses two of these, as in STORE_FAST_LOAD_FAST.
            verbs = [word for word in op.split("_") if word in ("LOAD", "STORE")]
            for verb, local in zip(verbs, name if isinstance(name, tuple) else [name]):
                if verb == "LOAD":
                    self.stack.append(self.names.get(local, NOTHING))
                else:
                    self.names = self.names | {local: self._pop()}
                    self.ever[local] = self.ever.get(local, NOTHING) | self.names[local]
        elif op in ("LOAD_GLOBAL", "LOAD_NAME"):
            pushed = [self.heap.read_global(self.body.globals, name)]
            pushed += [_NULL] * (dis.stack_effect(step.opcode, step.arg) - 1)
            self.stack += pushed if sys.version_info >= (3, 13) else pushed[::-1]
        elif op in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            self.effects.report(name)
            self._keep_in_step(step)
        elif op == "LOAD_DEREF":
            self.stack.append(self.heap.read_cell(self.cells.get(name), name))
        elif op == "STORE_DEREF":
            value = self._pop()
            if isinstance(cell := self.cells[name], Made):
                self.effects.change(frozenset([cell]), value)
            else:
                self.effects.report(name)
        elif op == "IMPORT_NAME":
            self._take(2)
            self.stack.append(self.heap.imported(self.body, step))
        elif op == "LOAD_CONST":
            self.constant = name
            self.stack.append(self._define(name) if isinstance(name, CodeType) else NOTHING)
        elif op == "COPY":
            self.stack.append(self._peek(name))
        elif op == "SWAP":
            taken = self._take(name)
            self.stack += [taken[-1], *taken[1:-1], taken[0]]
        else:
            return False
        return True

    def _access(self, step: dis.Instruction, site: object) -> bool:
        op, name, effects = step.opname, step.argval, self.effects
        if op in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            taken = self._take(3 if op == "LOAD_SUPER_ATTR" else 1)
            owner = self._parent() if op == "LOAD_SUPER_ATTR" else taken[0]
            self.stack.append(effects.attribute(owner, name))
            self.stack += [_NULL] * (dis.stack_effect(step.opcode, step.arg) + len(taken) - 1)
        elif op == "IMPORT_FROM":
            self.stack.append(effects.attribute(self._peek(), name))
        elif op in ("STORE_ATTR", "DELETE_ATTR"):
            effects.assign(self._pop(), name, self._pop() if op == "STORE_ATTR" else NOTHING)
        elif op in ("STORE_SUBSCR", "STORE_SLICE"):
            value, container, *_ = self._take(3 if op == "STORE_SUBSCR" else 4)
            effects.change(container, value)
        elif op == "DELETE_SUBSCR":
            effects.change(self._take(2)[0])
        elif op == "BINARY_SLICE":
            self.stack.append(effects.sliced(self._take(3)[0], site))
        elif op == "BUILD_SLICE":
            self._take(name)
            self.stack.append(_NULL)
        elif op == "BINARY_SUBSCR" or (op, step.argrepr) == ("BINARY_OP", "[]"):
            container, index = self._take(2)
            sliced = index == _NULL
            self.stack.append(
                effects.sliced(container, site) if sliced else effects.item(container)
            )
        elif op == "BINARY_OP":
            left, right = self._take(2)
            self.stack.append(effects.operate(left, right, step.argrepr.endswith("="), site))
        elif op == "FOR_ITER":
            self.stack.append(effects.iterate(self._peek()))
        elif op in ("UNPACK_SEQUENCE", "UNPACK_EX"):
            items = effects.iterate(self._pop())
            items |= {self.heap.made(site, items)} if op == "UNPACK_EX" else NOTHING
            self.stack += [items] * (dis.stack_effect(step.opcode, step.arg) + 1)
        elif op == "BEFORE_WITH":
            manager = self._pop()
            effects.special(manager, "__exit__")
            # A function under @contextmanager stands for what it yields.
            yielded = effects.item(frozenset(x for x in manager if isinstance(x, Made)))
            self.stack += [NOTHING, manager | yielded | effects.special(manager, "__enter__")]
        elif op == "CONTAINS_OP":
            effects.special(self._take(2)[1], "__contains__")
            self.stack.append(NOTHING)
        elif op == "MATCH_KEYS":
            self.stack.append(frozenset([self.heap.made(site, effects.item(self._peek(2)))]))
        else:
            return False
        return True

    def _build(self, step: dis.Instruction, site: object) -> bool:
        op = step.opname
        if op in _BUILDS:
            items = self._take(1 - dis.stack_effect(step.opcode, step.arg))
            self.stack.append(frozenset([self.heap.made(site, NOTHING.union(*items))]))
        elif op in ("LIST_APPEND", "SET_ADD", "MAP_ADD", *_MERGES):
            added = self._take(2 if op == "MAP_ADD" else 1)[-1]
            added = self.effects.iterate(added) if op in _MERGES else added
            self.effects.change(self._peek(step.argval), added)
        elif op in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            *extras, function = self._take(1 - dis.stack_effect(step.opcode, step.arg))
            for body in function:
                if isinstance(body, Body) and body.any_default:
                    self.heap.grow(
                        body.any_default.items, self.effects.item(NOTHING.union(*extras))
                    )
            self.stack.append(function)
        elif op == "RETURN_VALUE":
            self.returned |= self._pop()
        elif op == "YIELD_VALUE":
            self.yielded |= self._pop()
            self.stack.append(NOTHING)
        elif op == "GET_YIELD_FROM_ITER":
            self.yielded |= self.effects.iterate(self._peek())
        else:
            return False
        return True

    def _call(self, step: dis.Instruction, site: object) -> bool:
        op = step.opname
        if op == "PUSH_NULL":
            self.stack.append(_NULL)
        elif op == "KW_NAMES":
            self.keywords = self.code.co_consts[step.arg or 0]
        elif op in ("CALL", "CALL_KW"):
            if op == "CALL_KW":
                self._pop()
                self.keywords = self.constant
            taken = self._take(step.argval + 2)
            callee, *given = [slot for slot in taken[:2] if slot != _NULL] + taken[2:]
            split = len(given) - len(self.keywords)
            named, self.keywords = dict(zip(self.keywords, given[split:])), ()
            if not given and any(getattr(thing, "target", None) is super for thing in callee):
                self.stack.append(self._parent())
            else:
                self.stack.append(self.effects.call(callee, given[:split], named, site))
        elif op == "CALL_FUNCTION_EX":
            taken = self._take(1 - dis.stack_effect(step.opcode, step.arg))
            callee, *packed = [slot for slot in taken if slot != _NULL]
            spread = self.effects.iterate(NOTHING.union(*packed))
            self.stack.append(self.effects.call(callee, [spread], {"*": spread}, site))
        elif op != "PRECALL":
            return False
        return True

    def _define(self, code: CodeType) -> Value:
        return frozenset([self.heap.defined(code, self.body.globals, self.cells)])

    def _parent(self) -> Value:
        first = self.arguments.get(self.code.co_varnames[0] if self.code.co_argcount else "")
        return self.heap.parent(first or NOTHING, self.cells.get("__class__"))
