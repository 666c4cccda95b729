"""The names, arguments, settings and flags of release 0.1.0 are still accepted."""

import inspect
import json
import sys

import pytest
from click.testing import CliRunner

from kraal.cli import main as kraal_command
from kraal.cluster.cli import main as xparl_command
from tests.release import support

SURFACE = json.loads((support.FIXTURES / "surface.json").read_text())
MODULES = sorted({name.partition(":")[0] for name in SURFACE["names"]})


def check_calls(function, released):
    """Raise TypeError unless the calls that `released` allowed still bind to the same names."""
    signature = inspect.signature(function)
    positional = [name for name, kind, _ in released if kind.startswith("POSITIONAL")]
    keywords = [name for name, kind, _ in released if kind == "KEYWORD_ONLY"]
    required = {name for name, _, is_required in released if is_required}
    kinds = {kind for _, kind, _ in released}
    unnamed = [name for name, kind, _ in released if kind == "POSITIONAL_ONLY" or name == "self"]

    def bind(by_position, by_name):
        bound = signature.bind(*by_position, **{name: name for name in by_name})
        for name, value in bound.arguments.items():
            if isinstance(value, str) and value not in (name, "extra", *unnamed):
                raise TypeError(f"{value} would now be taken for {name}")

    bind(positional, keywords)
    bind(unnamed, [name for name in positional + keywords if name not in unnamed])
    bind([name for name in positional if name in required], required.intersection(keywords))
    if "VAR_POSITIONAL" in kinds:
        bind([*positional, "extra"], keywords)
    if "VAR_KEYWORD" in kinds:
        bind(positional, [*keywords, "extra"])


@pytest.mark.parametrize(
    "changed",
    [lambda a: 0, lambda a, b: 0, lambda b=0, a=0: 0, lambda a, c=0: 0, lambda a, *, b=0: 0],
)
def test_the_check_notices_a_changed_signature(changed):
    released = support.signature(lambda a, b=0: 0)
    check_calls(lambda a, b=1, c=2, *, d=3: 0, released)
    with pytest.raises(TypeError):
        check_calls(changed, released)


@pytest.mark.parametrize("module", MODULES)
def test_each_name_imports_and_takes_its_arguments(module):
    if "paddle" in module:
        pytest.importorskip("paddle")
    broken = []
    for name, released in SURFACE["names"].items():
        if name.startswith(f"{module}:"):
            try:
                value = support.find(name)
                if released is not None:
                    check_calls(value, released)
            except (ImportError, AttributeError, TypeError) as error:
                broken.append(f"{name}: {error}")
    assert not broken


@pytest.mark.parametrize("recipe", SURFACE["settings"])
def test_each_setting_is_still_a_flag(recipe, monkeypatch):
    """All wrong settings are reported together, so one wrong flag shows that the rest are fine."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    settings = SURFACE["settings"][recipe] | {"run_dir": "unused", "keep_checkpoints": -1}
    flags = [f"--{key}={value}" for key, value in settings.items()]
    result = CliRunner().invoke(kraal_command, ["train", recipe, *flags])
    assert result.exit_code == 2
    assert [key for key in settings if f"{key} = " in result.stderr] == ["keep_checkpoints"]


@pytest.mark.parametrize("words", SURFACE["flags"])
def test_each_command_still_has_its_flags(words):
    program, name = words.split()
    group = {"kraal": kraal_command, "xparl": xparl_command}[program]
    for flag in SURFACE["flags"][words]:
        result = CliRunner().invoke(group, [name, flag, "--help", "--help"])
        assert result.exit_code == 0, result.output
