"""An engine whose actors live in the test's process, which saves starting one for each.

Calls run at once, in the caller's thread. Arguments and results are pickled as on any engine, so
an actor shares nothing with the test but imported modules.
"""

import sys
import threading
import time
import weakref
from contextlib import contextmanager, nullcontext
from unittest import mock

import torch

from kraal.remote import ActorDiedError, ActorRef, Future, _current, _pickling, _session
from kraal.remote._engine import InlineShared
from kraal.remote._host import Host

_actors_by_id = weakref.WeakValueDictionary()


@contextmanager
def inline_engine(before_call=None):
    """Make an `InlineEngine` the session's engine, and yield it.

    `before_call(actor, method)` runs ahead of every call. It may `kill` or `hang` the actor.
    """
    engine = InlineEngine(before_call)
    with (
        mock.patch.object(_current, "engine", engine),
        # A test that disconnects gets the same engine when it connects again.
        mock.patch.multiple(_session, _start=lambda *_: engine, _borrowers=0, _temporary=False),
    ):
        try:
            yield engine
        finally:
            engine.close()


def at_call(number, method, mishap):
    """A `before_call` that runs `mishap(actor)` at that call of `method`, counting all actors'."""
    calls = 0

    def before_call(actor, name):
        nonlocal calls
        if name == method:
            calls += 1
            if calls == number:
                mishap(actor)

    return before_call


class InlineEngine:
    address = "local"

    def __init__(self, before_call=None):
        self.before_call = before_call
        self.actors = []  # in the order of their start, the dead among them

    def spawn(self, blueprint, constructor):
        actor = InlineActor(self, blueprint, constructor)
        self.actors.append(actor)
        return actor

    def put(self, parts):
        return InlineShared(parts)

    def shipping(self, files):
        return nullcontext()

    def capacity(self):
        return float("inf"), 0

    def report(self, run_name, figures):
        pass

    def close(self):
        for actor in self.actors:
            actor.kill()


class InlineActor(ActorRef):
    def __init__(self, engine, blueprint, constructor):
        self.name, self._engine = blueprint.name, engine
        self.dead, self._hung = False, False
        self._lock = threading.RLock()  # an actor takes one call at a time
        _actors_by_id[id(self)] = self
        harmless = blueprint._replace(environ={}, argv=sys.argv[:], max_memory=None)
        self._host = _Host(harmless, _pickling.loads_copy, import_remedy="")
        with torch.random.fork_rng(devices=[]):  # an actor seeds its own process
            answer = self._host.construct(constructor.parts, ())
        self._constructed = Future(_Answer(answer), f"{self.name}()")

    @property
    def instance(self):
        """The object that takes the calls."""
        return self._host._instance

    @property
    def location(self):
        return self._host.location

    def placed(self):
        return True

    def kill(self):
        self.dead, self._host._instance = True, None

    def hang(self):
        """Answer no more calls."""
        self._hung = True

    def _check_alive(self):
        if self.dead:
            raise ActorDiedError(f"{self.name} was killed.")

    def _apply(self, target, name, args, kwargs):
        if self._engine.before_call:
            for method in name.split(", "):  # several calls may travel as one
                self._engine.before_call(self, method)
        return super()._apply(target, name, args, kwargs)

    def _send(self, call):
        self.ready()
        if self._hung:
            return _Silence()
        with self._lock:
            return _Answer(self._host.call(call.parts, ()))

    def __reduce__(self):
        return _find_actor, (id(self),)


def _find_actor(key):
    return _actors_by_id[key]


class _Host(Host):
    def _exit(self, error):
        raise error  # the process is the test's


class _Answer:
    def __init__(self, parts):
        self._parts = [bytearray(part) for part in parts]

    def take(self, timeout):
        return self._parts


class _Silence:
    def take(self, timeout):
        time.sleep(min(timeout, 0.3))
        return None
