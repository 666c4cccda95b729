"""The settings that had no effect on a run, given its other settings and its spaces."""

from collections.abc import Iterator

from kraal._names import is_own_encoder
from kraal._types import Config
from kraal.envs import Spaces
from kraal.recipes import PATH_FINDING, RECIPES


def unused_settings(recipe: str, config: Config, spaces: Spaces) -> set[str]:
    """Nothing is known of what a recipe or an algorithm of the user's reads."""
    if recipe not in RECIPES or config.get("algorithm"):
        return set()
    return set(_unused(recipe, config, spaces)) & config.keys()


def _unused(recipe: str, config: Config, spaces: Spaces) -> Iterator[str]:
    def off(key: str) -> bool:
        return key in config and not config[key]

    optimizer = config.get("optimizer", "soap")
    if off("eval_interval_steps"):
        yield "eval_episodes"
    if off("core"):
        yield from ("lstm_last_action", "lstm_last_reward")
    if off("normalise_obs"):
        yield "normalise_steps"
    if off("entropy_bonus"):
        yield "entropy_decay_steps"
    if off("entropy_bonus") or off("entropy_decay_steps"):
        yield "entropy_floor"
    if off("tune_alpha"):
        yield "target_entropy"
    if off("standardise_advantages"):
        yield "advantage_decay"
    if config.get("clip_ratio"):
        yield "clip_pg_rho_threshold"
    if config.get("batch_norm"):
        yield "tau"
    if off("magnet_weight"):
        yield "magnet_interval_steps"
    if optimizer != "soap":
        yield "soap_beta2"
    if optimizer != "adam":
        yield "adam_beta1"
    if optimizer not in ("adam", "rmsprop", "soap"):
        yield "optimizer_epsilon"
    if not spaces.continuous:
        yield "initial_std"
    if not (spaces.pixels or spaces.atari or spaces.raw) or recipe == PATH_FINDING:
        yield from ("env_dim", "small_convolutions")
    if is_own_encoder(config.get("encoder")):
        yield "small_convolutions"
    yield "cores"  # it only chooses the defaults of other settings, which show the difference
