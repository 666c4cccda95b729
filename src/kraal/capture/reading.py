"""What can be told about the user's code without running it."""

import ast
import dis
import functools
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_CHANGING_METHODS = {"add", "append", "clear", "extend", "insert", "pop", "popleft", "remove"}
_CHANGING_METHODS |= {"discard", "put", "setdefault", "update"}
# A module's variable that is computed with one of these differs between processes on purpose.
_ABOUT_THE_PROCESS = {"getpid", "gethostname", "cpu_count", "is_available", "device_count"}
_ABOUT_THE_PROCESS |= {"mkdtemp", "mkstemp", "TemporaryDirectory", "NamedTemporaryFile", "uuid4"}
_ABOUT_THE_PROCESS |= {"connect", "time", "time_ns", "monotonic", "perf_counter", "now"}


class Read(NamedTuple):
    """A use of a global or of a variable of an enclosing function."""

    name: str
    path: tuple[object, ...]  # `config.maze["size"]` has ("maze", "size")


class Summary(NamedTuple):
    """Of a function's code, with the functions inside it."""

    digest: str  # comments, docstrings, line numbers and the names of locals do not count
    reads: tuple[Read, ...]
    names: frozenset[str]  # of all globals, attributes and imports
    texts: tuple[str, ...]  # its string constants
    updates: frozenset[str]  # the variables outside it that it changes, or `self.name`
    guards: frozenset[str]  # those that it both tests and sets, as in `if not started: ...`


def is_own_module(name: object) -> bool:
    """Whether it is the user's, and neither Python's, Kraal's nor an installed package's."""
    top = str(name).partition(".")[0]
    if top in ("kraal", "parl"):
        return False
    if top == "__main__" or name not in sys.modules:
        return top not in sys.stdlib_module_names
    members = getattr(sys.modules[str(name)], "__dict__", {})
    if (file := members.get("__file__")) is None:  # it is built in, or a folder without __init__.py
        file = next(iter(members.get("__path__", ())), None)
    return isinstance(file, str) and _is_own_file(file)


@functools.cache
def _is_own_file(file: str) -> bool:
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return not installed and not path.is_relative_to(sysconfig.get_path("stdlib"))


def closure_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # it has not been assigned yet
            continue
    return found


@functools.lru_cache(4096)
def summary(code: CodeType) -> Summary:
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("NOP", "EXTENDED_ARG")]
    inner = [summary(each) for each in code.co_consts if isinstance(each, CodeType)]
    reads = [
        Read(step.argval, tuple(_path(steps, index + 1)))
        for index, step in enumerate(steps)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
    ]
    reads += [read for each in inner for read in each.reads]
    reads = [read for read in reads if read.name not in code.co_cellvars]
    texts = [s.argval for s in steps if s.opname == "LOAD_CONST" and isinstance(s.argval, str)]
    texts += [text for each in inner for text in each.texts]
    updates, guards = _changes(steps, code.co_freevars)
    updates = updates.union(*(each.updates for each in inner)).difference(code.co_cellvars)
    words = [_operand(code, step) for step in steps] + [each.digest for each in inner]
    return Summary(
        hashlib.sha256(ascii(words).encode()).hexdigest(),
        tuple(reads),
        frozenset(code.co_names).union(*(each.names for each in inner)),
        tuple(texts),
        frozenset(updates),
        frozenset(guards).union(*(each.guards for each in inner)),
    )


def _operand(code: CodeType, step: dis.Instruction) -> tuple[str, object]:
    if step.opcode in dis.hasconst:
        constant = code.co_consts[step.arg or 0]
        if isinstance(constant, frozenset):  # its order differs between processes
            return step.opname, sorted(map(ascii, constant))
        return step.opname, None if isinstance(constant, CodeType) else constant
    return step.opname, step.argval if step.opcode in dis.hasname else step.arg


def _path(steps: list[dis.Instruction], index: int) -> Iterator[object]:
    while True:
        step = steps[index]
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            index += 1
        elif step.opname == "LOAD_CONST" and steps[index + 1].opname == "BINARY_SUBSCR":
            index += 2
        else:
            return
        yield step.argval


def _changes(steps: list[dis.Instruction], nonlocals: tuple[str, ...]) -> tuple[set[str], set[str]]:
    """The parts of `a.b[c] = d` and of `a.b.append(d)` all begin at one place in the source."""
    updates, guards = set(), set()
    chains: dict[object, list[dis.Instruction]] = {}  # by the place where they begin
    for step in steps:
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        chain, name = chains.setdefault(start, []), step.argval
        names = [each.argval for each in chain]
        is_local = bool(chain) and "FAST" in chain[0].opname
        is_local = is_local and names[0] != "cls" and "__class__" not in names
        is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        if step.opname == "STORE_SUBSCR" or (is_attribute and name in _CHANGING_METHODS):
            if chain and not is_local:
                updates.add(names[-1])
            elif len(names) == 2 and names[0] == "self":
                updates.add(f"self.{names[1]}")
        elif step.opname in ("STORE_GLOBAL", "STORE_ATTR") and not is_local:
            if tested := any(each.argval == name for other in chains.values() for each in other):
                guards.add(name)
            if tested or step.opname == "STORE_GLOBAL":
                updates.add(name)
        elif step.opname == "STORE_DEREF" and name in nonlocals:
            updates.add(name)
        elif step.opname.startswith("LOAD_") and step.opcode not in dis.hasconst:
            chain.append(step)
    return updates, guards


@functools.lru_cache(256)
def per_process(source: bytes) -> frozenset[str]:
    """Return the variables of a module that describe its process, such as its pid or its GPU."""
    found: set[str] = set()
    for target, value in _assignments(ast.parse(source)):
        nodes = list(ast.walk(value))
        calls = [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]
        about = any(call.rpartition(".")[2] in _ABOUT_THE_PROCESS for call in calls)
        about |= any(isinstance(node, ast.Name) and node.id in found for node in nodes)
        if about and isinstance(target, ast.Name):
            found.add(target.id)
    return frozenset(found)


def _assignments(parent: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield the targets and values of those that run when the module is imported."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.AnnAssign) and node.value is not None:
            yield node.target, node.value
        elif isinstance(node, ast.Assign):
            for target in node.targets:
                if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                    yield from zip(target.elts, node.value.elts, strict=False)
                else:
                    yield target, node.value
        elif isinstance(node, ast.Try | ast.With) or (
            isinstance(node, ast.If) and "__main__" not in ast.unparse(node.test)
        ):
            yield from _assignments(node)
