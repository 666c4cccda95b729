"""A worker plays many episodes at once, and sends each finished one straight to the replay."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kraal import remote
from kraal.envs.pathfinding import ACTIONS, OBSERVATION_SHAPE, Instance, Worlds, random_instance
from kraal.models.weights import load_weights
from kraal.pathfinding import progress
from kraal.pathfinding.curriculum import Level
from kraal.pathfinding.networks import FORBIDDEN
from kraal.pathfinding.policy import QPolicy, input_count
from kraal.pathfinding.sequences import Episode, frame_type, make_episode
from kraal.pathfinding.settings import ApexSettings
from kraal.pathfinding.views import HEARD
from kraal.training import ActorSetup, Stopwatch

COUNTED_FROM = 0.6  # the curriculum counts episodes from this far down the list of epsilons
DELAY_COST = 0.1  # of one lost step, in the "delay" reward
COLLISION_COST = 0.05


def spread_epsilons(count: int, largest: float, spread: float) -> np.ndarray:
    """From `largest` down to `largest ** (1 + spread)`. A single one lies halfway."""
    shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    return largest ** (1 + spread * shares)


def delay_rewards(
    obs: np.ndarray,  # [A, 6, 9, 9], before the step
    actions: np.ndarray,  # [A]
    moved: np.ndarray,  # [A]
) -> np.ndarray:  # [A]
    """Charge for time lost against a shortest path: one step for a wait, two for a step back.

    The environment's values hang on the distance to the goal and on agents out of sight. These
    depend only on the traffic nearby, which an agent can see.
    """
    nearer = obs[:, 2:, OBSERVATION_SHAPE[1] // 2, OBSERVATION_SHAPE[2] // 2]
    lost_by_moving = np.where(nearer[np.arange(len(obs)), actions - 1], 0, 2)
    lost = np.where(moved, lost_by_moving, nearer.any(axis=1))
    return -DELAY_COST * lost - np.where((actions != 0) & ~moved, COLLISION_COST, 0)


class Rollout(NamedTuple):
    """What the learner hears of a rollout. The episodes themselves go to the replay."""

    steps: int  # actions, of all agents
    results: list[tuple[Level, bool]]  # for the curriculum: whether each episode was solved
    stored: int  # transitions that the replay took
    replay_restarts: int  # which replay that was
    failure: str  # why it took none, or ""


class _Buffer:
    """One episode under way."""

    def __init__(self, level: Level, learns: np.ndarray, limit: int, frame: np.dtype, size: int):
        self.level, self.learns = level, learns
        self.frames = np.empty((limit + 1, len(learns)), f"V{frame.itemsize}")
        self.q = np.empty((limit + 1, len(learns), ACTIONS), np.float32)
        self.states = np.empty((limit + 1, len(learns), size), np.float32)


class Worker:
    """Call `set_weights`, then `rollout` again and again. Episodes continue across rollouts."""

    def __init__(self, setup: ActorSetup, generation: int) -> None:
        """Each new pool of workers is a generation."""
        settings: ApexSettings = setup.settings
        self._settings = settings
        self._rng = np.random.default_rng([*setup.seed, generation])
        self._policy, self._has_weights = QPolicy(settings), False
        self._frame_type = frame_type(input_count(settings), HEARD)
        count, workers = settings.env_num, settings.actor_num
        # Epsilons are dealt out in turn, so that the curriculum does not hang on any one worker.
        ranks = np.arange(count) * workers + setup.index
        epsilons = spread_epsilons(count * workers, settings.epsilon, settings.epsilon_spread)
        self.epsilons, self._counted = epsilons[ranks], ranks >= int(COUNTED_FROM * len(epsilons))

        self._worlds = Worlds(count, self._rng, contest=settings.contest)
        self._buffers: dict[int, _Buffer] = {}
        self._state = self._policy.initial_state(0)
        self._learns = np.zeros(0, bool)  # [A]
        self._solved, self._over = np.zeros((2, count), bool)
        self._limits, self._scores = np.zeros(count, np.int64), np.zeros(count)
        self._results: list[tuple[Level, bool]] = []
        self._report: dict[str, list[float]] = defaultdict(list)
        self._stopwatch = Stopwatch()

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        load_weights(self._policy.network, weights)
        self._has_weights = True

    def rollout(self, levels: Sequence[Level], replay: remote.ActorRef, restarts: int) -> Rollout:
        """Play, and wait until the replay has the episodes. Its loss is not this worker's."""
        steps, episodes = self.play(levels)
        results, self._results = self._results, []
        try:
            if episodes:
                with self._stopwatch("replay"):
                    replay.submit("add", episodes).get(self._settings.actor_timeout_s / 2)
        except (remote.ActorDiedError, TimeoutError) as error:
            return Rollout(steps, results, 0, restarts, str(error))
        return Rollout(steps, results, sum(each.transitions for each in episodes), restarts, "")

    def play(self, levels: Sequence[Level]) -> tuple[int, list[Episode]]:
        """Take `sample_batch_actions` actions or more. Return how many, and the ended episodes."""
        if not self._has_weights:
            raise RuntimeError("There is no policy. Call set_weights first.")
        for index in range(len(self._buffers), self._worlds.count):
            self._begin(index, levels)
        steps, episodes = 0, []
        while steps < self._settings.sample_batch_actions:
            # An ended episode stays for one more pass, which gives its last frame and Q-values.
            ended, solved = np.flatnonzero(self._over), self._solved
            steps += int(np.diff(self._worlds.offsets)[~self._over].sum())
            self._step()
            with self._stopwatch("environment"):
                for index in ended.tolist():
                    episodes.append(self._finish(index, bool(solved[index])))
                    self._begin(index, levels)
        return steps, episodes

    def _step(self) -> None:
        worlds, state = self._worlds, self._state
        offsets, times, teams = worlds.offsets, worlds.steps.tolist(), np.diff(worlds.offsets)
        with self._stopwatch("environment"):
            obs, neighbours, before = worlds.observe(), worlds.neighbours(HEARD), worlds.positions
        with self._stopwatch("inference"):
            output = self._policy.forward(obs, neighbours, state)
            choices = self._choose(output.q, np.where(self._learns, self.epsilons.repeat(teams), 0))
            actions, self._state = output.act(choices)
        with self._stopwatch("environment"):
            rewards, self._solved, _ = worlds.step(actions)
            team_means = np.add.reduceat(rewards, offsets[:-1]) / teams
            self._scores += np.where(self._over, 0, team_means)
            self._over = self._solved | (worlds.steps >= self._limits)
            if self._settings.reward == "delay":
                rewards = delay_rewards(obs, actions, (worlds.positions != before).any(axis=1))
            theirs = (rewards[neighbours[:, 1:]] * (neighbours[:, 1:] >= 0)).sum(axis=1)
            rewards = rewards + self._settings.reward_share * theirs

            frames = np.empty(len(obs), self._frame_type)
            frames["inputs"] = np.packbits(output.view.inputs, axis=1)
            frames["neighbours"] = np.maximum(neighbours - offsets[:-1].repeat(teams)[:, None], -1)
            frames["action"], frames["reward"] = choices, rewards
            frames, bounds = frames.view(f"V{frames.itemsize}"), offsets.tolist()
            for index, buffer in self._buffers.items():
                now, team = times[index], slice(bounds[index], bounds[index + 1])
                buffer.frames[now], buffer.q[now] = frames[team], output.q[team]
                buffer.states[now] = state[team, : -progress.COLUMNS]

    def _choose(self, q: np.ndarray, epsilons: np.ndarray) -> np.ndarray:
        choices = q.argmax(axis=1)
        exploring = self._rng.random(len(q)) < epsilons
        allowed = q[exploring] > FORBIDDEN
        choices[exploring] = (allowed + self._rng.random(allowed.shape)).argmax(axis=1)
        return choices

    def draw_instance(self, level: Level) -> Instance:
        agents, side = level
        return random_instance(self._rng, side, side, agents, self._settings.density)

    def _begin(self, index: int, levels: Sequence[Level]) -> None:
        settings, level = self._settings, levels[int(self._rng.integers(len(levels)))]
        learns = np.full(level.agents, settings.learn_from == "all")
        learns[self._rng.integers(level.agents)] = True
        limit = settings.time_limit(level.side)

        first, last = self._worlds.offsets[index : index + 2]
        self._worlds.load(index, self.draw_instance(level))
        fresh = self._policy.initial_state(level.agents)
        self._state = np.concatenate([self._state[:first], fresh, self._state[last:]])
        self._learns = np.concatenate([self._learns[:first], learns, self._learns[last:]])
        self._over[index], self._limits[index], self._scores[index] = False, limit, 0
        self._buffers[index] = _Buffer(level, learns, limit, self._frame_type, settings.state_size)

    def _finish(self, index: int, solved: bool) -> Episode:
        buffer, count = self._buffers[index], int(self._worlds.steps[index])
        self._report["episode_rewards"].append(float(self._scores[index]))
        self._report["episode_steps"].append(count - 1)
        self._report["episode_copies"].append(index)
        if self._counted[index]:
            self._results.append((buffer.level, solved))
        frames = buffer.frames[:count].view(self._frame_type)
        q, states = buffer.q[:count], buffer.states[:count]
        return make_episode(self._settings, frames, q, states, buffer.learns, solved)

    def get_metrics(self) -> dict[str, list[float] | dict[str, float]]:
        """Return the scores and lengths of the episodes that ended since the last call."""
        report, self._report = self._report, defaultdict(list)
        return {
            "episode_rewards": [],
            "episode_steps": [],
            **report,
            "seconds": self._stopwatch.take(),
        }
