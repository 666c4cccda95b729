"""Install the lowest versions that pyproject.toml allows, then train, evaluate and export.

The required packages are tried alone first, since an extra may need newer ones. Then the extras
are added. On Linux, PyTorch's default build takes about 7 GB; UV_TORCH_BACKEND=cpu avoids that.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
import venv
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[1]
UNTRIED_EXTRAS = {"dev", "paddle-gpu"}  # the second replaces paddlepaddle, and needs a GPU
LOWEST = ("--resolution", "lowest-direct", "--requirements", ROOT / "pyproject.toml")
TIMEOUT_S = 1800

SMALL = "--actor_num 1 --env_num 2 --master_address local --device cpu --hidden_size 8"
IMPALA = "impala --warmup_steps 0 --train_batch_size 40 --total_steps 120"
RUNS = {
    "pong": IMPALA,
    "lstm": f"{IMPALA} --env_name CartPole-v1 --lstm",
    "ppo": "ppo --env_name CartPole-v1 --total_steps 200",
    "sac": "sac --warmup_steps 100 --batch_size 8 --total_steps 200",
    "apex": "apex --sample_batch_actions 100 --learning_starts 20 --max_episode_steps 8 "
    "--total_steps 500",
}
EXTRA_RUNS = {
    "paddle": f"{IMPALA} --framework paddle",
    "mujoco": "ppo --env_name InvertedPendulum-v5 --total_steps 200",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the environment in DIR")
    keep = parser.parse_args().keep
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {k: v for k, v in project["optional-dependencies"].items() if k not in UNTRIED_EXTRAS}
    optional = [line for lines in extras.values() for line in lines]
    bounds = lower_bounds(project["dependencies"] + optional)

    with tempfile.TemporaryDirectory(prefix="kraal") as temporary:
        env = (keep or Path(temporary, "env")).resolve()
        os.chdir(temporary)
        os.environ["KRAAL_HOME"] = str(Path(temporary, "home"))
        os.environ.pop("PYTHONPATH", None)
        venv.create(env, symlinks=True)

        install(env, *LOWEST, "--exact", "--upgrade")  # whatever an earlier --keep left there
        install(env, "--no-deps", "--reinstall-package", "kraal", ROOT)
        lowest = installed(env)
        try_runs(env, RUNS)
        try_the_rest(env)

        chosen = (f"--extra={name}" for name in extras)
        install(env, *LOWEST, *chosen)
        lowest = installed(env) | lowest
        modules = modules_of(env, {name_of(line) for line in optional})
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: run(env / "bin/python", "-c", f"import {name}"), modules))
        try_runs(env, EXTRA_RUNS)

    for name, bound in bounds.items():
        if name in lowest:  # a requirement may be for another platform
            above = f" (nothing lower installs, though {bound} is allowed)" * (lowest[name] > bound)
            print(f"{name} {lowest[name]}{above}")
    print("The lowest versions work.")


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def lower_bounds(requirements: list[str]) -> dict[str, Version]:
    bounds = {
        name_of(line): Version(clause.version)
        for line in requirements
        for clause in Requirement(line).specifier
        if clause.operator in (">=", "==", "~=")
    }
    if missing := sorted(set(map(name_of, requirements)) - {"kraal", *bounds}):
        sys.exit(f"Give these a lower bound in pyproject.toml: {', '.join(missing)}.")
    return bounds


def run(*words: object) -> None:
    command = [str(word) for word in words]
    print(Path(command[0]).name, *command[1:], flush=True)
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    if done.returncode:
        sys.exit(f"That failed:\n{done.stdout}{done.stderr}")


def install(env: Path, *words: object) -> None:
    run(sys.executable, "-m", "uv", "pip", "install", "--python", env, *words)


def distributions(env: Path) -> dict[str, metadata.Distribution]:
    found = metadata.distributions(path=[str(path) for path in env.glob("lib/*/site-packages")])
    return {canonicalize_name(package.name): package for package in found}


def installed(env: Path) -> dict[str, Version]:
    return {name: Version(package.version) for name, package in distributions(env).items()}


def modules_of(env: Path, names: set[str]) -> list[str]:
    """Return the top-level packages that the named distributions install."""
    packages = [package for name, package in distributions(env).items() if name in names]
    files = [file for package in packages for file in package.files or ()]
    return sorted({file.parts[0] for file in files if file.parts[1:] == ("__init__.py",)})


def try_runs(env: Path, runs: dict[str, str]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(try_run, env), runs, runs.values()))


def try_run(env: Path, name: str, flags: str) -> None:
    kraal = env / "bin/kraal"
    run(kraal, "train", *flags.split(), *SMALL.split(), "--run_dir", name)
    run(kraal, "eval", name, "--episodes", 1, "--max-steps", 20)
    run(kraal, "export", name)


def try_the_rest(env: Path) -> None:
    """Use the libraries that no run has needed yet."""
    kraal = env / "bin/kraal"
    Path("more.yaml").write_text("total_steps: 400\n")
    run(kraal, "train", "--resume", "ppo", "--config", "more.yaml")
    run(kraal, "eval", "ppo", "--episodes", 1, "--max-steps", 5, "--video", "ppo.mp4")
    run(kraal, "plot", "ppo")
    run(env / "bin/xparl", "status")
    petting_zoo = "from kraal.envs.pathfinding import parallel_env; parallel_env().reset(seed=0)"
    run(env / "bin/python", "-c", petting_zoo)


if __name__ == "__main__":
    main()
