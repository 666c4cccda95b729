"""All that SAC and DQN draw their batches from: the replay, hindsight and demonstrations."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kraal._types import StateDict
from kraal.collect.record import Unroll
from kraal.envs._goals import GOALS_PER_STEP, Relabelled
from kraal.envs._spaces import PICTURES
from kraal.errors import RunError
from kraal.learning.advantages import ReturnScale
from kraal.replay import PrioritisedSampler, RowStorage
from kraal.replay.hindsight import Hindsight
from kraal.replay.steps import StepReplay, Transitions
from kraal.replay.uniform import uniform_ids
from kraal.settings.replay import ReplaySettings
from kraal.store.replay_files import ReplayFiles
from kraal.store.replay_pages import ReplayPages
from kraal.training import Run

log = logging.getLogger("kraal")

HINDSIGHT_SHARE = 0.8  # of what is not demonstrations; the paper's four goals to one
DEMONSTRATED_SHARE = 0.5  # as in RLPD (Ball et al. 2023, arXiv:2302.02948)
MOST_DRAWS = 200  # rounds, for the steps of one batch


class Draw(NamedTuple):
    transitions: Transitions  # with scaled rewards
    weights: np.ndarray  # [N] they undo the bias of priorities, and have a mean of 1
    ids: np.ndarray  # of the first transitions, which are those with priorities


class Experience:
    """`priority_alpha` is how much priorities count. At 0, every step is as likely to be drawn."""

    def __init__(self, run: Run, return_deviation: float, priority_alpha: float) -> None:
        self._run, self._settings = run, run.settings
        settings: ReplaySettings = run.settings
        self._pages: dict[str, ReplayPages] = {}
        self.replay = StepReplay(settings.replay_size, run.spaces)
        self._keep("replay", self.replay.rows)
        self.scale = ReturnScale(settings.gamma, return_deviation)
        self._hindsight = self._priorities = None
        self._demonstrated: StepReplay | None = None
        if settings.her:
            log.info("It has goals, so hindsight replay is on. her=False turns that off.")
            self._hindsight = Hindsight(self.replay, run.spaces)
            self._keep("hindsight", self._hindsight.rows)
        if priority_alpha:
            self._priorities = PrioritisedSampler(settings.replay_size, priority_alpha)
        self._new_priority = 1.0

    def _keep(self, name: str, rows: RowStorage) -> None:
        assert self._run.folder is not None
        self._pages[name] = ReplayPages(rows, ReplayFiles(self._run.folder, name))
        self._run.cleanup.callback(self._pages[name].close)

    def add_demonstrations(self, episodes: list[Unroll]) -> None:
        # An episode's first observation takes a row, and each of its older frames another.
        frames = max(
            part.shape[0] if part.kind in PICTURES else 1 for part in self._run.spaces.layout
        )
        replay = self._demonstrations_replay(sum(len(each.dones) + frames for each in episodes))
        for episode in episodes:
            replay.add(episode)
            self.scale.observe(episode.rewards, episode.dones, episode.active, source=-1)

    def _demonstrations_replay(self, capacity: int) -> StepReplay:
        self._demonstrated = StepReplay(capacity, self._run.spaces)
        self._keep("demonstrations", self._demonstrated.rows)
        return self._demonstrated

    def add(self, unroll: Unroll, relabelled: Relabelled | None, actor: int) -> np.ndarray:
        """Store an unroll, and return the observations to standardise by, [N, ...].

        They include some with other goals, since the real goal may never vary where those do.
        """
        first_id, seen = self.replay.rows.next_id, unroll.obs[unroll.active]
        ids = self.replay.add(unroll, actor)
        self.scale.observe(unroll.rewards, unroll.dones, unroll.active, actor)
        if self._hindsight is not None and relabelled is not None:
            self._hindsight.add(ids, relabelled, actor)
            self.scale.cover(relabelled.rewards)
            if len(others := self._hindsight.newest(len(relabelled.rows))[::GOALS_PER_STEP]):
                seen = np.concatenate([seen, self._hindsight.transitions(others, 1.0).obs])
        if self._priorities is not None:
            priorities = np.zeros(self.replay.rows.next_id - first_id)
            priorities[ids[unroll.active] - first_id] = self._new_priority
            self._priorities.add(priorities)
        for pages in self._pages.values():
            pages.keep_up()
        return seen

    def draw(
        self, rng: np.random.Generator, gamma: float, n_step: int, priority_beta: float = 1.0
    ) -> Draw:
        count, others = self._settings.train_batch_size, []
        if (shown := self._demonstrated) is not None:
            ids = _usable(shown.rows, shown.are_steps, int(DEMONSTRATED_SHARE * count), rng)
            others.append(shown.transitions(ids, gamma, n_step))
            count -= len(ids)
        # Other goals come as episodes end, and a small replay may have dropped their steps.
        if (hindsight := self._hindsight) is not None and len(hindsight.newest(1)):
            ids = _usable(hindsight.rows, hindsight.are_steps, int(HINDSIGHT_SHARE * count), rng)
            others.append(hindsight.transitions(ids, gamma))
            count -= len(ids)
        weights = np.ones(self._settings.train_batch_size, np.float32)
        if self._priorities is None:
            ids = _usable(self.replay.rows, self.replay.are_steps, count, rng)
        else:
            ids, weights[:count] = self._by_priority(self._priorities, count, rng, priority_beta)
        drawn = self.replay.transitions(ids, gamma, n_step)
        if others:
            drawn = Transitions._make(map(np.concatenate, zip(drawn, *others, strict=True)))
        if self._settings.scale_rewards:
            drawn = drawn._replace(rewards=self.scale(drawn.rewards))
        return Draw(drawn, weights, ids)

    def _by_priority(
        self, sampler: PrioritisedSampler, count: int, rng: np.random.Generator, beta: float
    ) -> tuple[np.ndarray, np.ndarray]:
        while sampler.total:
            ids, weights = sampler.sample(count, rng, beta)
            if (usable := self.replay.are_steps(ids)).all():
                return ids, weights / weights.mean()
            sampler.update(ids[~usable], np.zeros(count - usable.sum()))  # their starts are gone
        raise _too_small()

    def reprioritise(self, ids: np.ndarray, errors: np.ndarray) -> None:
        """New steps get the largest error of late, so that each is soon drawn."""
        if self._priorities is not None and np.isfinite(errors).all():
            errors = errors[: len(ids)].astype(np.float64)
            self._priorities.update(ids, errors + 0.01 * errors.mean() + 1e-12)
            self._new_priority += 0.1 * (float(errors.max()) + 1e-12 - self._new_priority)

    def get_state(self) -> StateDict:
        state: StateDict = {
            "storage": {name: pages.get_state() for name, pages in self._pages.items()},
            "replay": self.replay.get_state(),
            "scale": self.scale.get_state(),
        }
        if self._hindsight is not None:
            state["hindsight"] = self._hindsight.get_state()
        if (shown := self._demonstrated) is not None:
            state["demonstrations"] = shown.get_state() | {"capacity": shown.rows.capacity}
        if self._priorities is not None:
            state["priorities"] = self._priorities.get_state() | {"new": self._new_priority}
        return state

    def set_state(self, state: StateDict) -> None:
        shown = state.get("demonstrations")
        demonstrated = shown and self._demonstrations_replay(shown["capacity"])
        for name, pages in self._pages.items():
            pages.set_state(state["storage"][name])
        if shown and demonstrated:
            demonstrated.set_state(shown)
        self.replay.set_state(state["replay"])
        self.scale.set_state(state["scale"], self._settings.deterministic)
        if self._hindsight is not None:
            self._hindsight.set_state(state["hindsight"])
        if self._priorities is not None:
            self._priorities.set_state(state["priorities"])
            self._priorities.evict(self.replay.rows.oldest_id - self._priorities.oldest_id)
            self._new_priority = state["priorities"]["new"]


def _usable(
    rows: RowStorage,
    are_steps: Callable[[np.ndarray], np.ndarray],
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw uniformly among the rows that are steps."""
    found = np.zeros(0, np.int64)
    for _ in range(MOST_DRAWS):
        ids = uniform_ids(rows, count + count // 8 + 8, rng)
        found = np.concatenate([found, ids[are_steps(ids)]])
        if len(found) >= count:
            return found[:count]
    if not len(found):
        raise _too_small()
    return np.resize(found, count)


def _too_small() -> RunError:
    return RunError("The replay holds no whole step. Start a run with a larger replay_size.")
