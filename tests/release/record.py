"""Writes tests/fixtures/release-0.1.0. Only that release may run it, since it is the reference.

From the root of this checkout, with a Python that has the release installed:
    python -m tests.release.record [names | RUN]...
"""

import ast
import importlib
import inspect
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import kraal
import parl
from kraal.cli import main as kraal_command
from kraal.cluster.cli import main as xparl_command
from kraal.training.storage import load_state
from tests.release import support
from tests.release.support import APPLICATION, FIXTURES

ALL = "--actor_num 1 --master_address local --device cpu --hidden_size 4 --learner_threads 1"
IMPALA = "--env_num 2 --sample_batch_steps 10 --train_batch_size 20 --warmup_steps 0"
PPO = "--env_num 2 --sample_batch_steps 10 --train_batch_size 20 --epochs 2"
SAC = "--rollout_steps 10 --warmup_steps 20 --batch_size 8 --replay_size 500 --max_episode_steps 10"
APEX = (
    "--env_num 4 --state_size 4 --rollout_steps 40 --warmup_steps 1 --batch_size 8 "
    "--min_agents 2 --max_agents 3 --min_side 5 --max_side 5 --max_episode_steps 4 "
    "--replay_ratio 0.25 --replay_mb 1 --lr_decay False --lr 0.02"
)
PONG, CARTPOLE = "--env_name PongNoFrameskip-v4", "--env_name CartPole-v1"
OWN = "--env_dim 8 --env_name tests.release.envs:Released"

RUNS = {
    "impala-pictures": f"{IMPALA} {PONG}",
    "impala-parl": f"{IMPALA} {PONG} --preset parl",
    "impala-lstm": f"{IMPALA} {CARTPOLE} --lstm",
    "impala-paddle": f"{IMPALA} {CARTPOLE} --framework paddle",
    "impala-deterministic": f"{IMPALA} {CARTPOLE} --deterministic",
    "impala-own-model": f"{IMPALA} {CARTPOLE}",
    "impala-dict-multidiscrete": f"{IMPALA} {OWN}DictAndMultiDiscrete-v0",
    "ppo-discrete": f"{PPO} {CARTPOLE}",
    "ppo-continuous": f"{PPO} --env_name Pendulum-v1 --max_episode_steps 10",
    "ppo-pictures-fast": f"{PPO} {PONG} --env_dim 14",
    "ppo-pictures-nature": f"{PPO} {PONG} --env_dim 8 --preset nature",
    "ppo-deterministic": f"{PPO} {CARTPOLE} --deterministic",
    "ppo-dict": f"{PPO} {OWN}DictWithPicture-v0",
    "ppo-multidiscrete": f"{PPO} {OWN}MultiDiscreteActions-v0",
    "ppo-integer-box": f"{PPO} {OWN}IntegerBoxActions-v0",
    "ppo-board": f"{PPO} {OWN}SmallBoard-v0",
    "ppo-float-picture": f"{PPO} {OWN}FloatPicture-v0",
    "ppo-action-mask": f"{PPO} {OWN}ActionMask-v0",
    "sac-plain": SAC,
    "sac-deterministic": f"{SAC} --deterministic",
    "apex-dense": APEX,
    "apex-conv": f"{APEX} --network conv --optimizer adam",
}
# Steps at the first checkpoint, and between any two. Ape-X updates once in its last stretch.
STEPS = {"impala": (60, 40), "ppo": (60, 40), "sac": (50, 10), "apex": (1000, 60)}
LARGE = ("pictures", "parl", "board", "apex")  # these keep one checkpoint, which is also the best


