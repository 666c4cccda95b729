"""Classes for actors to import. They load nothing heavy."""

import os
import sys
import threading
import time
from pathlib import Path

import kraal.remote


class Unloadable:
    """Pickles, but does not unpickle."""

    def __reduce__(self):
        return int, ("not a number",)


class Plain:
    kind = "plain"

    def __init__(self, value=0, gate=None):
        self.value = value
        self.log = []
        self.wait_for(gate)
        if value == "fail":
            raise KeyError("no such thing")

    @property
    def double(self):
        return 2 * self.value

    @double.setter
    def double(self, value):
        if value % 2:
            raise ValueError("that is odd")
        self.value = value // 2

    @staticmethod
    def static(x):
        return x + 1

    @classmethod
    def class_name(cls):
        return cls.__name__

    def echo(self, *args, **kwargs):
        return args, kwargs

    def apply(self, function, *args, **kwargs):
        return function(*args, **kwargs)

    def change(self, function):
        return function(self)

    def add(self, amount):
        self.value += amount
        return self.value

    def note(self, item):
        self.log.append(item)
        return len(self.log)

    def pid(self):
        return os.getpid()

    def fail(self):
        raise ZeroDivisionError("on purpose")

    def unpicklable(self):
        return threading.Lock()

    def exit(self):
        threading.Thread(target=time.sleep, args=(600,)).start()
        sys.exit(3)

    def wait_for(self, path):
        while path is not None and not Path(path).exists():
            time.sleep(0.01)
        return "opened"

    def grow(self, megabytes):
        self.ballast = b"x" * (megabytes << 20)


Blocking = kraal.remote.remote_class(Plain)
Eager = kraal.remote.remote_class(wait=False)(Plain)


@kraal.remote.remote_class
class Base:
    def __init__(self, name):
        self.name = name

    def greet(self):
        return f"hello {self.name}"


@kraal.remote.remote_class(wait=False)
class Derived(Base):
    def greet(self):
        return super().greet() + "!"


def pid_of(actor):
    return int(actor.location.split()[1])
