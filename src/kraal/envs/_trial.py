"""Playing an environment at random, to find its speed and its faults before a run does."""

import statistics
import time
import traceback
import zlib
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from kraal.envs._base import EnvOptions, EnvOutputError, VectorEnv
from kraal.envs._games import GameEnvs
from kraal.envs._gymnasium import GymnasiumEnvs
from kraal.envs._make import make_envs
from kraal.envs._spaces import Game
from kraal.envs._survey import random_actions
from kraal.envs._tables import mask_of

LONGEST_S = 30.0  # a slow simulator gets fewer steps
REPEATED_S = 5.0  # of play, that is done a second time


@dataclass
class Trial:
    facts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # training would go on, perhaps badly
    fault: str | None = None  # it would stop
    step_s: float = 0.0  # the time that one step takes
    same_rewards: bool = False


def try_out(options: EnvOptions, steps: int) -> Trial:
    trial = Trial()
    try:
        with closing(make_envs(options, 1, seed=0)) as envs:
            first = _play(envs, steps, trial)
        with closing(make_envs(options, 1, seed=0)) as envs:
            second = _play(envs, len(first) - 1, Trial())
    except EnvOutputError as error:
        trial.fault = str(error).partition("; `kraal check`")[0]
    except Exception as error:  # the user's code may raise anything
        trial.fault = f"The environment raised:\n{''.join(traceback.format_exception(error))}"
    else:
        if first[: len(second)] != second:
            trial.warnings.append(
                "One seed gave two different episodes, so a run cannot be repeated exactly. Call "
                "super().reset(seed=seed), and draw all randomness from self.np_random."
            )
    return trial


def try_game(options: EnvOptions, game: Game, steps: int) -> Trial:
    trial, rng, returns, started = Trial(), np.random.default_rng(0), [], time.perf_counter()
    try:
        with closing(GameEnvs(options, game, 1, 0, restorable=False)) as envs:
            while envs.steps < steps and time.perf_counter() - started < LONGEST_S:
                asked = [
                    (envs.actions(envs.place(0, t.seat)[0]), mask_of(t)) for t in envs.moving[0]
                ]
                _, finishes = envs.step(
                    [[each.encode(each.random(mask, rng)) for each, mask in asked]]
                )
                returns += [finish.returns for finish in finishes]
    except EnvOutputError as error:
        return Trial(fault=str(error))
    except Exception as error:  # the user's code may raise anything
        return Trial(fault=f"The environment raised:\n{''.join(traceback.format_exception(error))}")
    speed = envs.steps / (time.perf_counter() - started)
    trial.facts.append(f"{envs.steps:,} random steps ran at {speed:,.0f} steps a second.")
    if not returns:
        trial.facts.append("No game ended. If none ever does, set max_episode_steps.")
        return trial
    means = (f"{a} {each:.3g}" for a, each in zip(game.agents, np.mean(returns, 0), strict=True))
    trial.facts.append(f"{len(returns)} games ended, scoring on average: {', '.join(means)}.")
    return trial


def _play(envs: VectorEnv, steps: int, trial: Trial) -> list[int]:
    """Add what is seen to `trial`, and return a checksum of the start and of each early step."""
    rng, start, rewards = np.random.default_rng(0), envs.obs.copy(), []
    seen = [zlib.crc32(start.tobytes())]
    outside: set[str] = set()

    def note_bounds(name: str, space: Any, values: np.ndarray) -> None:
        if not _within_bounds(space, values):
            outside.add(f"An observation {name!r}" if name else "An observation")

    if isinstance(envs, GymnasiumEnvs):
        envs.watch(note_bounds)
    seconds, taken = 0.0, 0
    varied = False  # at all
    went_on = moved = False  # an episode outlasted a step, and a step changed its observation
    for _ in range(steps):
        actions, before, active = random_actions(envs, rng), envs.obs.copy(), envs.active.copy()
        started = time.perf_counter()
        step = envs.step(actions)
        seconds += time.perf_counter() - started
        taken += int(active.sum())
        rewards += step.rewards[active].tolist()
        going_on = active & ~step.dones
        varied = varied or not np.array_equal(envs.obs, start)
        went_on = went_on or going_on.any()
        moved = moved or not np.array_equal(envs.obs[going_on], before[going_on])
        if seconds < REPEATED_S:
            seen.append(zlib.crc32(envs.obs.tobytes() + step.rewards.tobytes()))
        if seconds > LONGEST_S:
            break

    low, high = min(rewards, default=0), max(rewards, default=0)
    scores = envs.scores.take()["episode_rewards"]
    trial.facts.append(
        f"{taken:,} random steps ran at {taken / (seconds or 1):,.0f} steps a second."
    )
    trial.step_s, trial.same_rewards = seconds / max(taken, 1), low == high
    trial.facts.append(f"Rewards ranged from {low:g} to {high:g}.")
    if scores:
        ended = "1 episode ended" if len(scores) == 1 else f"{len(scores)} episodes ended"
        trial.facts.append(f"{ended}, scoring {statistics.fmean(scores):.3g} on average.")
    else:
        trial.facts.append("No episode ended. If none ever does, set max_episode_steps.")
    for part in sorted(outside):
        trial.warnings.append(f"{part} lay outside its space's bounds. It is read as it is.")
    if not varied:
        trial.warnings.append("The observation never changed, so a policy has nothing to go by.")
    elif went_on and not moved:
        trial.warnings.append(
            "The observation never changed within an episode. Make sure that step returns the new "
            "state."
        )
    if low == high == 0:
        trial.warnings.append(
            "Every reward was 0. Learning starts only once one is found by chance."
        )
    elif low == high:
        trial.warnings.append(
            f"All rewards were the same, {low:g}, so only an episode's length can tell good play "
            "from bad."
        )
    return seen


def _within_bounds(space: Any, values: np.ndarray) -> bool:
    if not isinstance(space, Box):
        return bool(np.isin(values, (0, 1)).all())
    if space.low.dtype.kind == "f":  # the bounds were rounded to this dtype too
        values = values.astype(space.low.dtype)
    return not ((values < space.low) | (values > space.high)).any()
