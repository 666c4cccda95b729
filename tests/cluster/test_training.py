"""`python train.py` on clusters that gain and lose machines."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kraal.store.history import read_history
from tests.cluster import hosts
from tests.cluster.support import ROOT, gone, loopback_cluster, wait_until

pytestmark = pytest.mark.timeout(900)

OWN_ENVIRONMENT = """
import time
import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Leisurely(CartPoleEnv):
    def step(self, action):
        time.sleep(0.005)
        return super().step(action)

gymnasium.register("Leisurely-v0", Leisurely, max_episode_steps=200)
"""


class Training:
    def __init__(self, process, log, folder):
        self.process, self.log, self.folder = process, log, folder

    def advances(self, **expected):
        """Wait for two new rows of metrics that show these values."""
        seen = len(read_history(self.folder))

        def happened():
            assert self.process.poll() is None, self.log.read_text()
            rows = read_history(self.folder)[seen:][-2:]
            return len(rows) == 2 and all(expected.items() <= row.items() for row in rows)

        wait_until(happened, seconds=240, pause=0.2)

    def ends_for_the_lost_head(self):
        assert self.process.wait(timeout=120) == 1, self.log.read_text()
        assert "Lost the cluster" in self.log.read_text()
        steps = read_history(self.folder)[-1]["sample_steps"]
        assert steps in [int(path.stem[5:]) for path in self.folder.glob("checkpoints/step-*")]


@contextlib.contextmanager
def training(host, app, tmp_path, *flags):
    log, folder = tmp_path / "log", tmp_path / "run"
    flags = [f"--run_dir={folder}", "--log_metrics_interval_s=0.5", *flags]
    command = [*host.prefix, sys.executable, "train.py", *flags]
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=app, env=host.env, stdout=output, stderr=output) as process,
    ):
        try:
            yield Training(process, log, folder)
        finally:
            process.kill()
            print(log.read_text())


def test_pong_finds_the_cluster_of_this_machine_and_is_saved_when_it_stops(tmp_path):
    with loopback_cluster(cpus=2) as cluster, training(cluster, ROOT, tmp_path) as run:
        run.advances(actors_alive=2, actor_restarts=0)
        assert f"the cluster at {cluster.address}" in run.log.read_text().splitlines()[0]
        family = [process.pid for process in cluster.processes()]
        cluster.xparl("stop")
        run.ends_for_the_lost_head()
        assert all(map(gone, family))


def test_the_command_sends_the_modules_that_an_environment_imports(cluster, tmp_path):
    (tmp_path / "own.py").write_text("import helper")
    (tmp_path / "helper.py").write_text("import parts.pole")
    (tmp_path / "parts").mkdir()
    (tmp_path / "unused.py").touch()
    # An actor could also find them on the driver's path, which another machine would not have.
    check = f"""
import os, pathlib
if os.getcwd() != {str(tmp_path)!r}:
    sent = {{str(path) for path in pathlib.Path().rglob("*.py")}}
    assert sent >= {{"own.py", "helper.py", "parts/pole.py"}} and "unused.py" not in sent, sent
"""
    (tmp_path / "parts/pole.py").write_text(check + OWN_ENVIRONMENT)
    command = [Path(sys.executable).with_name("kraal"), "train", "ppo", "--actor_num=1"]
    command += ["--env_name=own:Leisurely-v0", "--env_num=2", "--total_steps=1"]
    done = subprocess.run(command, cwd=tmp_path, env=cluster.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"the cluster at {cluster.address}" in done.stdout


def test_a_clusters_actors_play_a_module_as_the_script_left_it(cluster, tmp_path):
    (tmp_path / "own.py").write_text("""
import pathlib
from gymnasium.envs.classic_control import CartPoleEnv

PAY, FILE = 1.0, pathlib.Path(__file__)

class Paid(CartPoleEnv):
    def step(self, action):
        assert FILE == pathlib.Path(__file__)  # an actor's is in its own folder
        return super().step(action)[0], PAY, True, False, {}
""")
    (tmp_path / "script.py").write_text("""
import kraal, own
own.PAY = 7.0
open("own.py", "a").write("Paid.step = CartPoleEnv.step")
print(kraal.train("ppo", own.Paid, actor_num=1, env_num=2, total_steps=1).score)
""")
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, env=cluster.env, capture_output=True, text=True)
    assert f"the cluster at {cluster.address}" in done.stdout
    assert done.stdout.splitlines()[-1] == "7.0", done.stderr


def test_training_outlasts_a_crashed_and_a_silent_host_and_takes_in_a_new_one(tmp_path):
    if reason := hosts.why_unavailable():
        pytest.skip(reason)
    app = tmp_path / "app"
    app.mkdir()
    for path in ROOT.glob("*.py"):
        shutil.copy(path, app)
    (app / "own.py").write_text(OWN_ENVIRONMENT)

    with hosts.network() as network:
        laptop = network.add("laptop")  # has the code, and never runs xparl
        head, doomed, silent, late = (
            network.add(name, hidden=app) for name in ("head", "doomed", "silent", "late")
        )
        assert not subprocess.check_output([*head.prefix, "ls", app])
        address = f"{head.ip}:8010"
        head.xparl("start", "--port", 8010, "--host", head.ip, "--cpu_num", 1)
        for host in (doomed, silent):
            host.xparl("connect", "--address", address, "--cpu_num", 1)

        flags = [f"--master_address={address}", "--env_name=own:Leisurely-v0", "--env_num=4"]
        with training(laptop, app, tmp_path, "--actor_num=3", *flags) as run:
            run.advances(actors_alive=3, actor_restarts=0)
            doomed.crash()
            network.cut_off(silent)
            run.advances(actors_alive=1)
            assert all(f"on {host.name})" in run.log.read_text() for host in (doomed, silent))
            # More than two if a replacement was sent to the silent host before it was given up.
            assert read_history(run.folder)[-1]["actor_restarts"] >= 2

            late.xparl("connect", "--address", address, "--cpu_num", 1)
            run.advances(actors_alive=2)
            nodes = {node["host"]: node["cpus_used"] for node in head.status()[0]["nodes"]}
            assert nodes == {"head": 1, "late": 1, "laptop": 0}

            head.crash()
            run.ends_for_the_lost_head()

        assert network.packets_at_the_gateway() == 0
        assert late.xparl("status", "--address", f"{hosts.GATEWAY}:8010", check=False).returncode
        assert network.packets_at_the_gateway() > 0  # so the count does count
