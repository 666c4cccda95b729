"""Playing whole games with a policy, and the spread of their scores."""

import statistics
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from kraal import _minari
from kraal._numbers import mean
from kraal.envs import EnvOptions, EnvOutputError, Spaces, VectorEnv, describe, make_envs
from kraal.envs._nests import from_json
from kraal.envs._spaces import differences
from kraal.errors import RunError
from kraal.models.distributions import FORBIDDEN
from kraal.policies.episodes import EpisodeLog, FunctionPolicy
from kraal.policies.policy import Policy

Found = TypeVar("Found")

NOTICE_INTERVAL_S = 15.0
MAX_STEPS = 30_000  # for a game without a longer time limit of its own. Atari's is 27,000
ATARI_EPSILON = 0.001  # as in Rainbow and Dopamine


def usual_epsilon(policy: Policy) -> float:
    """Atari's protocols play a few random actions, which get a policy out of a loop."""
    return ATARI_EPSILON if policy.spaces.atari and policy.config["encoding"] > 1 else 0.0


class Game(NamedTuple):
    score: float
    steps: int
    cut_short: bool


@dataclass(frozen=True)
class Scores:
    """The true scores of whole games.

    Attributes:
        scores: Each game's score. For a team it is the mean over its agents.
        steps: Each game's length.
        cut_short: How many games reached `max_steps`, and count with their score so far.
        info: The means of `is_success` and `info_metrics` at the games' ends.
    """

    scores: list[float]
    steps: list[int]
    cut_short: int = 0
    info: dict[str, float] = field(default_factory=dict)

    @property
    def episodes(self) -> int:
        return len(self.scores)

    @property
    def mean(self) -> float:
        return mean(self.scores)

    @property
    def std(self) -> float | None:
        """The sample standard deviation, which one game does not have."""
        return statistics.stdev(self.scores) if self.episodes > 1 else None

    @property
    def min(self) -> float:
        return min(self.scores)

    @property
    def median(self) -> float:
        return statistics.median(self.scores)

    @property
    def max(self) -> float:
        return max(self.scores)

    def as_dict(self) -> dict[str, object]:
        names = ("episodes", "mean", "std", "min", "median", "max", "cut_short", "scores", "steps")
        figures = {f"mean_info_{key}": value for key, value in self.info.items()}
        return {name: getattr(self, name) for name in names} | figures


class Recording(Protocol):
    def add(self, frame: np.ndarray) -> None: ...


@dataclass
class Evaluation:
    """Games are played one after another, so short ones cannot crowd out long ones."""

    policy: Policy | FunctionPolicy
    options: EnvOptions
    seed: int
    sample: bool = False
    max_steps: int | None = None
    epsilon: float = 0.0  # the chance of a random discrete action, among those allowed
    place: tuple[int, int] = (0, 0)  # the game and the step being played
    scored_rows: int = 1  # the first rows, whose games count: those of a team, or else one

    def __post_init__(self) -> None:
        if self.epsilon and self.policy.spaces.action_type.shape:
            raise RunError(
                f"epsilon = {self.epsilon:g} would have no effect, since this policy's action is "
                "not one discrete choice. Leave it out, or use sample."
            )
        if self.sample and not self.policy.samples:
            raise RunError("This policy gives no distribution. Leave sample out.")

    def play(self, count: int, video: Recording | None = None) -> Scores:
        """Play `count` games, and record the first."""
        return to_the_end(self.stepwise(count, video), count, lambda: self.place)

    def stepwise(self, count: int, video: Recording | None = None) -> Generator[None, None, Scores]:
        """The same, with a pause before each step."""
        self._rng = np.random.default_rng(self.seed)
        self._infos: dict[str, list[float]] = defaultdict(list)
        games: list[Game] = []
        while len(games) < count:
            seed, render = [self.seed, 0, len(games) + 1], video is not None and not games
            with closing(self._open(seed, render)) as env:
                self.scored_rows = len(env.obs) if len(env.scores.rewards) == 1 else 1
                for index in range(len(games), count):
                    game = yield from self._play_one(env, index, None if index else video)
                    games.append(game)
                    if games[-1].cut_short:  # only a new environment gets out of an endless game
                        break
        self.policy.reset()
        info = {key: mean(values) for key, values in self._infos.items()}
        scores, steps, cut_short = ([game[column] for game in games] for column in range(3))
        return Scores(scores, steps, sum(cut_short), info)  # type: ignore[arg-type]

    def _open(self, seed: list[int], render: bool) -> VectorEnv:
        """Return one copy that the policy fits. A run of encoding 1 has a seed for each game."""
        spaces, name = self.policy.spaces, self.options.env_name
        options = replace(self.options, known_spaces=spaces, raw_obs=spaces.raw)
        try:
            env = make_envs(options, 1, seed, restorable=options.encoding == 1, render=render)
        except Exception as error:  # the user's code may raise anything
            if render and "render_mode" in str(error):
                raise _cannot_render(error) from error
            raise RunError(f"{name} cannot be built: {error}") from error
        if changes := differences(spaces, env.spaces):
            env.close()
            raise RunError(
                f"{name} is not what the policy needs: {changes}. "
                "Use the environment as it was in training."
            )
        return env

    def _play_one(
        self, env: VectorEnv, index: int, video: Recording | None
    ) -> Generator[None, None, Game]:
        """In a vector environment, only the first row's games count."""
        self.policy.reset()
        rewards, dones = np.zeros(len(env.obs), np.float32), np.zeros(len(env.obs), bool)
        limit = self.max_steps or max(MAX_STEPS, env.time_limit or 0)
        for steps in range(limit):
            self.place = index, steps
            yield
            if video is not None:
                video.add(picture_of(env))
            rng = self._rng if self.sample else None
            outputs = self.policy.outputs(env.obs, rewards, dones, rng=rng)
            try:
                # As in training, a lost life may end the policy's episode. The game goes on.
                rewards, dones, _, _ = env.step(self._explore(outputs))
            except EnvOutputError as error:
                raise RunError(str(error)) from error
            ended = env.scores.take()
            if 0 in ended.get("episode_copies", ()):
                game = ended["episode_copies"].index(0)
                for key, values in ended.items():
                    if key.startswith("info_") and values[game] is not None:
                        self._infos[key.removeprefix("info_")].append(values[game])
                score, length = ended["episode_rewards"][game], ended["episode_steps"][game]
                return Game(float(score), int(length), cut_short=False)
        return Game(float(env.scores.rewards[0]), limit, cut_short=True)

    def _explore(self, outputs: dict[str, np.ndarray]) -> np.ndarray:
        if "unit_action" in outputs or not self.epsilon:
            return outputs.get("unit_action", outputs["action"])
        allowed = outputs["logits"] > FORBIDDEN / 2
        drawn = (allowed + self._rng.random(allowed.shape)).argmax(axis=1)
        return np.where(self._rng.random(len(drawn)) < self.epsilon, drawn, outputs["action"])


