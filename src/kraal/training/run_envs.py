"""`progress.envs`: the environments that a run trains on, as one Gymnasium vector environment."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kraal.collect.env_access import Reply, unpacked
from kraal.envs._changes import Change
from kraal.envs._values import encode
from kraal.errors import RunError
from kraal.training.recipe import Run


class EnvAttributeError(RunError, AttributeError):
    pass


class RunEnvs:
    """The environments of all actors, in order, and without that of the evaluation.

    Each method waits until the actors have answered. What `set_attr` and `call` did is repeated,
    in order, in every actor that starts later, also after a resume. An actor that is waiting for
    a cluster's slot has no part in a result.
    """

    __slots__ = ("_number", "_open", "_run", "_width")

    def __init__(self, run: Run) -> None:
        self._run, self._open = run, False
        self._number = max((each["number"] for each in run.env_changes.changes), default=0)
        self._width = 0

    @property
    def num_envs(self) -> int:
        """How many values a list for `set_attr` has."""
        self._width = self._width or self._ask(None, lasting=False)[0].width
        return int(self._run.settings.actors * self._run.settings.env_num * self._width)

    def set_attr(self, name: str, values: object) -> None:
        """Set an attribute to one value in all, or to a list or tuple's values, one in each."""
        each = values if isinstance(values, list | tuple) else [values]
        if each is values and len(values) != self.num_envs:
            raise ValueError(
                f"set_attr({name!r}) got {len(values)} values for {self.num_envs} environments. "
                "To give them all this one list, pass [values] * progress.envs.num_envs."
            )
        label = f"set_attr({name!r})"
        self._request(label, name, [_encoded(label, value) for value in each], None, lasting=True)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return an attribute of each. A method is called, but unlike `call` never repeated."""
        return self._request(f"get_attr({name!r})", name, None, encode(((), {})), lasting=False)

    def call(self, name: str, /, *args: object, **kwargs: object) -> tuple[Any, ...]:
        """Call a method of each, and return the results."""
        label = f"call({name!r})"
        return self._request(label, name, None, _encoded(label, (args, kwargs)), lasting=True)

    def _request(
        self, label: str, name: str, values: list[object] | None, arguments: object, lasting: bool
    ) -> tuple[Any, ...]:
        if not isinstance(name, str):
            raise TypeError(f"progress.envs.{label}: the name comes first, as text.")
        if name in ("reset", "step", "close"):
            raise ValueError(f"progress.envs.{label}: only the run may reset, step or close them.")
        self._number += 1
        change = Change(
            number=self._number, name=name, values=values, arguments=arguments, failed=[], steps={}
        )
        replies = self._ask(change, lasting)
        by_place = {answer.environment: answer for reply in replies for answer in reply.answers}
        answers = [by_place[place] for place in sorted(by_place)]
        failures = [answer for answer in answers if answer.error]
        if lasting and len(failures) < len(answers):
            change["failed"] = [answer.environment for answer in failures]
            change["steps"] = {key: at for reply in replies for key, at in reply.steps.items()}
            assert self._run.env_access is not None
            self._run.env_access.remember(change)
        if failures:
            first, kind = failures[0], EnvAttributeError if failures[0].missing else RunError
            raise kind(
                f"progress.envs.{label} failed in {len(failures)} of {len(answers)} environments. "
                f"In number {first.environment}: {first.error}"
            )
        try:
            return tuple(map(unpacked, answers))
        except Exception as error:
            raise RunError(f"progress.envs.{label}: {error}. Ask for plain data.") from error

    def _ask(self, change: Change | None, lasting: bool) -> list[Reply]:
        if not self._open:
            raise RunError("progress.envs works only while a callback is being called.")
        self._run.env_changes.used, access = True, self._run.env_access
        if not (replies := access and access.ask(change, lasting)):
            raise RunError(
                "progress.envs reaches the environments that actors get from setup.make_envs(), "
                "and this recipe has none."
            )
        return replies


@contextmanager
def opened(envs: RunEnvs) -> Iterator[None]:
    """Let callbacks use them. At any other time, the learner may be in mid-step."""
    envs._open = True
    try:
        yield
    finally:
        envs._open = False


def _encoded(label: str, value: object) -> object:
    try:
        return encode(value)
    except TypeError as error:
        raise TypeError(f"progress.envs.{label}: {error}.") from None
