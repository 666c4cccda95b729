"""Which weights each sample is made with, and in which order the learner gets the samples.

Both orders are bounded: an actor that is too far ahead of the learner waits.
"""

import queue
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from kraal import remote
from kraal.collect.pool import POLL_S


@dataclass
class Publication:
    weights: Mapping[str, np.ndarray]
    version: int
    args: tuple[Any, ...]  # for the sampling method
    # The weights as they travel, by whether they are exact, once an actor needs them.
    shared: dict[bool, remote.Shared] = field(default_factory=dict)


class Ticket(NamedTuple):
    """An actor's next piece of work."""

    publication: Publication
    actor_state: Any  # from which a new actor must continue; None to start afresh


class Sample(NamedTuple):
    data: Any  # what the sampling method returned
    actor: int
    version: int  # of the weights that made it
    report: Mapping[str, Any]  # from `get_metrics`
    actor_state: Any  # after the sample, in a deterministic run


class Order(Protocol):
    """Actors' threads call `ticket` and `deliver`; the learner's calls the rest."""

    latest: Publication

    def ticket(self, actor: int) -> Ticket:
        """Return the actor's next work, or raise queue.Empty after POLL_S."""

    def deliver(self, sample: Sample) -> None:
        """Hand a sample over, or raise queue.Full after POLL_S."""

    def take(self) -> Sample:
        """Return the next sample, or raise queue.Empty after POLL_S."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: Mapping[str, Any]) -> None: ...


class ArrivalOrder:
    """Actors use the newest weights, and the first sample to arrive is the first learnt."""

    def __init__(self, latest: Publication, queue_size: int) -> None:
        self.latest = latest
        self._samples: queue.Queue[Sample] = queue.Queue(queue_size)

    def ticket(self, actor: int) -> Ticket:
        return Ticket(self.latest, None)

    def deliver(self, sample: Sample) -> None:
        self._samples.put(sample, timeout=POLL_S)

    def take(self) -> Sample:
        return self._samples.get(timeout=POLL_S)

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Nothing carries over: resumed actors start fresh episodes."""


class FixedOrder:
    """Actors take turns, and taking one's sample is what gives it the weights for its next.

    Only the learner's thread decides anything, so timing cannot matter. The open tickets are all
    that a checkpoint needs, since the samples in flight can be made again from them.
    """

    def __init__(self, latest: Publication, size: int) -> None:
        self.latest = latest
        self._turn = 0
        self._open: list[Ticket | None] = [None] * size  # None until the first `take`
        self._tickets: list[queue.Queue[Ticket]] = [queue.Queue() for _ in range(size)]
        self._samples: list[queue.Queue[Sample]] = [queue.Queue() for _ in range(size)]

    def _issue(self, actor: int, ticket: Ticket) -> None:
        self._open[actor] = ticket
        self._tickets[actor].put(ticket)

    def ticket(self, actor: int) -> Ticket:
        return self._tickets[actor].get(timeout=POLL_S)

    def deliver(self, sample: Sample) -> None:
        self._samples[sample.actor].put(sample)

    def take(self) -> Sample:
        if self._open[0] is None:
            for actor in range(len(self._open)):
                self._issue(actor, Ticket(self.latest, None))
        sample = self._samples[self._turn].get(timeout=POLL_S)
        self._issue(self._turn, Ticket(self.latest, sample.actor_state))
        self._turn = (self._turn + 1) % len(self._open)
        return sample

    def get_state(self) -> dict[str, Any]:
        tickets = [ticket for ticket in self._open if ticket is not None]
        used = [self.latest, *(ticket.publication for ticket in tickets)]
        distinct = list({id(each): each for each in used}.values())
        place = {id(each): index for index, each in enumerate(distinct)}
        return {
            "turn": self._turn,
            "publications": [[dict(each.weights), each.version, each.args] for each in distinct],
            "tickets": [[place[id(each)], actor_state] for each, actor_state in tickets],
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        publications = [Publication(*fields) for fields in state["publications"]]
        self.latest, self._turn = publications[0], state["turn"]
        for actor, (index, actor_state) in enumerate(state["tickets"]):
            self._issue(actor, Ticket(publications[index], actor_state))
