"""The recipe of a copy of the application: IMPALA's settings around the user's files."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import create_model

from kraal._environ import environ
from kraal._turns import spare_numbers
from kraal._types import Config
from kraal.envs import Spaces
from kraal.errors import SettingsError
from kraal.models.encoders import Encoder
from kraal.models.probe import probe, same_probe
from kraal.recipes.impala import files
from kraal.recipes.impala.recipe import RECIPE, make_network
from kraal.recipes.impala.scaling import log_sizes
from kraal.recipes.impala.settings import ImpalaSettings, atari_config
from kraal.settings.code import Code
from kraal.settings.run import Problem
from kraal.store.folder import Origin
from kraal.training import Learner, Recipe, Run
from kraal.training.recipe import describe_one_policy

MakeModel = Callable[[Config, Spaces, Encoder | None], Any]


class ApplicationSettings(ImpalaSettings):
    COMMON: ClassVar[frozenset[str]] = frozenset({"framework"})

    @classmethod
    def _with_framework(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return stored

    def _wiring_problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        bypassed = {"inference": "actor.py", "learner_num": "learner.py"}
        used = {key: bypassed[key] for key in self.spread_settings()}
        if self.algorithm is not None:
            used["algorithm"] = "atari_agent.py"
        for key in ("demonstrations", "policies", "self_play", "magnet_weight", "critic_state"):
            if getattr(self, key):
                used[key] = "learner.py"
        if self.cuda_graphs:
            used["cuda_graphs"] = "atari_agent.py"
        if self.precision == "bfloat16":
            used["precision"] = "atari_model.py"
        for key, file in used.items():
            yield Problem((key,), f"that would bypass {file}. Use it with: kraal train impala")
        if self.framework == "paddle":
            remedy = "that needs PyTorch. Add --framework torch"
            for key in ("encoder", "core", "critic_obs"):
                if getattr(self, key):
                    yield Problem((key, "framework"), remedy)
            if isinstance(self.optimizer, Code):
                yield Problem(("optimizer", "framework"), remedy)
            if spaces is not None and spaces.parts and not self.encoder:
                yield Problem(("env_name", "framework"), f"its observation is such that {remedy}")


def application(
    folder: Path, config: Config, make_learner: Callable[[Run], Learner], make_model: MakeModel
) -> Recipe:
    """Return the recipe that `train.py` runs.

    Args:
        folder: Where the six files are.
        config: A value that is not Atari's default holds for every environment, unless a flag or
            a preset overrides it. A key that is no setting becomes one, typed like its value.
        make_learner: It is called once `parl.get_backend()` gives the run's framework.
        make_model: Likewise. From the config, the spaces and any encoder to a new model.
    """
    usual, fields = atari_config(), ImpalaSettings.model_fields
    added: dict[str, Any] = {
        key: (Any if value is None else type(value), value)
        for key, value in config.items()
        if key not in fields
    }
    edits = {k: v for k, v in config.items() if k in fields and (k not in usual or v != usual[k])}

    def learner(run: Run) -> Learner:
        run.cleanup.enter_context(environ("PARL_BACKEND", run.settings.framework))
        log_sizes(run)
        return make_learner(run)

    def network(settings: ImpalaSettings, spaces: Spaces, encoder: Encoder | None) -> Any:
        if settings.framework != "torch":  # this process has the file already, but on Paddle
            return files.load_model(folder, settings.model_dump(), spaces, encoder)
        with environ("PARL_BACKEND", "torch"):
            return make_model(settings.model_dump(), spaces, encoder)

    def origin(settings: ImpalaSettings, spaces: Spaces, encoder: Encoder | None) -> Origin:
        with environ("PARL_BACKEND", settings.framework), spare_numbers():
            own = make_model(settings.model_dump(), spaces, encoder)
            kraals = make_network(settings, spaces, encoder)
        for key, module in (("core", "memory"), ("critic_obs", "hide")):
            if getattr(settings, key) and getattr(own, module, None) is None:
                raise SettingsError(
                    f"{key} is set, and the model from {files.MODEL} would ignore it. Let "
                    "make_model return Kraal's ActorCritic for it, or leave it out"
                )
        found = probe(own, spaces)
        # The order counts too, since a checkpoint lists the optimiser's state in it.
        same = _layout(own) == _layout(kraals) and same_probe(found, probe(kraals, spaces))
        return Origin(own_model=not same, probe=found, edited=files.edited(folder))

    return replace(
        RECIPE,
        schema=create_model("Settings", __base__=ApplicationSettings, **added),
        make_learner=learner,
        describe=describe_one_policy,
        policy_network=network,
        edits=edits,
        origin=origin,
    )


def _layout(model: Any) -> tuple[list[str], dict[str, list[int]]]:
    shapes = {name: list(tensor.shape) for name, tensor in model.state_dict().items()}
    return [name for name, _ in model.named_parameters()], shapes
