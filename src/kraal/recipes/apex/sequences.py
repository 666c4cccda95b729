"""Episodes, the sequences that they are cut into, and the errors that rank those sequences.

A frame is one agent's row at one time. An episode of T steps has T + 1 frames for each agent,
since the last observation bootstraps a time-out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from kraal.learning.n_step import n_step_returns, share_with_neighbours, value_of

MIN_PRIORITY = 1e-4


def frame_type(inputs: int, heard: int) -> np.dtype:
    return np.dtype(
        [
            ("inputs", np.uint8, (-(-inputs // 8),)),  # packed bits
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


class Pick(NamedTuple):
    episode: Episode
    number: int  # of the sequence within the episode
    id: int
    weight: float


@dataclass(frozen=True)
class Rules:
    """What workers, replay and learner must agree on."""

    sequence_steps: int
    burn_in_steps: int
    n_step: int
    gamma: float
    team_weight: float
    priority_max_share: float

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{field.name: config[field.name] for field in fields(cls)})

    def bounds(self, number: Any, steps: int) -> tuple[Any, Any, Any]:
        """The first frame, first learnt frame and last frame of a sequence, or of an array."""
        start = number * self.sequence_steps
        last = np.minimum(start + max(self.sequence_steps, self.n_step), steps)
        return np.maximum(start - self.burn_in_steps, 0), start, last

    def errors(
        self,
        frames: np.ndarray,  # [T + 1, A]
        q: np.ndarray,  # [T + 1, A, actions]
        values: np.ndarray,  # [T + 1, A], the target network's, zero on a terminal frame
        stops: np.ndarray,  # broadcasts to [T, A], the last frame of each step's sequence
    ) -> np.ndarray:  # [T, A]
        steps = frames[:-1]
        returns = n_step_returns(steps["reward"], values, stops, self.gamma, self.n_step)
        errors = returns - value_of(q[:-1], steps["action"])
        return share_with_neighbours(errors, steps["neighbours"][..., 1:], self.team_weight)

    def priorities(
        self,
        errors: np.ndarray,  # [N], of the learnt transitions, grouped by sequence
        counts: np.ndarray,  # [B], how many each sequence has
    ) -> np.ndarray:  # [B]
        """Mix each sequence's largest and mean error (Kapturowski et al., 2019)."""
        sizes, starts, share = abs(errors), counts.cumsum() - counts, self.priority_max_share
        largest, total = np.maximum.reduceat(sizes, starts), np.add.reduceat(sizes, starts)
        return np.maximum(share * largest + (1 - share) * total / counts, MIN_PRIORITY)

    def episode(
        self,
        frames: np.ndarray,  # [T + 1, A]
        q: np.ndarray,  # [T + 1, A, actions], as the worker saw them
        states: np.ndarray,  # [T + 1, A, S], the GRU's before each frame
        learns: np.ndarray,  # [A]
        solved: bool,
    ) -> Episode:
        """Copy out a finished episode, with the priorities that its own Q-values give."""
        steps = len(frames) - 1
        numbers = np.arange(steps) // self.sequence_steps
        firsts, _, lasts = self.bounds(numbers, steps)
        values = q.max(axis=-1)
        values[-1] *= not solved
        errors = self.errors(frames, q, values, lasts[:, None])[:, learns]
        priorities = self.priorities(errors.ravel(), np.bincount(numbers) * errors.shape[1])
        kept = states[firsts[:: self.sequence_steps]].astype(np.float16)
        return Episode(frames.copy(), kept, learns, solved, priorities)

    def batch(self, picks: Sequence[Pick]) -> Batch:
        bounds = np.array([self.bounds(p.number, len(p.episode.frames) - 1) for p in picks])
        order = np.argsort(bounds[:, 0] - bounds[:, 2], kind="stable")
        picks, (firsts, starts, lasts) = [picks[index] for index in order], bounds[order].T
        teams = np.array([len(pick.episode.learns) for pick in picks])
        offsets, steps = teams.cumsum() - teams, lasts - firsts

        frames = np.zeros((steps[0] + 1, teams.sum()), picks[0].episode.frames.dtype)
        whole = f"V{frames.itemsize}"  # copies a frame at a time, not a field at a time
        for pick, first, last, offset in zip(picks, firsts, lasts, offsets, strict=True):
            part = pick.episode.frames[first : last + 1].view(whole)
            frames.view(whole)[: len(part), offset : offset + part.shape[1]] = part
        neighbours = frames["neighbours"]
        neighbours += (neighbours >= 0) * offsets.repeat(teams)[:, None]

        now = np.arange(steps[0])[:, None] + firsts
        learnt = (now >= starts) & (now < np.minimum(starts + self.sequence_steps, lasts))
        solved = [
            pick.episode.solved and last == len(pick.episode.frames) - 1
            for pick, last in zip(picks, lasts, strict=True)
        ]
        return Batch(
            frames,
            np.concatenate([pick.episode.states[pick.number] for pick in picks]),
            steps.repeat(teams),
            np.repeat(solved, teams),
            learnt.repeat(teams, axis=1) & np.concatenate([p.episode.learns for p in picks]),
            teams,
            np.array([pick.id for pick in picks]),
            np.array([pick.weight for pick in picks], np.float32),
        )
