"""What importing parl does and does not do, and which framework it picks."""

import importlib.util

import pytest

import parl
from tests.parl_api.support import library, run

needs_paddle = pytest.mark.skipif(not importlib.util.find_spec("paddle"), reason="needs Paddle")


def test_import_starts_nothing_and_changes_nothing(tmp_path):
    source = """
        import logging, multiprocessing, os, random, signal, sys, threading, warnings
        import psutil

        def settings():
            return (
                multiprocessing.get_start_method(allow_none=True),
                list(warnings.filters), dict(os.environ), list(sys.path),
                sys.excepthook, sys.stdout, sys.stderr, random.getstate(),
                list(logging.root.handlers), logging.root.level,
                [signal.getsignal(number) for number in signal.valid_signals()],
                threading.active_count(), psutil.Process().children(), os.listdir(),
            )

        before = settings()
        import parl, parl.utils
        assert settings() == before
        assert not {"numpy", "torch", "paddle", "ray", "gym", "gymnasium"} & set(sys.modules)

        parl.remote_class, parl.connect, parl.Agent, parl.Algorithm, parl.algorithms.IMPALA
        from parl.algorithms import A2C, CQL, DQN, MADDPG, PPO, QMIX, TD3, PolicyGradient
        assert not {"torch", "paddle", "ray"} & set(sys.modules)

        import torch
        before = settings(), torch.get_num_threads()
        parl.Model
        assert (settings(), torch.get_num_threads()) == before
    """
    run(tmp_path, source, XPARL_igonre_core="1")


@pytest.mark.slow
@needs_paddle
def test_each_file_gets_the_framework_that_it_uses(tmp_path):
    files = {
        "late_paddle": "from parl import Model\nimport paddle.nn as nn\nBase = nn.Layer",
        "late_torch": "from parl import Model\nfrom torch import nn\nBase = nn.Module",
        "mixed": "import parl, torch\nfrom paddle import nn\nModel, Base = parl.Model, nn.Layer",
        "layers": "import parl\nfrom paddle.nn import Layer as Base\nModel = parl.Model",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    source = """
        import sys
        import parl
        if "--paddle" in sys.argv:
            import paddle
        assert parl.get_backend() == "torch" and "torch" not in sys.modules

        class Agent(parl.Agent):  # defined before any framework is in sight
            pass

        import late_paddle
        assert "torch" not in sys.modules and parl.get_backend() == "paddle"
        import late_torch, mixed, layers
        assert parl.get_backend() == "torch"
        for module in (late_paddle, late_torch, mixed, layers):
            assert issubclass(module.Model, module.Base), module
            Agent(parl.Algorithm(module.Model())).get_weights()
    """
    run(tmp_path, source)


@needs_paddle
@pytest.mark.slow
def test_a_paddle_program_gets_paddle_in_its_actors(tmp_path):
    source = """
        import parl
        import paddle

        class Net(parl.Model):
            def __init__(self):
                super().__init__()
                self.layer = paddle.nn.Linear(2, 3)

        @parl.remote_class
        class Actor:
            def weights(self):
                return Net().get_weights()

        parl.connect("local")
        weights = Actor().weights()
        Net().set_weights(weights)
        print(*weights)
    """
    assert "layer.weight layer.bias" in run(tmp_path, source)


def test_without_a_framework_it_says_what_to_install(tmp_path):
    source = """
        import sys
        sys.modules["torch"] = sys.modules["paddle"] = None  # as if not installed
        import parl
        assert not hasattr(parl, "Model") and callable(parl.remote_class)
        try:
            parl.Model
        except AttributeError as error:
            print(error)
        try:
            from parl import Model
        except ImportError as error:
            print(error)
    """
    printed = run(tmp_path, source)
    assert printed.count("pip install torch") == printed.count("pip install paddlepaddle") == 2


def test_the_variable_decides(monkeypatch):
    for framework, base in ("torch", "Module"), ("paddle", "Layer"):
        nn = library(framework).nn
        monkeypatch.setenv("PARL_BACKEND", framework)
        assert parl.get_backend() == framework
        assert issubclass(parl.Model, getattr(nn, base))


def test_bad_values_of_the_variable(monkeypatch):
    monkeypatch.setenv("PARL_BACKEND", "jax")
    with pytest.raises(AssertionError, match="torch or paddle"):
        _ = parl.Model
    monkeypatch.setenv("PARL_BACKEND", "fluid")
    with pytest.raises(ImportError, match="Paddle 1"):
        parl.get_backend()


ON_BOTH = "PolicyGradient DQN DDQN A2C PPO DDPG TD3 SAC OAC CQL MADDPG QMIX"
ON_TORCH = "COMA MAPPO IQL DecisionTransformer"


@pytest.mark.parametrize(
    ("framework", "names"), [("paddle", ON_BOTH), ("torch", f"{ON_BOTH} {ON_TORCH} PopArt")]
)
def test_every_algorithm_is_at_each_of_its_paths(framework, names):
    modules = {"PolicyGradient": "policy_gradient", "DecisionTransformer": "dt", "PopArt": "mappo"}
    package = importlib.import_module(f"parl.algorithms.{framework}")
    assert set(package.__all__) == {"IMPALA", *names.split()}
    assert package.IMPALA is parl.algorithms.IMPALA
    for name in names.split():
        cls, module = (
            getattr(parl.algorithms, name),
            getattr(package, modules.get(name, name.lower())),
        )
        assert cls is getattr(package, name) is getattr(module, name)
        assert name == "PopArt" or issubclass(cls, parl.Algorithm)


def test_an_algorithm_that_is_not_there_says_why():
    with pytest.raises(ImportError, match="COMA is for PyTorch only"):
        exec("from parl.algorithms.paddle import COMA")
    with pytest.raises(AttributeError, match="Use A2C"):
        _ = parl.algorithms.A3C
    assert not hasattr(parl.algorithms, "Anything")


@pytest.mark.parametrize("imports", ["parl, gym", "gym, parl"])
def test_gym_is_repaired_whichever_comes_first(tmp_path, imports):
    if not importlib.util.find_spec("gym"):
        pytest.skip("needs gym")
    source = f"""
        import importlib.resources, sys
        import {imports}
        assert "parl.env" not in sys.modules
        assert (importlib.resources.files("gym") / "core.py").is_file()
        for name in "Acrobot-v1", "PongNoFrameskip-v4":
            env = gym.make(name)
            env.reset()
            env.step(0)
    """
    run(tmp_path, source)


def test_version_is_that_of_the_interface():
    assert parl.__version__ == "2.2.1"
