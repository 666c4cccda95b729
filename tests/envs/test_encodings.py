"""Generated spaces, how observations are read, and the loose forms of real environments."""

import itertools
import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

from kraal.envs import EnvOptions, EnvOutputError, describe, make_envs
from kraal.envs._actions import Actions
from kraal.envs._nests import from_json, leaves, to_json
from tests.api import tasks
from tests.cli.support import kraal, succeed

small = st.integers(-3, 3)


@st.composite
def boxes(draw):
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.int64, np.uint8]))
    shape = draw(st.sampled_from([(), (1,), (2, 1)]))
    low = abs(draw(small)) if dtype == np.uint8 else draw(small) * 10
    high = low + draw(st.integers(0, 4))
    if dtype != np.uint8:
        low, high = draw(st.sampled_from([low, -np.inf])), draw(st.sampled_from([high, np.inf]))
    return Box(low, high, shape, dtype)


leaf_spaces = st.one_of(
    boxes(),
    st.builds(Discrete, st.integers(1, 4), start=small),
    st.lists(st.integers(1, 3), min_size=1, max_size=3).map(lambda n: MultiDiscrete(n, start=n)),
    st.sampled_from([1, 2, (2, 1)]).map(MultiBinary),
)
spaces = st.recursive(
    leaf_spaces,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1, max_size=2).map(Dict)
    ),
    max_leaves=3,
)


def encoded(actions, rng, count, reach=1):
    columns = [rng.integers(size, size=count) for size in actions.factors]
    rows = np.stack([*columns, *rng.uniform(-reach, reach, (len(actions.low), count))], axis=1)
    return (
        rows.astype(np.float32) if actions.choices or len(actions.low) else rows[:, 0].astype(int)
    )


@given(spaces)
def test_every_decoded_action_is_in_its_space(space):
    actions, rng = Actions(space), np.random.default_rng(0)
    for reach in (1, 1e6):
        assert all(each in space for each in actions.decode(encoded(actions, rng, 20, reach)))


@given(leaf_spaces)
def test_every_valid_action_is_reached_and_whole_numbers_equally_often(space):
    actions = Actions(space)
    drawn = np.array(actions.decode(encoded(actions, np.random.default_rng(0), 3000)))
    drawn = drawn.reshape(3000, -1).astype(float)
    if not isinstance(space, Box):
        combinations = itertools.product(*map(range, actions.factors))
        assert len({*map(tuple, drawn)}) == len([*combinations])
        return
    low, high = actions.low[0], actions.high[0]
    assert np.ptp(drawn[:, 0]) >= 0.99 * min(high - low, 2)
    for bound in (bound for bound in (low, high) if np.isfinite(bound)):
        assert abs(drawn - bound).min() < 0.05
    if space.dtype.kind != "f" and space.is_bounded():
        counts = np.bincount((drawn[:, 0] - low).astype(int))
        assert len(counts) == high - low + 1 and counts.min() > 0.8 * counts.mean()


@given(spaces)
def test_a_space_comes_back_from_strict_json(space):
    back = from_json(json.loads(json.dumps(to_json(space), allow_nan=False)))
    assert back == space
    for (_, ours), (_, theirs) in zip(leaves(back), leaves(space), strict=True):
        assert not isinstance(ours, Box) or ours.is_bounded() == theirs.is_bounded()


class Fixed(gymnasium.Env):
    def __init__(self, space, obs=None, result=None, info=None, actions=Discrete(2)):  # noqa: B008
        self.observation_space, self.action_space, self.info = space, actions, info or {}
        space.seed(0)
        self.obs, self.result = space.sample() if obs is None else obs, result

    def reset(self, *, seed=None, options=None):
        return self.obs, self.info

    def step(self, action):
        return self.result or (self.obs, 0, False, False, self.info)


def options(*args, obs_kind=None, **kwargs):
    return EnvOptions("own", env_source=lambda: Fixed(*args, **kwargs), obs_kind=obs_kind)


@given(spaces)
def test_vector_parts_are_flattened_as_gymnasium_does(space):
    envs = make_envs(options(space), 1)
    expected = gymnasium.spaces.flatten(space, Fixed(space).obs)
    np.testing.assert_allclose(envs.obs[0], np.asarray(expected, np.float32))


