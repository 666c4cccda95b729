"""The application's network and update come out the same on Paddle as on PyTorch."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

import impala_config
import parl
from kraal.envs import Spaces
from kraal.models import backend
from kraal.ops import ops_for
from kraal.recipes.impala import RECIPE
from tests.parl_api.support import assert_same, numpy, run, tensor

pytest.importorskip("paddle")
T, B, ACTIONS, WIDTH = 4, 3, 6, 16
PICTURE = (4, 42, 42)


@pytest.fixture
def build(monkeypatch):
    def build(framework, shape=(7,), options=None, **settings):
        monkeypatch.setenv("PARL_BACKEND", framework)
        path = Path(impala_config.__file__).with_name("atari_model.py")
        spec = importlib.util.spec_from_file_location(f"{framework}_model", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        library = pytest.importorskip(framework)
        (library.seed if framework == "paddle" else library.manual_seed)(0)
        config = impala_config.config | settings | {"hidden_size": WIDTH}
        model = module.make_model(config, Spaces(shape, ACTIONS))
        return parl.algorithms.IMPALA(model, T, 0.9, 0.5, 1.0, 1.0, **options or {})

    return build


def observations(rng, rows, shape):
    if len(shape) == 3:
        return rng.integers(256, size=(rows, *shape), dtype=np.uint8)
    return rng.normal(size=(rows, *shape)).astype(np.float32)


def learn(algorithm, shape=(7,), seed=0, scale=1.0):
    """One update on a batch with an ending, a time-out and a bootstrap observation."""
    rng, rows = np.random.default_rng(seed), np.arange(B * T)
    actions, dones = rng.integers(ACTIONS, size=B * T), np.isin(rows, [1, 6])
    rewards = np.float32(scale * rng.normal(size=B * T))
    logits = np.float32(0.1 * rng.normal(size=(B * T, ACTIONS)))
    obs, after, final = (observations(rng, count, shape) for count in (B * T, B, 1))
    extras = {"bootstrap_obs": after, "truncated": rows == 6, "final_obs": final}
    loss, kl = algorithm.learn(obs, actions, logits, rewards, dones, 1e-3, -0.01, **extras)
    return [value.item() for value in (*loss[:4], kl)]


def gradients(algorithm):
    return {name: numpy(p.grad) for name, p in algorithm.model.named_parameters()}


def test_the_backends_have_the_same_names():
    def names(framework):
        return {name for name in vars(backend(framework)) if not name.startswith("_")}

    assert names("paddle") ^ names("torch") == {"paddle", "torch"}


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        (PICTURE, {}),
        (PICTURE, RECIPE.presets["parl"]),
        ((3, 30, 50), {}),
        ((7,), {}),
    ],
)
def test_equal_weights_give_equal_losses_and_gradients(build, shape, settings):
    torch, paddle = (build(name, shape, **settings) for name in ("torch", "paddle"))
    paddle.set_weights(torch.get_weights())
    for algorithm in (torch, paddle):
        algorithm.model.standardise.observe(observations(np.random.default_rng(1), 9, shape))
    assert_same(paddle.get_weights(), torch.get_weights(), 1e-6)
    np.testing.assert_allclose(learn(paddle, shape), learn(torch, shape), rtol=1e-4, atol=1e-6)
    assert all(gradient.any() for gradient in gradients(torch).values())
    assert_same(gradients(paddle), gradients(torch), 1e-4)


@pytest.mark.parametrize(("shape", "settings"), [(PICTURE, {}), ((7,), {})])
def test_fresh_weights_have_the_same_scale(build, shape, settings):
    torch, paddle = (build(name, shape, **settings).get_weights() for name in ("torch", "paddle"))
    norms = [{key: np.linalg.norm(a) for key, a in weights.items()} for weights in (paddle, torch)]
    assert_same(*norms, 1e-4)


def with_distinct_eigenvalues(framework):
    """Where eigenvalues repeat, rounding and the build of LAPACK would pick the eigenvectors."""
    eigenvectors = ops_for(framework).eigenvectors

    def separated(covariance):
        ramp = np.diag(np.linspace(0, 1, covariance.shape[0], dtype=np.float32))
        return eigenvectors(covariance + covariance.trace() * tensor(framework, ramp))

    return separated


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "soap"])
def test_the_optimisers_take_equal_steps(build, optimizer, monkeypatch):
    for name in ("torch", "paddle"):
        monkeypatch.setattr(ops_for(name), "eigenvectors", with_distinct_eigenvalues(name))
    options = {"optimizer": optimizer, "optimizer_epsilon": 0.01, "max_grad_norm": 5.0}
    torch, paddle = (build(name, options=options) for name in ("torch", "paddle"))
    torch.set_weights(paddle.get_weights())
    for seed in range(4):
        learn(torch, seed=seed)
        learn(paddle, seed=seed)
    assert_same(paddle.get_weights(), torch.get_weights(), 1e-5)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "soap"])
@pytest.mark.parametrize("steps", [0, 2])
def test_restored_optimiser_state_continues_exactly(build, optimizer, steps):
    first, second = (build("paddle", options={"optimizer": optimizer}) for _ in range(2))
    for seed in range(steps):
        learn(first, seed=seed)
    weights, state = first.get_weights(), first.get_state()
    learn(first, seed=9)
    second.set_weights(weights)
    second.set_state(state)
    learn(second, seed=9)
    assert_same(second.get_weights(), first.get_weights())


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
@pytest.mark.parametrize("frameworks", [("torch", "paddle"), ("paddle", "torch")])
def test_optimiser_state_goes_on_in_the_other_framework(build, optimizer, frameworks):
    options = {"optimizer": optimizer, "optimizer_epsilon": 0.01}
    first, second = (build(name, options=options) for name in frameworks)
    for seed in range(2):
        learn(first, seed=seed)
    second.set_weights(first.get_weights())
    second.set_state(first.get_state())
    for algorithm in (first, second):
        learn(algorithm, seed=9)
    assert_same(second.get_weights(), first.get_weights(), 1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_bad_batch_leaves_the_weights_alone(build):
    algorithm = build("paddle")
    before = algorithm.get_weights()
    with pytest.raises(FloatingPointError):
        learn(algorithm, scale=np.nan)
    assert_same(algorithm.get_weights(), before)
    assert np.isfinite(learn(algorithm)).all()


def test_prepare_seeds_chooses_a_device_and_gives_sigterm_back(tmp_path):
    source = """
        import signal
        signal.signal(signal.SIGTERM, lambda *_: print("handled"))
        from kraal.models import paddle_layers as nn
        from kraal.ops import on_paddle as ops

        def first_weight(seed):
            ops.prepare(ops.find_device("cpu"), 1, seed)
            return nn.Dense(3, 2).weight[0, 0].item()

        assert first_weight(1) == first_weight(1) != first_weight(2)
        assert ops.find_device("auto") == "cpu"
        try:
            ops.find_device("cuda")
        except ValueError as error:
            print(error)
        signal.raise_signal(signal.SIGTERM)
    """
    printed = run(tmp_path, source, CUDA_VISIBLE_DEVICES="")
    assert "paddlepaddle-gpu" in printed and "handled" in printed
