"""A program on a cluster: its files, its slots, and the loss of the head."""

import signal
from pathlib import Path

import psutil
import pytest

from kraal import remote
from tests.cluster.support import gone, loopback_cluster, machine, read_each, wait_until
from tests.remote.actors import Plain, pid_of


def test_files_are_captured_at_connect_and_each_actor_has_its_own(cluster, tmp_path):
    app = tmp_path / "app"
    for name in ("app/beside.py", "app/unsent/mod.py", "app/data/deep/a.txt", "up/b.ini"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("VALUE = 1")
    (app / "data/empty").mkdir()
    (app / "data/loop").symlink_to(app)
    (app / ".gitignore").write_text("data")
    source = """
        import os, sys
        from pathlib import Path
        from kraal import remote

        remote.connect("auto", ["data", "../up/*.ini"])
        Path("beside.py").write_text("VALUE = 2")

        @remote.remote_class(wait=False)
        class Actor:
            def look(self):
                import beside
                Path("data/deep/a.txt").unlink()
                assert Path("data/empty").is_dir() and sys.path[0] == os.getcwd()
                return beside.VALUE, Path("../up/b.ini").read_text(), os.getcwd()

            def unsent(self):
                import unsent.mod

        first, second = Actor(), Actor()
        for actor in (first, second):
            print(*actor.look().get(), sep="|")
        try:
            first.unsent().get()
        except remote.RemoteError as error:
            print(str(error).replace("\\n", " "))
    """
    *looks, error = cluster.run(app, source)
    assert [look.split("|")[:2] for look in looks] == [["1", "VALUE = 1"]] * 2
    assert "No module named 'unsent'" in error
    assert "distributed_files" in error
    wait_until(lambda: not any((app / look.split("|")[2]).exists() for look in looks))


def test_shipped_packages_import_from_whichever_folder_the_script_is_run(cluster, tmp_path):
    for name in ("app/pkg/deep.py", "lib/library.py", "elsewhere/late.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("")
    (tmp_path / "app/beside.py").write_text(
        "import pathlib\nassert (pathlib.Path(__file__).parent / 'pkg/deep.py').exists()"
    )
    (tmp_path / "link").symlink_to("app")
    (tmp_path / "app/driver.py").write_text(
        """if True:
        import importlib, os, sys
        from kraal import remote
        from kraal.remote import _session

        class Importer:
            def __init__(self, *names):
                self.files = [importlib.import_module(name).__file__ for name in names]

            def copied(self):
                return all("kraal-actor-" in file for file in self.files)

        remote.connect("auto", ["../link/pkg", "../lib"])
        sys.path.append("../lib")
        with _session.borrow("auto", ["late.py"]):
            actor = remote.spawn(Importer, "pkg.deep", "beside", "library", "late")
        print(actor.submit("copied").get())
        """
    )
    source = "import os, sys; os.execv(sys.executable, [sys.executable, '../app/driver.py'])"
    assert cluster.run(tmp_path / "elsewhere", source) == ["True"]


def test_each_actor_holds_a_slot_until_it_is_released(cluster):
    with cluster.connected():
        holders = [remote.spawn(Plain) for _ in range(2)]
        assert all(holder.ready() for holder in holders)
        third = remote.spawn(Plain)
        assert not third.ready(1)
        assert not third.placed()
        holders.pop()
        assert third.ready(60)
    wait_until(lambda: cluster.cpus_used() == 0)


def test_a_node_keeps_little_of_what_an_actor_prints_and_nothing_once_it_has_ended(cluster):
    def chatter():
        for _ in range(600):
            print("x" * 100_000)
        print("the last word")

    def sizes():
        folder = Path(cluster.records()[0]["folder"])
        return {path.name: path.stat().st_size for path in folder.glob("output/*")}

    with cluster.connected():
        actor = remote.spawn(Plain)
        actor.submit("apply", chatter).get()
        pid = str(pid_of(actor))
        wait_until(lambda: 0 < sum(sizes().values()) < 15e6)
    wait_until(lambda: not list(Path(cluster.records()[0]["folder"]).rglob(f"*[-_]{pid}.*")))
    assert "the last word" in cluster.xparl("logs", "--actor", pid, "--lines", 1).stdout


def test_other_versions_are_refused(cluster, tmp_path):
    source = """
        import kraal, kraal.remote, parl
        kraal.__version__ = "0.0.1"
        for connect, kind in [
            (kraal.remote.connect, kraal.remote.ClusterError), (parl.connect, AssertionError)
        ]:
            try:
                connect("auto")
            except kind as error:
                print(error)
    """
    lines = cluster.run(tmp_path, source)
    assert len(lines) == 2
    assert all("0.0.1 here" in line and "Install the same" in line for line in lines)


def test_a_machine_with_only_the_token_can_drive_and_keeps_nothing(cluster, tmp_path):
    source = """
        import sys, numpy as np
        from kraal import remote
        remote.connect(sys.argv[1])
        actor = remote.spawn(dict, big=remote.put(np.ones(10**6)))
        print(actor.submit("get", "big").get().sum())
        input()
    """
    with (
        machine(KRAAL_TOKEN=cluster.token) as visitor,
        visitor.script(tmp_path, source, cluster.address) as driver,
    ):
        assert driver.stdout.readline() == "1000000.0\n"
        family = [child.pid for child in psutil.Process(driver.pid).children(recursive=True)]
        (status,) = cluster.status()
        assert (len(status["nodes"]), status["cpus_used"]) == (2, 1)
    wait_until(lambda: all(map(gone, family)))
    wait_until(lambda: cluster.cpus_used() == 0 and len(cluster.status()[0]["nodes"]) == 1)


SURVIVOR = """
    import sys, threading, time, numpy as np
    from kraal import remote

    remote.connect(sys.argv[1])
    size = 10**5  # so that values pass through the object store
    actor, idle = remote.spawn(threading.Event), remote.spawn(dict, big=np.ones(size))
    pending = remote.spawn(dict)
    shared = remote.put(np.ones(10**6))
    never = actor.submit("wait")
    actor.ready(), idle.ready()
    print("running")

    def churn():
        while True:
            big = remote.put(np.ones(size))
            idle.submit("update", big=big).get()
            idle.submit("get", "big").get()
            for _ in range(100):  # as a learner does, without hearing from an actor
                remote.put(np.ones(size))

    def expect_loss(use):
        while True:
            try:
                return print("unexpected", use())
            except remote.ClusterError as error:
                news = "lost" if "Lost the cluster" in str(error) else error
                return sys.stdout.write(f"{news}\\n")  # in one piece, since two threads write
            except remote.ActorDiedError:  # actors may go just before their head
                time.sleep(0.1)

    thread = threading.Thread(target=expect_loss, args=(churn,))
    thread.start()
    expect_loss(never.get)
    thread.join()
    for use in (pending.ready, lambda: remote.put(1), lambda: remote.spawn(dict), idle.ready):
        expect_loss(use)
    actor.kill()
    del shared, idle
    time.sleep(2)
    print("saved")
    sys.exit(7)
"""


@pytest.mark.parametrize("how", ["crashed", "frozen", "preempted"])
def test_losing_the_head_raises_and_leaves_the_driver_alive(how, tmp_path):
    with (
        loopback_cluster(encrypted=how == "preempted") as cluster,
        cluster.script(tmp_path, SURVIVOR, "auto") as driver,
    ):
        assert driver.stdout.readline() == "running\n"
        if how == "crashed":
            cluster.crash()
        elif how == "preempted":  # the head sees its node go, and Ray starts to recover values
            names = read_each(cluster.processes(), psutil.Process.name)
            raylets = [process for process, name in names.items() if name == "raylet"]
            read_each(raylets + psutil.Process(driver.pid).children(), psutil.Process.terminate)
        else:
            names = read_each(cluster.processes(), psutil.Process.name)
            (head,) = (process for process, name in names.items() if name == "gcs_server")
            head.send_signal(signal.SIGSTOP)
        output, _ = driver.communicate(timeout=90)
    assert [line for line in output.splitlines() if "raylet" not in line] == ["lost"] * 6 + [
        "saved"
    ]
    assert driver.returncode == 7
