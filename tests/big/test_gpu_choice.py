"""What is decided about GPUs before any kernel runs, with stand-ins for the cards."""

import os

import gymnasium
import numpy as np
import pytest
import torch

import kraal
from kraal.algorithms import graphs
from kraal.ops import on_torch
from kraal.recipes import find_recipe
from kraal.training.resolve import resolve_arguments


@pytest.fixture
def card(monkeypatch):
    def install(capability, builds):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: builds)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "old card")

    return install


@pytest.mark.parametrize(
    ("capability", "builds", "device"),
    [
        ((8, 9), ["sm_75", "sm_86", "sm_90a"], "cuda"),
        ((6, 1), ["sm_75", "compute_120"], "cpu"),
        ((8, 0), ["sm_86"], "cpu"),
        ((12, 0), ["sm_90"], "cpu"),
        ((12, 0), ["sm_90", "compute_90"], "cuda"),
    ],
)
def test_auto_takes_a_card_only_if_there_are_kernels_for_it(card, capability, builds, device):
    card(capability, builds)
    assert on_torch.find_device("auto") == device
    if device == "cpu":
        with pytest.raises(ValueError, match="no kernels for the old card"):
            on_torch.find_device("cuda")


def test_a_deterministic_run_keeps_to_the_cpu(card):
    card((9, 0), ["sm_90"])
    sac, settings = find_recipe("sac"), {"deterministic": True}
    assert resolve_arguments(sac, settings).device == "cpu"
    with pytest.raises(kraal.SettingsError, match="deterministic run needs cpu"):
        resolve_arguments(sac, settings | {"device": "cuda"})


def test_graphs_hold_only_kraals_own_code_unless_asked():
    schema = find_recipe("ppo").schema
    assert schema().captures_graphs("cuda")
    for own in ({"encoder": "nets:Net"}, {"core": "nets:Core"}, {"algorithm": "nets:Mine"}):
        assert not schema(**own).captures_graphs("cuda")
        assert schema(**own, cuda_graphs=True).captures_graphs("cuda")


def test_no_graph_is_tried_where_a_failed_capture_does_harm(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.11.0"))
    assert graphs.Graphed(lambda: None, "cpu").given_up


def test_soap_passes_over_a_failed_solver_but_no_other_error(monkeypatch):
    def fail(error):
        def eigh(matrix):
            raise error

        monkeypatch.setattr(torch.linalg, "eigh", eigh)

    fail(torch.linalg.LinAlgError("it did not converge"))
    assert on_torch.eigenvectors(torch.eye(2)) is None
    fail(RuntimeError("CUDA error: an illegal memory access"))
    with pytest.raises(RuntimeError, match="CUDA error"):
        on_torch.eigenvectors(torch.eye(2))


class PaysItsGpu(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        seen = os.environ.get("CUDA_VISIBLE_DEVICES")
        return np.zeros(1, np.float32), int(seen) if seen.isdecimal() else -1, True, False, {}


@pytest.mark.slow
def test_actors_take_the_granted_gpus_in_turn(tmp_path, monkeypatch):
    settings = {"actor_gpu": True, "actor_num": 2, "env_num": 2, "sample_batch_steps": 2}
    settings |= {"total_steps": 8, "master_address": "local", "run_dir": tmp_path / "run"}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(kraal.SettingsError, match="sees no GPU"):
        kraal.train("ppo", PaysItsGpu, **settings)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    last = kraal.train("ppo", PaysItsGpu, **settings).metrics[-1]
    assert (last["min_episode_rewards"], last["max_episode_rewards"]) == (3, 5)
