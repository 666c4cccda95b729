"""An actor's end of `progress.envs`: it answers requests, and repeats those that came before it."""

import logging
import traceback
import weakref
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypedDict

from kraal.envs import _attributes
from kraal.envs._base import EnvOptions
from kraal.envs._folders import in_folder_of
from kraal.envs._values import decode

log = logging.getLogger("kraal")


class Change(TypedDict):
    """A `set_attr` or a `call`, as a checkpoint holds it. Environments count from 0 in the run."""

    number: int  # rises from one change to the next
    name: str
    values: list[object] | None  # to set, encoded: one for all, or one for each environment
    arguments: object  # of a call, encoded
    failed: list[int]  # the environments in which it raised, and is not repeated
    # In a deterministic run, the steps that each vector had taken, by its first copy's env_index.
    steps: dict[str, int]


class Answer(NamedTuple):
    environment: int
    result: object
    error: str | None  # a traceback, or what is missing
    missing: bool


class Changeable(Protocol):
    @property
    def steps(self) -> int: ...

    @property
    def targets(self) -> Sequence[object]:
        """The environments of its copies."""

    def start_afresh(self) -> None: ...


_in_this_process: "weakref.WeakSet[Changes]" = weakref.WeakSet()


class Changes:
    """The changes to one vector of copies, and how many of them each copy has had.

    In a deterministic run each waits for the step at which it was first made, so that the replay
    of an episode meets it where the episode did.
    """

    def __init__(self, envs: Changeable, options: EnvOptions, timed: bool) -> None:
        self._envs, self._timed = weakref.proxy(envs), timed
        self.owner, self._first = options.env_owner, options.first_env_index
        self._known: list[Change] = []
        self._made = [0] * len(envs.targets)
        self.pending = False
        if self.owner is not None:
            _in_this_process.add(self)

    @property
    def any_made(self) -> bool:
        return any(self._made)

    def start_over(self) -> None:
        """The copies are as they were before any change."""
        self._made, self.pending = [0] * len(self._made), bool(self._known)

    def make_due(self) -> None:
        for copy in range(len(self._made)):
            self.make_until(copy, self._envs.steps)
        self.pending = min(self._made) < len(self._known)

    def make_until(self, copy: int, step: int) -> None:
        """Repeat, in this copy, the changes that were made after at most this many steps."""
        while self._made[copy] < len(self._known):
            change = self._known[self._made[copy]]
            if change["steps"].get(str(self._first), 0) > step:
                return
            self._made[copy] += 1
            for answer in self._make(change, copy):
                if answer.error:
                    name, place = change["name"], answer.environment
                    log.warning(
                        "Repeating %s in environment %d failed: %s", name, place, answer.error
                    )

    def learn_of(self, changes: Sequence[Change]) -> None:
        self._known += changes
        self.pending = True
        if not self._timed:
            self.make_due()
            self._forget()
            if not self._envs.steps:  # its first episodes began without them
                self._envs.start_afresh()

    def answer(self, change: Change, lasting: bool) -> list[Answer]:
        self.make_due()
        answers = [each for copy in range(len(self._made)) for each in self._make(change, copy)]
        if lasting and self._timed:
            failed = [each.environment for each in answers if each.error]
            self._known.append(change | {"failed": failed, "steps": self.place()})
            self._made = [len(self._known)] * len(self._made)
        return answers

    def place(self) -> dict[str, int]:
        return {str(self._first): self._envs.steps} if self._timed else {}

    def width(self) -> int:
        return _attributes.width(self._envs.targets[0])

    def close(self) -> None:
        _in_this_process.discard(self)

    def _forget(self) -> None:
        self._known = []
        self.start_over()

    def _make(self, change: Change, copy: int) -> list[Answer]:
        env, name, values = self._envs.targets[copy], change["name"], change["values"]
        width = _attributes.width(env)
        first = (self._first - 1 + copy) * width
        places = [place for place in range(width) if first + place not in change["failed"]]

        def value_for(place: int) -> object:  # a resume may have more environments than values
            assert values is not None
            return decode(values[(first + place) % len(values)])

        def make() -> list[_attributes.Outcome]:
            if values is None:
                return _attributes.call(env, name, lambda: decode(change["arguments"]), places)
            return _attributes.set_attr(env, name, value_for, places)

        outcomes = in_folder_of(env, make)
        return [_answer(first + place, *each) for place, each in zip(places, outcomes, strict=True)]


def _answer(environment: int, result: object, error: Exception | None) -> Answer:
    if error is None:
        return Answer(environment, result, None, False)
    if isinstance(error, _attributes.NoAttributeError):
        return Answer(environment, None, str(error), True)
    return Answer(environment, None, "".join(traceback.format_exception(error)).rstrip(), False)


def of_actor(owner: str) -> list[Changes]:
    return [each for each in list(_in_this_process) if each.owner == owner]
