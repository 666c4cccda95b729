"""Released import paths, and the modules that answer to them now."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

MODULES = {
    "kraal.cli.application": "kraal.recipes.application",
    "kraal.cli.policy": "kraal.api",
    "kraal.learning.categorical": "kraal._retired.categorical",
    "kraal.learning.impala": "kraal.algorithms.impala",
    "kraal.learning.onnx_policy": "kraal.models.onnx_policy",
    "kraal.learning.paddle_backend": "kraal.models.paddle_backend",
    "kraal.learning.ppo": "kraal._retired.ppo",
    "kraal.learning.recurrence": "kraal.models.recurrence",
    "kraal.learning.sac": "kraal._retired.sac",
    "kraal.learning.squashed_policy": "kraal._retired.squashed_policy",
    "kraal.learning.stacked_mlp": "kraal._retired.stacked_mlp",
    "kraal.learning.torch_backend": "kraal.models.torch_backend",
    "kraal.learning.uniform_replay": "kraal.replay.uniform",
    "kraal.learning.unrolls": "kraal.collect.unrolls",
    "kraal.training.errors": "kraal.errors",
}


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """The default placeholder will do."""

    def exec_module(self, placeholder: ModuleType) -> None:
        name = placeholder.__name__
        sys.modules[name] = importlib.import_module(MODULES[name])


sys.meta_path.append(_Finder())
