"""The work of plain_ppo.py in rejax, where the environment and the whole loop are compiled."""

import json
import sys
from pathlib import Path

import jax
from rejax import PPO

ROWS, STEPS = 256, 32


def main(path):
    ppo = PPO.create(
        env="CartPole-v1",
        num_envs=ROWS,
        num_steps=STEPS,
        num_epochs=2,
        num_minibatches=4,
        learning_rate=1e-3,
        agent_kwargs={"activation": "tanh"},
    )
    state, iterate = ppo.init_state(jax.random.PRNGKey(0)), jax.jit(ppo.train_iteration)
    for rollout in range(1, 10**9):
        state = jax.block_until_ready(iterate(state))
        with Path(path).open("a") as file:
            print(
                json.dumps({"updates": rollout, "sample_steps": rollout * ROWS * STEPS}), file=file
            )


if __name__ == "__main__":
    main(sys.argv[1])
