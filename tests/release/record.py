"""Pins today's format of run folders, in tests/fixtures/run-format-N. Run it at a release.

From the root of the checkout:
    python -m tests.release.record [RUN]...

Then give the format a test file like test_format_2.py. No stored run is ever recorded again.
"""

import contextlib
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from kraal.store.migrations import FORMAT_VERSION
from kraal.store.storage import load_state
from tests.release import support

ALL = "--actor_num 1 --master_address local --device cpu --hidden_size 4 --learner_threads 1"
IMPALA = "--env_num 2 --sample_batch_steps 10 --train_batch_size 20 --learning_starts 0"
PPO = "--env_num 2 --sample_batch_steps 10 --train_batch_size 20 --epochs 2"
SAC = (
    "--sample_batch_steps 10 --learning_starts 20 --train_batch_size 8 --replay_size 500 "
    "--critic_size 4 --precision float32"
)
APEX = (
    "--env_num 4 --state_size 4 --sample_batch_actions 40 --learning_starts 1 --optimizer adam "
    "--train_batch_sequences 8 --min_agents 2 --max_agents 3 --min_side 5 --max_side 5 "
    "--max_episode_steps 4 --replay_ratio 0.25 --replay_mb 1 --lr_decay False --lr 0.02"
)
OWN = "--env_dim 8 --env_name tests.release.envs:"
VECTOR, DICT = f"{OWN}ReleasedVector-v0", f"{OWN}ReleasedMaskedDict-v0"
CONTINUOUS, PONG = f"{OWN}ReleasedContinuous-v0", "--env_name PongNoFrameskip-v4 --env_dim 14"

RUNS = {
    "impala-deterministic": f"{IMPALA} {VECTOR} --deterministic",
    "impala-lstm": f"{IMPALA} {VECTOR} --lstm",
    "impala-own-key": f"{IMPALA} {VECTOR} --own_bonus 0.25",
    "impala-own-model": f"{IMPALA} {VECTOR}",
    "impala-paddle": f"{IMPALA} {VECTOR} --framework paddle --optimizer adam",
    "impala-pictures": f"{IMPALA} {PONG} --optimizer adam",
    "ppo-deterministic": f"{PPO} {VECTOR} --deterministic",
    "ppo-gru": f"{PPO} {VECTOR} --core gru",
    "ppo-lstm": f"{PPO} {CONTINUOUS} --lstm",
    "ppo-masked-dict": f"{PPO} {DICT}",
    "ppo-team": f"{PPO} {OWN}Team --env_num 1",
    "sac-crossq": f"{SAC} {CONTINUOUS} --preset crossq",
    "sac-deterministic": f"{SAC} {CONTINUOUS} --deterministic",
    "apex-replay": f"{APEX} --checkpoint_replay",
}
# The steps of the stored run, and of its resume. Ape-X updates once in that stretch.
STEPS = {"impala": (60, 40), "ppo": (60, 40), "sac": (50, 10), "apex": (1000, 60)}


def record_run(fixture, folder):
    name, app = fixture.name, support.application_for(fixture, folder)
    first, more = STEPS[name.partition("-")[0]]
    flags = f"{ALL} {RUNS[name]} --total_steps {first}".split()
    support.train(name, app, *flags, "--run_dir", "recorded")  # relative, since the run stores it
    run = shutil.move((app or Path.cwd()) / "recorded", folder / name)
    (run / ".lock").unlink(missing_ok=True)
    (run / "checkpoints" / "best.safetensors").unlink(missing_ok=True)

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(fixture.with_suffix(".tar.xz"), "w:xz") as archive:
        archive.add(run, name, filter=anonymous)
    if "own-model" in name:
        fixture.mkdir(exist_ok=True)
        shutil.copy(app / "atari_model.py", fixture)

    newest = {"eval": support.scores(run, app, best=False)}
    if name.startswith("apex"):
        newest["outputs"] = support.outputs(run, app, best=False)
    else:
        newest["outputs"] = support.played_outputs(run, app)
    if OWN in RUNS[name]:
        newest["actions"] = support.own_actions(run, app)

    expected = {"newest": newest}
    total_steps = support.history(run)[-1]["sample_steps"] + more
    if "deterministic" in name:
        copy = shutil.copytree(run, folder / "copy")
        expected["resumed_exactly"] = resume(name, copy, app, total_steps)
    support.amplify_optimiser(run)
    expected["resumed"] = resume(name, run, app, total_steps)
    write(fixture, expected)


def resume(name, run, app, total_steps):
    before = learnt_values(run)
    support.train(name, app, "--resume", run, "--total_steps", total_steps)
    return {
        "total_steps": total_steps,
        "updates": support.history(run)[-1]["updates"],
        "metric_keys": list(support.history(run)[-1]),
        "weights": {
            key: values[np.argsort(-abs(values - before[key]))[:4]].tolist()  # that moved the most
            for key, values in learnt_values(run).items()
        },
    }


def learnt_values(run):
    arrays = load_file(run / "policy.safetensors")
    if sac := load_state(support.newest_checkpoint(run))["learner"].get("sac"):
        arrays["log_alpha"] = sac["log_alpha"]
        for network, weights in sac["weights"].items():
            arrays |= {f"{network}.{key}": array for key, array in weights.items()}
    statistics = [key for key in arrays if "standardise" in key or "running" in key]
    return {key: array.ravel() for key, array in arrays.items() if key not in statistics}


def write(fixture, content):
    """One line for each second-level entry."""
    parts = [
        f" {json.dumps(key)}: {{\n"
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
        + "\n }"
        for key, entries in content.items()
    ]
    fixture.with_suffix(".json").write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    pinned = support.FIXTURES / f"run-format-{FORMAT_VERSION}"
    pinned.mkdir(exist_ok=True)
    for chosen in sys.argv[1:] or RUNS:
        if (pinned / f"{chosen}.json").exists():
            print(f"{chosen} is pinned already.")
            continue
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(support.ROOT):
            record_run(pinned / chosen, Path(scratch))
