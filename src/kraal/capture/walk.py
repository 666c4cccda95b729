"""Visiting all that a value refers to, for a digest that is the same in any process."""

import functools
import hashlib
import logging
import random
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from kraal.capture.reading import Read, closure_of, is_own_module, summary
from kraal.capture.sources import per_process_variables
from kraal.remote._shipping import as_in_driver

# Each process and each copy draws its own numbers from these, so their states do not count.
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random, Iterator)
_SCALARS = frozenset({NoneType, bool, int, float, complex, str, bytes})
_DEVICE = re.compile(r"cpu|mps|cuda(:\d+)?")  # actors see other devices than the learner does
_BOOKKEEPING = {"_np_random", "_np_random_seed", "_cached_spec", "_has_reset", "_elapsed_steps"}

Place = tuple[str, ...]  # a module's name, and the names that lead from there to a variable
Parts = tuple[object, Sequence[object]]  # what a value is in itself, and the values inside it


def digest(value: object) -> str:
    """Digest data. A class counts by its name, and a function without the globals that it reads."""
    return Walk().add(value).hexdigest()


def fingerprint(value: object) -> str:
    """Digest a piece of the user's code, with all the code and data that it uses.

    Counters and caches, which that code changes as it runs, are left out.
    """
    working_state = CodeWalk(frozenset()).add(value).updates
    working_state.add("metadata")  # Gymnasium's vector environments write into the class's
    return CodeWalk(frozenset(working_state)).add(value).hexdigest()


class Walk:
    """It keeps a queue, since objects may be nested more deeply than Python can recurse."""

    def __init__(self) -> None:
        self.array_bytes = 0
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}  # keeping the object keeps its id its own

    def add(self, value: object) -> Self:
        queue = deque([value])
        while queue:
            token, inside = self._visit(queue.popleft())
            self._hash.update(ascii((token, len(inside))).encode())
            queue.extend(inside)
        return self

    def hexdigest(self) -> str:
        return self._hash.hexdigest()[:16]

    def _visit(self, value: Any) -> Parts:
        if type(value) is str:
            return self._text(value)
        if type(value) in _SCALARS:
            return value, ()
        if isinstance(value, PurePath):
            return ("path", as_in_driver(str(value))), ()
        if isinstance(value, np.generic | np.dtype):
            return str(value), ()
        if type(value) is not tuple:  # whether equal tuples are one object is an accident
            if id(value) in self._seen:
                return ("seen", self._seen[id(value)][0]), ()
            self._seen[id(value)] = len(self._seen), value
        return self._parts(value)

    def _parts(self, value: Any) -> Parts:
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, EnvSpec):
            return self._registration(value)
        if type(value) in (list, tuple):
            if {int, float, bool}.issuperset(map(type, value)):
                return value, ()
            return type(value).__name__, value
        if type(value) is dict:
            keys = [key for key in value if key not in _BOOKKEEPING]
            if all(type(key) is str for key in keys):
                keys.sort()
            return "dict", [part for key in keys for part in (key, value[key])]
        if isinstance(value, set | frozenset):
            return "set", sorted(value, key=digest)
        if isinstance(value, MethodType):
            return "method", [value.__func__, value.__self__]
        if isinstance(value, functools.partial):
            return "partial", [value.func, value.args, value.keywords]
        if isinstance(value, property):
            return "property", [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return "property", [value.func]
        if isinstance(value, staticmethod | classmethod):
            return type(value).__name__, [value.__func__]
        with suppress(Exception):  # an object's own hooks may raise anything
            return self._object(value)
        return "opaque", [type(value)]

    def _object(self, value: Any) -> Parts:
        torch = sys.modules.get("torch")
        if isinstance(value, np.memmap):
            self.array_bytes += value.nbytes
            return ("file", value.shape), [PurePath(value.filename or "")]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return self._array(value, value.dtype, value.shape)
        if torch and isinstance(value, torch.Tensor):
            raw = value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
            return self._array(raw, (value.dtype, value.requires_grad), tuple(value.shape))
        if hasattr(type(value), "step") or isinstance(value, gymnasium.Space):
            return "object", [type(value), vars(value)]  # its own pickle may leave something out
        if isinstance(value, (*GENERATORS, logging.Logger, BuiltinFunctionType)):
            return getattr(value, "__name__", None), [type(value)]
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):  # as by lru_cache
            return "wrapper", [value.__wrapped__]
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return reduced, ()
        return "object", [list(each) if isinstance(each, Iterator) else each for each in reduced]

    def _array(self, array: np.ndarray, dtype: object, shape: object) -> Parts:
        self.array_bytes += array.nbytes
        self._hash.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return ("array", str(dtype), shape), ()

    def _text(self, text: str) -> Parts:
        return "a device" if _DEVICE.fullmatch(text) else as_in_driver(text), ()

    def _class(self, cls: type) -> Parts:
        return ("class", cls.__qualname__), ()

    def _module(self, module: ModuleType) -> Parts:
        return ("module", module.__name__), ()

    def _registration(self, spec: EnvSpec) -> Parts:
        entry_point = spec.entry_point or spec.vector_entry_point
        return "id", [entry_point, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers]

    def _function(self, function: FunctionType) -> Parts:
        closure = list(closure_of(function).values())
        if not is_own_module(function.__globals__.get("__name__")):
            wrapped = vars(function).get("__wrapped__")  # a decorator's own state does not count
            return function.__code__.co_qualname, closure if wrapped is None else [wrapped]
        defaults = [function.__defaults__, function.__kwdefaults__]
        return summary(function.__code__).digest, defaults + closure


