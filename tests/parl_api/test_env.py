"""`parl.env` on old gym and on Gymnasium, with the real emulator."""

import importlib.util

import cv2
import gymnasium
import numpy as np
import pytest

from parl.env import (
    V_GYM_CHANGED,
    V_NPRANDOM_CHANGED,
    ActionMappingWrapper,
    CompatWrapper,
    is_gym_version_ge,
)
from parl.env import atari_wrappers as atari
from parl.env.atari_wrappers import MonitorEnv, get_wrapper_by_cls, wrap_deepmind
from parl.env.mujoco_wrappers import (
    RunningMeanStd,
    TimeLimitMaskEnv,
    VecNormalize,
    VecNormalizeEnv,
    get_ob_rms,
    wrap_rms,
)
from parl.env.multiagent_env import MAenv
from parl.env.vector_env import VectorEnv


@pytest.fixture(params=["gym", "gymnasium"])
def library(request):
    return pytest.importorskip(request.param)


class OldCounter:
    """In the style of gym 0.21. Its observation and reward are the episode's step count."""

    observation_space = gymnasium.spaces.Box(0, 255, (1,))
    action_space = gymnasium.spaces.Box(np.float32([-2, 10]), np.float32([2, 11]))

    def __init__(self, length=3):
        self.length = length

    def seed(self, seed):
        self.seeded = seed

    def reset(self):
        self.steps = 0
        return np.zeros(1)

    def step(self, action):
        self.steps, self.action = self.steps + 1, action
        return np.full(1, float(self.steps)), self.steps, self.steps == self.length, {}


def play(env, action=0):
    """Play one episode, and return its steps."""
    env.reset()
    steps = [env.step(action)]
    while not steps[-1][2]:
        steps.append(env.step(action))
    return steps


def stages(env):
    inner = stages(env.env) if type(env.env).__module__.startswith("parl.env") else []
    return [*inner, type(env).__name__]


@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1", "PongNoFrameskip-v4", "ALE/Pong-v5"])
def test_old_gym_works_on_numpy_2(name):
    gym = pytest.importorskip("gym")
    env = gym.make(name)
    env.reset(seed=0)
    assert env.observation_space.contains(env.step(env.action_space.sample())[0])
    assert isinstance(env.action_space, gym.spaces.Discrete) and env._max_episode_steps >= 500
    assert not hasattr(np, "bool8")


@pytest.mark.parametrize("name", ["CartPole-v1", "PongNoFrameskip-v4"])
def test_a_discrete_action_may_come_as_an_array_of_one(library, name):
    plain, boxed = (CompatWrapper(library.make(name)) for _ in range(2))
    plain.reset(seed=0), boxed.reset(seed=0)
    np.testing.assert_array_equal(boxed.step(np.array([1]))[0], plain.step(1)[0])


@pytest.mark.parametrize("name", ["Hopper-v4", "Swimmer-v4", "Walker2d-v4", "HalfCheetah-v4"])
def test_old_gym_works_on_todays_mujoco(name):
    gym, _ = pytest.importorskip("gym"), pytest.importorskip("mujoco")
    env = ActionMappingWrapper(CompatWrapper(gym.make(name)))
    env.reset()
    assert env.observation_space.contains(env.step(env.action_space.sample())[0])
    assert isinstance(env.action_space, gym.spaces.Box) and env._max_episode_steps == 1000


def test_every_episode_runs_to_the_step_limit(library):
    env = CompatWrapper(library.make("MountainCar-v0", max_episode_steps=7))
    assert env._max_episode_steps == 7
    for limit in (7, 7, 4, 4):
        env._max_episode_steps = limit
        steps = play(env)
        assert len(steps) == env._elapsed_steps == limit
        assert steps[-1][3]["TimeLimit.truncated"] is True
    assert "TimeLimit.truncated" not in play(CompatWrapper(library.make("CartPole-v1")))[-1][3]


def test_a_seed_fixes_the_stream_and_not_every_start(library):
    def starts():
        env = MonitorEnv(CompatWrapper(library.make("CartPole-v1")))
        env.seed(np.int64(3))
        return [tuple(env.reset()) for _ in range(3)]

    assert starts() == starts() and len(set(starts())) == 3


