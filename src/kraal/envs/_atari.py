"""Atari games on bare emulators, with DeepMind's preprocessing done for all of them at once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import cv2
import numpy as np
from ale_py import Action, ALEInterface, ALEState, LoggerMode, roms
from gymnasium.spaces import Box, Discrete

from kraal.envs._base import EnvOptions, Scoreboard, Step
from kraal.envs._changes import Changes
from kraal.envs._encoding import Encoding
from kraal.envs._nests import to_json
from kraal.envs._spaces import STACKED_FRAMES, Part, Spaces

FRAME_SKIP = 4  # DeepMind's
MAX_NOOPS = 30
SOLVED_SCORES = {"pong": 18.0}


def _is_count(value: object, least: int = 0) -> bool:
    return isinstance(value, Integral) and int(value) >= least


def _is_frameskip(value: object) -> bool:
    if isinstance(value, list | tuple) and len(value) == 2:
        return _is_count(value[0], 1) and _is_count(value[1], value[0] + 1)
    return isinstance(value, int) and value >= 1


_WHOLE = (lambda value: value is None or _is_count(value)), "a whole number"
_SWITCH = (lambda value: value in (True, False)), "true or false"
_AS_USUAL = "A game with any wrappers is played as Gymnasium has it, with all its arguments"
# What `gymnasium.make` takes for a game: a test of the values that hold here, and those in words.
ARGUMENTS: dict[str, tuple[Callable[[Any], object], str]] = {
    "game": (lambda value: value in roms.get_all_rom_ids(), "the name of a ROM, such as pong"),
    "mode": _WHOLE,
    "difficulty": _WHOLE,
    "frameskip": (_is_frameskip, "a number of frames, or [least, most + 1]"),
    "repeat_action_probability": (
        lambda value: isinstance(value, int | float | np.floating) and 0 <= value <= 1,
        "a chance from 0 to 1",
    ),
    "full_action_space": _SWITCH,
    "continuous": _SWITCH,
    "max_num_frames_per_episode": _WHOLE,
    "max_episode_steps": _WHOLE,
    "obs_type": (lambda value: value == "grayscale", f"grayscale or ram. {_AS_USUAL}"),
    "render_mode": (lambda value: value in (None, "rgb_array"), f"rgb_array. {_AS_USUAL}"),
    "sound_obs": (lambda value: not value, f"false. {_AS_USUAL}"),
    "disable_env_checker": _SWITCH,
}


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


def read_arguments(options: EnvOptions, given: Mapping[str, Any]) -> EnvOptions:
    """Return `options` with any time limit among a user's arguments, and refuse unread ones."""
    for key, value in given.items():
        if key not in ARGUMENTS:
            raise ValueError(
                f"env_kwargs has {key!r}, which an Atari game on Kraal's emulators does not take. "
                f"They take {', '.join(ARGUMENTS)}"
            )
        fits, wanted = ARGUMENTS[key]
        if not fits(value):
            raise ValueError(f"env_kwargs has {key} = {value!r}. For an Atari game, give {wanted}")
    if given.get("frameskip") == 1 and not options.frame_skip:
        raise ValueError(
            "env_kwargs has frameskip = 1, which leaves the skipping to Kraal. Set frame_skip to "
            f"the frames that a step should last: 1, or the usual {FRAME_SKIP}"
        )
    if options.frame_skip and given.get("frameskip", 1) not in (1, options.frame_skip):
        raise ValueError("env_kwargs has a frameskip that differs from frame_skip. Leave one out")
    limit = options.max_episode_steps or given.get("max_episode_steps")
    return replace(options, max_episode_steps=limit)


def _frame_skips(options: EnvOptions, own: int | tuple[int, int]) -> list[int]:
    """The frames that a step may last. `own` is the id's, and 1 there means FRAME_SKIP."""
    if options.frame_skip or own == 1:
        return [options.frame_skip or FRAME_SKIP]
    return [own] if isinstance(own, int) else list(range(*own))


class _Game:
    """What `progress.envs` finds in a game: the emulator's methods, and two of ale-py's names."""

    missing_attribute_remedy = (
        "An Atari game is a bare emulator, with the methods of ale_py.ALEInterface. "
        "With wrappers, it is a Gymnasium environment"
    )

    def __init__(self, ale: ALEInterface, actions: list[Action]) -> None:
        self.ale, self._actions = ale, actions

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self._actions]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.ale, name)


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
        restorable: bool = False,
    ) -> None:
        cv2.setNumThreads(1)
        game = encoding.atari_game(game, options)
        self._rng, self._listener = rng, options.listener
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
            lenient=options.lenient,
            solved_score=SOLVED_SCORES.get(game["game"]),
        )
        self.scores, self.active = Scoreboard(count), np.ones(count, bool)
        self.obs = np.zeros((count, *self.spaces.obs_shape), np.uint8)
        self.steps, self.targets = 0, [_Game(ale, self._actions) for ale in self._games]
        self._changes = Changes(self, options, timed=restorable)
        self.start_afresh()

    def start_afresh(self) -> None:
        self.scores = Scoreboard(len(self._games))
        for index in range(len(self._games)):
            self._reset(index)

    def step(self, actions: np.ndarray) -> Step:
        if self._changes.pending:
            self._changes.make_due()
        self.steps += 1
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
        for index, action in enumerate(actions.tolist() if self._listener else ()):
            assert self._listener is not None
            ended = index in finished and not step.truncated[index]
            outcome = float(step.rewards[index]), ended, bool(step.truncated[index])
            self._listener.step(index, action, self.obs[index], {}, *outcome)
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
        if self._listener:
            self._listener.start(index, self.obs[index], {})

    def get_state(self) -> dict[str, object]:
        return {
            "games": [ale.cloneState(include_rng=True).serialize() for ale in self._games],
            "taken": self.steps,
            "held": list(self._held),
            "obs": self.obs.copy(),
            "rewards": self.scores.rewards.tolist(),
            "steps": self.scores.steps.tolist(),
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: Mapping[str, Any]) -> bool:
        self._rng.bit_generator.state = state["rng"]
        self.steps = state.get("taken", 0)  # only the changes need it, and they count from here
        self._changes.start_over()
        for index in range(len(self._games)):
            self._changes.make_until(index, self.steps - 1)
        try:
            for ale, snapshot in zip(self._games, state["games"], strict=True):
                ale.restoreState(ALEState(snapshot))
        except RuntimeError:  # a snapshot of another ROM or emulator version
            self.start_afresh()
            return False
        self._held = list(state["held"])
        self.obs[:] = state["obs"]
        self.scores.rewards[:], self.scores.steps[:] = state["rewards"], state["steps"]
        return True

    def render(self) -> np.ndarray:
        return self._games[0].getScreenRGB()

    def close(self) -> None:
        self._changes.close()
        self._games.clear()
        self.targets.clear()
