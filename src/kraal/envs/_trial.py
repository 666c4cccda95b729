"""Playing an environment at random, to find its speed and its faults before a run does."""

import statistics
import time
import traceback
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from kraal.envs._base import EnvOptions, EnvOutputError, VectorEnv
from kraal.envs._gymnasium import GymnasiumEnvs
from kraal.envs._make import make_envs

LONGEST_S = 30.0  # a slow simulator gets fewer steps
REPEATED_STEPS = 20


@dataclass
class Trial:
    facts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # training would go on, perhaps badly
    fault: str | None = None  # it would stop


def random_actions(envs: VectorEnv, rng: np.random.Generator) -> np.ndarray:
    """Draw uniformly among the actions that any mask allows."""
    spaces, rows = envs.spaces, len(envs.obs)
    scores = rng.random((rows, sum(spaces.factors)))
    if spaces.masked:
        scores += spaces.split(envs.obs)[-1]
    factors = np.split(scores, np.cumsum(spaces.factors, dtype=int), axis=1)[:-1]
    columns = [factor.argmax(axis=1) for factor in factors]
    columns.extend(rng.uniform(-1, 1, (spaces.continuous_dim, rows)))
    return (
        np.stack(columns, axis=1)
        .astype(spaces.action_type.base)
        .reshape(rows, *spaces.action_type.shape)
    )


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
        if not all(map(np.array_equal, first, second)):
            trial.warnings.append(
                "One seed gave two different episodes, so a run cannot be repeated exactly. Call "
                "super().reset(seed=seed), and draw all randomness from self.np_random."
            )
    return trial


def _play(envs: VectorEnv, steps: int, trial: Trial) -> list[np.ndarray]:
    """Add what is seen to `trial`, and return the first few observations."""
    rng, seen, rewards = np.random.default_rng(0), [envs.obs.copy()], []
    outside: list[str] = []
    if isinstance(envs, GymnasiumEnvs):
        envs.watch_bounds(outside)
    seconds, taken, varied = 0.0, 0, False
    for _ in range(steps):
        actions, taken = random_actions(envs, rng), taken + int(envs.active.sum())
        started = time.perf_counter()
        rewards.append(envs.step(actions).rewards)
        seconds += time.perf_counter() - started
        varied = varied or not np.array_equal(envs.obs, seen[0])
        if len(seen) <= REPEATED_STEPS:
            seen.append(envs.obs.copy())
        if seconds > LONGEST_S:
            break

    low, high, scores = np.min(rewards), np.max(rewards), envs.scores.take()["episode_rewards"]
    trial.facts.append(f"{taken:,} random steps ran at {taken / seconds:,.0f} steps a second.")
    trial.facts.append(f"Rewards ranged from {low:g} to {high:g}.")
    if scores:
        ended = "1 episode ended" if len(scores) == 1 else f"{len(scores)} episodes ended"
        trial.facts.append(f"{ended}, scoring {statistics.fmean(scores):.3g} on average.")
    else:
        trial.facts.append("No episode ended. If none ever does, set max_episode_steps.")
    if outside:
        trial.warnings.append(f"{outside[0]} lay outside its space's bounds. It is read as it is.")
    if not varied:
        trial.warnings.append("The observation never changed, so a policy has nothing to go by.")
    if low == high == 0:
        trial.warnings.append(
            "Every reward was 0. Learning starts only once one is found by chance."
        )
    return seen
