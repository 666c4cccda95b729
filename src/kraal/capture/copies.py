"""Copies of the user's objects that are whole, and that share nothing that could change."""

import copy
import functools
import hashlib
import io
import pickle
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np

from kraal.capture.reading import closure_of, is_own_module, summary
from kraal.capture.walk import GENERATORS, digest, entries_of
from kraal.remote import _pickling

PLAIN_DATA = (float, list, tuple, dict, np.ndarray)  # unlike an int, none of these is a handle
# A data set that every environment is given is not multiplied beyond this, unless it is small.
MOST_COPIED_BYTES, SMALL_BYTES = 2**26, 2**18
_DEPTH, _LONGEST_SEARCHED = 3, 64


class SharedBytes:
    """Equal ones are kept once, since a sweep captures the same data for each of its settings."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    @classmethod
    def of(cls, content: bytes) -> "SharedBytes":
        return _alive.setdefault(hashlib.sha256(content).digest(), cls(content))


_alive = weakref.WeakValueDictionary[bytes, SharedBytes]()


class Pickler(_pickling.Pickler):
    """Keeps changes to an environment that is pickled as a call of its constructor."""

    def reducer_override(self, value: Any) -> object:
        cls = type(value)
        if not isinstance(value, type) and hasattr(cls, "step") and hasattr(cls, "reset"):
            rebuilt = cls.__reduce__ is not object.__reduce__
            if rebuilt or isinstance(value, gymnasium.utils.EzPickle):
                make, arguments, *rest = value.__reduce_ex__(5)
                state = rest[0] if rest else None
                return make, arguments, (state, _changes_to(value)), None, None, _set_state
        return super().reducer_override(value)

    @classmethod
    def dumps(cls, value: object) -> bytes:
        file = io.BytesIO()
        cls(file, 5).dump(value)
        return file.getvalue()


def _changes_to(env: Any) -> dict[str, object]:
    """Return its attributes, if any differs from a new one's, less those that each makes itself."""
    with ExitStack() as built:
        fresh = [copy.copy(env), copy.copy(env)]
        for each in fresh:
            built.callback(getattr(each, "close", lambda: None))
        first, second = ({k: digest(v) for k, v in vars(each).items()} for each in fresh)
    shared = {
        name: value
        for name, value in vars(env).items()
        if (first.get(name) == second.get(name) or isinstance(value, PLAIN_DATA))
        and not name.startswith("_ezpickle")
        and _is_picklable(value)
    }
    changed = any(digest(value) != first.get(name) for name, value in shared.items())
    return shared if changed else {}


def _is_picklable(value: object) -> bool:
    with suppress(Exception):
        return bool(_pickling.dumps(value))
    return False


def _set_state(env: Any, both: tuple[Any, dict[str, object]]) -> None:
    state, changes = both
    if state is not None and hasattr(env, "__setstate__"):
        env.__setstate__(state)
    else:
        vars(env).update(state or {})
    vars(env).update(changes)


class Copier:
    """Each call gives a copy of the object as it was at first, and ignores its arguments.

    Classes and modules are not copied. Unpickling a script's class would redefine it in place.
    """

    def __init__(self, original: object, shared: tuple[type, ...] = ()) -> None:
        self._shared = (type, ModuleType, *shared)
        self.__name__ = type(original).__name__
        self._kept: list[object] = []
        file = io.BytesIO()
        pickler = Pickler(file, 5)
        pickler.persistent_id = self._keep
        pickler.dump(original)
        del self._shared
        self.pickled = SharedBytes.of(file.getvalue())

    def _keep(self, value: object) -> int | None:
        if not isinstance(value, self._shared):
            return None
        self._kept.append(value)
        return len(self._kept) - 1

    def __call__(self, *_: object) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(self.pickled.content))
        unpickler.persistent_load = self._kept.__getitem__  # type: ignore[method-assign]
        return unpickler.load()


