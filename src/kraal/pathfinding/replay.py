"""Ape-X's replay of whole episodes. It runs as an actor, which workers and learner both call."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from kraal.pathfinding.sequences import Batch, Episode, Sample, make_batch
from kraal.pathfinding.settings import ApexSettings
from kraal.replay.priorities import PrioritisedSampler
from kraal.store.replay_files import Page

EPISODE_OVERHEAD = 1000  # bytes, for Python's objects around the arrays
PAGE_BYTES = 16 * 10**6  # a checkpoint fetches the replay in messages of about this size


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
    episodes = []
    for frames, states, learns, priorities, was_solved in zip(*pieces, solved, strict=True):
        frames = frames.view(frame_type).reshape(-1, len(learns))
        states = states.reshape(len(priorities), len(learns), -1)
        episodes.append(Episode(frames, states, learns, bool(was_solved), priorities))
    return episodes


class Replay:
    """The newest episodes that fit `replay_episodes` and `replay_mb`, and always the very newest.

    What is drawn is a sequence, which has an id and a priority of its own.
    """

    def __init__(self, settings: ApexSettings, seed: Sequence[int]) -> None:
        self._settings, self._rng = settings, np.random.default_rng(seed)
        self._most_episodes, self._most_bytes = settings.replay_episodes, settings.replay_mb * 1e6
        longest = math.ceil(settings.max_episode_steps / settings.sequence_steps)
        # The second limit keeps the index, at 16 bytes a slot, to an eighth of `replay_mb`.
        slots = max(longest, min(self._most_episodes * longest, int(self._most_bytes / 128)))
        self._sampler = PrioritisedSampler(slots, settings.priority_alpha)
        self._owners: list[tuple[Episode, int] | None] = [None] * slots  # and its first id
        self._episodes: deque[Episode] = deque()
        self._transitions = self._stale_updates = 0
        self._bytes = self._sampler.nbytes + 8 * slots
        self._frame_type: np.dtype | None = None

    def add(self, episodes: Sequence[Episode]) -> None:
        sampler = self._sampler
        for episode in map(self._copy, episodes):
            count, size = len(episode.priorities), episode_bytes(episode)
            while self._episodes and (
                len(self._episodes) >= self._most_episodes
                or self._bytes + size > self._most_bytes
                or sampler.next_id + count - sampler.oldest_id > sampler.capacity
            ):
                self._evict()
            self._set_owner(sampler.next_id, count, (episode, sampler.next_id))
            sampler.add(episode.priorities)
            self._episodes.append(episode)
            self._bytes += size
            self._transitions += episode.transitions

    def _copy(self, episode: Episode) -> Episode:
        """Copy the arrays, which would otherwise keep their whole message alive."""
        if self._frame_type is None:
            self._frame_type = episode.frames.dtype
        frames, states, learns, solved, priorities = episode
        frames = frames.view(self._frame_type).copy()
        return Episode(frames, states.copy(), learns.copy(), solved, priorities.copy())

    def _evict(self) -> None:
        episode = self._episodes.popleft()
        self._set_owner(self._sampler.oldest_id, len(episode.priorities), None)
        self._sampler.evict(len(episode.priorities))
        self._bytes -= episode_bytes(episode)
        self._transitions -= episode.transitions

    def _set_owner(self, first_id: int, count: int, owner: tuple[Episode, int] | None) -> None:
        for sequence_id in range(first_id, first_id + count):
            self._owners[sequence_id % len(self._owners)] = owner

    def _owner(self, sequence_id: int) -> tuple[Episode, int]:
        owner = self._owners[sequence_id % len(self._owners)]
        assert owner is not None  # the sampler has only the ids of episodes that are here
        return owner

    def sample(self) -> Batch:
        """Draw `train_batch_sequences` sequences, with replacement."""
        settings, samples = self._settings, []
        ids, weights = self._sampler.sample(
            settings.train_batch_sequences, self._rng, settings.priority_beta
        )
        for sequence_id, weight in zip(ids.tolist(), weights.tolist(), strict=True):
            episode, first_id = self._owner(sequence_id)
            samples.append(Sample(episode, sequence_id - first_id, sequence_id, weight))
        return make_batch(settings, samples)

    def update(self, ids: np.ndarray, priorities: np.ndarray) -> None:
        """Set the priorities of those sequences that are still here."""
        self._stale_updates += self._sampler.update(ids, priorities)

    def exchange(self, ids: np.ndarray, priorities: np.ndarray) -> tuple[Batch, dict[str, float]]:
        """All that the learner needs for an update, in one call."""
        self.update(ids, priorities)
        return self.sample(), self.get_metrics()

    def page(self, first_id: int, end_id: int | None) -> tuple[Page | None, int, int]:
        """Return episodes with their present priorities, and the arguments for the next page.

        Start with (0, None), and go on until there is no page. Later arrivals are left out.
        """
        first_id, episodes, size = max(first_id, self._sampler.oldest_id), [], 0
        end_id = self._sampler.next_id if end_id is None else end_id
        while first_id < end_id and size < PAGE_BYTES:
            episode, _ = self._owner(first_id)
            ids = first_id + np.arange(len(episode.priorities))
            episodes.append(episode._replace(priorities=self._sampler.priorities(ids)))
            first_id += len(ids)
            size += episode_bytes(episode)
        return to_page(episodes) if episodes else None, first_id, end_id

    def add_page(self, page: Page, frame_type: np.dtype) -> tuple[int, int]:
        """Return the id after the page's last, and the transitions that are now here."""
        self.add(from_page(page, frame_type))
        return self._sampler.next_id, self._transitions

    def priorities(self) -> tuple[int, np.ndarray]:
        """Return the oldest id, and the priorities from there on."""
        sampler = self._sampler
        return sampler.oldest_id, sampler.priorities(np.arange(sampler.oldest_id, sampler.next_id))

    def get_metrics(self) -> dict[str, float]:
        return {
            "replay_transitions": self._transitions,
            "replay_used_mb": self._bytes / 1e6,
            "stale_priorities": self._stale_updates,
        }
