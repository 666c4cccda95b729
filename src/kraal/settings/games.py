"""The settings for games, and for teams with several policies."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from kraal._types import Config
from kraal.envs import EnvOptions, Spaces
from kraal.envs._sides import NAME, Rules, describe_game
from kraal.envs._spaces import Game
from kraal.settings.run import Problem, RunSettings

INITIAL = "initial"  # for `frozen`: the side keeps the weights that it starts with
FROZEN_ENTROPY_BONUS = 0.05


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


class GameSettings(RunSettings):
    COMMON: ClassVar[frozenset[str]] = frozenset()

    policies: dict[str, Annotated[list[str], BeforeValidator(_as_list)]] = Field({})
    """Each policy's agents, as in {"hunter": ["adversary_*"]}. By default, those named alike."""
    frozen: dict[str, str] = Field({})
    """Policies that do not learn, each as random, initial, a run folder or module:function."""
    self_play: bool | None = None
    """The agents play against each other. none: judge by the rewards of some random games."""
    opponents: list[str] = Field(["random"], min_length=1)
    """What self-play's score is measured against: random, run folders or module:function."""
    magnet_weight: float = Field(0.0, ge=0)
    """Weight of the policy's KL from an earlier copy. It steadies self-play and a cloned policy."""
    magnet_interval_steps: int = Field(50_000, ge=1)
    """That copy is renewed after this many steps."""
    critic_state: bool = False
    """Give the values a PettingZoo environment's state() too, as MAPPO does."""

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
        if chosen.get("frozen"):  # the best answer to a given opponent needs no mixing
            bonus = min(defaults["entropy_bonus"], FROZEN_ENTROPY_BONUS)
            defaults = defaults | {"magnet_weight": 0.0, "entropy_bonus": bonus}
        return super().fit_defaults(defaults, chosen)

    def is_self_play(self, game: Game | None) -> bool:
        return game is not None and game.opposed and not self.frozen

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        yield from super().problems(spaces)
        if unfit := [name for name in self.policies if not NAME.fullmatch(name)]:
            yield Problem(("policies",), f"name {unfit[0]!r} in letters, digits, _ and - alone")
        if spaces is None:
            return
        game, names = spaces.game, [side.name for side in spaces.game.sides] if spaces.game else []
        for key in ("policies", "self_play", "critic_state"):
            if getattr(self, key) and game is None and not spaces.team:
                yield Problem((key,), "that is for a PettingZoo environment's agents. Leave it out")
        if self.frozen and len(names) < 2:
            yield Problem(("frozen",), "there is only one policy. Divide the agents with policies")
        elif unknown := self.frozen.keys() - set(names):
            yield Problem(
                ("frozen",), f"{min(unknown)!r} is none of the policies, which are {names}"
            )
        elif self.frozen and len(self.frozen) == len(names):
            yield Problem(("frozen",), "that leaves no policy to train. Leave one out")
        if self.opponents != ["random"] and not self.is_self_play(game):
            yield Problem(("opponents",), "they measure self-play, and this is none. Leave it out")
        for key in ("demonstrations", "exploration_bonus") if game else ():
            if getattr(self, key, None):
                yield Problem((key,), "that is for one agent, or a team of like ones. Leave it out")


def describe_with_games(config: Config) -> Spaces:
    rules = Rules(config["policies"], config["self_play"], config["critic_state"])
    return describe_game(EnvOptions.from_config(config), rules)


def game_defaults(game: Game) -> dict[str, Any]:
    """What PPO and IMPALA both change for a game."""
    values: dict[str, Any] = {}
    if game.opposed:
        features = max(part.shape[0] for side in game.sides for part in side.spaces.inputs)
        values |= {
            "total_steps": 1_000_000,
            "train_batch_size": 512,
            "gae_lambda": 0.8,
            "lr": 1.5e-3,
            "lr_decay_steps": 1_000_000,
            "hidden_size": 128 if features < 64 else 256,
            "entropy_bonus": 0.15,  # high, so that play reaches positions that good play avoids
            "entropy_decay_steps": 1_000_000,
            "entropy_floor": 0.4,  # with less, a mixed policy swings round its equilibrium
            "magnet_weight": 0.2,
            "magnet_interval_steps": 100_000,
        }
        pictures = any(side.spaces.pixels for side in game.sides)
        values["epochs"] = 2 if pictures else 4
    return values