def test_wrappers_pass_attributes_on(library):
    with CompatWrapper(library.make("CartPole-v1", render_mode="rgb_array")) as env:
        env.reset()
        assert env.gravity == 9.8 and env.spec.id == "CartPole-v1" and env.action_space.n == 2
        assert MonitorEnv(env).render(mode="rgb_array").ndim == 3
        assert not hasattr(env, "anything")


def test_old_style_environments_pass_through():
    env = CompatWrapper(CompatWrapper(OldCounter()))
    env.seed(5)
    assert [step[1] for step in play(env)] == [1, 2, 3] and env.unwrapped.seeded == 5

    pairs, spaces = OldCounter(), gymnasium.spaces
    pairs.observation_space = spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Discrete(2))])
    pairs.reset = lambda: (1, {"a": 0})
    assert CompatWrapper(pairs).reset() == (1, {"a": 0})


def test_gym_versions():
    assert (V_GYM_CHANGED, V_NPRANDOM_CHANGED) == ("0.26.0", "0.22.0")
    assert is_gym_version_ge(V_GYM_CHANGED) and is_gym_version_ge("0.9")
    assert not is_gym_version_ge("10.0.0")


def test_each_action_dimension_maps_to_its_own_bounds(library):
    env = ActionMappingWrapper(OldCounter())
    env.reset()
    for given, mapped in [([-1, -1], [-2, 10]), ([0.5, 0], [1, 10.5]), ([1.0005, 1], [2, 11])]:
        env.step(np.array(given))
        np.testing.assert_allclose(env.action, mapped)
    for wrong in (1.01, np.nan):
        with pytest.raises(AssertionError, match="Keep it in"):
            env.step(np.array([0, wrong]))
    env.step(np.zeros((2, 1)))
    assert env.action.tolist() == [[0], [10.5]]
    for shape in (), (1,), (3,), (4, 1):
        with pytest.raises(ValueError, match=r"It must be \(2,\)"):
            env.step(np.zeros(shape))
    with pytest.raises(AssertionError, match="Box"):
        ActionMappingWrapper(library.make("CartPole-v1"))


def test_action_mapping_keeps_the_style_of_what_it_wraps(library):
    new = ActionMappingWrapper(library.make("Pendulum-v1"))
    new.seed(1)
    obs, _ = new.reset()
    assert len(new.step(np.zeros(1))) == 5
    for old in CompatWrapper(new), ActionMappingWrapper(CompatWrapper(new.env)):
        old.seed(1)
        np.testing.assert_array_equal(old.reset(), obs)
        assert [len(step) for step in play(old, np.zeros(1))] == [4] * 200


def test_vector_env_resets_in_the_same_step(library):
    bare = library.make("MountainCar-v0", max_episode_steps=3)
    vector = VectorEnv([OldCounter(2), bare])
    assert vector.envs_num == 2 and [obs.shape for obs in vector.reset()] == [(1,), (2,)]
    steps = [vector.step([0, 0]) for _ in range(3)]
    assert [obs[0][0] for obs, *_ in steps] == [1, 0, 1]
    assert [step[1] for step in steps] == [[1, -1], [2, -1], [1, -1]]
    assert [step[2] for step in steps] == [[False, False], [True, False], [False, True]]
    with pytest.raises(ValueError, match="Give 2"):
        vector.step([0])


def test_monitor_files_a_game_at_the_next_reset():
    env = MonitorEnv(OldCounter())
    episode = play(env)[-1][3]["episode"]
    assert (episode["r"], episode["l"]) == (6, 3) and episode["t"] > 0
    assert env.get_episode_rewards() == []
    env.reset()
    assert list(env.next_episode_results()) == [(6, 3)]
    env.env.length = 2
    play(env)
    env.reset()
    assert list(env.next_episode_results()) == [(3, 2)] and not list(env.next_episode_results())
    assert env.get_episode_lengths() == [3, 2] and env.get_total_steps() == 5


def test_test_env_reports_after_each_round_of_games():
    env = atari.TestEnv(MonitorEnv(counter := OldCounter()), test_episodes=2)
    reports = []
    for counter.length in (1, 2, 3, 4):
        play(env)
        env.reset()
        reports.append((env.get_real_done(), env.get_eval_rewards()))
    assert reports == [(False, None), (True, [1, 3]), (False, None), (True, [6, 10])]


