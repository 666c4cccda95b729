"""A cluster that `ray start` runs, which Kraal uses and leaves as it found it."""

import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from kraal.store.history import read_history
from tests.cluster import hosts
from tests.cluster.support import read_each

ADDRESS = "127.0.0.1:6379"


@pytest.fixture(scope="module")
def host():
    """Plain Ray is kept from its usage reports and cloud probes, and has nowhere to send them."""
    if reason := hosts.why_unavailable():
        pytest.skip(reason)
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp") as folder:
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": folder,
            "TMPDIR": folder,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": "theirs",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
            "PYTHONUNBUFFERED": "1",
        }
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"]
        start += ["--num-cpus=2", "--include-dashboard=false", '--resources={"TPU": 0}']
        with (
            hosts.island(**variables) as host,
            subprocess.Popen([*host.prefix, *start], env=host.env, stdout=subprocess.PIPE) as ray,
        ):
            try:
                assert any(b"--block" in line for line in ray.stdout), "Ray did not start"
                yield host
            finally:
                family = psutil.Process(ray.pid).children(recursive=True)
                ray.kill()
                read_each(family, psutil.Process.kill)


def test_a_program_that_has_called_ray_init_keeps_its_connection_and_actors(host, tmp_path):
    source = f"""
        import os, subprocess, sys, time, ray
        from kraal import remote

        @ray.remote(num_cpus=1)
        class Resident:
            def pid(self):
                return os.getpid()

        class Guest:
            def look(self):
                return os.getcwd(), ray.is_initialized()

        ray.init("{ADDRESS}")
        resident = Resident.remote()
        pid, variables = ray.get(resident.pid.remote()), dict(os.environ)

        assert remote.connect("auto") == "{ADDRESS}"
        guest = remote.spawn(Guest)
        folder, on_ray = guest.submit("look").get()
        assert on_ray and "kraal-actor-" in folder
        guest.kill()
        remote.disconnect()
        assert dict(os.environ) == variables

        # Another program, which has not called ray.init.
        subprocess.run([sys.executable, "-m", "kraal", "train", *sys.argv[1:]], check=True)

        while os.path.exists(folder) or ray.available_resources().get("CPU") != 1:
            time.sleep(0.1)
        assert ray.get(resident.pid.remote()) == pid and len(ray.nodes()) == 1
        keys = ray._private.worker.global_worker.gcs_client.internal_kv_keys(b"", b"kraal")
        assert not keys

        remote.connect("localhost:6379")
        ray.shutdown()
        try:
            remote.put(1)
        except remote.ClusterError as error:
            print(error)
    """
    flags = [f"--master_address={ADDRESS}", f"--run_dir={tmp_path / 'run'}", "--actor_num=1"]
    flags += ["--env_name=CartPole-v1", "--env_num=2", "--total_steps=1000"]
    lines = host.run(tmp_path, source, "ppo", *flags)
    assert any(f"the cluster at {ADDRESS}" in line for line in lines)
    assert read_history(tmp_path / "run")[-1]["sample_steps"] >= 1000
    assert "ray.shutdown()" in lines[-1]


def test_what_does_not_match_is_named(host, tmp_path):
    source = f"""
        import os, ray, kraal
        from unittest import mock
        from kraal import remote

        for change in [
            mock.patch.dict(os.environ, RAY_AUTH_TOKEN="wrong"),
            mock.patch("ray.__version__", "2.0.0"),
            mock.patch("kraal.__version__", "0.0.1"),
        ]:
            try:
                with change:
                    remote.connect("{ADDRESS}")
            except remote.ClusterError as error:
                print("refused", error, ray.is_initialized())
    """
    token, ray, kraal = (line for line in host.run(tmp_path, source) if line.startswith("refused"))
    assert "RAY_AUTH_TOKEN" in token
    assert "there and 2.0.0 here" in ray
    assert "there and 0.0.1 here" in kraal and kraal.endswith("False")
