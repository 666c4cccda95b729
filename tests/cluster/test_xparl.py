"""The commands, what they listen on, and what they leave alone."""

import ipaddress
import json
import os
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import psutil
import pytest
from click.testing import CliRunner

from kraal import remote
from kraal.cluster.cli import main
from kraal.remote._ray import home
from tests.cluster.support import (
    Cluster,
    free_port,
    gone,
    loopback_cluster,
    machine,
    read_each,
    wait_until,
)
from tests.remote.actors import Plain


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster(cpus=1) as cluster:
        with mock.patch.dict(cluster.variables, CUDA_VISIBLE_DEVICES="3,5,7"):  # as by a scheduler
            cluster.xparl("connect", "--address", f"localhost:{cluster.port}", "--gpu", "1,2")
        yield cluster


def xparl(*arguments, home):
    """In this process, for commands that get no further than their checks."""
    return CliRunner().invoke(main, [*map(str, arguments)], env={"KRAAL_HOME": str(home)})


def test_status_counts_each_nodes_slots(cluster):
    with cluster.connected():
        actors = [remote.spawn(Plain), remote.spawn(remote.remote_class(n_gpu=1)(Plain))]
        assert all(actor.ready() for actor in actors)
        assert actors[1].submit("apply", os.getenv, "CUDA_VISIBLE_DEVICES").get() in ("5", "7")
        (status,) = cluster.status()
        text = cluster.xparl("status").stdout

        processes = [*cluster.processes(), psutil.Process()]
        listeners = [
            ipaddress.ip_address(connection.laddr.ip)
            for connections in read_each(processes, lambda p: p.net_connections("tcp")).values()
            for connection in connections
            if connection.status == psutil.CONN_LISTEN
        ]
    counts = [
        (
            node["head"],
            node["cpus_used"],
            node["cpus_vacant"],
            node["gpus_used"],
            node["gpus_vacant"],
        )
        for node in status["nodes"]
    ]
    assert counts == [(True, 1, 0, 0, 0), (False, 0, 0, 1, 1)]
    assert f"{cluster.address}: CPUs 1 used, 0 vacant; GPUs 1 used, 1 vacant" in text
    assert len(listeners) >= 6  # the head, two nodes, two actors and the driver
    assert {str(getattr(ip, "ipv4_mapped", None) or ip) for ip in listeners} == {"127.0.0.1"}


def test_the_token_and_the_nodes_folders_are_private(cluster):
    assert stat.S_IMODE((cluster.home / "token").stat().st_mode) == 0o600
    for record in cluster.records():
        assert stat.S_IMODE(Path(record["folder"]).stat().st_mode) == 0o700
    commands = str(list(read_each(cluster.processes(), psutil.Process.cmdline).values()))
    assert "gcs_server" in commands and cluster.token not in commands


def test_a_wrong_or_missing_token_is_refused(cluster, tmp_path):
    with machine() as stranger:
        missing = stranger.xparl("connect", "--address", cluster.address, check=False)
        (stranger.home / "token").write_text("0" * 64)
        wrong = stranger.xparl("connect", "--address", cluster.address, check=False)
        source = """
            import sys
            from kraal import remote
            try:
                remote.connect(sys.argv[1])
            except remote.ClusterError as error:
                print(error)
        """
        (driver,) = stranger.run(tmp_path, source, cluster.address)
        assert not stranger.records()
    assert missing.returncode == wrong.returncode == 1
    assert "No cluster token" in missing.stderr
    assert "does not have the token" in wrong.stderr
    assert "does not have the token" in driver
    assert "KRAAL_TOKEN" in driver


def test_a_second_cluster_shares_the_machine_and_stop_spares_all_else(cluster, tmp_path):
    (tmp_path / "monitor.py").write_text("input()")
    port = free_port()
    with subprocess.Popen(
        [sys.executable, "monitor.py"], cwd=tmp_path, stdin=subprocess.PIPE
    ) as spy:
        before = {process.pid for process in cluster.processes()}
        flags = "--gpu_cluster --gpu 0 --debug --cpu_num 1 --log_server_port_range 1-2"
        started = cluster.xparl("start", "--port", port, "--host", "127.0.0.2", *flags.split())
        assert started.stderr.count("Ignoring") == 3
        assert "Using 127.0.0.1 in place of --host 127.0.0.2" in started.stderr
        assert f"xparl connect --address 127.0.0.1:{port}" in started.stdout
        assert "0 CPU slots and 1 GPU" in started.stdout
        assert {len(status["nodes"]) for status in cluster.status()} == {1, 2}
        source = """
            import sys, parl
            try:
                parl.connect("auto")
            except ConnectionError as error:
                print(error)
            parl.connect(sys.argv[1])
            try:
                parl.remote_class(dict)()
            except Exception as error:
                print(error)
        """
        ambiguous, no_cpus = cluster.run(tmp_path, source, f"localhost:{port}")
        assert "several clusters" in ambiguous
        assert "only GPUs" in no_cpus

        (record,) = (r for r in cluster.records() if r["address"].endswith(f":{port}"))
        second = {process.pid for process in cluster.processes()} - before
        stale = record | {"pid": spy.pid, "folder": str(tmp_path / "kraal-old")}
        (folder,) = cluster.home.glob("nodes/*")
        (folder / "kraal-old.json").write_text(json.dumps(stale))  # as after a reboot
        stopped = cluster.xparl("stop", "--port", port)
        assert spy.poll() is None
        spy.kill()
    assert "Stopped the head" in stopped.stdout
    assert "had ended" in stopped.stdout
    assert all(map(gone, second))
    assert not Path(record["folder"]).exists()
    assert [status["address"] for status in cluster.status()] == [cluster.address]


