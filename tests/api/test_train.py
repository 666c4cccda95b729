"""`kraal.train`: own code, callbacks, evaluation, and what it leaves behind."""

import json
import os
import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import torch

import kraal
from kraal.errors import StoppedError
from kraal.store.folder import read_policy
from tests.api import tasks
from tests.api.support import play
from tests.cli.support import fail, python, succeed
from tests.cluster.support import ROOT
from tests.training.support import saved_steps

TASKS = {"ppo": tasks.Copy, "impala": tasks.Copy, "sac": tasks.Steer}
RATES = {"ppo": "lr", "impala": "lr", "sac": "critic_lr"}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("recipe", TASKS)
@pytest.mark.slow
def test_an_encoder_with_batch_norm_learns_acts_and_starts_another_run(train, recipe):
    env, own = TASKS[recipe], {"encoder": tasks.Encoder}
    first = train(recipe, env, total_steps=700 if recipe == "sac" else 2_500, **own)
    weights = read_policy(first.folder)
    assert weights["trunk.1.num_batches_tracked"] > 0 and weights["trunk.1.running_mean"].any()
    policy = kraal.load_policy(first.folder, **own)
    assert play(policy, env()) > 0.85
    np.testing.assert_equal(policy.outputs([1, 0]), policy.outputs([1, 0]))  # no dropout
    with pytest.raises(kraal.RunError, match="encoder of its own, Encoder"):
        kraal.load_policy(first.folder)

    second = train(recipe, env, total_steps=150, init_from=first.folder, lr=1e-5, **own)
    assert play(second.policy, env()) > 0.85
    with pytest.raises(kraal.SettingsError, match="Give the encoder that it had"):
        train(recipe, env, init_from=first.folder)

    with pytest.raises(kraal.SettingsError, match=r"env=\.\.\., encoder=\.\.\."):
        train(resume=first.folder)
    third = train(resume=first.folder, env=env, total_steps=first.steps + 150, lr=1e-4, **own)
    assert 0 < third.metrics[-1]["lr"] <= 1e-4
    assert "0.0001" in str(third.policy.config[RATES[recipe]])


@pytest.mark.slow
def test_an_encoder_gets_the_spaces_own_shapes_and_is_named_in_flags(train, tmp_path):
    env, name = "tests.api.tasks:PictureAndVector", "tests.api.tasks:DictEncoder"
    folder = train("ppo", env, encoder=name, total_steps=3_000).folder
    assert "--encoder" in fail("eval", folder)
    assert "Mean score: 1.00" in succeed("eval", folder, "--app", ROOT).stdout
    assert (
        "obs.camera uint8[batch, 16, 20, 3]" in succeed("export", folder, "--encoder", name).stdout
    )


@pytest.mark.slow
def test_a_core_of_ones_own_is_named_in_flags(train):
    name = "tests.api.tasks:RunningMean"
    folder = train("ppo", "CartPole-v1", core=name, total_steps=1).folder
    assert "--core module:name" in fail("eval", folder)
    assert "Mean score" in succeed("eval", folder, "--core", name, "--episodes", 1).stdout
    assert "next_state" in succeed("export", folder, "--core", name).stdout


@pytest.mark.parametrize("recipe", TASKS)
def test_an_encoder_that_works_in_place_spoils_no_experience(train, recipe):
    class Scaled(torch.nn.Linear):
        def __init__(self, in_place):
            super().__init__(2, 8)
            self.in_place = in_place

        def forward(self, obs):
            return super().forward(obs.mul_(3) if self.in_place else obs * 3)

    same = {"total_steps": 256 if recipe != "sac" else 120, "deterministic": True}
    runs = [
        train(recipe, TASKS[recipe], encoder=lambda _, way=way: Scaled(way), **same)
        for way in (0, 1)
    ]
    np.testing.assert_equal(*(read_policy(run.folder) for run in runs))


def test_dropout_resumes_exactly(train):
    own = {"env": tasks.Copy, "encoder": tasks.Encoder}
    whole = train("ppo", total_steps=384, deterministic=True, **own)
    half = train("ppo", total_steps=128, deterministic=True, **own)
    train(resume=half.folder, total_steps=384, **own)
    np.testing.assert_equal(read_policy(half.folder), read_policy(whole.folder))


@pytest.mark.parametrize("recipe", ["ppo", "impala"])
@pytest.mark.parametrize(("chosen", "std"), [({}, 0.5**0.5), ({"initial_std": 2}, 2)])
def test_continuous_actions_start_with_noise_of_length_1_unless_set(train, recipe, chosen, std):
    result = train(recipe, "tests.ppo.envs:Aim-v0", lr=0, total_steps=1, **chosen)
    assert np.exp(read_policy(result.folder)["log_std"]) == pytest.approx([std, std])