def test_get_wrapper_by_cls(library):
    outer = MonitorEnv(MonitorEnv(library.make("CartPole-v1")))
    assert get_wrapper_by_cls(CompatWrapper(outer), MonitorEnv) is outer
    assert get_wrapper_by_cls(outer, library.wrappers.TimeLimit) is outer.env.env
    assert get_wrapper_by_cls(outer, CompatWrapper) is None


def test_deepmind_stages_and_shapes(library):
    pong = library.make("PongNoFrameskip-v4")
    assert stages(wrap_deepmind(pong, test=True)) == [
        *("CompatWrapper", "MonitorEnv", "NoopResetEnv", "MaxAndSkipEnv", "EpisodicLifeEnv"),
        *("FireResetEnv", "WarpFrame", "ClipRewardEnv", "FrameStack", "TestEnv"),
    ]
    freeway = stages(wrap_deepmind(library.make("ALE/Freeway-v5")))
    assert "MaxAndSkipEnv" not in freeway and "FireResetEnv" not in freeway
    for options, shape in [
        ({}, (84, 84, 4)),
        ({"dim": 42, "obs_format": "NCHW"}, (4, 42, 42)),
        ({"framestack": False}, (84, 84)),
    ]:
        env = wrap_deepmind(pong, **options)
        assert env.observation_space == library.spaces.Box(0, 255, shape, np.uint8)
        for obs in (env.reset(), env.step(0)[0]):
            assert (obs.shape, obs.dtype) == (shape, np.uint8)
    with pytest.raises(TypeError, match="not an Atari"):
        wrap_deepmind(library.make("CartPole-v1"))


def test_frames_match_the_bare_emulator(library):
    env = wrap_deepmind(library.make("PongNoFrameskip-v4"), 42, obs_format="NCHW")
    env.seed(1)
    stack = env.reset()
    assert (stack == stack[0]).all()
    noops = env.get_total_steps() - 8
    bare = gymnasium.make("PongNoFrameskip-v4")
    bare.reset(seed=1)
    for action in [0] * noops + [1] * 4 + [2] * 4:
        bare.step(action)
    for action in np.random.default_rng(0).integers(6, size=30):
        frames = [bare.step(action)[0] for _ in range(4)]
        grey = cv2.cvtColor(np.maximum(*frames[2:]), cv2.COLOR_RGB2GRAY)
        expected = [*stack[1:], cv2.resize(grey, (42, 42), interpolation=cv2.INTER_AREA)]
        stack = env.step(action)[0]
        np.testing.assert_array_equal(stack, expected)


def test_games_start_with_1_to_noop_max_noops():
    counter = OldCounter(length=99)
    counter.np_random = np.random.default_rng(0)
    env = atari.NoopResetEnv(counter)
    assert {env.reset()[0] for _ in range(500)} == set(range(1, 31))


def test_three_lives_are_three_episodes_and_one_true_score():
    env = wrap_deepmind(gymnasium.make("SpaceInvadersNoFrameskip-v4"), dim=42)
    env.seed(0)
    lives = [play(env, action=1) for _ in range(3)]
    assert ["episode" in steps[-1][3] for steps in lives] == [False, False, True]
    frames = env.unwrapped.ale.getEpisodeFrameNumber()
    env.reset()
    rewards = [step[1] for steps in lives for step in steps]
    [(score, length)] = get_wrapper_by_cls(env, MonitorEnv).next_episode_results()
    assert set(rewards) == {0, 1} and score >= 5 * sum(rewards) and length == frames


def test_wrap_rms():
    env = wrap_rms(OldCounter(), gamma=0.5)
    steps = play(env)
    seen, returns = np.arange(4), np.array([1, 2.5, 4.25])
    assert steps[-1][0] == pytest.approx((3 - seen.mean()) / seen.std(), 1e-3)
    assert steps[-1][1] == pytest.approx(3 / returns.std(), 1e-3)
    assert steps[0][1] == 10 and steps[-1][3]["episode"]["r"] == 6

    frozen = wrap_rms(OldCounter(), gamma=0.5, test=True, ob_rms=get_ob_rms(env))
    replayed = play(frozen)
    assert replayed[-1][0] == steps[-1][0] and [step[1] for step in replayed] == [1, 2, 3]
    assert get_ob_rms(frozen).count == pytest.approx(4, 1e-3) and get_ob_rms(OldCounter()) is None


