"""Sizes that cannot fit are refused before any memory is taken, and those that can are not."""

import pytest
import torch

from kraal import training
from kraal.errors import SettingsError
from kraal.models import sizes
from kraal.recipes import find_recipe
from kraal.training import footprint
from kraal.training.resolve import resolve

CARTPOLE = "--env_name CartPole-v1"


@pytest.fixture(autouse=True)
def eight_gigabytes(monkeypatch):
    monkeypatch.setattr(footprint, "available_memory", lambda alone=True: 8 * 10**9)


@pytest.mark.parametrize(
    ("command", "purpose"),
    [
        (f"impala {CARTPOLE} --hidden_size 1e5", "the network"),
        (f"impala {CARTPOLE} --train_batch_size 1e9", "an update"),
        (f"impala {CARTPOLE} --actor_num 500", "the actors' processes"),
        ("ppo --hidden_size 1e5", "the network"),
        ("ppo --hidden_size 1e15", "over a billion GB"),
        ("ppo --sample_batch_steps 1e9", "a rollout"),
        ("sac --hidden_size 16000", "the network"),
        ("sac --replay_size 1e9", "the replay"),
        ("apex --replay_mb 1e4", "the replay"),
        ("apex --state_size 8192", "the network"),
    ],
)
def test_what_cannot_fit_is_named_and_no_folder_is_made(tmp_path, capsys, command, purpose):
    recipe, *flags = command.split()
    where = ["--master_address=local", f"--run_dir={tmp_path}/a/run", "--device=cpu"]
    assert training.main(find_recipe(recipe), [*flags, *where]) == 2
    message = capsys.readouterr().err
    assert f"{flags[-2][2:]} = " in message
    assert purpose in message
    assert "8.0 GB" in message
    assert not any(tmp_path.iterdir())


def test_a_clusters_actors_take_none_of_this_machines_memory():
    flags = [*CARTPOLE.split(), "--actor_num=500"]
    resolve(find_recipe("impala"), [*flags, "--master_address=head:8010"])
    with pytest.raises(SettingsError, match="this machine has"):
        resolve(find_recipe("impala"), [*flags, "--master_address=local"])


@pytest.mark.parametrize("width", [10, 100_000])
def test_a_network_is_measured_alike_whether_or_not_it_could_be_built(width):
    def build():
        layers = torch.nn.Linear(3, width), torch.nn.Tanh(), torch.nn.Linear(width, width)
        return torch.nn.Sequential(*layers)

    before = torch.get_rng_state()
    weights, row = sizes.measure(build, lambda network, rows: network(rows(3)))
    assert (weights, row) == (4 * (width**2 + 5 * width), 4 * (3 + width))
    assert torch.equal(torch.get_rng_state(), before)
