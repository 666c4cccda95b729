"""Kraal from Python: train, evaluate, and load a policy."""

import inspect
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from kraal._names import label
from kraal._paths import user_path
from kraal._stored import StoredRun, describe_run
from kraal._text import as_text
from kraal._turns import turn
from kraal._types import Config, Row
from kraal.envs import EnvOptions
from kraal.envs._sides import Rules, describe_game
from kraal.envs._spaces import Game
from kraal.errors import RunError, SettingsError, StoppedError
from kraal.policies.evaluation import Games, Recording, Scores, play, usual_epsilon
from kraal.policies.game_policy import GamePolicy
from kraal.policies.matches import MatchScores, match_of
from kraal.policies.players import RANDOM
from kraal.policies.policy import Policy
from kraal.policies.video import recording
from kraal.recipes import find_recipe
from kraal.store.history import history_so_far
from kraal.training import process
from kraal.training.callbacks import Callback
from kraal.training.loop import run_to_end
from kraal.training.own_code import OwnCode
from kraal.training.players import find_frozen, find_player, names_code
from kraal.training.recipe import Recipe
from kraal.training.resolve import resolve_arguments

__all__ = [
    "GamePolicy",
    "MatchScores",
    "Policy",
    "Result",
    "Scores",
    "evaluate",
    "load_policy",
    "train",
]

Folder = str | PathLike[str]


@dataclass(frozen=True)
class Result:
    """A run that has ended. It may be given wherever a run folder is asked for.

    Attributes:
        folder: The run folder.
        steps: The steps taken, those before a resume included.
        score: The training score, or None until each copy of the environment has ended an episode.
        reason: Why the run ended.
    """

    folder: Path
    steps: int
    score: float | None
    reason: str
    _read_metrics: Callable[[], list[Row]] = field(repr=False)
    _make_policy: Callable[[], Any] = field(repr=False)

    @cached_property
    def metrics(self) -> list[Row]:
        """The rows of `metrics.jsonl`. A long file is read only when you ask for them."""
        return self._read_metrics()

    @cached_property
    def policy(self) -> Any:
        """The final `Policy`. It knows its environment, so `evaluate` needs no more."""
        return self._make_policy()

    def __fspath__(self) -> str:
        return str(self.folder)


def train(
    recipe: str | Recipe | None = None,
    env: object = None,
    *,
    encoder: object = None,
    callbacks: Iterable[Callback] | Callback = (),
    resume: Folder | None = None,
    **settings: object,
) -> Result:
    """Train until the run ends, and return its folder, metrics and policy.

    Args:
        recipe: "ppo", "impala", "sac", "dqn", "apex", or your own `Recipe`. A resumed run knows it.
        env: A Gymnasium id, or a class or function that makes an environment.
        encoder: Your own network: a class or function that takes the observation space, and gives
            a `torch.nn.Module` from a batch of observations to [N, features].
        callbacks: Functions that get a `Progress` at each line of metrics.
        resume: The folder of a run to continue. Give any code of your own again.
        **settings: Any other setting, by the name of its flag, such as `total_steps=200_000`.

    Raises:
        RunError: With the cause and the remedy. If the run had begun, it is checkpointed first,
            as it is before KeyboardInterrupt and before an exception from a callback.
    """
    if recipe is None and resume is None:
        raise SettingsError('Name a recipe, as in kraal.train("ppo", env=...), or give resume=')
    if not isinstance(recipe, str | Recipe | None):
        raise SettingsError(f'The recipe comes first, as in kraal.train("ppo", {label(recipe)})')
    if not isinstance(recipe, Recipe):
        recipe = find_recipe(describe_run(user_path(resume)).recipe if recipe is None else recipe)
    if env is not None and "env_name" in settings:
        raise SettingsError("env and env_name both name the environment. Leave one out")
    listed = [callbacks] if callable(callbacks) else list(callbacks or ())
    if not all(map(callable, listed)):
        raise SettingsError(f"callbacks = {listed!r}: give functions that take one argument")
    named = {"env": env, "encoder": encoder, "resume": resume and user_path(resume)}
    arguments = settings | {key: value for key, value in named.items() if value is not None}

    with process.borrowed():
        outcome, reason, policy = run_to_end(recipe, resolve_arguments(recipe, arguments), listed)
    folder = outcome.run_dir.absolute()
    saved = f"The run is saved, at step {outcome.steps:,}, in {as_text(str(folder))}."
    if outcome.stopped_by == signal.SIGINT:
        raise KeyboardInterrupt(saved)
    if outcome.stopped_by:
        raise StoppedError(f"{outcome.stopped_by.name} was received. {saved}")
    return Result(
        folder, outcome.steps, outcome.score, reason, history_so_far(folder, outcome.steps), policy
    )


def load_policy(
    run_dir: Folder,
    app: Folder | None = None,
    best: bool = False,
    *,
    encoder: object = None,
    core: object = None,
    recipe: Recipe | None = None,
) -> Any:
    """Return a run's `Policy`, or for an apex run a `kraal.envs.pathfinding.Policy`.

    Args:
        run_dir: The run folder. No code in it, or named by it, is run.
        app: A folder of your own code that the run names, such as an `atari_model.py`. It is run.
        best: Use the best policy that the run saw, in place of the newest.
        encoder: The run's encoder, if it had one of its own.
        core: The run's core, if it had one of its own.
        recipe: The run's `Recipe`, if it is one of your own.

    Raises:
        RunError: With the cause and the remedy.
    """
    folder, code = user_path(run_dir), None if app is None else user_path(app)
    return StoredRun(folder, describe_run(folder, recipe), code, recipe).policy(best, encoder, core)


