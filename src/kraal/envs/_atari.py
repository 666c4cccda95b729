"""Atari games on bare emulators, with DeepMind's preprocessing done for all of them at once."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms
from gymnasium.spaces import Box, Discrete

from kraal.envs._base import EnvOptions, Scoreboard, Step
from kraal.envs._encoding import Encoding
from kraal.envs._nests import to_json
from kraal.envs._spaces import STACKED_FRAMES, Part, Spaces

FRAME_SKIP = 4  # DeepMind's
MAX_NOOPS = 30
SOLVED_SCORES = {"pong": 18.0}


def shrink(
    screens: np.ndarray,  # [N, height, width] uint8
    side: int,
) -> np.ndarray:  # [N, side, side] uint8
    """Resize by area. Stacking the screens into one tall picture makes it a single native call."""
    count, height, width = screens.shape
    size = (side, count * side)
    if height % side:
        tall = cv2.resize(screens.reshape(-1, width), size, interpolation=cv2.INTER_AREA)
    else:  # whole rows merge, and adding them up first is much cheaper than a general resize
        bands = screens.reshape(count * side, -1, width).sum(axis=1, dtype=np.uint16)
        sums = cv2.resize(bands.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        tall = cv2.convertScaleAbs(sums, alpha=side / height)
    return tall.reshape(count, side, side)


def load_game(game: Mapping[str, Any], seed: int) -> tuple[ALEInterface, list[Action]]:
    """Start an emulator from the keywords of a Gymnasium id, and list its actions."""
    ALEInterface.setLoggerMode(LoggerMode.Error)
    ale = ALEInterface()
    ale.setInt("random_seed", seed)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.setInt("max_num_frames_per_episode", game.get("max_num_frames_per_episode") or 0)
    ale.loadROM(str(roms.get_rom_path(game["game"])))
    if game.get("mode") is not None:
        ale.setMode(game["mode"])
    if game.get("difficulty") is not None:
        ale.setDifficulty(game["difficulty"])
    full = game.get("full_action_space")
    return ale, ale.getLegalActionSet() if full else ale.getMinimalActionSet()


def _frame_skips(options: EnvOptions, own: int | tuple[int, int]) -> list[int]:
    """The frames that a step may last. `own` is the id's, and 1 there means FRAME_SKIP."""
    if options.frame_skip or own == 1:
        return [options.frame_skip or FRAME_SKIP]
    return [own] if isinstance(own, int) else list(range(*own))


