"""The example job, on a real Slurm."""

import os
import subprocess

import pytest

from kraal.store.history import read_history
from tests.cluster import slurm as real
from tests.cluster.support import ROOT, gone, wait_until


@pytest.fixture
def slurm(tmp_path_factory):
    if reason := real.why_unavailable():
        pytest.skip(reason)
    with real.two_nodes(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


@pytest.mark.parametrize(("recipe", "actors"), [("impala", ["--actor_num=62"]), ("ppo", [])])
def test_the_job_adds_no_actors_to_ppos_rollout(tmp_path, recipe, actors):
    for name in ("kraal", "xparl", "srun", "sinfo", "scancel"):  # these only say how they were run
        stays = '[ "$1" = start ] && exec sleep 60' if name == "xparl" else ""
        (tmp_path / name).write_text(f'#!/bin/sh\n{stays}\necho {name} "$@"\n')
        (tmp_path / name).chmod(0o700)
    (tmp_path / "getent").symlink_to("sinfo")
    job = {"SLURM_JOB_NUM_NODES": "8", "SLURM_CPUS_PER_TASK": "8", "SLURM_JOB_ID": "1"}
    job |= {"SLURMD_NODENAME": "first", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["bash", ROOT / "examples/train.slurm", recipe]
    lines = subprocess.check_output(command, env=job, text=True, timeout=100).splitlines()
    (training,) = (line for line in lines if line.startswith("kraal train"))
    assert [word for word in training.split() if "actor_num" in word] == actors


@pytest.mark.timeout(900)
def test_the_job_trains_on_two_nodes_stops_at_sigterm_and_continues(slurm, tmp_path):
    folder = tmp_path / "run"
    command = ["sbatch", "--parsable", f"--chdir={tmp_path}", "--cpus-per-task=1"]
    command += [ROOT / "examples/train.slurm", "impala", "--run_dir=run", "--env_name=CartPole-v1"]
    command += ["--total_steps=100_000_000", "--log_metrics_interval_s=0.3"]

    saved = 0
    # First as Slurm warns of the time limit, and then as it pre-empts, by signalling every process.
    for signalling in (["--batch", "--signal=TERM"], []):
        seen = len(read_history(folder))
        job = slurm.run(*command)
        log = tmp_path / f"slurm-{job}.out"

        def both_nodes_act(job=job, log=log, seen=seen):
            assert slurm.run("squeue", "--noheader", f"--jobs={job}"), log.read_text()
            return [row["actors_alive"] for row in read_history(folder)[seen:][-2:]] == [2, 2]

        wait_until(both_nodes_act, seconds=240, pause=0.5)
        assert {path.name for path in slurm.head.home.glob("nodes/*")} == {"first", "second"}
        assert "Its traffic is encrypted" in log.read_text()
        assert not list(slurm.head.home.glob("*.pem"))  # the nodes share the token alone
        family = [process.pid for process in slurm.head.processes()]
        slurm.run("scancel", *signalling, job)
        slurm.await_idle()

        assert "Saved. To continue" in log.read_text(), log.read_text()
        assert all(map(gone, family)) and not slurm.head.records()
        steps = [row["sample_steps"] for row in read_history(folder)]
        assert steps == sorted(steps) and steps[seen] >= saved and steps[-1] > saved
        saved = steps[-1]
        assert (folder / f"checkpoints/step-{saved:012}.safetensors").exists()
