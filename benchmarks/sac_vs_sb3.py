"""Time Kraal's SAC and Stable-Baselines3's on the same work.

    pip install stable-baselines3
    python benchmarks/sac_vs_sb3.py

Both get the `sb3` preset, one environment, one learner thread and the CPU. A time covers a whole
run, imports aside: Kraal's includes starting its actor and writing its checkpoint.
"""

import argparse
import contextlib
import io
import tempfile
import time

import torch

from kraal.recipes.sac import RECIPE, SacSettings
from kraal.training import train
from kraal.training.history import read_history


def kraal(settings: SacSettings) -> int:
    """Train, and return the number of updates."""
    flags = [f"--{key}={value}" for key, value in settings.model_dump().items()]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        outcome = train(RECIPE, [*flags, f"--run_dir={folder}"])
        return int(read_history(outcome.run_dir)[-1]["updates"] or 0)


def sb3(settings: SacSettings) -> int:
    from stable_baselines3 import SAC

    model = SAC(
        "MlpPolicy",
        settings.env_name,
        learning_rate=settings.critic_lr,
        buffer_size=settings.replay_size,
        learning_starts=settings.warmup_steps,
        batch_size=settings.batch_size,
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

    def settings_for(hidden_size: int, updates: int) -> SacSettings:
        values = {**RECIPE.defaults(None), **RECIPE.presets["sb3"]}
        values |= {"env_name": arguments.env_name, "hidden_size": hidden_size}
        values |= {"total_steps": values["warmup_steps"] + updates}
        return SacSettings(**values, device="cpu", master_address="local")

    for system in (kraal, sb3):  # each imports more when it is first used
        try:
            system(settings_for(8, updates=10))
        except ModuleNotFoundError as error:
            parser.error(f"{error}. Run: pip install stable-baselines3")

    print(f"{arguments.env_name}, {arguments.updates:,} updates")
    print("| Hidden size | Kraal | Stable-Baselines3 | Ratio |\n|---|---|---|---|")
    for hidden_size in arguments.hidden_sizes:
        seconds = []
        for system in (kraal, sb3):
            start = time.perf_counter()
            updates = system(settings_for(hidden_size, arguments.updates))
            seconds.append(time.perf_counter() - start)
            if updates != arguments.updates:
                parser.error(f"{system.__name__} made {updates} updates. Ask for a multiple of 10")
        ours, theirs = seconds
        print(
            f"| {hidden_size} | {ours:.1f} s | {theirs:.1f} s | {ours / theirs:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
