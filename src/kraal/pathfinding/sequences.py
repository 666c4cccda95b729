"""Episodes, the sequences that they are cut into, and the errors that rank those sequences.

A frame is one agent's row at one time. An episode of T steps has T + 1 frames for each agent,
since the last observation bootstraps a time-out.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kraal.learning.arrays import Array, library_of
from kraal.pathfinding.settings import ApexSettings
from kraal.replay.n_step import n_step_returns, value_of

MIN_PRIORITY = 1e-4


def frame_type(inputs: int, heard: int) -> np.dtype:
    return np.dtype(
        [
            ("inputs", np.uint8, (math.ceil(inputs / 8),)),  # packed bits
            ("neighbours", np.int16, (heard,)),  # the mask, as indices in the team; -1 for none
            ("action", np.uint8),
            ("reward", np.float32),
        ]
    )


class Episode(NamedTuple):
    frames: np.ndarray  # [T + 1, A] of `frame_type`
    states: np.ndarray  # [sequences, A, S] float16, the GRU's before each sequence's first frame
    learns: np.ndarray  # [A] bool, the agents whose steps are learnt from
    solved: bool
    priorities: np.ndarray  # [sequences]

    @property
    def transitions(self) -> int:
        return (len(self.frames) - 1) * int(self.learns.sum())


class Batch(NamedTuple):
    """B sequences side by side, the longest first, on one axis of A agents."""

    frames: np.ndarray  # [T + 1, A], with neighbours as indices on that axis
    states: np.ndarray  # [A, S]
    steps: np.ndarray  # [A]; frames after `steps[a]` are filler
    solved: np.ndarray  # [A], the frame at `steps[a]` is terminal
    learnt: np.ndarray  # [T, A] bool, the transitions in the loss
    teams: np.ndarray  # [B], agents in each sequence
    ids: np.ndarray  # [B]
    weights: np.ndarray  # [B], for importance


class Sample(NamedTuple):
    episode: Episode
    number: int  # of the sequence within the episode
    id: int
    weight: float


def bounds(
    settings: ApexSettings,
    numbers: np.ndarray,  # of sequences, each within its episode
    steps: np.ndarray | int,  # of those episodes
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first frame, first learnt frame and last frame of each sequence."""
    starts = numbers * settings.sequence_steps
    lasts = np.minimum(starts + max(settings.sequence_steps, settings.n_step), steps)
    return np.maximum(starts - settings.burn_in_steps, 0), starts, lasts


def share_with_neighbours(
    errors: Array,  # [T, A]
    neighbours: Array,  # [T, A, K], indices on the agent axis, -1 for none
    weight: float,
) -> Array:  # [T, A]
    """Add the mean error of each agent's neighbours to its own.

    An action that leaves a neighbour better off than it expected thus gains value. For a pair and
    a weight of 1, this is value decomposition (Sunehag et al., 2018). Above 1 it would diverge.
    """
    present, xp = neighbours >= 0, library_of(errors)
    times = xp.arange(len(errors), device=errors.device)[:, None, None]
    theirs = errors[times, neighbours] * present
    return errors + weight * theirs.sum(-1) / present.sum(-1, dtype=xp.float32).clip(1)


def td_errors(
    settings: ApexSettings,
    taken: Array,  # [T, A], the Q-values of the actions taken
    rewards: Array,  # [T, A]
    values: Array,  # [T + 1, A], to bootstrap from; zero on a terminal frame
    stops: Array,  # broadcasts to [T, A], the last frame of each step's sequence
    neighbours: Array,  # [T, A, K], itself first
) -> Array:  # [T, A]
    """Each agent's n-step error, plus `team_weight` times the mean of its neighbours'."""
    returns = n_step_returns(rewards, values, stops, settings.gamma, settings.n_step)
    return share_with_neighbours(returns - taken, neighbours[..., 1:], settings.team_weight)


def sequence_priorities(
    settings: ApexSettings,
    errors: np.ndarray,  # [N], of the learnt transitions, grouped by sequence
    counts: np.ndarray,  # [B], how many each sequence has
) -> np.ndarray:  # [B]
    """Mix each sequence's largest and mean error (Kapturowski et al., 2019)."""
    sizes, starts, share = abs(errors), counts.cumsum() - counts, settings.priority_max_share
    largest, total = np.maximum.reduceat(sizes, starts), np.add.reduceat(sizes, starts)
    return np.maximum(share * largest + (1 - share) * total / counts, MIN_PRIORITY)


def make_episode(
    settings: ApexSettings,
    frames: np.ndarray,  # [T + 1, A]
    q: np.ndarray,  # [T + 1, A, actions], as the worker saw them
    states: np.ndarray,  # [T + 1, A, S], the GRU's before each frame
    learns: np.ndarray,  # [A]
    solved: bool,
) -> Episode:
    """Copy out a finished episode, with the priorities that its own Q-values give."""
    steps = len(frames) - 1
    numbers = np.arange(steps) // settings.sequence_steps
    firsts, _, lasts = bounds(settings, numbers, steps)
    values = q.max(axis=-1)
    if solved:
        values[-1] = 0
    actions, rewards, neighbours = (frames[key][:-1] for key in ("action", "reward", "neighbours"))
    taken = value_of(q[:-1], actions)
    errors = td_errors(settings, taken, rewards, values, lasts[:, None], neighbours)[:, learns]
    priorities = sequence_priorities(settings, errors.ravel(), np.bincount(numbers) * learns.sum())
    kept = states[firsts[:: settings.sequence_steps]].astype(np.float16)
    return Episode(frames.copy(), kept, learns, solved, priorities)


def make_batch(settings: ApexSettings, samples: Sequence[Sample]) -> Batch:
    numbers = np.array([sample.number for sample in samples])
    lengths = np.array([len(sample.episode.frames) - 1 for sample in samples])
    firsts, starts, lasts = bounds(settings, numbers, lengths)
    order = np.argsort(firsts - lasts, kind="stable")
    samples = [samples[index] for index in order]
    firsts, starts, lasts, lengths = firsts[order], starts[order], lasts[order], lengths[order]
    teams = np.array([len(sample.episode.learns) for sample in samples])
    offsets, steps = teams.cumsum() - teams, lasts - firsts

    frames = np.zeros((steps[0] + 1, teams.sum()), samples[0].episode.frames.dtype)
    whole = f"V{frames.itemsize}"  # copies a frame at a time, not a field at a time
    for sample, first, last, offset in zip(samples, firsts, lasts, offsets, strict=True):
        part = sample.episode.frames[first : last + 1].view(whole)
        frames.view(whole)[: len(part), offset : offset + part.shape[1]] = part
    neighbours = frames["neighbours"]
    neighbours += np.where(neighbours >= 0, offsets.repeat(teams)[:, None], 0)

    now = np.arange(steps[0])[:, None] + firsts
    learnt = (now >= starts) & (now < np.minimum(starts + settings.sequence_steps, lasts))
    solved = (lasts == lengths) & [sample.episode.solved for sample in samples]
    return Batch(
        frames,
        np.concatenate([sample.episode.states[sample.number] for sample in samples]),
        steps.repeat(teams),
        solved.repeat(teams),
        learnt.repeat(teams, axis=1) & np.concatenate([s.episode.learns for s in samples]),
        teams,
        np.array([sample.id for sample in samples]),
        np.array([sample.weight for sample in samples], np.float32),
    )
