"""Prioritised replay. It runs as an actor, which workers and learner both call."""

from collections import deque
from collections.abc import Mapping, Sequence

import numpy as np

from kraal.pathfinding.sequences import Batch, Episode, Sample, make_batch
from kraal.pathfinding.settings import ApexSettings
from kraal.replay.priorities import SumTree, importance_weights

EPISODE_OVERHEAD = 1000  # bytes, for Python's objects around the arrays
PAGE_BYTES = 16 * 10**6  # a checkpoint fetches the replay in messages of about this size

Page = Mapping[str, np.ndarray]


def episode_bytes(episode: Episode) -> int:
    arrays = (episode.frames, episode.states, episode.learns, episode.priorities)
    return EPISODE_OVERHEAD + sum(array.nbytes for array in arrays)


def to_page(episodes: Sequence[Episode]) -> Page:
    """Return a few plain arrays, which a checkpoint can hold, for any number of episodes."""
    shapes = [(*each.frames.shape, len(each.priorities), each.solved) for each in episodes]
    frames = [each.frames.reshape(-1, 1).view(np.uint8) for each in episodes]
    return {
        "shapes": np.array(shapes, np.int64),
        "frames": np.concatenate(frames),
        "states": np.concatenate([e.states.reshape(-1, e.states.shape[-1]) for e in episodes]),
        "learns": np.concatenate([each.learns for each in episodes]),
        "priorities": np.concatenate([each.priorities for each in episodes]),
    }


def from_page(page: Page, frame_type: np.dtype) -> list[Episode]:
    times, agents, sequences, solved = page["shapes"].T
    sizes = {"frames": times * agents, "states": sequences * agents}
    sizes |= {"learns": agents, "priorities": sequences}
    pieces = (np.split(page[key], counts.cumsum()[:-1]) for key, counts in sizes.items())
    return [
        Episode(
            frames.view(frame_type).reshape(-1, len(learns)),
            states.reshape(len(priorities), len(learns), -1),
            *(learns, bool(was_solved), priorities),
        )
        for frames, states, learns, priorities, was_solved in zip(*pieces, solved, strict=True)
    ]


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

    def page(self, first_id: int, end_id: int | None) -> tuple[Page | None, int, int]:
        """Return episodes with their present priorities, and the arguments for the next page.

        Start with (0, None), and go on until there is no page. Later arrivals are left out.
        """
        first_id, episodes, size = max(first_id, self._oldest_id), [], 0
        end_id = self._next_id if end_id is None else end_id
        while first_id < end_id and size < PAGE_BYTES:
            owner = self._owners[first_id % self._slots]
            assert owner is not None
            count = len(owner[0].priorities)
            chances = self._tree.get(np.arange(first_id, first_id + count) % self._slots)
            episodes.append(owner[0]._replace(priorities=chances ** (1 / (self._alpha or 1))))
            first_id, size = first_id + count, size + episode_bytes(owner[0])
        return to_page(episodes) if episodes else None, first_id, end_id

    def add_page(self, page: Page, frame_type: np.dtype) -> None:
        self.add(from_page(page, frame_type))

    def get_metrics(self) -> dict[str, float]:
        return {
            "replay_transitions": self._transitions,
            "replay_used_mb": self._bytes / 1e6,
            "stale_priorities": self._stale_updates,
        }