def test_a_time_limit_is_marked_and_a_real_end_is_not(library):
    def marks(env):
        return [step[3].get("bad_transition") for step in play(env)]

    for wrap in TimeLimitMaskEnv, lambda env: wrap_rms(env, 0.99):
        env = wrap(library.make("MountainCar-v0", max_episode_steps=3))
        assert marks(env) == marks(env) == [None, None, True]
        assert not any(marks(wrap(library.make("CartPole-v1"))))
    old = OldCounter()
    old._max_episode_steps = 3
    assert marks(wrap_rms(old, 0.99)) == [None, None, True]


def test_the_normalisers_options():
    assert VecNormalize is VecNormalizeEnv
    raw = play(VecNormalizeEnv(OldCounter(), False, False))
    assert [(obs[0], reward) for obs, reward, *_ in raw] == [(1, 1), (2, 2), (3, 3)]
    clipped = play(VecNormalizeEnv(OldCounter(), clipob=0.5, cliprew=0.25))
    assert [(obs[0], reward) for obs, reward, *_ in clipped] == [(0.5, 0.25)] * 3
    obs, reward, *_ = play(VecNormalizeEnv(OldCounter(), epsilon=1e6))[-1]
    assert (obs[0], reward) == pytest.approx((1.5e-3, 3e-3), 1e-3)


def test_moments_add_up_as_their_batches_do():
    rows = np.random.default_rng(0).normal(3, 2, (12, 2))
    statistics = RunningMeanStd(epsilon=0, shape=(2,))
    for batch in rows[:5], rows[5:]:
        statistics.update_from_moments(batch.mean(0), batch.var(0), len(batch))
    np.testing.assert_allclose([statistics.mean, statistics.var], [rows.mean(0), rows.var(0)])
    assert statistics.count == 12


TEAMS = {"simple": 1, "simple_adversary": 3, "simple_crypto": 3, "simple_push": 2}
TEAMS |= {"simple_speaker_listener": 2, "simple_spread": 3, "simple_tag": 4, "simple_world_comm": 6}


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("scenario", TEAMS)
def test_particle_scenarios(scenario, continuous):
    pytest.importorskip("mpe2")
    spaces = importlib.import_module(
        "gym" if importlib.util.find_spec("gym") else "gymnasium"
    ).spaces
    env = MAenv(scenario, continuous)
    assert env.n == len(env.agents_name) == TEAMS[scenario] and env.max_num_agents == env.n
    assert {type(space) for space in env.action_space} == {
        spaces.Box if continuous else spaces.Discrete
    }
    assert {type(size) for size in env.obs_shape_n + env.act_shape_n} == {int}
    assert [len(obs) for obs in env.reset()] == env.obs_shape_n
    steps = [env.step([np.linspace(-1, 1, size) for size in env.act_shape_n]) for _ in range(25)]
    assert all(type(part) is list and len(part) == env.n for part in steps[0])
    assert [step[2] for step in steps] == [[False] * env.n] * 24 + [[True] * env.n]
    with pytest.raises(RuntimeError, match="reset"):
        env.step([np.zeros(size) for size in env.act_shape_n])


@pytest.mark.parametrize(
    ("continuous", "played"), [(False, 2), (True, np.float32([0, 0.5, 1, 0.75, 0.25]))]
)
def test_particle_actions_reach_the_simulator(continuous, played):
    bare = pytest.importorskip("mpe2.simple_v3").parallel_env(continuous_actions=continuous)
    env = MAenv("simple", continuous)
    env.seed(3), env.reset(), bare.reset(seed=3)
    observations, rewards, *_ = bare.step({"agent_0": played})
    (obs,), (reward,), *_ = env.step([np.array([-1, 0, 1.0005, 0.5, -0.5])])
    assert (obs == observations["agent_0"]).all() and reward == rewards["agent_0"]

    with pytest.raises(ValueError, match="vector of 5"):
        env.step([2])
    with pytest.raises(ValueError, match="Give 1"):
        env.step([])
    with pytest.raises(AssertionError, match="simple_spread"):
        MAenv("simple_reference")
    if continuous:
        with pytest.raises(AssertionError, match="Keep it in"):
            env.step([np.full(5, 1.01)])
