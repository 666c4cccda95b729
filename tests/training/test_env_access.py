"""`progress.envs`, and settings that a callback cannot change."""

import copy
import os
import shutil
import signal
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

import kraal
from kraal.envs._values import decode, encode
from kraal.recipes.impala import files
from kraal.store.folder import read_policy
from kraal.store.history import read_history
from kraal.store.storage import load_state, save_state
from tests.cluster.support import loopback_cluster
from tests.inline import at_call, inline_engine
from tests.training import counting
from tests.training.support import flags


class Levels(gymnasium.Env):
    """It shows its level at every step, and pays that of the episode's start."""

    observation_space, action_space = Box(-99, 99, (3,)), Box(-1, 1, (1,))

    def __init__(self):
        self.level = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.first, self.place = 0, self.level, self.np_random.random()
        return self.obs(), {}

    def obs(self):
        return np.array([self.level, self.place, self.age], np.float32)

    def step(self, action):
        self.age, self.place = self.age + 1, self.place + 0.01 * self.level * action[0]
        return self.obs(), self.first / 7, self.age == 7, False, {}

    def harder(self, by=1):
        self.level += by
        return self.level

    def broken(self):
        raise ZeroDivisionError("no such level")

    def lock(self):
        return threading.Lock()


class Team(ParallelEnv):
    possible_agents, level = ("a", "b"), 0

    def observation_space(self, agent):
        return Discrete(9)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        return *(dict.fromkeys(self.agents, each) for each in (0, self.level, True, False)), {}


SMALL = {"actor_num": 2, "env_num": 2, "sample_batch_steps": 5, "hidden_size": 8, "device": "cpu"}
OWN = {
    "ppo": {"epochs": 1},
    "impala": {"train_batch_size": 10, "onnx_inference": False},
    "sac": {"learning_starts": 20, "train_batch_size": 4, "updates_per_step": 0.1},
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(recipe, callbacks, env=Levels, **settings):
    usual = SMALL | OWN[recipe] | {"total_steps": 200, "log_metrics_interval_steps": 40}
    return kraal.train(recipe, env, callbacks=callbacks, **usual | settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "more"),
    [("ppo", {}), ("impala", {}), ("impala", {"inference": "learner"}), ("sac", {})],
)
def test_changes_hold_in_new_actors_and_after_a_resume_but_not_in_evaluation(recipe, more):
    lines = []

    def change(progress):
        envs = progress.envs
        lines.append(progress.steps)
        if len(lines) == 1:
            envs.set_attr("level", [1, 2, 3, 4])
            assert envs.call("harder", by=2) == (3, 4, 5, 6)
            engine.actors[1].kill()
        assert envs.get_attr("level") == (3, 4, 5, 6)
        assert envs.get_attr("first")[2:] == (5, 6)  # even in the replacement's first episodes

    def check(progress):
        assert progress.envs.get_attr("first") == (3, 4, 5, 6, 3, 4)

    wrapped = {"wrappers": ["gymnasium.wrappers:OrderEnforcing"]}
    with inline_engine() as engine:
        first = train(recipe, change, eval_interval_steps=200, eval_episodes=1, **wrapped, **more)
        assert first.metrics[-1]["actor_restarts"] == 1
        assert first.metrics[-1]["eval_mean_reward"] == 0
        again = {"total_steps": 500, "actor_num": 3, "eval_interval_steps": None}
        second = kraal.train(env=Levels, resume=first.folder, callbacks=check, **again)
    assert second.metrics[-1]["max_episode_rewards"] > 2.9


def curriculum(progress):
    if max(progress.envs.get_attr("level")) < 4:
        progress.envs.call("harder")


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["ppo", "impala", "sac"])
def test_a_deterministic_run_repeats_whatever_the_clock_and_the_faults(recipe):
    def weights(result):
        return {name: array.tobytes() for name, array in read_policy(result.folder).items()}

    def copy_as_if_killed(progress):  # before the curriculum has had this line
        if progress.steps == 120:
            progress.save()
            shutil.copytree(progress.folder, "killed", ignore=shutil.ignore_patterns(".l*"))

    def kill_one(progress):
        if progress.steps == 80:
            engine.actors[0].kill()

    with inline_engine():
        plain = weights(train(recipe, curriculum, deterministic=True))
        assert weights(train(recipe, (), deterministic=True)) != plain
    work = {"ppo": "play", "impala": "sample", "sac": "sample"}[recipe]
    fault = at_call(13, work, lambda actor: actor.kill())
    with inline_engine(fault) as engine:
        callbacks = [copy_as_if_killed, kill_one, curriculum]
        shaken = train(recipe, callbacks, deterministic=True, log_metrics_interval_s=1e-6)
        assert shaken.metrics[-1]["actor_restarts"] == 2
        assert weights(shaken) == plain
        assert weights(kraal.train(env=Levels, resume="killed", callbacks=curriculum)) == plain


