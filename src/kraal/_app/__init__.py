"""The IMPALA application as modules of Kraal's own, such as `kraal._app.torch_actor`.

Its files import one another by bare names, such as `actor`, which the user's program may use for
something else. So here those names lead to this package. A model's base class is fixed when its
file is imported, and so each framework has its own copies.
"""

import builtins
import importlib
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

SCRIPT, MODEL = "train.py", "atari_model.py"
FILES = (SCRIPT, MODEL, "actor.py", "atari_agent.py", "impala_config.py", "learner.py")


def bundled() -> Path:
    """Return the application's folder: this one in a wheel, else the checkout's root."""
    here = Path(__file__).resolve().parent
    return here if (here / SCRIPT).is_file() else here.parents[2]


def _import(name: str, *arguments: Any, **keywords: Any) -> ModuleType:
    if f"{name}.py" not in FILES:
        return builtins.__import__(name, *arguments, **keywords)
    framework = os.environ.get("PARL_BACKEND") or "torch"
    return importlib.import_module(f"{__name__}.{framework}_{name}")


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, module = name.rpartition(".")
        file = f"{module.partition('_')[2]}.py"
        if package != __name__ or file not in FILES:
            return None
        return spec_from_loader(name, _Loader(name, str(bundled() / file)))


sys.meta_path.append(_Finder())