class Separator:
    """Gives each environment its own copy of whatever its makers would give to all of them."""

    def __init__(self, makers: Sequence[object], count: int) -> None:
        self._largest = max(SMALL_BYTES, MOST_COPIED_BYTES // count)
        self._held = {id(value): value for maker in makers for value in _held_by(maker, set())}
        self._built: dict[int, object] = {}  # a maker may cache its result
        self._copiers: dict[int, Copier | None] = {}

    def __call__(self, env: Any) -> Any:
        """Return `env` or a copy of it, or raise ValueError."""
        if any(id(layer) in self._held or id(layer) in self._built for layer in layers(env)):
            try:
                return Copier(env)()
            except Exception as error:
                raise ValueError(
                    f"it returns an environment that exists already and cannot be copied "
                    f"({error}). Let it build a new one at each call"
                ) from error
        return self.attributes_of(env)

    def attributes_of(self, env: Any) -> Any:
        """Replace the held objects among the attributes of `env`, and return it."""
        copies: dict[int, object] = {}
        for layer in layers(env) if self._held else ():
            for owner, key in list(_slots(layer, _DEPTH, self._held)):
                if id(value := owner[key]) in self._held:
                    if id(value) not in copies:
                        copies[id(value)] = self._copy(value)
                    owner[key] = copies[id(value)]
        self._built |= {id(layer): layer for layer in layers(env)}
        return env

    def _copy(self, value: object) -> object:
        if isinstance(value, np.ndarray) and value.nbytes > self._largest:
            view = value.view()
            view.flags.writeable = False  # so that one copy cannot change another's
            return view
        if id(value) not in self._copiers:
            self._copiers[id(value)] = None
            with suppress(Exception):  # a lock or a connection is there to be shared
                copier = Copier(value, GENERATORS)  # copies of those would all draw alike
                if len(copier.pickled.content) <= self._largest + SMALL_BYTES:
                    self._copiers[id(value)] = copier
        found = self._copiers[id(value)]
        return value if found is None else found()


def layers(env: Any) -> Iterator[Any]:
    """Yield an environment's wrappers from the outside in, and then the environment."""
    seen = set()
    while hasattr(env, "step") and hasattr(env, "__dict__") and id(env) not in seen:
        seen.add(id(env))
        yield env
        env = vars(env).get("env", vars(env).get("aec_env"))


def _may_change(value: object) -> bool:
    if isinstance(value, list | dict | set | deque | bytearray | np.ndarray | gymnasium.Env):
        return True
    if isinstance(value, (type, ModuleType, *GENERATORS)):
        return False
    return hasattr(type(value), "step") or entries_of(value) is not None


def _held_by(maker: Any, seen: set[int]) -> Iterator[object]:
    """Yield the objects that a class, function or partial has at hand, and those inside them."""
    if id(maker) in seen or isinstance(maker, ModuleType):
        return
    seen.add(id(maker))
    values: list[object] = []
    if isinstance(maker, functools.partial):
        values = [maker.func, *maker.args, *maker.keywords.values()]
    elif isinstance(maker, MethodType):
        values = [maker.__func__, maker.__self__]
    elif isinstance(maker, type):
        values = [vars(cls).get("__init__") for cls in maker.__mro__]
    elif not isinstance(maker, FunctionType):
        if _may_change(maker):
            yield maker
        inside = (owner[key] for owner, key in _slots(maker, _DEPTH - 1, {}))
        yield from filter(_may_change, inside)
    elif is_own_module(maker.__globals__.get("__name__")):
        scope, code = maker.__globals__ | closure_of(maker), summary(maker.__code__)
        values = [scope[read.name] for read in code.reads if read.name in scope]
        values += [*(maker.__defaults__ or ()), *(maker.__kwdefaults__ or {}).values()]
    for value in values:
        yield from _held_by(value, seen)


def _slots(value: Any, depth: int, closed: dict[int, object]) -> Iterator[tuple[Any, Any]]:
    """Yield each dict or list in `value` with each of its keys, without entering `closed` ones."""
    if not depth or isinstance(value, type | ModuleType) or id(value) in closed:
        return
    if hasattr(value, "__dict__") and not isinstance(value, dict | FunctionType):
        value = vars(value)
    elif not isinstance(value, dict | list) or len(value) > _LONGEST_SEARCHED:
        return
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        yield from _slots(value[key], depth - 1, closed)
