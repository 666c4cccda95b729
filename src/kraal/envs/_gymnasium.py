"""Any Gymnasium environment as a `VectorEnv`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from kraal.envs._base import STACKED_FRAMES, EnvOptions, EnvOutputError, Scoreboard, Spaces, Step
from kraal.envs._codecs import Actions, Observations


class GymnasiumEnvs:
    """Steps its environments in turn.

    They have no snapshots, so each episode gets a seed, and its state is that seed and its actions.
    """

    def __init__(
        self,
        options: EnvOptions,
        envs: Sequence[gymnasium.Env[Any, Any]],
        rng: np.random.Generator,
        restorable: bool,
    ) -> None:
        self._options, self._envs, self._rng, self._restorable = options, envs, rng, restorable
        self._observations = Observations(envs[0].observation_space, options.env_dim)
        self._actions = actions = Actions(envs[0].action_space)
        self._seeds = [0] * len(envs)
        self._lives = [0] * len(envs)
        self._history: list[list[Any]] = [[] for _ in envs]
        self._steps = 0

        self.spaces = Spaces(self._observations.shape, actions.size, actions.low, actions.high)
        self.scores = Scoreboard(len(envs))
        self.obs = np.zeros((len(envs), *self.spaces.obs_shape), self.spaces.obs_dtype)
        for index in range(len(envs)):
            self._reset(index)
        self._check_finite()

    def step(self, actions: np.ndarray) -> Step:
        self._steps += 1
        if self._restorable:
            for history, action in zip(self._history, actions.tolist(), strict=True):
                history.append(action)
        results = [self._play(*each) for each in enumerate(self._actions.decode(actions))]
        self._check_finite()

        rewards, ended, timed_out, over = zip(*results, strict=True)
        final_obs = {}
        for index, game_over in enumerate(over):
            self.scores.add(index, rewards[index], game_over)
            if game_over:
                final_obs[index] = self.obs[index].copy()
                self._reset(index)
        if final_obs:
            self._check_finite()
        learnt = np.array(rewards, np.float32)
        if self._options.clip_rewards:
            np.sign(learnt, out=learnt)
        terminal, late = np.array(ended, bool), np.array(timed_out, bool)
        return Step(learnt, terminal | late, late & ~terminal, final_obs)

    def _play(self, index: int, action: Any) -> tuple[float, bool, bool, bool]:
        """Return the reward, and whether the episode ended, timed out, and needs a reset."""
        total, lost_life = 0.0, False
        for _ in range(self._options.frame_skip or 1):
            obs, reward, terminated, truncated, info = self._envs[index].step(action)
            try:
                total += float(reward)
            except (TypeError, ValueError):
                total = math.nan
            if not math.isfinite(total):
                raise self._fault(index, f"the reward {reward!r}, which is not a finite number")
            if self._options.life_loss_ends:
                lives = info.get("lives", 0)
                lost_life, self._lives[index] = 0 < lives < self._lives[index], lives
            if terminated or truncated or lost_life:
                break
        self._observe(index, obs, first=False)
        return total, terminated or lost_life, truncated, terminated or truncated

    def _reset(self, index: int, seed: int | None = None) -> None:
        self._seeds[index] = int(self._rng.integers(2**31)) if seed is None else seed
        obs, info = self._envs[index].reset(seed=self._seeds[index])
        self._lives[index] = info.get("lives", 0)
        self._history[index] = []
        self._observe(index, obs, first=True)

    def _observe(self, index: int, obs: Any, first: bool) -> None:
        try:
            frame = self._observations.encode(obs)
        except EnvOutputError as error:
            raise self._fault(index, str(error)) from None
        if not self._observations.pixels:
            self.obs[index] = frame
        elif first:
            self.obs[index] = np.tile(frame, (STACKED_FRAMES, 1, 1))
        else:
            self.obs[index] = np.concatenate([self.obs[index, len(frame) :], frame])

    def _check_finite(self) -> None:
        if not self._observations.pixels and not np.isfinite(self.obs).all():
            index = int(np.argmin(np.isfinite(self.obs).all(axis=1)))
            raise self._fault(index, "an observation with NaN or infinity in it")

    def _fault(self, index: int, what: str) -> EnvOutputError:
        return EnvOutputError(
            f"{self._options.env_name}, copy {index}, at its step {self._steps} returned {what}. "
            "Correct the environment; gymnasium.utils.env_checker.check_env helps to find why."
        )

    def get_state(self) -> dict[str, Any]:
        if not self._restorable:
            raise RuntimeError("No actions were recorded. Pass restorable=True to make_envs.")
        return {
            "seeds": list(self._seeds),
            "actions": [np.array(history) for history in self._history],
            "obs": self.obs.copy(),
            "steps": self._steps,
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: Mapping[str, Any]) -> bool:
        self._rng.bit_generator.state = state["rng"]
        self._steps = state["steps"]
        self.scores = Scoreboard(len(self._envs))
        restored = True
        for index, (seed, actions) in enumerate(zip(state["seeds"], state["actions"], strict=True)):
            replayed = self._replay(index, seed, actions)
            if not (replayed and np.array_equal(self.obs[index], state["obs"][index])):
                restored = False
                self.scores.rewards[index], self.scores.steps[index] = 0.0, 0
                self._reset(index)
        return restored

    def _replay(self, index: int, seed: int, actions: np.ndarray) -> bool:
        """Play an unfinished episode again. False if it ends this time."""
        self._reset(index, seed)
        self._history[index] = actions.tolist()
        for action in self._actions.decode(actions) if len(actions) else ():
            reward, _, _, over = self._play(index, action)
            if over:
                return False
            self.scores.add(index, reward, game_over=False)
        return True

    def render(self) -> np.ndarray:
        return np.asarray(self._envs[0].render())

    def close(self) -> None:
        for env in self._envs:
            env.close()