class Games(NamedTuple):
    """What `kraal.evaluate` is asked to play."""

    episodes: int
    seed: int
    sample: bool
    max_steps: int | None
    epsilon: float


def play(
    policy: Policy | Callable[..., object],
    options: EnvOptions,
    games: Games,
    video: Recording | None = None,
    dataset_id: str | None = None,  # of Minari's, to save the episodes under
) -> Scores:
    log = EpisodeLog(keep=dataset_id is not None)
    try:
        if dataset_id is not None:
            _minari.require_new(dataset_id)
    except ValueError as error:
        raise RunError(f"save_episodes = {dataset_id!r}: {error}.") from error
    try:
        player = (
            policy if isinstance(policy, Policy) else FunctionPolicy(policy, describe(options), log)
        )
    except ValueError as error:
        raise RunError(f"{options.env_name}: {error}.") from error
    if dataset_id is not None or player is not policy:
        options = replace(options, listener=log, clip_rewards=False)
    evaluation = Evaluation(player, options, *games[1:])
    scores = evaluation.play(games.episodes, video)
    if dataset_id is not None:
        spaces = player.spaces if player.spaces.kinds else describe(options)
        assert spaces.observation_space is not None and spaces.action_space is not None
        own = from_json(spaces.observation_space), from_json(spaces.action_space)
        episodes = log.in_minari_form(spaces, evaluation.scored_rows)
        _minari.write_dataset(dataset_id, episodes, *own, _registration(options, spaces))
    return scores


def _registration(options: EnvOptions, spaces: Spaces) -> EnvSpec | None:
    """Return the id's, if that alone makes the environment that was played."""
    changed = options.env_kwargs or options.wrappers or options.frame_skip or spaces.atari
    spec = (
        None if changed or options.max_episode_steps else gymnasium.registry.get(options.env_name)
    )
    return spec if spec and isinstance(spec.entry_point, str) else None


def to_the_end(
    steps: Generator[None, None, Found], count: int, where: Callable[[], tuple[int, int]]
) -> Found:
    with notices(count, where), closing(steps):
        while True:
            try:
                next(steps)
            except StopIteration as end:
                return end.value


@contextmanager
def notices(count: int, where: Callable[[], tuple[int, int]]) -> Iterator[None]:
    """Say now and then how far the games are, and when the environment seems to hang."""
    over = threading.Event()

    def watch() -> None:
        earlier = where()
        while not over.wait(NOTICE_INTERVAL_S):
            index, steps = place = where()
            notice = f"Episode {index + 1} of {count}, step {steps:,}."
            if place == earlier:
                notice += " The environment does not answer; Ctrl-C stops."
            print(notice, file=sys.stderr)
            earlier = place

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()  # a daemon thread that frees tensors during exit aborts the process


def picture_of(env: Any) -> np.ndarray:  # [height, width, 3] uint8
    try:
        frame = np.asarray(env.render())
    except Exception as error:  # each graphics library has errors of its own
        raise _cannot_render(error) from error
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise _cannot_render(f"it gave {frame.dtype} of shape {frame.shape}")
    return frame[:, :, :3]


def _cannot_render(cause: object) -> RunError:
    return RunError(
        f"The environment draws no picture ({str(cause) or repr(cause)}). It needs "
        'render_mode="rgb_array", and MuJoCo needs OSMesa or EGL. Or leave out --video.'
    )
