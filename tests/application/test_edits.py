"""An edit to a copy of the six files takes effect, and a run never loses one in silence."""

import numpy as np
import pytest

import kraal
from kraal.store.folder import read_description, read_policy
from tests.application.conftest import TINY
from tests.inline import inline_engine

KEEP_BATCHES = """
BATCHES = []

class Learner(Learner):
    def learn(self, batch):
        BATCHES.append(batch)
        super().learn(batch)
"""
LAST_OF_SAMPLE = 'sample["memory"] = first_memory'


def test_an_unedited_copy_learns_what_kraals_recipe_does(app, tmp_path):
    flags = {"max_episode_steps": 3, "replay_size": 16}
    app.train(**flags)
    with inline_engine():
        kraal.train("impala", **TINY, **flags, run_dir=tmp_path / "library")
    own, kraals = read_policy(app.run), read_policy(tmp_path / "library")
    assert own.keys() == kraals.keys()
    for name in own:
        np.testing.assert_allclose(own[name], kraals[name], atol=1e-5, err_msg=name)


def test_an_added_layer_is_trained_and_acts(app):
    added = "return nn.Sequential(*layers, nn.Dense(width, 5), nn.Tanh(), nn.Dense(5, width))"
    app.replace("atari_model.py", "return nn.Sequential(*layers)", added)
    app.train()
    trained = app.policy.outputs(np.ones(4))["logits"]
    assert read_policy(app.run)["trunk.6.bias"].shape == (5,)
    assert read_policy(app.run)["trunk.6.bias"].all()  # it began as zeros
    with pytest.raises(kraal.RunError, match="--app"):
        kraal.load_policy(app.run)
    loaded = kraal.load_policy(app.run, app.folder).outputs(np.ones(4))["logits"]
    np.testing.assert_array_equal(loaded, trained)


@pytest.mark.parametrize("replay_size", [0, 16])
def test_keys_added_to_the_sample_arrive_with_their_own_steps_and_unrolls(app, replay_size):
    added = 'sample["angle"], sample["start"] = sample["obs"][:, 2], steps["obs"][0]'
    app.replace("actor.py", LAST_OF_SAMPLE, f"{LAST_OF_SAMPLE}; {added}")
    app.append("learner.py", KEEP_BATCHES)
    app.train(replay_size=replay_size, total_steps=36)  # half a batch waits in the checkpoint
    batches = app.learner.BATCHES
    app.train(resume=app.run, total_steps=72)
    batches += app.learner.BATCHES
    assert len(batches) == 9
    for batch in batches:
        np.testing.assert_array_equal(batch["angle"], batch["obs"][:, 2])
        np.testing.assert_array_equal(batch["start"], batch["obs"][::4])


def test_a_key_of_another_length_is_refused(app):
    app.replace("actor.py", LAST_OF_SAMPLE, f'{LAST_OF_SAMPLE}; sample["odd"] = np.zeros(5)')
    with pytest.raises(kraal.RunError, match=r"'odd'.*each of the 12 steps.*each of the 3 unrolls"):
        app.train()


@pytest.mark.parametrize(
    "override",
    [
        """
    def learn(self, obs, actions, logits, rewards, dones, lr, entropy_coeff):
        return super().learn(obs, actions, logits, rewards, dones, 0.0, entropy_coeff)
""",
        """
    def loss(self, *args, **extras):
        loss, kl = super().loss(*args, **extras)
        return loss._replace(total_loss=0 * loss.total_loss), kl
""",
    ],
    ids=["learn", "loss"],
)
def test_an_override_of_the_algorithm_is_what_trains(app, stock, override):
    app.replace("atari_agent.py", "parl.algorithms.IMPALA(", "Frozen(")
    app.append("atari_agent.py", f"class Frozen(parl.algorithms.IMPALA):{override}")
    assert app.train().metrics[-1]["updates"] == stock.train().metrics[-1]["updates"] > 0
    assert not read_policy(app.run)["value_head.bias"].any()
    assert read_policy(stock.run)["value_head.bias"].any()


def test_a_value_changed_in_the_config_holds_for_every_environment(app):
    app.replace("impala_config.py", '"gamma": 0.99,', '"gamma": 0.75,')
    assert app.train().metrics[-1]["gamma"] == app.settings().gamma == 0.75
    assert app.settings(gamma=0.5).gamma == 0.5
    assert app.settings(preset="parl").gamma == 0.99


def test_the_config_may_name_a_preset(app):
    app.append("impala_config.py", 'config |= {"preset": "parl", "gamma": 0.75}')
    settings = app.settings(env_name="CartPole-v1")
    assert (settings.sample_batch_steps, settings.gamma) == (50, 0.75)


@pytest.mark.slow
def test_a_run_of_an_edited_learner_resumes_only_with_an_edited_one(app, stock):
    app.append("learner.py", KEEP_BATCHES)
    rows = app.train().metrics
    for train in (kraal.train, stock.train):
        with pytest.raises(kraal.SettingsError, match=r"own learner\.py.*train\.py --resume"):
            train(resume=app.run, total_steps=96)
    assert app.train(resume=app.run, total_steps=96).metrics[: len(rows)] == rows
    assert len(app.learner.BATCHES) == 6
    assert kraal.load_policy(app.run)(np.zeros(4)) in (0, 1)  # acting needs no learner


def test_an_edit_that_changes_what_the_model_computes_is_told(app, stock):
    app.replace(
        "atari_model.py", "nn.LayerNorm(width), nn.ReLU()", "nn.LayerNorm(width), nn.Tanh()"
    )
    app.train()
    assert read_description(app.run).own_model
    with pytest.raises(kraal.RunError, match="computes something else"):
        kraal.load_policy(app.run, stock.folder)

    stock.train()
    with pytest.raises(kraal.SettingsError, match="computes something else"):
        app.train(resume=stock.run, total_steps=96)


def test_a_run_of_kraals_recipe_does_not_resume_on_an_edited_model(app, stock):
    app.replace(
        "atari_model.py", "nn.LayerNorm(width), nn.ReLU()", "nn.LayerNorm(width), nn.Tanh()"
    )
    with inline_engine():
        kraal.train("impala", **TINY, run_dir=stock.run)
    with pytest.raises(kraal.SettingsError, match="computes something else"):
        app.train(resume=stock.run, total_steps=96)
    assert stock.train(resume=stock.run, total_steps=96).steps == 96


def test_a_comment_does_not_make_a_model_ones_own(app):
    app.append("atari_model.py", "# To do: try a wider trunk.")
    app.train()
    trained = app.policy.outputs(np.ones(4))["logits"]
    assert not read_description(app.run).own_model
    loaded = kraal.load_policy(app.run).outputs(np.ones(4))["logits"]
    np.testing.assert_allclose(loaded, trained, atol=1e-6)


@pytest.mark.parametrize(
    ("key", "value", "file"),
    [
        ("inference", "learner", "actor.py"),
        ("learner_num", 2, "learner.py"),
        ("algorithm", "kraal.algorithms:Impala", "atari_agent.py"),
        ("cuda_graphs", True, "atari_agent.py"),
        ("precision", "bfloat16", "atari_model.py"),
    ],
)
def test_a_flag_that_would_bypass_a_file_is_refused(app, key, value, file):
    with pytest.raises(kraal.SettingsError, match=f"{key} = .*bypass {file}.*kraal train impala"):
        app.settings(env_name="CartPole-v1", **{key: value})
