"""Making another process play the code that this one holds.

That process imports the user's modules itself, so that their locks, files and libraries are its
own, but from the text that was captured. Then any variable or function that the code uses, and
that differs from the captured one, is replaced.
"""

import marshal
import pickle
import sys
import types
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from kraal.capture.copies import PLAIN_DATA, Pickler, SharedBytes
from kraal.capture.reading import closure_of, is_own_module
from kraal.capture.sources import Loader, Source, source_of
from kraal.capture.walk import CodeWalk, Place, Walk, digest, entries_of
from kraal.errors import RunError

LARGEST_VARIABLE_BYTES = 2**28  # a larger one is only compared, since each actor loads it anyway
_DEEPEST_PLACE = 6
_UNLIKE_NONE = "anything but None"  # all that is asked of a process's own lock, file or connection
_MISSING = object()

_installed: set[str] = set()  # the ids of the captures that hold in this process


class _Variable(NamedTuple):
    place: Place
    digest: str
    pickle: SharedBytes | None  # None if it cannot be sent
    made_once: bool  # a flag or a handle that the code sets up in each process when it is needed


class Modules:
    """The state of the modules that `values` use. Unpickling it makes it hold in that process."""

    def __init__(self, values: Sequence[object]) -> None:
        walk = _reach(values)
        self._id = uuid.uuid4().hex
        self._registrations = list(_pickled_registrations(walk.registrations))
        self._members: dict[Place, set[str]] = {}  # of each class of the user's
        self._variables: list[_Variable] = []
        for place, value in walk.variables.items():
            self._variables += _variables(place, value, walk)
            if isinstance(value, type) and place == (value.__module__, value.__qualname__):
                self._members[place] = set(vars(value))
        self._sources: dict[str, Source] = {}
        self.add_sources()
        _installed.add(self._id)

    def add_sources(self) -> None:
        """Also capture the text of the modules that have been imported since."""
        self._sources |= {name: text for name in list(sys.modules) if (text := source_of(name))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._id not in _installed:
            _installed.add(self._id)
            self._waiting = {variable.place[0] for variable in self._variables}
            self._imports_under_way = 0
            if self._registrations:  # a module that is imported later may register them again
                warnings.filterwarnings("ignore", ".*Overriding environment")
            sys.meta_path.insert(0, self)
            self._restore()

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        """Python's hook for imports."""
        source = self._sources.get(name)
        if source is None and name not in self._waiting:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None and source is not None:
            spec = spec_from_file_location(name, source.path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _RestoringLoader(name, spec.loader.path, source and source.text, self)
        return spec

    def _restore(self) -> None:
        """It waits for the outermost import to end, since a variable may refer to that module."""
        if self._imports_under_way:
            return
        self._imports_under_way += 1
        try:
            gymnasium.registry.update(map(pickle.loads, self._registrations))
            while ready := self._waiting & sys.modules.keys():
                self._waiting -= ready
                for variable in self._variables:
                    if variable.place[0] in ready:
                        _restore_variable(variable)
                for place, members in self._members.items():
                    if place[0] in ready:
                        _remove_new_methods(_find(place), members)
        finally:
            self._imports_under_way -= 1


class _RestoringLoader(Loader):
    def __init__(self, name: str, path: str, text: bytes | None, modules: Modules) -> None:
        super().__init__(name, path, text)
        self._modules = modules

    def exec_module(self, module: types.ModuleType) -> None:
        self._modules._imports_under_way += 1
        try:
            super().exec_module(module)
        finally:
            self._modules._imports_under_way -= 1
        self._modules._restore()


def _reach(values: Sequence[object]) -> CodeWalk:
    """Also follow imports inside functions, and ids that the code may put together as it runs."""
    walk: CodeWalk = CodeWalk(frozenset()).add(list(values))
    own = [name for name in list(sys.modules) if source_of(name)]
    specs: dict[str, EnvSpec] = {}
    followed = -1
    while followed < len(walk.names):
        followed = len(walk.names)
        for name in own:
            if name in walk.names or name.rpartition(".")[2] in walk.names:
                members = vars(sys.modules[name])
                for used in walk.names & members.keys():
                    walk.add(walk.note((name,), {used: members[used]}))
        if not specs and walk.names & {"make", "make_vec"}:
            specs = dict(gymnasium.registry)
            walk.add([spec for spec in specs.values() if _is_own_entry_point(spec.entry_point)])
    walk.registrations |= {
        name: spec
        for name, spec in specs.items()
        if isinstance(spec.entry_point, str) or _is_own_entry_point(spec.entry_point)
    }
    return walk


def _is_own_entry_point(entry_point: Any) -> bool:
    if isinstance(entry_point, str):
        module = entry_point.partition(":")[0]
    else:
        module = getattr(getattr(entry_point, "func", entry_point), "__module__", "")
    return module in sys.modules and is_own_module(module)


def portable(spec: EnvSpec) -> EnvSpec:
    """An actor cannot look a name up in this program's script."""
    for field in ("entry_point", "vector_entry_point"):
        if isinstance(name := getattr(spec, field), str) and name.startswith("__main__:"):
            spec = replace(spec, **{field: load_env_creator(name)})  # type: ignore[arg-type]
    return spec


def _pickled_registrations(specs: dict[str, EnvSpec]) -> Iterator[bytes]:
    for name, spec in specs.items():
        with suppress(Exception):  # the actor has it from its module, or says that it is missing
            yield Pickler.dumps((name, portable(spec)))


def _variables(place: Place, value: Any, code: CodeWalk) -> Iterator[_Variable]:
    """An object that holds a lock or a connection is taken apart, and keeps those."""
    walk, pickled = Walk().add(value), None
    if walk.array_bytes <= LARGEST_VARIABLE_BYTES:
        try:
            pickled = SharedBytes.of(_VariablePickler.dumps(value))
        except Exception:
            if code.updates & {place[-1], f"self.{place[-1]}"}:
                return
            if (parts := entries_of(value)) is not None and len(place) < _DEEPEST_PLACE:
                for name, part in parts.items():
                    yield from _variables((*place, name), part, code)
                return
            if not isinstance(value, types.FunctionType):
                yield _Variable(place, _UNLIKE_NONE, None, made_once=False)
                return
    made_once = place[-1] in code.guards and not isinstance(value, (*PLAIN_DATA, str))
    yield _Variable(place, walk.hexdigest(), pickled, made_once)


def _find(place: Place) -> Any:
    found: Any = sys.modules[place[0]]
    for name in place[1:]:
        members = found if isinstance(found, dict) else getattr(found, "__dict__", {})
        found = members.get(name, _MISSING)
    return found


def _restore_variable(variable: _Variable) -> None:
    place, fresh = variable.place, _find(variable.place)
    if variable.made_once and (fresh is None or fresh is False):
        return
    if variable.digest == _UNLIKE_NONE and fresh is not None and fresh is not _MISSING:
        return
    if digest(fresh) == variable.digest:
        return
    try:
        if variable.pickle is None:
            raise pickle.PicklingError("it cannot be pickled, or is too large")
        owner, value = _find(place[:-1]), pickle.loads(variable.pickle.content)
        if value is fresh:
            raise pickle.PicklingError("it is pickled only by its name")
        if isinstance(owner, dict):
            owner[place[-1]] = value
        else:
            setattr(owner, place[-1], value)
    except Exception as error:
        raise RunError(
            f"{'.'.join(map(str, place))} is not what importing {place[0]} gives, and actors "
            f"cannot be sent yours ({error}). Set it in the module's file, and reload the module "
            "if you have edited it."
        ) from error


def _remove_new_methods(cls: Any, members: set[str]) -> None:
    if isinstance(cls, type):
        for name, value in list(vars(cls).items()):
            if name not in members and isinstance(value, types.FunctionType):
                delattr(cls, name)


class _VariablePickler(Pickler):
    """Sends the user's functions as their code, since their names may now stand for other code."""

    def reducer_override(self, value: Any) -> object:
        if isinstance(value, types.FunctionType):
            name = value.__globals__.get("__name__", "")
            if source_of(name) and vars(sys.modules[name]) is value.__globals__:
                closure = list(closure_of(value).values())
                parts = marshal.dumps(value.__code__), name, value.__defaults__, closure
                return _function, (*parts, value.__kwdefaults__)
        return super().reducer_override(value)


def _function(
    code: bytes, module: str, defaults: Any, closure: list[object], keyword_defaults: Any
) -> types.FunctionType:
    __import__(module)
    cells = tuple(map(types.CellType, closure))
    made = types.FunctionType(marshal.loads(code), vars(sys.modules[module]), None, defaults, cells)
    made.__kwdefaults__ = keyword_defaults
    return made
