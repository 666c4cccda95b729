"""Prioritised replay. It runs as an actor, which workers and learner both call."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from kraal.recipes.apex.sequences import Batch, Episode, Sample, make_batch
from kraal.recipes.apex.settings import ApexSettings
from kraal.replay.sum_tree import SumTree, importance_weights

EPISODE_OVERHEAD = 1000  # bytes, for Python's objects around the arrays


def episode_bytes(episode: Episode) -> int:
    arrays = (episode.frames, episode.states, episode.learns, episode.priorities)
    return EPISODE_OVERHEAD + sum(array.nbytes for array in arrays)


class Replay:
    """The newest episodes that fit `replay_episodes` and `replay_mb`, and always the very newest.

    Sequences are numbered in order of arrival and no number is used twice, so a priority that
    comes back for an evicted sequence cannot land on another.
    """

    def __init__(self, settings: ApexSettings, seed: Sequence[int]) -> None:
        self._settings, self._alpha = settings, settings.priority_alpha
        self._rng = np.random.default_rng(seed)
        self._most_episodes, self._most_bytes = settings.replay_episodes, settings.replay_mb * 1e6
        longest = -(-settings.max_episode_steps // settings.sequence_steps)
        # The second limit keeps the index, at 16 bytes a slot, to an eighth of the memory.
        self._slots = max(longest, min(self._most_episodes * longest, int(self._most_bytes / 128)))
        self._tree = SumTree(self._slots)
        self._owners: list[tuple[Episode, int] | None] = [None] * self._slots  # and its first id
        self._episodes: deque[Episode] = deque()
        self._oldest_id = self._next_id = self._transitions = self._stale_updates = 0
        self._bytes = self._tree.nbytes + 8 * self._slots
        self._frame_type: np.dtype | None = None

    def add(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            count, size = len(episode.priorities), episode_bytes(episode)
            while self._episodes and (
                len(self._episodes) >= self._most_episodes
                or self._bytes + size > self._most_bytes
                or self._next_id + count - self._oldest_id > self._slots
            ):
                self._evict()
            episode = self._own(episode)
            self._place(self._next_id, episode.priorities**self._alpha, (episode, self._next_id))
            self._episodes.append(episode)
            self._next_id += count
            self._bytes += size
            self._transitions += episode.transitions

    def _own(self, episode: Episode) -> Episode:
        """Copy the arrays, which would otherwise keep their whole message alive."""
        if self._frame_type is None:
            self._frame_type = episode.frames.dtype
        frames, states, learns, solved, priorities = episode
        frames = frames.view(self._frame_type).copy()
        return Episode(frames, states.copy(), learns.copy(), solved, priorities.copy())

    def _evict(self) -> None:
        episode = self._episodes.popleft()
        self._place(self._oldest_id, np.zeros_like(episode.priorities), None)
        self._oldest_id += len(episode.priorities)
        self._bytes -= episode_bytes(episode)
        self._transitions -= episode.transitions

    def _place(self, first: int, chances: np.ndarray, owner: tuple[Episode, int] | None) -> None:
        slots = np.arange(first, first + len(chances)) % self._slots
        self._tree.set(slots, chances)
        for slot in slots.tolist():
            self._owners[slot] = owner

    def sample(self) -> Batch:
        """Draw `train_batch_sequences` sequences, with replacement."""
        slots = self._tree.sample(self._settings.train_batch_sequences, self._rng)
        weights = importance_weights(self._tree.get(slots), self._settings.priority_beta)
        samples = []
        for slot, weight in zip(slots.tolist(), weights.tolist(), strict=True):
            owner = self._owners[slot]
            assert owner is not None  # an empty slot has no chance
            episode, first = owner
            number = (slot - first) % self._slots
            samples.append(Sample(episode, number, first + number, weight))
        return make_batch(self._settings, samples)

    def update(self, ids: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities of those sequences that are still here."""
        fresh = ids >= self._oldest_id
        self._stale_updates += int((~fresh).sum())
        self._tree.set(ids[fresh] % self._slots, priorities[fresh] ** self._alpha)

    def exchange(self, ids: np.ndarray, priorities: np.ndarray) -> tuple[Batch, dict[str, float]]:
        """All that the learner needs for an update, in one call."""
        self.update(ids, priorities)
        return self.sample(), self.get_metrics()

    def get_metrics(self) -> dict[str, float]:
        return {
            "replay_transitions": self._transitions,
            "replay_used_mb": self._bytes / 1e6,
            "stale_priorities": self._stale_updates,
        }