def test_mistakes_are_named_and_cost_no_actor():
    def misuse(progress):
        envs, kept[:] = progress.envs, [progress]
        for attempt, message in [
            (lambda: envs.set_attr("levle", 1), "neither Levels nor a wrapper of it has 'levle'"),
            (lambda: envs.get_attr("levle"), "levle"),
            (lambda: envs.call("broken"), "(?s)broken.*ZeroDivisionError: no such level"),
            (lambda: envs.get_attr("lock"), "lock.*cannot leave the actor"),
            (lambda: envs.set_attr("level", [1, 2]), "2 values for 4 environments"),
            (lambda: envs.set_attr("level", print), "level.*cannot be kept in a checkpoint"),
            (lambda: setattr(envs, "level", 1), "level"),
        ]:
            with pytest.raises(Exception, match=message):
                attempt()

    kept = []
    with inline_engine():
        assert train("ppo", misuse, total_steps=80).metrics[-1]["actor_restarts"] == 0
    with pytest.raises(kraal.RunError, match="only while a callback"):
        kept[0].envs.get_attr("level")


@pytest.mark.parametrize(
    ("env", "count"),
    [
        (lambda: BaseParallelWrapper(Team()), 4),
        (lambda: gymnasium.vector.SyncVectorEnv([Levels] * 3), 12),
        (lambda: gymnasium.vector.AsyncVectorEnv([Levels] * 2), 8),
    ],
    ids=["team", "sync", "async"],
)
def test_teams_and_vectors(env, count):
    def change(progress):
        with pytest.raises(AttributeError, match="levle"):
            progress.envs.call("levle")
        progress.envs.set_attr("level", [5] * count)
        assert progress.envs.get_attr("level") == (5,) * count

    with inline_engine():
        last = train("ppo", change, env, total_steps=400).metrics[-1]
    assert last["max_episode_rewards"] == pytest.approx(5)


@pytest.mark.slow
def test_an_atari_game_has_its_emulator():
    def change(progress):
        progress.envs.call("setDifficulty", 1)
        assert progress.envs.call("lives") == (5,) * 4
        with pytest.raises(AttributeError, match="wrappers"):
            progress.envs.set_attr("level", 1)

    with inline_engine():
        train("ppo", change, "ALE/Breakout-v5", total_steps=40, deterministic=True)


@pytest.mark.slow
def test_several_learners_on_real_processes():
    def change(progress):
        if progress.envs.get_attr("level") == (0,) * 4:
            progress.envs.set_attr("level", [1, 2, 3, 4])

    def check(progress):
        assert progress.envs.get_attr("first") == (1, 2, 3, 4)

    first = train("impala", change, learner_num=2, master_address="local", total_steps=100)
    kraal.train(env=Levels, resume=first.folder, callbacks=check, total_steps=first.steps + 100)


def test_values_keep_their_types_on_disk(tmp_path):
    value = {1: (2.0, None, [b"x", {3}]), "$array": np.eye(2, dtype="f2"), "n": np.int8(3)}
    save_state(path := tmp_path / "value", encode(value))
    assert repr(decode(load_state(path))) == repr(value)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda progress: setattr(progress, "settings", None),
        lambda progress: setattr(progress.settings, "total_steps", 5),
        lambda progress: progress.settings.info_metrics.append("level"),
        lambda progress: progress.settings.env_kwargs.update(level=1),
        lambda progress: progress.settings.env_kwargs["sutton_barto_reward"].clear(),
    ],
)
def test_settings_cannot_be_changed(attempt):
    def change(progress):
        copy.deepcopy(progress.settings.env_kwargs).clear()
        assert progress.settings.model_dump()["env_kwargs"] == env_kwargs
        attempt(progress)

    env_kwargs = {"sutton_barto_reward": [1]}
    with inline_engine(), pytest.raises(Exception, match=r"cannot be changed|frozen"):
        kraal.train(
            counting.recipe(),
            "CartPole-v1",
            env_kwargs=env_kwargs,
            callbacks=change,
            total_steps=16,
        )


@pytest.mark.slow
def test_the_application_on_a_cluster(tmp_path):
    files.copy_to(tmp_path)
    callback = "lambda p: (p.envs.set_attr('gravity', 1e9), print(p.envs.get_attr('gravity')))"
    script = (tmp_path / "train.py").read_text()
    (tmp_path / "train.py").write_text(
        script.replace("(RECIPE))", f"(RECIPE, None, [{callback}]))")
    )
    with loopback_cluster(cpus=2, encrypted=False) as cluster:
        settings = SMALL | OWN["impala"] | {"env_name": "CartPole-v1", "total_steps": 300}
        arguments = flags(
            **settings, deterministic=True, run_dir="run", master_address=cluster.address
        )
        done = subprocess.run(
            [sys.executable, "train.py", *arguments],
            env=os.environ | cluster.variables,
            capture_output=True,
            text=True,
            check=False,
        )
    assert str((1e9,) * 4) in done.stdout, done.stdout + done.stderr
    assert read_history(tmp_path / "run")[-1]["mean_episode_steps"] < 5


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["ppo", "impala"])
def test_a_deterministic_run_that_a_signal_stops_at_a_line_resumes_exactly(recipe):
    def stop(progress):
        if progress.steps == 80:
            signal.raise_signal(signal.SIGTERM)

    with inline_engine():
        plain = read_policy(train(recipe, curriculum, deterministic=True).folder)
        with pytest.raises(kraal.RunError, match="SIGTERM"):
            train(recipe, [stop, curriculum], deterministic=True, run_dir="run")
        resumed = kraal.train(env=Levels, resume="run", callbacks=curriculum)
    np.testing.assert_equal(read_policy(resumed.folder), plain)