class AtariEnvs:
    """A `VectorEnv` of Atari games.

    Actions are made sticky here and not in the emulator, whose snapshots leave out the held action.
    """

    def __init__(
        self,
        options: EnvOptions,
        encoding: Encoding,
        game: Mapping[str, Any],
        count: int,
        rng: np.random.Generator,
    ) -> None:
        cv2.setNumThreads(1)
        game = encoding.atari_game(game, options)
        self._rng = rng
        self._side = options.env_dim
        self._frame_skips = _frame_skips(options, game.get("frameskip", 1))
        self._frame_skip = self._frame_skips[-1]
        self._life_loss_ends = options.life_loss_ends is not False
        self._clip_rewards = options.clip_rewards is not False
        self._stickiness = game.get("repeat_action_probability", 0.25)
        self.time_limit = options.max_episode_steps
        loaded = [load_game(game, int(rng.integers(2**31))) for _ in range(count)]
        self._games = [ale for ale, _ in loaded]
        self._actions = loaded[0][1]
        self._held = [0] * count
        self._screens = np.zeros((2, count, *self._games[0].getScreenDims()), np.uint8)

        self._serves = encoding.serves_after_lost_life and Action.FIRE in self._actions

        shape = (STACKED_FRAMES, self._side, self._side)
        self.spaces = Spaces(
            obs_shape=shape,
            act_dim=len(self._actions),
            parts=(Part("", "frames", shape, "uint8"),) if options.raw_obs else (),
            raw=options.raw_obs,
            observation_space=to_json(Box(0, 255, shape, np.uint8)),
            action_space=to_json(Discrete(len(self._actions))),
            kinds={"": "frames"},
            atari=True,
            solved_score=SOLVED_SCORES.get(game["game"]),
        )
        self.scores, self.active = Scoreboard(count), np.ones(count, bool)
        self.obs = np.zeros((count, *self.spaces.obs_shape), np.uint8)
        for index in range(count):
            self._reset(index)

    def step(self, actions: np.ndarray) -> Step:
        count = len(self._games)
        if actions.shape != (count,) or actions.min() < 0 or actions.max() >= len(self._actions):
            raise ValueError(
                f"Got actions {actions}. Give {count} indices below {len(self._actions)}."
            )
        step = Step(np.zeros(count, np.float32), np.zeros(count, bool), np.zeros(count, bool), {})
        sticks = (self._rng.random((count, self._frame_skip)) < self._stickiness).tolist()
        if len(self._frame_skips) > 1:
            skips = self._rng.choice(self._frame_skips, count)
            sticks = [each[:skip] for each, skip in zip(sticks, skips, strict=True)]
        finished = []
        for index, (ale, action) in enumerate(zip(self._games, actions.tolist(), strict=True)):
            lives = ale.lives()
            reward = self._play(index, action, sticks[index])
            lost_life = 0 < ale.lives() < lives
            if lost_life and self._serves and not ale.game_over():
                reward += self._serve(index)
            step.rewards[index] = reward
            over = ale.game_over() or self.scores.steps[index] + 1 == self.time_limit
            ended = ale.game_over(with_truncation=False) or (self._life_loss_ends and lost_life)
            step.dones[index], step.truncated[index] = over or ended, over and not ended
            self.scores.add(index, reward, over)
            if over:
                finished.append(index)

        self.obs[:, :-1] = self.obs[:, 1:]
        earlier, later = self._screens
        self.obs[:, -1] = shrink(np.maximum(earlier, later, out=earlier), self._side)
        for index in finished:
            step.final_obs[index] = self.obs[index].copy()
            self._reset(index)
        if self._clip_rewards:
            np.sign(step.rewards, out=step.rewards)
        return step

    def _play(self, index: int, action: int, sticks: list[bool]) -> float:
        """Run one step's frames and keep the last two screens, since sprites flicker."""
        ale, (earlier, later) = self._games[index], self._screens[:, index]
        reward, has_earlier = 0, False
        for frame, stuck in enumerate(sticks):
            if not stuck:
                self._held[index] = action
            reward += ale.act(self._actions[self._held[index]])
            if ale.game_over():
                break
            if frame == len(sticks) - 2:
                ale.getScreenGrayscale(earlier)
                has_earlier = True
        ale.getScreenGrayscale(later)
        if not has_earlier:
            earlier[:] = later
        return reward

    def _serve(self, index: int) -> float:
        """Let go and press FIRE, which some games wait for after a lost life."""
        steady = [False] * self._frame_skip
        reward = self._play(index, 0, steady)
        return reward + self._play(index, self._actions.index(Action.FIRE), steady)

    def _reset(self, index: int) -> None:
        """Start a game, idle for a random number of frames, and press FIRE if there is one."""
        ale = self._games[index]
        ale.reset_game()
        opening = [Action.NOOP] * int(self._rng.integers(1, MAX_NOOPS + 1))
        if Action.FIRE in self._actions:
            opening += [Action.FIRE] * self._frame_skip
        for action in opening:
            self.scores.rewards[index] += ale.act(action)
            if ale.game_over():
                ale.reset_game()
        self._held[index] = 0
        self.obs[index] = shrink(ale.getScreenGrayscale()[None], self._side)

    def get_state(self) -> dict[str, object]:
        return {
            "games": [ale.cloneState(include_rng=True).serialize() for ale in self._games],
            "held": list(self._held),
            "obs": self.obs.copy(),
            "rewards": list(self.scores.rewards),
            "steps": list(self.scores.steps),
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: Mapping[str, Any]) -> bool:
        self._rng.bit_generator.state = state["rng"]
        try:
            for ale, snapshot in zip(self._games, state["games"], strict=True):
                ale.restoreState(ALEState(snapshot))
        except RuntimeError:  # a snapshot of another ROM or emulator version
            self.scores = Scoreboard(len(self._games))
            for index in range(len(self._games)):
                self._reset(index)
            return False
        self._held = list(state["held"])
        self.obs[:] = state["obs"]
        self.scores.rewards, self.scores.steps = list(state["rewards"]), list(state["steps"])
        return True

    def render(self) -> np.ndarray:
        return self._games[0].getScreenRGB()

    def close(self) -> None:
        self._games.clear()
