"""Time Kraal's SAC and Stable-Baselines3's on the same work.

    pip install stable-baselines3
    python benchmarks/sac_vs_sb3.py

Both get the `sb3` preset, one environment, one learner thread and the CPU. A time covers a whole
run, imports aside: Kraal's includes starting its actor and writing its checkpoint.
"""

import argparse
from functools import partial

import torch
from sb3_race import ON_THIS_CPU, print_header, race, run_kraal, timed
from stable_baselines3 import SAC

from kraal.recipes.sac import RECIPE, SacSettings


def run_sb3(settings: SacSettings) -> int:
    """Train, and return the number of updates."""
    model = SAC(
        "MlpPolicy",
        settings.env_name,
        learning_rate=settings.critic_lr,
        buffer_size=settings.replay_size,
        learning_starts=settings.learning_starts,
        batch_size=settings.train_batch_size,
        tau=settings.tau,
        gamma=settings.gamma,
        ent_coef=f"auto_{settings.alpha}",
        policy_kwargs={"net_arch": [settings.hidden_size] * settings.hidden_layers},
        seed=settings.seed,
        device="cpu",
    )
    return model.learn(settings.total_steps)._n_updates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env_name", default="Pendulum-v1")
    parser.add_argument("--updates", type=int, default=1200, help="a multiple of 10")
    parser.add_argument("--hidden_sizes", type=int, nargs="+", default=[256])
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    def runs(hidden_size: int, updates: int) -> list[partial]:
        values = {**RECIPE.defaults(None), **RECIPE.presets["sb3"]}
        values |= {"env_name": arguments.env_name, "hidden_size": hidden_size}
        values |= {"total_steps": values["learning_starts"] + updates}
        settings = SacSettings(**values, **ON_THIS_CPU)
        return [partial(run_kraal, RECIPE, settings), partial(run_sb3, settings)]

    for run in runs(8, updates=10):  # each imports more when it is first used
        timed(run)

    print(f"{arguments.env_name}, {arguments.updates:,} updates")
    print_header("Hidden size", "Kraal", "Stable-Baselines3")
    for hidden_size in arguments.hidden_sizes:
        updates = race([hidden_size], *runs(hidden_size, arguments.updates))
        if set(updates) != {arguments.updates}:
            parser.error(f"the two made {updates} updates. Ask for a multiple of 10")


if __name__ == "__main__":
    main()
