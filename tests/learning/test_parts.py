import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kraal.algorithms.descent import Optimiser
from kraal.algorithms.optimisers import make_rule
from kraal.collect import unrolls
from kraal.envs import Part
from kraal.learning.moments import Moments, add_batch
from kraal.learning.schedules import Schedule
from kraal.models.distributions import Categorical
from kraal.models.layers import Dense, normaliser
from parl.algorithms import IMPALA


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_moments_of_parts_are_the_moments_of_the_whole(sizes):
    data = np.random.default_rng(0).normal(3, 2, (sum(sizes), 4))
    moments = Moments(np.zeros(4), np.ones(4), 0)
    for part in np.split(data, np.cumsum(sizes)[:-1]):
        moments = add_batch(moments, part)
    np.testing.assert_allclose(moments.mean, data.mean(0))
    np.testing.assert_allclose(moments.variance, data.var(0), atol=1e-12)


def test_actions_are_drawn_in_proportion():
    logits = np.tile(np.log([0.1, 0.6, 0.3]) + 7, (20_000, 1))
    actions = Categorical(torch.tensor(logits)).sample(np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(actions) / len(actions), [0.1, 0.6, 0.3], atol=0.015)


def test_schedules():
    pieces = [(0, 1.0), (10, 0.5), (20, 0.1)]
    assert [Schedule(pieces, 100).at(0, n) for n in (0, 9, 10, 1000)] == [1.0, 1.0, 0.5, 0.1]
    assert [Schedule(1.0, 999, 100).at(n, 0) for n in (0, 50, 500)] == [1.0, 0.5, 0.05]
    assert [Schedule(lambda done: 2 * done, 100).at(n, 0) for n in (0, 25, 500)] == [0, 0.5, 2]


@given(st.integers(0, 1000), st.sampled_from([1, 3]))
def test_packing_is_exact_across_resets(seed, channels):
    rng = np.random.default_rng(seed)
    frames = rng.integers(256, size=(3, 9, channels, 5, 6), dtype=np.uint8)
    rows = np.stack([frames[:, t : t + 4].reshape(3, -1, 5, 6) for t in range(6)], axis=1)
    rows[rng.random((3, 6)) < 0.2] = 7
    batch = {"obs": np.concatenate(rows[:, :-1]), "bootstrap_obs": rows[:, -1]}
    np.testing.assert_equal(unrolls.unpack(unrolls.pack(batch, 4)), batch)


def test_packing_sends_even_noise_about_once():
    frames = np.random.default_rng(0).integers(256, size=(24, 42, 42), dtype=np.uint8)
    rows = np.stack([frames[t : t + 4] for t in range(21)])
    packed = unrolls.pack({"obs": rows[:-1], "bootstrap_obs": rows[-1:]}, 4)
    assert len(packed["packed_obs"][0]) < 1.01 * frames.nbytes


def optimiser_for(model, kind, max_grad_norm):
    parameters = list(model.parameters())
    return Optimiser(parameters, make_rule(kind, parameters), max_grad_norm)


@pytest.mark.parametrize("kind", ["adam", "rmsprop", "soap"])
def test_a_restored_optimiser_takes_the_same_step(kind):
    def step(model, optimiser):
        optimiser.minimise(model(torch.ones(2, 3)).square().sum(), 0.1)

    first, second = Dense(3, 2), Dense(3, 2)
    optimisers = [optimiser_for(model, kind, 1.0) for model in (first, second)]
    step(first, optimisers[0])
    second.load_state_dict(first.state_dict())
    optimisers[1].set_state(optimisers[0].get_state())
    step(first, optimisers[0])
    step(second, optimisers[1])
    assert torch.equal(first.weight, second.weight)


def test_rmsprop_smooths_squared_gradients_and_does_not_decay_weights():
    model = Dense(3, 1)
    before = model.weight.detach().clone()
    optimiser_for(model, "rmsprop", 40).minimise(model(torch.zeros(3)).sum(), 0.01)
    assert torch.equal(model.weight, before)
    assert model.bias.item() == pytest.approx(-0.01 / (1 - 0.99) ** 0.5)


def test_a_non_finite_loss_leaves_the_weights_alone():
    model = Dense(3, 1)
    before = model.weight.detach().clone()
    with pytest.raises(FloatingPointError, match="nan"):
        IMPALA(model, 2, 0.9, 0.5, 1.0, 1.0).minimise(model.weight.sum() * np.nan, 0.1)
    assert torch.equal(model.weight, before)


def test_a_grid_of_flags_reaches_the_layers_as_floats_without_standardising():
    scale = normaliser(Part("", "grid", (2, 6, 7), "uint8", span=1.0), standardise=False)
    assert scale(torch.ones(1, 2, 6, 7, dtype=torch.uint8)).dtype == torch.float32