class CodeWalk(Walk):
    """Also enters the user's classes and modules, and the ids that they name.

    Attributes:
        variables: Those of modules and classes that it has met, if an import would find them.
        names, updates, guards: As in `Summary`, for all the functions that it has met.
    """

    def __init__(self, left_out: frozenset[str]) -> None:
        super().__init__()
        self._left_out = left_out
        self.variables: dict[Place, object] = {}
        self.registrations: dict[str, EnvSpec] = {}
        self.names: set[str] = set()
        self.updates: set[str] = set()
        self.guards: set[str] = set()

    def _text(self, text: str) -> Parts:
        return super()._text(text)[0], self._registered([text])

    def _registered(self, texts: Sequence[str]) -> list[object]:
        found = {text: gymnasium.registry[text] for text in texts if text in gymnasium.registry}
        self.registrations |= found
        return list(found.values())

    def _registration(self, spec: EnvSpec) -> Parts:
        token, (entry_point, *rest) = super()._registration(spec)
        if isinstance(entry_point, str):
            with suppress(Exception):  # building the environment says what is wrong
                entry_point = load_env_creator(entry_point)
        return token, [entry_point, *rest]

    def _class(self, cls: type) -> Parts:
        members = {
            name: value
            for name, value in vars(cls).items()
            if name != "_abc_impl" and (isinstance(value, FunctionType) or not _is_dunder(name))
        }
        inside: list[object] = []
        if not is_own_module(cls.__module__):
            if not _is_installed_task(cls):
                return super()._class(cls)
            # Of an installed environment, only what a script is likely to have patched counts.
            members = _patchable(members)
            module = sys.modules[cls.__module__]
            inside.append(self.note((cls.__module__,), _patchable(vars(module))))
        noted = self.note(_place_of(cls), members)
        inside.append({k: v for k, v in noted.items() if f"self.{k}" not in self._left_out})
        inside += cls.__bases__
        return ("class", cls.__name__), inside  # a pickled class loses the rest of its full name

    def _module(self, module: ModuleType) -> Parts:
        if not is_own_module(module.__name__) or module.__name__ == "__main__":
            return super()._module(module)
        members = {name: value for name, value in vars(module).items() if not _is_dunder(name)}
        return "module", [self.note(_place_of_globals(vars(module)), members)]

    def note(self, owner: Place | None, members: Mapping[str, object]) -> dict[str, object]:
        """Note these variables, and return those that count."""
        if owner is not None:
            if len(owner) == 1:
                skipped = per_process_variables(owner[0])
                members = {
                    name: value
                    for name, value in members.items()
                    if name not in skipped or entries_of(value) is not None
                }
            self.variables |= {(*owner, name): value for name, value in members.items()}
        return {name: value for name, value in members.items() if name not in self._left_out}

    def _function(self, function: FunctionType) -> Parts:
        if not is_own_module(function.__globals__.get("__name__")):
            return super()._function(function)
        code, closure = summary(function.__code__), closure_of(function)
        self.names |= code.names
        self.updates |= code.updates
        self.guards |= code.guards
        inside = [function.__defaults__, function.__kwdefaults__, *self._registered(code.texts)]
        for read in code.reads:
            if read.name in closure:
                inside += self._follow(None, closure, read)
            elif not _is_dunder(read.name):
                inside += self._follow(
                    _place_of_globals(function.__globals__), function.__globals__, read
                )
        return code.digest, inside

    def _follow(self, owner: Place | None, scope: Mapping[Any, Any], read: Read) -> list[object]:
        """Return just what is read. So `args.size` does not bring `args.seed` with it."""
        found: list[object] = []
        for name in (read.name, *read.path):
            if name not in scope:
                break
            if not self.note(owner, {name: scope[name]}):  # type: ignore[dict-item]
                return []
            value = scope[name]
            found, owner, scope = [value], None, {}
            if type(value) is dict:
                scope = value
            elif isinstance(value, ModuleType):
                if is_own_module(value.__name__):
                    owner, scope = _place_of_globals(vars(value)), vars(value)
                elif value.__name__ != "sys":
                    scope = {k: v for k, v in vars(value).items() if _may_be_a_task(v)}
            elif not callable(value):
                scope = getattr(value, "__dict__", {})
        return found


def entries_of(value: object) -> dict[str, Any] | None:
    """Return what is in a dict or in an object of the user's class, and None for anything else."""
    if isinstance(value, dict):
        return value
    is_object = hasattr(value, "__dict__") and is_own_module(type(value).__module__)
    return vars(value) if is_object else None


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _may_be_a_task(value: object) -> bool:
    return isinstance(value, ModuleType) or (isinstance(value, type) and hasattr(value, "step"))


def _is_installed_task(cls: type) -> bool:
    is_env = hasattr(cls, "step") and hasattr(cls, "reset") and hasattr(cls, "close")
    return is_env and not cls.__module__.startswith(("gymnasium.core", "gymnasium.wrappers"))


def _patchable(members: Mapping[str, Any]) -> dict[str, object]:
    """Return the numbers, the tables, and the functions of the user's among them."""

    def counts(value: Any) -> bool:
        if isinstance(value, FunctionType):
            return is_own_module(value.__globals__.get("__name__"))
        return isinstance(value, int | float | tuple | list | dict | np.ndarray)

    return {name: v for name, v in members.items() if not name.startswith("_") and counts(v)}


def _place_of_globals(members: Mapping[str, Any]) -> Place | None:
    """Return None for a script's. Its functions are pickled with the globals that they use."""
    name = members.get("__name__", "__main__")
    imported = getattr(sys.modules.get(name), "__dict__", None) is members
    return (name,) if imported and name != "__main__" else None


def _place_of(cls: type) -> Place | None:
    found: object = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    named = found is cls and cls.__module__ != "__main__"
    return (cls.__module__, *cls.__qualname__.split(".")) if named else None