def test_a_busy_port_is_an_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = xparl("start", "--port", server.getsockname()[1], home=tmp_path)
    assert result.exit_code == 1
    assert "already in use" in result.output


def test_a_node_that_fails_is_an_error_with_its_cause(tmp_path):
    (tmp_path / "broken.py").write_text("raise SystemExit('this interpreter lacks Ray')")
    with machine(Cluster, XPARL_PYTHON=f"{sys.executable} {tmp_path}/broken.py") as host:
        done = host.xparl("start", "--port", host.port, check=False)
        assert not host.records()
    assert done.returncode == 1
    assert "this interpreter lacks Ray" in done.stderr


def test_an_address_where_nothing_listens_is_an_error(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        result = xparl("connect", "--address", address, home=tmp_path)
        remote.disconnect()
        with pytest.raises(remote.ClusterError, match=f"No cluster answers at {address}"):
            remote.connect(address)
    assert result.exit_code == 1
    assert "xparl start" in result.output


@pytest.mark.parametrize(
    "arguments",
    [
        ["start"],
        ["start", "--port", "70000"],
        ["start", "--port", "8010", "--cpu_num", "-1"],
        ["start", "--port", "8010", "--gpu", "0,0"],
        ["connect", "--address", "8010"],
        ["status", "--address", "localhost:99999"],
    ],
)
def test_bad_flags_are_usage_errors(arguments, tmp_path):
    assert xparl(*arguments, home=tmp_path).exit_code == 2


def test_connect_waits_for_its_head_and_block_lasts_until_sigterm():
    with machine(Cluster) as host:
        late = host.xparl("connect", "--address", host.address, "--wait", 1, check=False)
        assert late.returncode == 1 and "Waited 1 s" in late.stderr
        with host.blocking("connect", "--address", host.address, "--wait", 120) as node:
            assert "Waiting up to 120 s" in node.stdout.readline()
            with host.blocking("start", "--port", host.port, "--cpu_num", 0) as head:
                assert "Joined" in node.stdout.readline()
                family = [process.pid for process in host.processes()]
                folders = [Path(record["folder"]) for record in host.records()]
                node.terminate()
                assert node.wait(60) == 0
                assert [record["head"] for record in host.records()] == [True]
                head.kill()  # even so, its node ends and clears up
                wait_until(lambda: all(map(gone, family)) and not host.records())
    assert not any(folder.exists() for folder in folders)


def test_a_shared_home_needs_no_links_and_other_machines_records_are_left_alone(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("KRAAL_HOME", str(tmp_path))
    monkeypatch.setenv("KRAAL_TOKEN", "")
    monkeypatch.delattr("os.link")
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(home.token, [True] * 8))) == 1

    (folder := tmp_path / "kraal-twin").mkdir()
    twin = home.NodeRecord("10.0.0.1:8010", True, 2**22 + 1, str(folder), "id", "another boot")
    twin.save()  # as by a container with this machine's name
    assert xparl("stop", home=tmp_path).output == "Nothing to stop.\n"
    assert folder.exists() and [*tmp_path.glob("nodes/*/kraal-twin.json")]


def test_status_and_stop_with_no_cluster_and_a_damaged_record(tmp_path):
    folder = tmp_path / "nodes" / socket.gethostname()
    folder.mkdir(parents=True)
    (folder / "kraal-torn.json").write_text('{"address": ')
    assert "No active cluster" in xparl("status", home=tmp_path).output
    assert json.loads(xparl("status", "--json", home=tmp_path).output) == {"clusters": []}
    assert xparl("stop", home=tmp_path).output == "Nothing to stop.\n"
