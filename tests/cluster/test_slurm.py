"""The example job on two hosts with one home folder, with stand-ins for `srun` and `scancel`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kraal.training.history import read_history
from tests.cluster import hosts
from tests.cluster.support import ROOT, gone
from tests.cluster.test_training import Training


@pytest.mark.timeout(900)
def test_the_job_trains_on_two_nodes_stops_at_sigterm_and_continues(tmp_path):
    if reason := hosts.why_unavailable():
        pytest.skip(reason)
    log, folder = tmp_path / "log", tmp_path / "run"
    with hosts.network() as network:
        first, second = network.add("first"), network.add("second")
        stand_ins = {
            "srun": 'while [ "$1" != xparl ]; do shift; done; echo $$ > step\n'
            f'exec nsenter --target {second.namespace.pid} --net --uts "$@"',
            "scancel": "kill -TERM $(cat step)",
        }
        for name, script in stand_ins.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        variables = first.env | {
            "KRAAL_TOKEN": "",
            "PATH": f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "SLURMD_NODENAME": first.ip,
            "SLURM_JOB_ID": "1",
            "SLURM_JOB_NUM_NODES": "2",
            "SLURM_CPUS_PER_TASK": "1",
        }
        command = [*first.prefix, "bash", ROOT / "examples/train.slurm", "impala", "--run_dir=run"]
        command += ["--env_name=CartPole-v1", "--total_steps=10_000_000"]
        command += ["--log_metrics_interval_s=0.3"]

        saved = 0
        for _ in range(2):
            seen = len(read_history(folder))
            with (
                log.open("w") as out,
                subprocess.Popen(
                    command, cwd=tmp_path, env=variables, stdout=out, stderr=out
                ) as job,
            ):
                try:
                    Training(job, log, folder).advances(actors_alive=2)
                    assert {path.name for path in first.home.glob("nodes/*")} == {"first", "second"}
                    family = [process.pid for process in first.processes()]
                finally:
                    job.terminate()
            assert job.returncode == 143, log.read_text()
            assert all(map(gone, family)) and not first.records()
            steps = [row["sample_steps"] for row in read_history(folder)]
            assert steps == sorted(steps) and steps[seen] >= saved and steps[-1] > saved
            saved = steps[-1]
            assert (folder / f"checkpoints/step-{saved:012}.safetensors").exists()
