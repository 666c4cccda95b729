"""IMPALA's residual network, chosen by name."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformAction

import kraal
from atari_model import make_model
from kraal.envs import Spaces
from kraal.errors import SettingsError
from kraal.models.onnx_policy import OnnxPolicy
from kraal.recipes.impala import atari_config
from kraal.store.folder import read_description, read_policy
from kraal.training.own_code import OwnCode
from tests.inline import inline_engine
from tests.probes import Picture


def test_it_is_the_published_network_and_acts_on_onnx_runtime():
    torch.manual_seed(0)
    config = atari_config() | {"hidden_size": 256, "normalise_obs": False}
    model = make_model(config, Spaces((4, 84, 84), 6), "residual")
    shapes = [tuple(p.shape) for p in model.trunk.parameters() if p.ndim > 1]
    sizes = [(16, 4), *[(16, 16)] * 4, (32, 16), *[(32, 32)] * 9]
    assert shapes == [*((*size, 3, 3) for size in sizes), (256, 32 * 11 * 11)]
    obs = np.random.default_rng(0).integers(256, size=(2, 4, 84, 84), dtype=np.uint8)
    assert 0.1 < model.trunk(model.standardise(torch.tensor(obs))).std() < 3
    assert OnnxPolicy(model, obs).translated


def continuous_picture():
    return TransformAction(Picture(), lambda a: 5 + int(a[0] > 0), spaces.Box(-1, 1, (1,)))


@pytest.mark.parametrize(
    ("recipe", "env", "settings"),
    [
        ("impala", Picture, {"learning_starts": 0, "optimizer": "adam"}),
        ("ppo", Picture, {"epochs": 1, "optimizer": "adam"}),
        ("sac", continuous_picture, {"learning_starts": 6}),
    ],
)
def test_a_run_with_it_opens_without_being_given_it(recipe, env, settings, tmp_path):
    small = {"actor_num": 1, "env_num": 2, "sample_batch_steps": 4, "train_batch_size": 8}
    with inline_engine():
        kraal.train(
            recipe, env, encoder="residual", run_dir=tmp_path, total_steps=8, **small, **settings
        )
    run = read_description(tmp_path)
    assert (run.config["env_dim"], run.config["hidden_size"], run.spaces.raw) == (84, 256, False)
    assert sum(".inner." in key for key in read_policy(tmp_path)) == 24
    assert env().action_space.contains(kraal.load_policy(tmp_path).act(env().reset()[0]))


def test_other_names_and_vectors_are_refused(tmp_path):
    with pytest.raises(SettingsError, match="it reads pictures"):
        kraal.train("ppo", "CartPole-v1", encoder="residual", run_dir=tmp_path)
    with pytest.raises(SettingsError, match="Kraal has residual"):
        kraal.train("ppo", Picture, encoder="resnet", run_dir=tmp_path)


def test_a_users_function_of_that_name_stays_the_users():
    def residual(space):
        return torch.nn.Flatten()

    assert OwnCode.separate({"encoder": residual})[1] == {"encoder": "own residual"}
