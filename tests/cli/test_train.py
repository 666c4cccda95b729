import shutil

import numpy as np
import pytest

import kraal as package
from kraal.recipes.impala import files
from kraal.store.folder import read_description
from kraal.store.history import read_history
from kraal.training import RunError
from tests.cli.support import (
    ROOT,
    TINY,
    edit_description,
    evaluate,
    fail,
    kraal,
    python,
    succeed,
)


@pytest.mark.slow
def test_impala_learns_an_environment_of_the_working_folder(tmp_path):
    shutil.copy(ROOT / "tests/probes.py", tmp_path / "my_tasks.py")
    (tmp_path / "learner.py").write_text("raise SystemExit('not the application')")
    flags = (*TINY, "--env_num", 8, "--env-name=my_tasks:Match-v0", "--total_steps", "5e3")
    # -P keeps the working folder off the path, as it is for the installed command.
    python("-P", "-m", "kraal", "train", "impala", *flags, "--run_dir", "run", cwd=tmp_path)

    assert not read_description(tmp_path / "run").own_model
    assert package.load_policy(tmp_path / "run")([[0], [1]]).tolist() == [0, 1]
    played = evaluate(tmp_path / "run", "--env-name", "tests.probes:Match-v0")
    assert played["scores"] == [1.0] * 10


@pytest.mark.slow
def test_a_copy_trains_and_its_edited_model_must_be_given(tmp_path, caplog):
    app, run = tmp_path / "my app", tmp_path / "run"
    succeed("init", app)
    model = app / "atari_model.py"
    # The last activation is gone, and the weights still fit.
    model.write_text(model.read_text().replace("(*layers)", "(*layers[:-1])"))
    assert files.edited(app) == ["atari_model.py"]
    flags = ("--env_name", "CartPole-v1", "--total_steps", 400, "--run_dir", run)
    python("train.py", *TINY, *flags, cwd=app)

    assert "--app" in fail("eval", run)
    assert "--app" in fail("export", run, "--app", tmp_path)
    refused = kraal("train", "--resume", run)
    assert refused.exit_code == 2 and "python train.py --resume" in refused.stderr
    with pytest.raises(RunError, match="with its own atari_model"):
        package.train(resume=run)
    assert evaluate(run, "--app", app, "--episodes", 2)["min"] >= 8
    own = package.load_policy(run, app).outputs(np.ones(4))["logits"]
    edit_description(run, own_model=None, probe=None)  # as a run of an earlier format may be
    assert not np.allclose(own, package.load_policy(run).outputs(np.ones(4))["logits"])
    package.load_policy(run, app)
    assert "Using the edited one" in caplog.text


def test_ppo_trains_resumes_without_its_name_and_plays(tmp_path):
    flags = ("--env_name", "tests.probes:Counter-v0", "--total_steps", 100, "--run_dir", tmp_path)
    succeed("train", "ppo", *TINY, *flags)
    steps = read_history(tmp_path)[-1]["sample_steps"]
    succeed("train", "--total_steps", steps + 1, f"--resume={tmp_path}")
    assert read_history(tmp_path)[-1]["sample_steps"] > steps
    assert evaluate(tmp_path, "--app", ROOT, "--sample")["mean"] == sum(range(8))


def test_flags_and_exit_status_pass_through():
    assert "--resume DIR" in succeed("train", "--help").output
    assert "--updates_per_step" in succeed("train", "sac", "--help-all").output
    result = kraal("train", "sac", "--sed", 1, "--actor_num", "-12")
    assert result.exit_code == 2
    assert "Did you mean seed?" in result.stderr and "'-12'" in result.stderr


@pytest.mark.parametrize("words", [(), ("td3",), ("--seed", 1), ("--resume",)])
def test_a_recipe_is_needed(words):
    result = kraal("train", *words)
    assert result.exit_code == 2 and "impala, ppo, sac" in result.stderr


def test_help_loads_nothing_heavy(tmp_path):
    heavy = "{'numpy', 'torch', 'gymnasium', 'matplotlib', 'ray'}"
    code = f"import sys, kraal.cli; kraal.cli.main(['-h'], standalone_mode=False); print({heavy} & set(sys.modules))"  # noqa: E501
    output = python("-c", code, cwd=tmp_path).stdout
    assert "export" in output and output.endswith("set()\n")


def test_init_copies_the_application_exactly(tmp_path):
    succeed("init", tmp_path / "a/b")
    copied = {path.name: path.read_bytes() for path in (tmp_path / "a/b").iterdir()}
    assert copied == {name: (ROOT / name).read_bytes() for name in files.FILES}
    assert files.edited(tmp_path / "a/b") == []


def test_init_overwrites_nothing_and_leaves_nothing(tmp_path):
    mine = tmp_path / "learner.py"
    mine.write_text("mine")
    assert "learner.py exists" in fail("init", tmp_path)
    assert "exists" in fail("init", mine)
    assert "cannot be written" in fail("init", mine / "inside")
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("package_dir", "app_dir"),
    [("site/kraal", "site/kraal/_application"), ("repo/src/kraal", "repo")],
)
def test_the_application_is_found_beside_the_package(tmp_path, monkeypatch, package_dir, app_dir):
    (tmp_path / "site/kraal/_application").mkdir(parents=True)
    monkeypatch.setattr(files, "__file__", str(tmp_path / package_dir / "recipes/impala/files.py"))
    assert files.bundled() == tmp_path.resolve() / app_dir