def record_run(name, folder):
    run, app = folder / name, support.application_for(name, folder)
    first, more = STEPS[name.partition("-")[0]]
    flags = f"{ALL} {RUNS[name]} --total_steps {first}".split()
    support.train(name, app, *flags, "--run_dir", run)
    if not any(word in name for word in LARGE):
        older = support.newest_checkpoint(run)
        support.train(name, app, "--resume", run, "--total_steps", first + more)
        (run / "checkpoints" / "best.safetensors").unlink()  # so that best and newest differ
        older.rename(run / "checkpoints" / "best.safetensors")
    (run / ".lock").unlink(missing_ok=True)

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(FIXTURES / f"{name}.tar.xz", "w:xz") as archive:
        archive.add(run, name, filter=anonymous)

    expected = {}
    for best in (False, True)[: 1 + (run / "checkpoints" / "best.safetensors").exists()]:
        expected["best" if best else "newest"] = {
            "outputs": support.outputs(run, app, best),
            "eval": support.scores(run, app, best),
        }
    before, total_steps = learnt_values(run), support.history(run)[-1]["sample_steps"] + more
    support.amplify_optimiser(run)
    support.train(name, app, "--resume", run, "--total_steps", total_steps)
    expected["resumed"] = {
        "total_steps": total_steps,
        "updates": support.history(run)[-1]["updates"],
        "metric_keys": list(support.history(run)[-1]),
        "weights": {
            key: values[np.argsort(-abs(values - before[key]))[:4]].tolist()  # that moved the most
            for key, values in learnt_values(run).items()
        },
    }
    write(name, expected)


def learnt_values(run):
    arrays = load_file(run / "policy.safetensors")
    if sac := load_state(support.newest_checkpoint(run))["learner"].get("sac"):
        arrays |= {key: sac[key]["parameters"] for key in ("critics", "log_alpha")}
        arrays["targets"] = sac["targets"]
    return {key: array.ravel() for key, array in arrays.items() if "standardise" not in key}


def write(name, content):
    """One line for each second-level entry."""
    parts = [
        f" {json.dumps(key)}: {{\n"
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
        + "\n }"
        for key, entries in content.items()
    ]
    (FIXTURES / f"{name}.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")


def stable_names():
    """Yield (module, name) for all that the release's docs/architecture.md calls stable."""
    source = Path(kraal.__file__).parents[1]
    modules = ["kraal", "kraal.envs.pathfinding"]
    modules += [f"kraal.{name}" for name in ("remote", "envs", "vector", "training")]
    modules += [f"kraal.recipes.{name}" for name in ("impala", "ppo", "sac", "apex")]
    for path in sorted([*source.glob("kraal/learning/*.py"), *source.glob("parl/**/*.py")]):
        module = ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__")
        modules += [module] * ("._" not in module)
    for module in modules:
        yield from (
            (module, name) for name in getattr(importlib.import_module(module), "__all__", ())
        )
    for path in APPLICATION.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(("kraal", "parl")):
                yield from ((node.module, alias.name) for alias in node.names)


def is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] in ("kraal", parl.__name__)


def record_names():
    names = {}
    for module, name in stable_names():
        value = support.find(f"{module}:{name}")
        is_settings = hasattr(value, "model_fields")  # `settings` below covers those
        callable_ = (inspect.isclass(value) or inspect.isfunction(value)) and is_ours(value)
        names[f"{module}:{name}"] = (
            support.signature(value) if callable_ and not is_settings else None
        )
        for base in filter(is_ours, value.__mro__ if inspect.isclass(value) else ()):
            for member in vars(base):
                if not member.startswith(("_", "model_")):
                    method = getattr(value, member)
                    known = inspect.isroutine(method) and is_ours(method)
                    names[f"{module}:{name}.{member}"] = (
                        support.signature(method) if known else None
                    )

    settings = {}
    for recipe in STEPS:
        with tempfile.TemporaryDirectory() as folder:
            name = next(name for name in RUNS if name.startswith(recipe))
            settings[recipe] = support.description(support.unpack(name, Path(folder)))["config"]
    flags = {
        f"{program} {name}": [o for flag in command.params for o in flag.opts if o.startswith("-")]
        for program, group in (("kraal", kraal_command), ("xparl", xparl_command))
        for name, command in group.commands.items()
    }
    write("surface", {"names": dict(sorted(names.items())), "settings": settings, "flags": flags})


if __name__ == "__main__":
    for chosen in sys.argv[1:] or [*RUNS, "names"]:
        if chosen == "names":
            record_names()
        else:
            scratch = Path(tempfile.mkdtemp())
            record_run(chosen, scratch)
            shutil.rmtree(scratch)