@pytest.mark.parametrize(
    ("space", "obs", "kind", "shape"),
    [
        (Box(0, 255, (64, 96, 3), np.uint8), None, "picture", (12, 42, 42)),
        (Box(0, 255, (3, 32, 32), np.uint8), None, "picture", (12, 32, 32)),
        (Box(0, 1, (64, 64, 3)), None, "picture", (12, 42, 42)),
        (Box(0, 255, (4, 84, 84), np.uint8), None, "frames", (4, 42, 42)),
        (Box(0, 255, (2, 48, 48, 3), np.uint8), None, "frames", (6, 42, 42)),
        (Box(0, 2, (6, 7), np.uint8), None, "vector", (42,)),
        (Box(0, 255, (7, 7, 3), np.uint8), None, "vector", (147,)),
        (Box(0, 255, (50, 50, 3), np.uint8), np.full((50, 50, 3), 4), "grid", (3, 50, 50)),
        (Box(-1, 1, (19, 19), np.int8), None, "grid", (1, 19, 19)),
        (Box(-np.inf, np.inf, (30, 20)), None, "vector", (600,)),
    ],
)
def test_each_array_is_read_as_what_it_is(space, obs, kind, shape):
    envs = make_envs(options(space, obs), 1)
    assert (envs.spaces.kinds, envs.spaces.obs_shape) == ({"": kind}, shape)
    if kind == "grid":
        assert sorted(envs.obs.ravel()) == sorted(Fixed(space, obs).obs.ravel())


def test_a_setting_overrules_the_reading():
    space = Dict(board=Box(0, 2, (6, 7), np.uint8), noise=Box(0, 1, (9,)))
    found = describe(options(space, obs_kind={"board": "grid", "noise": "ignore"}))
    assert (found.obs_shape, found.obs_dtype) == ((1, 6, 7), np.uint8)
    with pytest.raises(ValueError, match="'bord', and its parts are"):
        describe(options(space, obs_kind={"bord": "grid"}))


@pytest.mark.parametrize(
    ("space", "obs", "words"),
    [
        (Box(0, 255, (24, 24, 3), np.uint8), np.full((24, 24, 3), 0.5), "uint8 of its space"),
        (Box(0, 255, (24, 24, 3), np.uint8), np.full((24, 24, 3), 300), "from 300 to 300"),
        (Discrete(3), -1, "outside Discrete"),
        (MultiDiscrete([2, 2]), [0.5, 1], "outside MultiDiscrete"),
        (Dict(a=Discrete(2)), {"b": 0}, "KeyError"),
        (Box(0, 1, (2,)), {"a": 0}, "that is a dict"),
    ],
)
def test_values_that_do_not_fit_their_space_are_named(space, obs, words):
    with pytest.raises(EnvOutputError, match=words):
        make_envs(options(space, obs), 1)


@pytest.mark.parametrize(
    "result",
    [
        (3, np.array([2.0]), np.array([True]), 0, None),
        [[[3]], np.int8(2), 1, None, {}],
        (np.float64(3), [2], np.True_, np.array(False), {}),
    ],
)
def test_loose_forms_are_taken(result):
    step = make_envs(options(Box(0, 9, (1,)), result=result), 1).step(np.zeros(1, int))
    assert (step.rewards[0], step.dones[0], step.truncated[0], step.final_obs[0]) == (2, 1, 0, 3)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (([0], 1, False, {}), r"4 values from step\(\)"),
        (([0], [1, 2], False, False, {}), "not one finite number"),
        (([0], 1, [True, False], False, {}), "not one truth value"),
        (([0], 1, False, False, {"action_mask": [0, 0]}), "step 1 .* forbids every action"),
        (([0], 1, False, False, {"action_mask": [1, 1, 1]}), "3 entries"),
    ],
)
def test_other_forms_are_described_truthfully(result, words):
    envs = make_envs(options(Box(0, 9, (1,)), result=result, info={"action_mask": [1, 0]}), 1)
    with pytest.raises(EnvOutputError, match=words):
        envs.step(np.zeros(1, int))


def test_a_mask_that_comes_only_with_steps_is_found():
    result = ([0], 1, False, False, {"action_mask": [0, 1]})
    assert describe(options(Box(0, 9, (1,)), result=result)).mask_source == "info"


def test_agents_with_differing_spaces_are_refused():
    class Unlike(tasks.Leavers):
        def action_space(self, agent):
            return Discrete(3 if agent == "c" else 2)

    with pytest.raises(ValueError, match=r"differ: a has .* and c has"):
        describe(EnvOptions("own", env_source=Unlike))


def test_check_reports_the_reading_the_recipes_and_faults():
    report = succeed("check", "tests.api.tasks:MaskedRecall", "--env_kwargs", '{"where": "method"}')
    for words in (
        "masked by action_masks()",
        "steps a second",
        "fit: ppo, impala, dqn.",
        "Not sac",
    ):
        assert words in report.stdout
    assert "Warning" not in report.stdout and "kraal train ppo --env_name" in report.stdout
    for env, advice in [
        ("tests.few_steps.tasks:FlipBits", "kraal train dqn"),
        ("tests.few_steps.tasks:Corridor", "kraal train ppo --exploration_bonus"),
        ("tests.games.games:Nim", "The policy player plays player_0, player_1."),
    ]:
        assert advice in succeed("check", env).stdout
    assert "One seed gave two" in succeed("check", "tests.probes:Unseeded-v0").stdout
    for name, words in (("NanObs", "at its step 3"), ("Raises", "the simulator broke")):
        result = kraal("check", f"tests.probes:{name}-v0")
        assert result.exit_code == 1 and words in result.stderr