def evaluate(
    policy: Policy | Folder | Callable[..., object],
    env: object = None,
    episodes: int = 10,
    *,
    seed: int = 0,
    sample: bool = False,
    epsilon: float | None = None,
    max_steps: int | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    wrappers: Sequence[str | Callable[..., object]] | None = None,
    video: str | PathLike[str] | None = None,
    fps: int = 30,
    save_episodes: str | None = None,
    opponent: Policy | Folder | Callable[..., object] | None = None,
) -> Scores:
    """Play whole games, one after another, and return their true scores.

    Args:
        policy: A policy, a `Result`, a run folder, or a function from an observation to an action.
            A function that has a second argument is given the info too.
        env: An id, class or function, as for `train`. By default, the run's.
        episodes: How many games to play.
        seed: Seeds the games and any random actions.
        sample: Draw actions as in training. Otherwise the likeliest is taken.
        epsilon: The chance of a random action, where an action is one discrete choice. By
            default it is 0, or 0.001 for Atari.
        max_steps: A longer game is cut short, and counts with its score so far. By default it is
            30,000, or the environment's time limit if that is longer.
        env_kwargs: Arguments for the environment. By default the run's, if `env` takes them.
        wrappers: By default, the run's.
        video: Record the first game in this `.gif` or `.mp4` file.
        fps: Steps a second in the video, up to 50.
        save_episodes: Write the games as the Minari dataset of this id, such as "maze/expert-v0".
        opponent: In a game, "random", a function, a policy or a run folder. It takes the other
            seats, while the policy takes each of its own in turn. Self-play's default is "random".

    Returns:
        For a game, these are `MatchScores`, with wins, draws, losses and intervals.
    """
    if isinstance(policy, Result):
        policy = policy.policy
    if isinstance(policy, str | PathLike):
        policy = load_policy(policy)
    if not callable(policy) or type(policy).__module__.startswith("kraal.pathfinding"):
        raise TypeError(
            "evaluate takes a Policy, a function or a run folder, and got a "
            f"{type(policy).__name__}. Score a path-finding policy with "
            "kraal.envs.pathfinding.score."
        )
    if epsilon is None:
        epsilon = usual_epsilon(policy) if isinstance(policy, Policy) else 0.0
    if episodes < 1 or (max_steps is not None and max_steps < 1) or not 0 <= epsilon <= 1:
        raise ValueError("episodes and max_steps must be 1 or more, and epsilon from 0 to 1.")
    if not 1 <= fps <= 50:
        raise ValueError("fps must be from 1 to 50.")
    named = {"env": env, "env_kwargs": env_kwargs, "wrappers": wrappers}
    given = {key: value for key, value in named.items() if value is not None}

    file = None if video is None else user_path(video)
    with process.borrowed(), turn(), recording(file, fps) as film:
        options = _env_options(policy, given)
        games = Games(episodes, seed, sample, max_steps, epsilon)
        return play_any(policy, options, games, film, save_episodes, opponent)


def play_any(
    policy: Any,
    options: EnvOptions,
    games: Games,
    video: Recording | None,
    dataset_id: str | None,
    opponent: object,
) -> Scores:
    """Play one agent's or a team's episodes, or a game's matches."""
    game = policy.spaces.game if isinstance(policy, Policy) else None
    if game is None and (opponent is not None or not isinstance(policy, Policy)):
        try:
            rules = Rules({}, self_play=None if opponent is None else True, critic_state=False)
            game = describe_game(options, rules).game
        except ValueError as error:
            raise RunError(f"{options.env_name}: {error}.") from error
    if game is None and opponent is not None:
        raise RunError(f"{options.env_name} has one agent, and so no opponent. Leave it out.")
    if game is None:
        return play(policy, options, games, video, dataset_id)
    if dataset_id is not None or games.epsilon:
        raise RunError("save_episodes and epsilon are not for a game's matches. Leave them out.")
    opponent, frozen = _others(policy, game, opponent)
    match = match_of(
        policy, options, games.seed, opponent, frozen, games.sample, games.max_steps, game
    )
    return match.play(games.episodes, video)


def _others(policy: Any, game: Game, opponent: object) -> tuple[object, Mapping[str, object]]:
    """Return a match's opponent or, if it has none, the players of the run's frozen sides."""
    stored = policy.config.get("frozen", {}) if isinstance(policy, Policy) else {}
    if opponent is None and game.opposed and not stored:
        opponent = RANDOM  # against itself, it would score nothing
    try:
        if opponent is not None:
            given = opponent.policy if isinstance(opponent, Result) else opponent
            return find_player(given, load_policy), {}
        # A folder may name code, and that is not run.
        named = {k: v for k, v in stored.items() if not names_code(v) and not v.startswith("own ")}
        return None, getattr(policy, "_frozen", None) or find_frozen(named, load_policy)
    except ValueError as error:
        raise RunError(f"opponent: {error}.") from error


def _env_options(policy: object, given: dict[str, object]) -> EnvOptions:
    env = given.get("env")
    if not isinstance(policy, Policy) and env is None:
        raise TypeError("A function does not know its environment. Give it as env=.")
    if isinstance(policy, Policy):
        if not isinstance(env, str | None) and not _accepts(env, policy.config.get("env_kwargs")):
            given.setdefault("env_kwargs", {})
        if callable(policy._env):
            return policy._env(given)
    code, settings = OwnCode.separate(given)
    own = code.env_options(settings) if "env" in given else dict(code.objects)
    if isinstance(policy, Policy):
        return replace(policy._env_options(), **settings | own)
    return EnvOptions(**settings | own)


def _accepts(function: Any, kwargs: Config | None) -> bool:
    with suppress(TypeError, ValueError):
        return inspect.signature(function).bind_partial(**kwargs or {}) is not None
    return False
