"""Running the application: in this process, with or without remote actors."""

import impala_config
from kraal import training
from tests.training.support import flags


def vector_config(env_name, **changes):
    name = env_name if "-v" in env_name else f"tests.probes:{env_name}-v0"
    base = impala_config.config | impala_config.vector_config
    return base | {"env_name": name, "actor_seed": 0} | changes


def actor_and_agent(config):
    """Return a plain actor, and a learner's agent whose weights it has."""
    import torch

    from actor import Actor
    from atari_agent import AtariAgent

    actor = Actor._original(config)
    torch.manual_seed(0)
    agent = AtariAgent.build(config, actor.envs.spaces.obs_shape, actor.envs.spaces.act_dim)
    actor.set_weights(agent.get_weights())
    return actor, agent


def train_in_turn(config, updates, learning_rate):
    """Return the agent, and its mean score over the last tenth of the updates."""
    actor, agent = actor_and_agent(config)
    for update in range(updates):
        if update == updates * 9 // 10:
            actor.get_metrics()
        agent.learn(actor.sample(), learning_rate * (1 - update / updates), -0.01)
        actor.set_weights(agent.get_weights())
    scores = actor.get_metrics()["episode_rewards"]
    return agent, sum(scores) / len(scores)


def train_here(**settings):
    import train

    return training.train(train.RECIPE, flags(**settings))