@pytest.mark.parametrize("recipe", ["ppo", "impala"])
@pytest.mark.parametrize(("chosen", "value"), [({}, 10), ({"gamma": 0.95}, 20)])
@pytest.mark.slow
def test_short_time_limits_lower_only_a_default_discount(train, recipe, chosen, value):
    raw = {"scale_rewards": False, "normalise_obs": False, "lr": 0.05, "lr_decay_steps": None}
    sizes = {"sample_batch_steps": 10, "env_num": 2, "train_batch_size": 20, "total_steps": 2_400}
    result = train(recipe, "tests.probes:TimeOut-v0", **raw, **sizes, **chosen)
    assert result.metrics[-1]["gamma"] == pytest.approx(1 - 1 / value)
    learnt = result.policy._network.model.value(torch.ones(1, 1)).item()
    assert learnt == pytest.approx(value, rel=0.2)


def test_an_encoder_that_does_not_fit_is_a_wrong_setting(train):
    with pytest.raises(kraal.SettingsError, match="fails on a batch"):
        train("ppo", tasks.Copy, encoder=torch.nn.Linear(7, 3))


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("own", "words"),
    [
        ({"encoder": lambda space: torch.nn.Linear(5, 4)}, r"fails on .* float32\[3, 2\]"),
        ({"encoder": lambda space: torch.nn.Flatten(0)}, r"into the shape \[6\]"),
        ({"encoder": lambda: None}, "called with one argument"),
        ({"encoder": "tests.api.tasks:Absent"}, "cannot be imported"),
        ({"env": lambda lock=LOCK: tasks.Copy()}, "cannot be pickled.*lock"),
        ({"env": lambda: 1 / 0}, "ZeroDivisionError"),
        ({"env": lambda: None}, "NoneType, which has no reset"),
        ({"env_kwargs": {"flop": 1}}, "flop"),
        ({"totl_steps": 5}, "Did you mean total_steps"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_no_folder(train, tmp_path, own, words):
    with pytest.raises(kraal.RunError, match=words):
        train("ppo", **{"env": tasks.Copy} | own)
    assert not [*tmp_path.iterdir()]


def test_callbacks_see_every_line_and_may_record_save_and_stop(train):
    seen = []

    def callback(progress):
        progress.record(double=2 * progress.steps)
        seen.append(progress.policy())
        if len(seen) == 2:
            progress.save()
            assert saved_steps(progress.folder) == progress.steps
        if len(seen) == 5:
            progress.stop("enough")

    result = train("ppo", tasks.Copy, callbacks=[callback], info_metrics=["paid"])
    assert [row["double"] for row in result.metrics] == [256, 512, 768, 1024, 1280]
    assert (result.steps, saved_steps(result.folder)) == (640, 640) and "enough" in result.reason
    assert seen[0].outputs([1, 0])["logits"][0] != seen[-1].outputs([1, 0])["logits"][0]
    last = result.metrics[-1]
    assert last["mean_info_paid"] == last["mean_info_is_success"] == last["mean_episode_rewards"]


def test_a_run_that_a_callback_stops_is_evaluated_at_its_end(train):
    result = train("ppo", tasks.Copy, callbacks=lambda p: p.stop(), eval_interval_steps=10**6)
    assert "eval_mean_reward" in result.metrics[-1]


def test_a_short_run_leaves_a_curve(train):
    result = train("sac", tasks.Steer, total_steps=2_000, learning_starts=1_990)
    assert 100 <= len(result.metrics) <= 200


@pytest.mark.parametrize("evaluated", [True, False])
def test_the_best_policy_is_the_best_that_was_seen(train, evaluated):
    class Turncoat(tasks.Copy):
        """What pays in training turns round half way."""

        def __init__(self, env_index):
            self.flip, self.steps, self.trains = False, 0, 1 <= env_index <= 16

        def step(self, action):
            self.steps += self.trains
            obs, reward, *rest = super().step(action)
            return obs, 0.5 * (1 - reward) if self.steps > 60 else reward, *rest

    settings = {"eval_interval_steps": 500, "eval_episodes": 8} if evaluated else {}
    result = train("ppo", Turncoat, total_steps=3_500, entropy_bonus=0.1, **settings)
    assert sum("eval_mean_reward" in row for row in result.metrics) == 7 * evaluated
    assert play(result.policy, tasks.Copy()) == 0
    assert play(kraal.load_policy(result.folder, best=True), tasks.Copy()) == 1


def test_wrappers_apply_in_order_and_to_evaluation(train):
    def add(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward * 0 + 1)

    def triple(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: reward * 3)

    result = train("ppo", tasks.Copy(), wrappers=[add, triple], total_steps=1)
    assert result.score == kraal.evaluate(result.policy).mean == 3
    with pytest.raises(kraal.RunError, match="its own env"):
        kraal.evaluate(result.folder)
    assert kraal.evaluate(result.folder, tasks.Copy, wrappers=[triple, add]).mean == 1


def test_a_folder_cannot_make_evaluation_call_a_function(train, tmp_path):
    folder = train("ppo", "CartPole-v1", total_steps=1).folder
    original = json.loads((folder / "config.json").read_text())
    for edit in ({"env_name": "gymnasium:make"}, {"wrappers": ["builtins:print"]}):
        (folder / "config.json").write_text(
            json.dumps(original | {"config": original["config"] | edit})
        )
        assert "If you trust that code" in fail("eval", folder)


def test_a_resume_with_other_spaces_says_what_changed_and_touches_nothing(train):
    folder = train("ppo", tasks.Copy, total_steps=1).folder
    before = contents(folder)
    with pytest.raises(kraal.SettingsError, match=r"float32\[2\], and are now vector float32\[6\]"):
        train(resume=folder, env=tasks.ManyChoices, total_steps=500)
    assert contents(folder) == before


def test_one_call_starts_a_run_or_continues_it(train, tmp_path):
    settings = {"run_dir": tmp_path / "job", "auto_resume": True}
    assert train("ppo", tasks.Copy, total_steps=128, **settings).steps == 128
    rows = train("ppo", tasks.Copy, total_steps=256, **settings).metrics
    assert [row["sample_steps"] for row in rows] == [128, 256]


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, StoppedError)]
)
def test_a_signal_raises_after_a_checkpoint(train, tmp_path, number, error):
    with pytest.raises(error, match="saved, at step 128"):
        train("ppo", tasks.Copy, callbacks=lambda progress: signal.raise_signal(number))
    assert saved_steps(tmp_path / "run0") == 128


