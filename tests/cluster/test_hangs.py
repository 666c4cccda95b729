"""Whichever process hangs, no call holds a program up for long, so a run can always stop."""

import json

import psutil
import pytest

from tests.cluster.support import Cluster, loopback_cluster, machine, read_each

PROGRAM = """
    import json, os, signal, sys, time, numpy as np, psutil
    from kraal import remote

    remote.connect("auto")
    big = np.ones(10**6)
    actor = remote.spawn(dict, big=big)
    actor.ready()
    early = actor.submit("get", "big")
    actor.submit("get", "small").get()
    hung = {
        "actor": [int(actor.location.split()[1])],
        "children": [child.pid for child in psutil.Process().children()],
    }.get(sys.argv[1]) or [int(sys.argv[1])]
    for pid in hung:
        os.kill(pid, signal.SIGSTOP)

    others = []
    calls = {
        "get": lambda: early.get(0.3),
        "spawn": lambda: others.extend(remote.spawn(dict) for _ in range(12)),
        "ready": lambda: others[0].ready(0.1),
        "kill": lambda: [other.kill() for other in others],
        "submit": lambda: actor.submit("update", big=big).get(0.3),
        "put": lambda: remote.put(big),
        "disconnect": remote.disconnect,
    }
    seconds, errors = {}, {}
    for name, call in calls.items():
        start = time.monotonic()
        try:
            call()
        except (TimeoutError, remote.ClusterError) as error:
            errors[name] = str(error)
        seconds[name] = time.monotonic() - start
    print("result", json.dumps([seconds, errors]))
"""


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster(cpus=1, encrypted=False) as cluster:
        yield cluster


def errors_of_prompt_calls(host, folder, hung):
    (line,) = (line for line in host.run(folder, PROGRAM, hung) if line.startswith("result"))
    seconds, errors = json.loads(line.removeprefix("result"))
    print(seconds)
    assert max(seconds.values()) < 10
    return errors


def test_a_hung_local_actor_and_reaper(tmp_path):
    with machine(Cluster) as host:
        assert errors_of_prompt_calls(host, tmp_path, "children").keys() == {"submit"}


def test_a_hung_actor_on_a_cluster(cluster, tmp_path):
    assert "has not finished" in errors_of_prompt_calls(cluster, tmp_path, "actor")["submit"]


@pytest.mark.parametrize("name", ["gcs_server", "raylet"])  # the head gives a hung raylet up
def test_a_hung_part_of_ray(cluster, tmp_path, name):
    names = read_each(cluster.processes(), psutil.Process.name)
    (process,) = (process for process in names if names[process] == name)
    try:
        errors = errors_of_prompt_calls(cluster, tmp_path, process.pid)
    finally:
        process.resume()
    if name == "raylet":
        assert "its node on this machine has not answered" in errors["put"]
