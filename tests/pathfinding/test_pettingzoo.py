import warnings

import pytest

from kraal.envs.pathfinding import Instance, parallel_env

with warnings.catch_warnings(action="ignore"):
    from pettingzoo.test import parallel_api_test, parallel_seed_test


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # from other tests' garbage
@pytest.mark.filterwarnings("error")
def test_the_parallel_interface():
    parallel_api_test(parallel_env((5, 8), agents=5, max_steps=30), num_cycles=100)
    parallel_seed_test(lambda: parallel_env((5, 8), agents=9, max_steps=30), num_cycles=50)


def test_a_seed_repeats_maps_and_contests():
    env = parallel_env((4, 6), agents=10)

    def play(seed):
        env.reset(seed=seed)
        moves = [{name: (i + t) % 5 for i, name in enumerate(env.agents)} for t in range(20)]
        return [env.step(actions)[4] for actions in moves]

    assert play(1) == play(1) != play(2)


def test_a_given_instance_is_played_to_its_end():
    instance = Instance([[0, 0, 0]], [(0, 0), (0, 1)], [(0, 1), (0, 2)])
    env = parallel_env(instance=instance, render_mode="rgb_array")
    obs, infos = env.reset()
    assert env.observation_space("agent_0").contains(obs["agent_0"])
    assert infos["agent_1"]["neighbours"] == ["agent_1", "agent_0"]
    with pytest.raises(ValueError, match="agent_1"):
        env.step({"agent_0": 4})
    _, rewards, terminated, truncated, infos = env.step({"agent_0": 4, "agent_1": 4})
    assert rewards == {"agent_0": 3, "agent_1": 3}
    assert all(terminated.values()) and not any(truncated.values()) and not env.agents
    assert infos["agent_1"]["position"] == (0, 2)
    assert env.render().shape == (48, 144, 3)
    with pytest.raises(RuntimeError, match="reset"):
        env.step({})
