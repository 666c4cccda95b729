"""Each command answers a bad folder or output path with one line."""

import pytest

from tests.cli.support import edit_description, fail


@pytest.mark.parametrize("command", ["eval", "export", "plot", "train --resume"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: (run / "config.json").unlink(), "holds no run"),
        (lambda run: (run / "config.json").write_text('{"format_v'), "does not describe a run"),
        (lambda run: edit_description(run, spaces=None), "does not describe a run"),
        (lambda run: edit_description(run, format_version=99), "Upgrade Kraal"),
    ],
)
def test_a_bad_description(cartpole, command, damage, message):
    damage(cartpole)
    assert message in fail(*command.split(), cartpole)


@pytest.mark.parametrize("command", ["eval", "export", "train --resume"])
def test_an_unknown_recipe(cartpole, command):
    edit_description(cartpole, recipe="future")
    assert "a run of 'future'" in fail(*command.split(), cartpole)


@pytest.mark.parametrize("command", ["eval", "export"])
@pytest.mark.parametrize(
    ("name", "flags"), [("policy.safetensors", []), ("checkpoints/best.safetensors", ["--best"])]
)
def test_damaged_or_missing_weights(cartpole, command, name, flags):
    path = cartpole / name
    path.write_bytes(path.read_bytes()[:-9])
    assert f"{name} cannot be read" in fail(command, cartpole, *flags)
    path.unlink()
    assert f"{name} cannot be read" in fail(command, cartpole, *flags)


@pytest.mark.parametrize(
    ("command", "flag", "suffix"),
    [("eval", "--video", ".gif"), ("export", "--output", ".onnx"), ("plot", "--output", ".png")],
)
def test_a_bad_output_path(cartpole, command, flag, suffix):
    (cartpole / "metrics.jsonl").write_text('{"sample_steps": 1}\n')
    (cartpole / f"folder{suffix}").mkdir()
    before = sorted(cartpole.rglob("*"))
    for name, message in (
        ("config.json", f"End the name with {suffix}"),
        (f"absent/file{suffix}", "cannot be written"),
        (f"folder{suffix}", "is a folder"),
    ):
        assert message in fail(command, cartpole, flag, cartpole / name)
    assert sorted(cartpole.rglob("*")) == before