@pytest.mark.parametrize("recipe", TASKS)
@pytest.mark.slow
def test_each_copy_has_its_own_index_is_seeded_once_and_is_closed(train, tmp_path, recipe):
    (notes := tmp_path / "notes").mkdir()
    kwargs = {"notes": notes, "continuous": recipe == "sac"}
    sizes = {"actor_num": 2 if recipe == "ppo" else 1, "env_num": 2, "eval_interval_steps": 1000}
    train(recipe, tasks.Noting, real=True, env_kwargs=kwargs, total_steps=64, **sizes)
    copies = {path.name: path.read_text().split() for path in notes.iterdir()}
    indices = sorted(int(name.partition("-")[0]) for name in copies)
    assert indices == list(range(2 * sizes["actor_num"] + 2))
    assert all(lines == ["open", "seed", "close"] for lines in copies.values())


@pytest.mark.slow
def test_a_failing_callback_leaves_a_checkpoint_and_the_caller_as_it_was(train, tmp_path):
    @kraal.remote_class
    class Mine:
        def pid(self):
            return os.getpid()

    def state():
        maps = [
            line for line in Path("/proc/self/maps").read_text().splitlines() if "kraal-" in line
        ]
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        randoms = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        children = {child.pid for child in psutil.Process().children()}
        modules = {"actor", "learner", "train"} & sys.modules.keys()
        return maps, handlers, randoms, torch.get_num_threads(), children, modules, dict(os.environ)

    def callback(progress):
        random.random(), np.random.random()
        raise KeyError("mine")

    mine = Mine()
    try:
        pid, before = mine.pid(), state()
        for recipe in ("ppo", "impala"):
            with pytest.raises(KeyError, match="mine") as caught:  # it keeps the traceback
                train(recipe, tasks.Copy, real=True, callbacks=[callback], learner_threads=3)
            assert state() == before and "The run is saved" in caught.value.__notes__[0]
        assert saved_steps(tmp_path / "run0") == 128 and mine.pid() == pid
    finally:
        kraal.disconnect()


@pytest.mark.slow
def test_two_runs_go_on_at_once_off_the_main_thread(train):
    with ThreadPoolExecutor() as threads:
        runs = [threads.submit(train, "ppo", tasks.Copy, True, total_steps=n) for n in (128, 1280)]
    assert [run.result().steps for run in runs] == [128, 1280]


@pytest.mark.slow
def test_an_algorithm_of_ones_own_learns(tmp_path):
    printed = python(ROOT / "examples/soft_q.py", cwd=tmp_path).stdout
    assert float(printed.splitlines()[-1].split()[-1]) > 150  # random play scores 22
