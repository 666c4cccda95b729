"""A command that fails says why, and leaves the folder as it was."""

import gymnasium
import pytest

import kraal
from tests import probes
from tests.training import inline

ENV = {"env_name": "tests.probes:Counter-v0"}


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with inline.quickly():
        yield


@pytest.fixture
def run(tmp_path):
    assert inline.command("ppo", run_dir="run", **ENV) == 0
    return tmp_path / "run"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_resume_names_the_space_that_changed(run, monkeypatch, capsys):
    build, before = probes.Counter.__init__, contents(run)

    def with_a_third_action(env):
        build(env)
        env.action_space = gymnasium.spaces.Discrete(3)

    monkeypatch.setattr(probes.Counter, "__init__", with_a_third_action)
    assert inline.command("ppo", resume=run, total_steps=99, **ENV) == 2
    assert "were choices of [2], and are now choices of [3]" in capsys.readouterr().err
    assert contents(run) == before


def test_a_resume_that_takes_no_step_changes_nothing(run, monkeypatch, capsys):
    max(run.glob("checkpoints/step-*")).with_stem("step-000000000099").write_text("damaged")
    before = contents(run)
    monkeypatch.setattr("kraal.collect.env_worker.EnvWorker.play", lambda *_: 1 / 0)
    assert inline.command("ppo", resume=run, total_steps=99, **ENV) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert contents(run) == before


def test_one_wrong_bit_in_a_policy_is_noticed(run):
    sound = (run / "policy.safetensors").read_bytes()
    (run / "policy.safetensors").write_bytes(sound[:-4] + bytes([sound[-4] ^ 1]) + sound[-3:])
    with pytest.raises(kraal.RunError, match="checksum"):
        kraal.load_policy(run)


@pytest.mark.parametrize("where", [{}, {"run_dir": "runs"}, {"run_dir": "runs/deep/er"}])
@pytest.mark.parametrize("target", ["unmounted/disk", "runs"])
def test_a_link_that_leads_nowhere_is_refused(tmp_path, capsys, where, target):
    (tmp_path / "runs").symlink_to(target)
    assert inline.command("ppo", **where) == 2
    assert "run_dir = " in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


@pytest.mark.parametrize("recipe", ["impala", "sac", "apex"])
def test_a_run_without_an_update_says_so(capsys, recipe):
    assert inline.command(recipe, learning_starts=1000) == 0
    assert "made no update" in "".join(capsys.readouterr())
    assert inline.command(recipe) == 0
    assert "made no update" not in "".join(capsys.readouterr())
