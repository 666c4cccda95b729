"""Which weights each sample is made with, and in which order the learner gets the samples.

Both orders are bounded: an actor that is too far ahead of the learner waits.
"""

import queue
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from kraal import remote
from kraal._types import Report, StateDict, Weights
from kraal.collect.pool import POLL_S


@dataclass
class Publication:
    weights: Weights
    version: int
    args: tuple[object, ...]  # for the sampling method
    # The weights as they travel, by whether they are exact, once an actor needs them.
    shared: dict[bool, remote.Shared] = field(default_factory=dict)


class Assignment(NamedTuple):
    """An actor's next piece of work."""

    publication: Publication
    actor_state: StateDict | None  # from which a new actor must continue; None to start afresh


class Sample(NamedTuple):
    """What an actor returned, as `data`, and the `version` of the weights that made it."""

    data: Any  # what the sampling method returned
    actor: int
    version: int  # of the weights that made it
    report: Report  # from `get_metrics`
    actor_state: StateDict | None  # after the sample, in a deterministic run


class Order(Protocol):
    """Actors' threads call `assignment` and `deliver`; the learner's calls the rest."""

    latest: Publication

    def assignment(self, actor: int) -> Assignment:
        """Return the actor's next work, or raise queue.Empty after POLL_S."""

    def deliver(self, sample: Sample) -> None:
        """Hand a sample over, or raise queue.Full after POLL_S."""

    def take(self) -> Sample:
        """Return the next sample, or raise queue.Empty after POLL_S."""

    def get_state(self) -> StateDict: ...

    def set_state(self, state: StateDict) -> None: ...


class ArrivalOrder:
    """Actors use the newest weights, and the first sample to arrive is the first learnt."""

    def __init__(self, latest: Publication, queue_size: int) -> None:
        self.latest = latest
        self._samples: queue.Queue[Sample] = queue.Queue(queue_size)

    def assignment(self, actor: int) -> Assignment:
        return Assignment(self.latest, None)

    def deliver(self, sample: Sample) -> None:
        self._samples.put(sample, timeout=POLL_S)

    def take(self) -> Sample:
        return self._samples.get(timeout=POLL_S)

    def get_state(self) -> StateDict:
        return {}

    def set_state(self, state: StateDict) -> None:
        """Nothing carries over: resumed actors start fresh episodes."""


class FixedOrder:
    """Actors take turns, and taking one's sample is what gives it the weights for its next.

    Only the learner's thread decides anything, so timing cannot matter. The open assignments are
    all that a checkpoint needs, since the samples in flight can be made again from them.
    """

    def __init__(self, latest: Publication, size: int) -> None:
        self.latest = latest
        self._turn = 0
        self._open: list[Assignment | None] = [None] * size  # None until the first `take`
        self._assignments: list[queue.Queue[Assignment]] = [queue.Queue() for _ in range(size)]
        self._samples: list[queue.Queue[Sample]] = [queue.Queue() for _ in range(size)]

    def _issue(self, actor: int, assignment: Assignment) -> None:
        self._open[actor] = assignment
        self._assignments[actor].put(assignment)

    def assignment(self, actor: int) -> Assignment:
        return self._assignments[actor].get(timeout=POLL_S)

    def deliver(self, sample: Sample) -> None:
        self._samples[sample.actor].put(sample)

    def waiting(self, actor: int) -> Sample | None:
        """Return the sample that `take` will have from this actor, if it is there yet."""
        return next(iter(self._samples[actor].queue.copy()), None)

    def take(self) -> Sample:
        if self._open[0] is None:
            for actor in range(len(self._open)):
                self._issue(actor, Assignment(self.latest, None))
        sample = self._samples[self._turn].get(timeout=POLL_S)
        self._issue(self._turn, Assignment(self.latest, sample.actor_state))
        self._turn = (self._turn + 1) % len(self._open)
        return sample

    def get_state(self) -> StateDict:
        assignments = [assignment for assignment in self._open if assignment is not None]
        used = [self.latest, *(assignment.publication for assignment in assignments)]
        distinct = list({id(each): each for each in used}.values())
        place = {id(each): index for index, each in enumerate(distinct)}
        return {
            "turn": self._turn,
            "publications": [[dict(each.weights), each.version, each.args] for each in distinct],
            "assignments": [[place[id(each)], actor_state] for each, actor_state in assignments],
        }

    def set_state(self, state: StateDict) -> None:
        publications = [Publication(*fields) for fields in state["publications"]]
        self.latest, self._turn = publications[0], state["turn"]
        for actor, (index, actor_state) in enumerate(state["assignments"]):
            self._issue(actor, Assignment(publications[index], actor_state))
